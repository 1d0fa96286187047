//! `workrole pipe`: the HTTP API's commands over stdin and stdout, for the packages of other languages.

mod inline;
mod input;
mod output;

use std::{collections::HashMap, net::TcpListener, sync::Arc, thread, time::Duration};

use once_cell::sync::OnceCell;
use tokio::{
    sync::{mpsc, watch},
    task::{AbortHandle, JoinSet},
};

use super::{
    global::{Global, system_user},
    signals::Signals,
};
use crate::{
    Client, Error, Result, plugins,
    store::{Location, OldStore, Store},
    testing::TestHost,
    web::DirectApi,
};
use input::{Accepted, Input, Reader, Request};
use output::{Output, ToParent};

/// How long the requests that are under way get once the parent has gone.
const GRACE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub(super) struct Args {
    /// Be a test host, with a store in memory and the works of the parent
    #[arg(long, conflicts_with_all = ["config", "store", "schema"])]
    test: bool,
    /// Only seal values with the configuration's keys, and open no store
    #[arg(long, conflicts_with = "test")]
    seal: bool,
    /// Write the responses to requests with `aside` to this inherited file descriptor
    #[arg(long, value_name = "FD", value_parser = clap::value_parser!(i32).range(0..))]
    aside: Option<i32>,
}

type Inbox = mpsc::UnboundedReceiver<Input>;

pub(super) async fn run(args: Args, global: &Global) -> Result<()> {
    // Never listened to. A signal to the parent's group must leave it a client while it shuts down.
    let _signals = Signals::install()?;
    let aside = args.aside.map_or(Ok(Output::Stdout), Output::inherited)?;
    let (to_runtime, mut inbox) = mpsc::unbounded_channel();
    let (stop, stopping) = watch::channel(());
    let (running_inline, mut inline_ended) = mpsc::channel(1);
    let api = Arc::new(OnceCell::new());
    let reader =
        Reader { api: api.clone(), aside, unanswered: Arc::default(), running_inline, to_runtime, _stop: stop };
    let no_thread = |error| Error::failed(format!("cannot start a thread: {error}"));
    thread::Builder::new().spawn(move || reader.run()).map_err(no_thread)?;

    let mut parent = stopping.clone();
    let parent_gone = async {
        _ = parent.changed().await;
        // A parent may send its requests and hang up before the store is even open.
        if !args.test {
            tokio::time::sleep(GRACE).await;
        }
    };
    let opened = tokio::select! {
        opened = open(&args, global, &mut inbox) => opened,
        () = parent_gone => return Ok(()),
    };
    let (client, host) = match opened {
        Ok(opened) => opened,
        Err(error) => {
            let code = if error.is_transient() { "unavailable" } else { "invalid" };
            Output::Stdout.send(&ToParent::Refused { code, message: error.to_string() });
            return Ok(());
        }
    };
    Output::Stdout.send(&ToParent::Ready { version: env!("CARGO_PKG_VERSION") });
    let who = system_user();
    let api = api.get_or_init(|| DirectApi::new(client.acting(&who, "library"), who, host, stopping));
    let mut tasks = serve(api, inbox).await;

    let all_answered = async {
        while tasks.join_next().await.is_some() {}
        inline_ended.recv().await;
    };
    _ = tokio::time::timeout(GRACE, all_answered).await;
    tasks.shutdown().await;
    _ = tokio::time::timeout(GRACE, client.flush()).await;
    Ok(())
}

async fn open(args: &Args, global: &Global, inbox: &mut Inbox) -> Result<(Client, Option<TestHost>)> {
    if args.seal {
        let store = Store::lazy(Location::Memory, OldStore::Refuse, global.config()?.keyring()?);
        return Ok((Client::new(store), None));
    }
    if !args.test {
        return Ok((Client::open(&global.config()?, OldStore::Upgrade).await?, None));
    }
    let Some(Input::Test(test)) = inbox.recv().await else {
        return Err(Error::invalid(r#"the first message to a test host is {"test": {"config": "..."}}"#));
    };
    let no_connection = |error| Error::failed(format!("cannot take the connection of the test's works: {error}"));
    let listener = TcpListener::bind("127.0.0.1:0").map_err(no_connection)?;
    let key = plugins::make_key();
    Output::Stdout.send(&ToParent::Connect { port: listener.local_addr().map_err(no_connection)?.port(), key: &key });
    let accepted = tokio::task::spawn_blocking(move || plugins::accept(listener, &key)).await;
    let connection = accepted.map_err(Error::failed)?.map_err(no_connection)?;
    let host = TestHost::attached(&test.config, test.store.as_deref(), &test.plugins, connection).await?;
    Ok((host.client().clone(), Some(host)))
}

/// Until the parent hangs up. Gives the requests that are still under way.
async fn serve(api: &DirectApi, mut inbox: Inbox) -> JoinSet<u64> {
    let mut tasks = JoinSet::new();
    let mut by_id = HashMap::<u64, AbortHandle>::new();
    loop {
        let input = tokio::select! {
            input = inbox.recv() => input,
            Some(Ok(id)) = tasks.join_next() => {
                by_id.remove(&id);
                continue;
            }
        };
        match input {
            Some(Input::Request(accepted)) => {
                by_id.insert(accepted.request.id, tasks.spawn(answer(api.clone(), accepted)));
            }
            Some(Input::Forget { id }) => {
                if let Some(task) = by_id.remove(&id) {
                    task.abort();
                }
            }
            Some(Input::Test(_)) => tracing::error!("`test` is only the first message of `pipe --test`"),
            Some(Input::Unreadable(unreadable)) => match unreadable.id {
                Some(id) => Output::Stdout.respond(id, DirectApi::refusal(format!("the pipe got {unreadable}"))).await,
                None => tracing::error!("the pipe got {unreadable}"),
            },
            None => return tasks,
        }
    }
}

/// Gives the request's id back.
async fn answer(api: DirectApi, Accepted { request, output, unanswered }: Accepted) -> u64 {
    let Request { id, method, path, body, headers, .. } = request;
    let body = body.map_or(String::new(), |body| Box::<str>::from(body).into());
    let response = api.request(&method, &path, headers.unwrap_or_default(), body).await;
    drop(unanswered);
    output.respond(id, response).await;
    id
}
