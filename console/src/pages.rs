//! The files that a browser loads. They hold no data, so they need no token.

use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use axum::{Json, Router};
use serde::Serialize;
use serde_json::json;

use crate::redact;

macro_rules! assets {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("../assets/", $name)))),*] };
}

const ASSETS: &[(&str, &str)] = assets![
    "api.js",
    "console.css",
    "dom.js",
    "driver.js",
    "format.js",
    "forms.js",
    "icon.svg",
    "kinds.js",
    "main.js",
    "output.js",
    "plan.js",
    "query.js",
    "resources.js",
    "timeline.js",
    "widgets.js",
];

/// The kind of process that serves the pages.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Home {
    Driver,
    ControlPlane,
}

pub fn pages(home: Home) -> Router {
    let file = |name: &str, text: &'static str| {
        let kind = match name.rsplit('.').next() {
            Some("html") => "text/html; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => "text/javascript; charset=utf-8",
        };
        get(move || async move { ([(CONTENT_TYPE, kind)], text) })
    };
    let about = move || async move {
        let rules = redact::rules();
        Json(json!({ "home": home, "version": env!("CARGO_PKG_VERSION"), "secret": redact::SECRET, "rules": rules }))
    };
    let routes = Router::new()
        .route("/", file("index.html", include_str!("../assets/index.html")))
        .route("/console/about.json", get(about));
    ASSETS.iter().fold(routes, |routes, (name, text)| routes.route(&format!("/console/{name}"), file(name, text)))
}
