//! The API's requests, and so its commands, filters, searches, pages and the cursors of streams.

use std::{collections::BTreeMap, time::Duration};

use axum::http::StatusCode;
use once_cell::sync::Lazy;
use serde_json::Value;
use tokio::{runtime::Runtime, sync::watch};

use crate::{
    Client, NewJob,
    store::{Keyring, Location, OldStore, Store},
    web::DirectApi,
};

static RUNTIME: Lazy<Runtime> = Lazy::new(|| Runtime::new().expect("a runtime starts"));

/// All inputs share one store, since making it takes far longer than a request.
static API: Lazy<DirectApi> = Lazy::new(|| {
    RUNTIME.block_on(async {
        let store = Store::open(Location::Memory, OldStore::Refuse, Keyring::default()).await;
        let client = Client::new(store.expect("a store in memory opens"));
        let job = NewJob::new("mail", "Zoë").group("acme").batch("import");
        client.enqueue_job(job).await.expect("the job is valid");
        // With its sender gone, a request that would wait ends at once.
        let (_, stopping) = watch::channel(());
        DirectApi::new(client, "fuzz".into(), None, stopping)
    })
});

/// The input is `METHOD PATH|BODY|LAST-EVENT-ID`. No request is a fault of the host or of its store, and each refusal has
/// a code and a message.
pub(super) fn request(text: &str) {
    let mut parts = text.trim_end().splitn(3, '|');
    let (method, path) = parts.next().unwrap_or_default().split_once(' ').unwrap_or_default();
    let body = parts.next().unwrap_or_default();
    let headers = BTreeMap::from_iter(parts.next().map(|id| ("last-event-id".into(), id.into())));
    let api = API.clone();
    RUNTIME.block_on(async {
        let response = api.request(method, path, headers, body.into());
        // A signal may still wait for its instance, and rightly so.
        let Ok(response) = tokio::time::timeout(Duration::from_secs(5), response).await else { return };
        let status = response.status();
        if status.is_success() || method == "HEAD" {
            assert_ne!(status, StatusCode::INTERNAL_SERVER_ERROR);
            return;
        }
        let body = axum::body::to_bytes(response.into_body(), usize::MAX).await.expect("a refusal has a body");
        let refusal: Value = serde_json::from_slice(&body).expect("a refusal is JSON");
        assert!(refusal["error"]["code"].is_string() && refusal["error"]["message"].is_string(), "{text}: {refusal}");
        assert_ne!(status, StatusCode::INTERNAL_SERVER_ERROR, "{text}: {refusal}");
    });
}
