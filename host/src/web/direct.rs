//! The API's routes with no server in front of them.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Router,
    body::Body,
    http::Request,
    middleware,
    response::{IntoResponse, Response},
};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use tokio::sync::watch;

use super::{
    api,
    caller::Caller,
    error::{self, ApiError},
    limits::{self, Limits},
};
use crate::{Client, commands::Enqueue, testing::TestHost};

#[derive(Clone)]
pub(crate) struct DirectApi {
    router: Router,
    caller: Caller,
}

impl DirectApi {
    /// The requests that wait end when the sender of `stopping` is dropped.
    pub fn new(client: Client, who: String, host: Option<TestHost>, stopping: watch::Receiver<()>) -> Self {
        let limiters = Arc::new(Limits::of_pipe(stopping));
        let router = Router::from(api::routes(&limiters))
            .merge(api::testing::routes(host))
            .merge(api::sealing::routes(client.store.sealer().keys().clone()))
            .layer(middleware::from_fn_with_state(limiters.clone(), limits::read_body))
            .layer(middleware::from_fn(error::one_shape))
            // Builds each route now, and not at every request.
            .with_state(());
        Self { router, caller: Caller::of_pipe(client, who, limiters) }
    }

    /// `path` is under `/api/v1/`.
    pub async fn request(self, method: &str, path: &str, headers: BTreeMap<String, String>, body: String) -> Response {
        let mut request = Request::builder().method(method).uri(format!("/api/v1/{}", path.trim_start_matches('/')));
        for (name, value) in headers {
            request = request.header(name, value);
        }
        match request.extension(self.caller).body(Body::from(body)) {
            Ok(request) => TowerToHyperService::new(self.router).call(request).await.into_response(),
            Err(error) => Self::refusal(format!("the request is not one of HTTP: {error}; percent-encode its path")),
        }
    }

    /// `POST jobs` with no router and no limits, which needs no runtime. `None` for a body that `request` would refuse.
    pub fn enqueue(&self, body: &str) -> Option<impl Future<Output = Response> + use<>> {
        if body.len() > limits::BODY_BYTES || !body.starts_with('{') {
            return None;
        }
        let job = serde_json::from_str::<Enqueue>(body).ok()?.job().ok()?;
        let client = self.caller.client.clone();
        Some(async move { api::store_job(&client, job).await })
    }

    pub fn refusal(rule: String) -> Response {
        ApiError::invalid(rule).into_response()
    }
}
