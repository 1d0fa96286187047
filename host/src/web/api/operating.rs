use std::time::Duration;

use axum::extract::Query;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    Caller, Done, Refusal, Reply, done,
    input::{self, Body, NoBody, Span},
};
use crate::{AuditEntry, Reload, Time, store::admin::sign_outs, web::sessions};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Listing {
    /// The last id of the page before.
    before: Option<i64>,
    #[param(minimum = 1, maximum = 1000, default = 50)]
    limit: Option<usize>,
}

/// Lists the changes that people have made, the newest first.
#[utoipa::path(get, path = "/audit", params(Listing), responses((status = 200, description = "A page.", body = [AuditEntry])))]
pub(super) async fn audit(app: Caller, Query(listing): Query<Listing>) -> Reply<Vec<AuditEntry>> {
    Ok(app.client.audit(listing.before, input::page(listing.limit)?).await?.into())
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct AskReload {
    /// How long to wait for the answers: up to 1h, and 50s by default.
    wait: Option<Span>,
}

/// Has every live host read its configuration again.
#[utoipa::path(post, path = "/reload", request_body = AskReload, responses(
    (status = 200, description = "Each host's answer.", body = [Reload]),
))]
pub(super) async fn reload(app: Caller, Body(AskReload { wait }): Body<AskReload>) -> Reply<Vec<Reload>> {
    Ok(app.limits.calls.wait(app.client.reload(input::wait(wait, Duration::from_secs(50))?)).await??.into())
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
pub(super) async fn session(app: Caller) -> Reply<Identity> {
    let (can, expires_at) =
        (app.can.iter().map(|it| it.name()).collect(), app.sessions.first().map(|it| Time(it.expires_at)));
    Ok(Identity { who: app.who, can, expires_at }.into())
}

/// Signs out. No host takes the request's cookies any more, nor a copy of them.
#[utoipa::path(post, path = "/session/end", responses((status = 200, description = "Ended.", body = Done)))]
pub(super) async fn end_session(app: Caller, _: NoBody) -> Reply<Done> {
    if app.sessions.is_empty() {
        return Err(Refusal::invalid(
            "this request has no session; a token ends when it is taken out of the configuration",
        ));
    }
    let (sessions, now) = (app.sessions.clone(), sessions::now());
    done(
        app.client
            .store
            .write(move |tx| sessions.iter().try_for_each(|it| sign_outs::add(tx, it.id, it.expires_at - now)))
            .await?,
    )
}
