//! `workrole call` and `workrole collect`.

use std::{collections::VecDeque, time::Duration};

use tokio::task::JoinHandle;

use super::{
    enqueue::print_ids,
    input::{Payload, Payloads},
    output,
    signals::Signals,
    warnings::warn_if_unfit,
};
use crate::{Call, Client, Config, Error, JobId, Json, Result, text};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    payloads: Payloads,
    /// How long each reply is wanted, from when its request is sent [default: 60s, or 7 days with --detach]
    #[arg(long, value_name = "DURATION", value_parser = text::parse_duration)]
    timeout: Option<Duration>,
    /// Order within the queue: higher runs first
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    priority: i32,
    /// How often the work may fail before its error is the reply
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    attempts: u32,
    /// The most requests under way at once
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    in_flight: u32,
    /// Print each request's id, for `collect`, and do not wait
    #[arg(long, conflicts_with = "in_flight")]
    detach: bool,
}

#[derive(clap::Args)]
pub(super) struct Collect {
    /// The id that `call --detach` printed
    id: JobId,
    /// How long to wait; after that, the reply can still be collected later
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = text::parse_duration)]
    timeout: Duration,
}

struct InFlight {
    /// Of the file, if there is one.
    line: Option<usize>,
    reply: JoinHandle<Result<Json>>,
}

/// The oldest first.
type Window = VecDeque<InFlight>;

pub(super) async fn run(args: Args, config: &Config) -> Result<()> {
    let payloads = args.payloads.read()?;
    let client = Client::from_config(config).await?;
    warn_if_unfit(&client, &args.payloads.queue).await;
    if args.detach {
        for payload in &payloads {
            print_ids(&[client.call_detached(args.call(payload)).await?])?;
        }
        return Ok(());
    }
    let mut signals = Signals::install()?;
    let mut window = Window::new();
    let outcome = tokio::select! {
        outcome = exchange(&args, payloads, &client, &mut window) => outcome,
        () = signals.next() => Err(Error::failed("interrupted; the requests without a reply are withdrawn")),
    };
    for request in &window {
        request.reply.abort();
    }
    for request in window {
        _ = request.reply.await;
    }
    withdraw_abandoned(&client, &mut signals).await;
    outcome
}

async fn exchange(args: &Args, payloads: Vec<Payload>, client: &Client, window: &mut Window) -> Result<()> {
    let total = payloads.len();
    let mut payloads = payloads.into_iter();
    let mut failed = 0;
    loop {
        for payload in payloads.by_ref().take(args.in_flight as usize - window.len()) {
            let client = client.clone();
            let call = args.call(&payload);
            let reply = tokio::spawn(async move { client.call_with(call).await });
            window.push_back(InFlight { line: payload.line, reply });
        }
        // Wait for the oldest, and print with it all those behind it that are there already.
        let mut results = String::new();
        let mut is_oldest = true;
        while let Some(request) = window.front_mut()
            && (is_oldest || request.reply.is_finished())
        {
            let reply = (&mut request.reply).await.unwrap_or_else(|panic| Err(Error::failed(panic)));
            let line = request.line;
            window.pop_front();
            is_oldest = false;
            match (reply, line) {
                (Ok(result), _) => results += &(output::json_line(&result) + "\n"),
                (Err(error), None) => return Err(error),
                (Err(error), Some(line)) => {
                    failed += 1;
                    tracing::error!("line {line}: {error}");
                }
            }
        }
        // On another thread, so that a slow reader holds up neither the timeouts nor Ctrl-C.
        let is_read =
            tokio::task::spawn_blocking(move || output::print_if_read(&results)).await.map_err(Error::failed)??;
        match payloads.len() + window.len() {
            0 if failed == 0 => return Ok(()),
            0 => return Err(Error::failed(format!("{failed} of {} failed", output::count(total, "request")))),
            left if !is_read => {
                return Err(Error::failed(format!("stdout was closed; gave up {}", output::count(left, "request"))));
            }
            _ => {}
        }
    }
}

pub(super) async fn collect(args: Collect, client: &Client) -> Result<()> {
    let mut signals = Signals::install()?;
    let reply = tokio::select! {
        reply = client.collect::<Json>(args.id, args.timeout) => reply,
        () = signals.next() => Err(Error::failed(format!("interrupted; collect request {} again later", args.id))),
    };
    withdraw_abandoned(client, &mut signals).await;
    output::print(&(output::json_line(&reply?) + "\n"))
}

/// Tells the store what was given up. A further Ctrl-C does not wait for that.
async fn withdraw_abandoned(client: &Client, signals: &mut Signals) {
    tokio::select! {
        () = client.flush() => {}
        () = signals.next() => {}
    }
}

impl Args {
    fn call(&self, payload: &Payload) -> Call {
        let call = Call::new(self.payloads.job(payload).priority(self.priority)).attempts(self.attempts);
        match self.timeout {
            Some(timeout) => call.timeout(timeout),
            None => call,
        }
    }
}
