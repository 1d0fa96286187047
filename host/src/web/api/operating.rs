use std::time::Duration;

use axum::extract::Query;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    input::{self, Body, NoBody},
    reply::{Reply, Warned, warned_unless},
};
use crate::{
    AuditEntry, Reload, Time,
    schemas::DurationText,
    web::{caller::Caller, error::ApiError},
};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Listing {
    /// Text in who did it, how, or what, in any letter case.
    search: Option<String>,
    /// The last id of the page before.
    before: Option<i64>,
    #[param(minimum = 1, maximum = 1000, default = 50)]
    limit: Option<usize>,
}

/// Lists the changes that people have made, the newest first.
#[utoipa::path(get, path = "/audit", params(Listing), responses((status = 200, description = "A page.", body = [AuditEntry])))]
pub(super) async fn audit(caller: Caller, Query(listing): Query<Listing>) -> Reply<Vec<AuditEntry>> {
    Ok(caller
        .client
        .find_in_audit(listing.search.as_deref(), listing.before, input::page(listing.limit)?)
        .await?
        .into())
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct AskReload {
    /// How long to wait for the answers: up to 1h, and 50s by default.
    wait: Option<DurationText>,
}

/// Has every live host read its configuration again.
#[utoipa::path(post, path = "/reload", request_body = AskReload, responses(
    (status = 200, description = "Each host's answer.", body = [Reload]),
))]
pub(super) async fn reload(caller: Caller, Body(AskReload { wait }): Body<AskReload>) -> Reply<Vec<Reload>> {
    Ok(caller.limits.calls.wait(caller.client.reload(input::wait(wait, Duration::from_secs(50))?)).await??.into())
}

#[derive(Serialize, ToSchema)]
pub(super) struct Identity {
    /// The token's name.
    who: String,
    /// Its rights.
    can: Vec<&'static str>,
    /// When the session ends, if the request came with one.
    expires_at: Option<Time>,
}

/// Who is asking, and what they may do.
#[utoipa::path(get, path = "/session", responses((status = 200, description = "The caller.", body = Identity)))]
pub(super) async fn session(caller: Caller) -> Reply<Identity> {
    let can = caller.can.iter().map(|right| right.name()).collect();
    let expires_at = caller.sessions.first().map(|session| Time(session.expires_at));
    Ok(Identity { who: caller.who, can, expires_at }.into())
}

/// Signs out. No host takes the request's cookies any more, nor a copy of them.
#[utoipa::path(post, path = "/session/end", responses((status = 200, description = "Ended.", body = Warned)))]
pub(super) async fn end_session(caller: Caller, _: NoBody) -> Reply<Warned> {
    if caller.sessions.is_empty() {
        return Err(ApiError::invalid(
            "this request has no session; a token ends when it is taken out of the configuration",
        ));
    }
    let is_saved = caller.sign_out().await;
    warned_unless(is_saved, "the store takes no writes, and other hosts take the session until it does")
}
