//! `workrole health`, for images that have no curl. It reads neither the configuration nor the store.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs},
    time::Duration,
};

use axum::body::{Body, Bytes, to_bytes};
use hyper::{Request, client::conn::http1, header::HOST};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::TcpStream;

use super::output::{Format, line};
use crate::{Error, Result, text};

const MOST_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Where it listens
    #[arg(value_name = "ADDR", env = "WORKROLE_LISTEN", default_value = "127.0.0.1:8080")]
    address: String,
    /// Ask whether it has started, is not stopping and reaches its store, and not only whether it is alive
    #[arg(long)]
    ready: bool,
    /// How long to wait for the answer
    #[arg(long, value_name = "DURATION", value_parser = text::parse_duration, default_value = "5s")]
    timeout: Duration,
    #[command(flatten)]
    format: Format,
}

/// Every failure is code 1, since Docker reserves 2.
pub(super) async fn run(Args { address, ready, timeout, format }: &Args) -> Result<()> {
    let address = address.trim().trim_start_matches("http://").trim_end_matches('/');
    let body = ask(address, if *ready { "/readyz" } else { "/healthz" }, *timeout).await?;
    let health: Value = serde_json::from_slice(&body).unwrap_or_default();
    let Some(state) = health["state"].as_str() else { return Err(not_a_host(address)) };
    if let Some(problem) = health["error"]["message"].as_str() {
        format.print(&health, |_| String::new())?;
        return Err(Error::failed(problem));
    }
    format.print(&health, |_| line(format!("The host is {state}.")))
}

/// The body of the first answer from any of the places that `address` stands for.
async fn ask(address: &str, path: &str, timeout: Duration) -> Result<Bytes> {
    let unfit = |error| Error::failed(format!("cannot find {address:?}: {error}; write it like 127.0.0.1:8080"));
    let mut failure = unfit(io::Error::from(io::ErrorKind::NotFound));
    for place in address.to_socket_addrs().map_err(unfit)? {
        failure = match tokio::time::timeout(timeout, get(place, path)).await {
            Ok(Ok(body)) => return Ok(body),
            Ok(Err(error)) if error.kind() == io::ErrorKind::InvalidData => not_a_host(address),
            Ok(Err(error)) => Error::failed(format!("no host answers at {address}: {error}")),
            Err(_) => Error::failed(format!("{address} gave no answer in {timeout:?}")),
        };
    }
    Err(failure)
}

async fn get(mut place: SocketAddr, path: &str) -> io::Result<Bytes> {
    // A host that listens everywhere is asked on this machine.
    if place.ip().is_unspecified() {
        place.set_ip(if place.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    let stream = TcpStream::connect(place).await?;
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
    tokio::spawn(connection);
    let request = Request::get(path).header(HOST, "localhost").body(Body::empty()).map_err(io::Error::other)?;
    let response = match sender.send_request(request).await {
        Ok(response) => response,
        Err(error) if error.is_parse() => return Err(io::ErrorKind::InvalidData.into()),
        Err(error) => return Err(io::Error::other(error)),
    };
    to_bytes(Body::new(response.into_body()), MOST_BYTES).await.map_err(io::Error::other)
}

fn not_a_host(address: &str) -> Error {
    Error::failed(format!("what answers at {address} is not a workrole host"))
}
