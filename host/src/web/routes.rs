//! All of a server's routes, and the layers around them.

use axum::{
    Router,
    extract::{Request, State},
    middleware,
    response::{IntoResponse, Response},
};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use tokio::sync::watch;
use utoipa_axum::routes;

use super::{api, app::App, dashboard, error, guard, headers, health, limits, metrics, openapi, responses, sign_in};

/// Passes requests on to the router that `current` will have. Until then health answers by itself, and all else waits.
pub(super) fn deferred(current: watch::Receiver<Option<Router>>) -> Router {
    Router::new().fallback(route).with_state(current)
}

async fn route(State(mut routes): State<watch::Receiver<Option<Router>>>, request: Request) -> Response {
    if !matches!(request.uri().path(), "/healthz" | "/readyz") {
        _ = routes.wait_for(Option::is_some).await;
    }
    let router = routes.borrow().clone();
    match router {
        Some(router) => TowerToHyperService::new(router).call(request).await.into_response(),
        None if request.uri().path() == "/healthz" => health::alive_while_loading().into_response(),
        None => health::unready_while_loading().into_response(),
    }
}

pub(super) fn router(app: App) -> Router {
    let described = api::routes(&app.limits)
        .with_state::<App>(())
        .routes(routes!(health::alive))
        .routes(routes!(health::ready))
        .routes(routes!(metrics::metrics));
    openapi::publish(described)
        .merge(sign_in::routes())
        .with_state(app.clone())
        .merge(dashboard::routes())
        .layer(middleware::from_fn_with_state(app.limits.clone(), limits::read_body))
        .layer(middleware::from_fn(responses::bound))
        .layer(middleware::from_fn_with_state(app, guard::admit))
        .layer(middleware::from_fn(error::one_shape))
        .layer(middleware::map_response(headers::harden))
}
