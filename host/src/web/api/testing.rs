//! The routes that only a pipe has, for the test kits of other languages.

use std::sync::Arc;

use axum::{
    Router,
    extract::{Path, State},
    routing::{get, post},
};
use serde::{Deserialize, Serialize};
use workrole_plugin::__private::{
    limits,
    protocol::{Effects, Meta, Stored, Write},
};

use super::{
    input::{Body, NoBody},
    reply::{Done, Reply, done},
};
use crate::{
    Config, Json, commands::Enqueue, plugins::Catalog, schemas::DurationText, store::runs::state, testing::TestHost,
    web::error::ApiError,
};

type Host = State<Arc<TestHost>>;

pub(in crate::web) fn routes(host: Option<TestHost>) -> Router {
    let always = Router::new().route("/api/v1/check", post(check));
    let Some(host) = host else { return always };
    let of_host = Router::new()
        .route("/run-until-idle", post(run_until_idle))
        .route("/advance", post(advance))
        .route("/jobs/{id}/result", get(result))
        .route("/jobs/{id}/emitted", get(emitted))
        .route("/queues/{queue}/enqueued", get(enqueued))
        .route("/read-state", post(read_state))
        .route("/write-state", post(write_state));
    always.nest("/api/v1/test", of_host.with_state(Arc::new(host)))
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Check {
    effects: Effects,
    works: Vec<Meta>,
    emitted: Vec<Json>,
}

async fn check(Body(Check { mut effects, works, emitted }): Body<Check>) -> Reply<Done> {
    Catalog::new(&Config::default(), Some("the test".as_ref()), works).map_err(ApiError::invalid)?;
    for value in &emitted {
        limits::emitted(value.as_str()).map_err(ApiError::invalid)?;
    }
    for job in effects.jobs_mut() {
        Enqueue::read_written(job).map_err(ApiError::invalid)?;
    }
    done(effects.check().map_err(ApiError::invalid)?)
}

async fn run_until_idle(host: Host, _: NoBody) -> Reply<Done> {
    done(host.run_until_idle().await?)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Advance {
    by: DurationText,
}

async fn advance(host: Host, Body(Advance { by }): Body<Advance>) -> Reply<Done> {
    done(host.advance(by.0).await?)
}

#[derive(Serialize)]
struct Outcome {
    result: Json,
}

async fn result(host: Host, Path(id): Path<i64>) -> Reply<Outcome> {
    Ok(Outcome { result: host.result(id).await? }.into())
}

async fn emitted(host: Host, Path(id): Path<i64>) -> Reply<Vec<Json>> {
    Ok(host.emitted(id).await?.into())
}

async fn enqueued(host: Host, Path(queue): Path<String>) -> Reply<Vec<Json>> {
    Ok(host.enqueued(&queue).await?.into())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Read {
    key: String,
}

async fn read_state(host: Host, Body(Read { key }): Body<Read>) -> Reply<Stored> {
    limits::key(&key).map_err(ApiError::invalid)?;
    Ok(host.client().store.look_up(move |tx| state::read(tx, &key)).await?.into())
}

async fn write_state(host: Host, Body(write): Body<Write>) -> Reply<Done> {
    write.check().map_err(ApiError::invalid)?;
    let writes = [write];
    done(host.client().store.write(move |tx| state::write(tx, &writes)).await?)
}
