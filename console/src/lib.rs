//! The web console. Its pages are static modules in `assets/`, which read a driver's or the control plane's JSON.

pub mod client;
mod pages;
pub mod redact;

use axum::extract::{Request, State};
use axum::http::header::{self, HeaderName};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::{Next, from_fn_with_state, map_response};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use fulmen_net::{Token, check_browser};
use serde_json::json;

pub use pages::{Home, pages};

/// Scripts and styles come only from the server's own files, and no text can become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

const HEADERS: [(HeaderName, &str); 5] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
];

/// An error in the form of Google's REST APIs.
pub fn refusal(status: StatusCode, message: impl std::fmt::Display) -> Response {
    (status, Json(json!({ "error": { "code": status.as_u16(), "message": message.to_string() } }))).into_response()
}

/// Adds the headers that confine a browser.
pub fn confined(routes: Router) -> Router {
    routes.layer(map_response(async |mut response: Response| {
        response.headers_mut().extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }))
}

/// Turns away other sites' pages. A server is `open` if it asks for no credentials.
pub fn guarded(routes: Router, open: bool) -> Router {
    async fn check(State(open): State<bool>, request: Request, next: Next) -> Response {
        match check_browser(request.method(), request.uri(), request.headers(), open) {
            Ok(()) => next.run(request).await,
            Err(reason) => refusal(StatusCode::FORBIDDEN, reason),
        }
    }
    routes.layer(from_fn_with_state(open, check))
}

/// Asks for the token, if there is one.
pub fn locked(routes: Router, token: Option<Token>) -> Router {
    async fn check(State(token): State<Option<Token>>, request: Request, next: Next) -> Response {
        match token.is_none_or(|token| token.authorizes(request.headers())) {
            true => next.run(request).await,
            false => refusal(StatusCode::UNAUTHORIZED, "The request needs the driver's token."),
        }
    }
    routes.route_layer(from_fn_with_state(token, check))
}
