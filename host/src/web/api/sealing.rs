//! The route of `pipe --seal`, by which the packages seal what they write in an application's own transaction.

use axum::{Json as Answer, Router, extract::State, routing::post};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{input::Body, reply::Reply};
use crate::{
    Error, Json,
    commands::{Enqueue, Meta},
    store::{Keyring, Sealer},
    web::error::ApiError,
};

pub(in crate::web) fn routes(keys: Keyring) -> Router {
    Router::new().route("/api/v1/seal", post(seal)).with_state(keys)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Seal {
    /// What the SQL function `encryption_keys` has given.
    keys: String,
    #[serde(default)]
    value: Json,
    meta: Meta,
    /// The value is the data of a batch's last job, which has this queue.
    then: Option<String>,
}

/// The arguments for a SQL function.
#[derive(Serialize)]
struct Sealed {
    value: String,
    meta: Value,
}

async fn seal(State(own): State<Keyring>, Body(Seal { keys, value, meta, then }): Body<Seal>) -> Reply<Sealed> {
    // SQL cannot check what is sealed.
    let queue = then.clone().unwrap_or_else(|| "any".into());
    let job = Enqueue { queue, payload: value, meta, ..Enqueue::default() }.job().map_err(ApiError::invalid)?;
    let meta = serde_json::json!(job.options().meta);
    // The store may take plain values for this work, and else says why not.
    if own.is_empty() {
        return Ok(Answer(Sealed { value: job.payload.get().into(), meta }));
    }
    let sealer = Sealer::new(own).knowing(Some(&keys))?;
    let value = match then {
        Some(_) => sealer.seal(&serde_json::to_string(&job).map_err(Error::failed)?)?.into(),
        None => sealer.seal(job.payload.get())?.into(),
    };
    let meta = if job.options().meta.is_empty() { meta } else { sealer.seal(&meta.to_string())?.into_owned().into() };
    Ok(Answer(Sealed { value, meta }))
}
