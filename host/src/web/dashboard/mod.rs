//! The dashboard: static files that act through the JSON API, so a page can do nothing that a script could not.

use axum::{Router, http::header::CONTENT_TYPE, routing::get};

/// Gives each file of `assets/` as its path, its media type and its text.
macro_rules! assets {
    ($($media:literal: $($name:literal),+;)+) => {
        [$($((concat!("/assets/", $name), $media, include_str!(concat!("assets/", $name))),)+)+]
    };
}

pub(super) fn routes() -> Router {
    let page = ("/", "text/html; charset=utf-8", include_str!("index.html"));
    let assets = assets! {
        "image/svg+xml": "icon.svg";
        "text/css; charset=utf-8": "style.css", "pages.css";
        "text/javascript; charset=utf-8":
            "actions.js", "api.js", "app.js", "audit.js", "batches.js", "chart.js", "dialog.js",
            "dom.js", "format.js", "groups.js", "hosts.js", "job.js", "jobs.js", "json.js",
            "lists.js", "overview.js", "places.js", "pointer.js", "routes.js", "schedules.js", "stream.js",
            "theme.js", "timeline.js", "widgets.js", "workflow.js", "workflows.js", "works.js";
    };
    let mut router = Router::new();
    for (path, media, text) in assets.into_iter().chain([page]) {
        router = router.route(path, get(([(CONTENT_TYPE, media)], text)));
    }
    router
}
