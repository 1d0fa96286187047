//! The messages to the parent.

use std::{
    fs::File,
    io::{self, Write},
    sync::{Arc, Mutex},
};

use axum::{http::header::CONTENT_TYPE, response::Response};
use http_body_util::BodyExt;
use serde::Serialize;
use serde_json::value::RawValue;
use workrole_plugin::__private::protocol;

use crate::{Error, Result, lock};

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ToParent<'a> {
    Connect { port: u16, key: &'a str },
    Ready { version: &'a str },
    Refused { code: &'a str, message: String },
    Response { id: u64, status: u16, body: Option<&'a RawValue> },
    Chunk { id: u64, text: &'a str },
}

#[derive(Clone)]
pub(super) enum Output {
    Stdout,
    #[cfg_attr(not(unix), allow(dead_code))]
    Inherited(Arc<Mutex<File>>),
}

impl Output {
    #[cfg(unix)]
    pub fn inherited(descriptor: i32) -> Result<Self> {
        // SAFETY: it is not negative, and is only duplicated, which fails if it is not open.
        let copy = unsafe { std::os::fd::BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned();
        let copy = copy.map_err(|error| Error::invalid(format!("--aside {descriptor} cannot be used: {error}")))?;
        Ok(Self::Inherited(Arc::new(Mutex::new(copy.into()))))
    }

    #[cfg(not(unix))]
    pub fn inherited(_: i32) -> Result<Self> {
        Err(Error::invalid("--aside is only for Unix; leave it out, and read every response from stdout"))
    }

    /// It waits while the parent does not read, when no other response could reach it either. A thread for this would
    /// cost each request a switch.
    pub fn send(&self, message: &ToParent) {
        let mut bytes = Vec::with_capacity(128);
        protocol::write(&mut bytes, message);
        // An error means that the parent no longer listens. If it has gone, the end of stdin tells.
        _ = self.write(&bytes);
    }

    fn write(&self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Inherited(file) => lock(file).write_all(bytes),
            Self::Stdout => {
                let mut stdout = io::stdout().lock();
                stdout.write_all(bytes)?;
                stdout.flush()
            }
        }
    }

    pub async fn respond(&self, id: u64, response: Response) {
        let is_stream =
            response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
        let status = response.status().as_u16();
        let mut body = response.into_body();
        let mut whole = Vec::new();
        while let Some(Ok(frame)) = body.frame().await {
            match frame.data_ref() {
                Some(event) if is_stream => self.send(&ToParent::Chunk { id, text: &String::from_utf8_lossy(event) }),
                Some(part) => whole.extend_from_slice(part),
                None => {}
            }
        }
        self.send(&ToParent::Response { id, status, body: serde_json::from_slice(&whole).ok() });
    }
}
