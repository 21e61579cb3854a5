//! Keeps other sites' pages, in the user's browser, from using a server.

use std::net::IpAddr;

use http::header::{HOST, ORIGIN};
use http::uri::Authority;
use http::{HeaderMap, Method, Uri};

/// Whether a host name or address, without a port, can only mean this machine.
pub fn is_loopback_host(host: &str) -> bool {
    let address = host.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.to_canonical().is_loopback())
}

/// Refuses, with the reason, a request that a page of another origin made. Following a link is allowed.
///
/// A server that asks for no token is `open`. It also refuses any host name but loopback's, because a page can point
/// its own name at 127.0.0.1 and so become the same origin.
pub fn check_browser(method: &Method, uri: &Uri, headers: &HeaderMap, open: bool) -> Result<(), &'static str> {
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let host = uri.authority().cloned().or_else(|| text(HOST.as_str())?.parse::<Authority>().ok());
    if open && !host.as_ref().is_some_and(|host| is_loopback_host(host.host())) {
        return Err("a server without a token answers only to localhost and loopback addresses");
    }
    let is_foreign = match text(ORIGIN.as_str()) {
        Some(origin) => {
            let origin = origin.parse::<Uri>().ok().filter(|origin| origin.scheme().is_some());
            host.is_none() || origin.as_ref().and_then(Uri::authority) != host.as_ref()
        }
        None => {
            let follows_link = method == Method::GET && text("sec-fetch-dest") == Some("document");
            !follows_link && text("sec-fetch-site").is_some_and(|site| !matches!(site, "same-origin" | "none"))
        }
    };
    if is_foreign { Err("requests from another site's pages are refused") } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(method: Method, open: bool, headers: &[(&str, &str)]) -> bool {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        check_browser(&method, &Uri::from_static("/v1"), &headers, open).is_ok()
    }

    #[test]
    fn an_open_server_answers_only_to_loopback_names() {
        for host in ["localhost:80", "127.0.0.1:8080", "[::1]:8080", "LOCALHOST"] {
            assert!(passes(Method::POST, true, &[("host", host)]), "{host}");
        }
        for host in ["example.com", "localhost.example.com", "127.0.0.1.example.com", "10.0.0.1", ""] {
            assert!(!passes(Method::POST, true, &[("host", host)]), "{host}");
        }
        assert!(passes(Method::POST, false, &[("host", "example.com")]));
    }

    #[test]
    fn only_the_servers_own_pages_and_links_pass() {
        let host = ("host", "localhost:8080");
        assert!(passes(Method::POST, true, &[host, ("origin", "http://localhost:8080")]));
        for origin in ["http://localhost:8081", "https://example.com", "null", ""] {
            assert!(!passes(Method::POST, true, &[host, ("origin", origin)]), "{origin}");
        }
        let foreign = ("sec-fetch-site", "cross-site");
        assert!(passes(Method::GET, true, &[host, foreign, ("sec-fetch-dest", "document")]));
        assert!(!passes(Method::GET, true, &[host, foreign, ("sec-fetch-dest", "script")]));
        assert!(!passes(Method::POST, true, &[host, foreign, ("sec-fetch-dest", "document")]));
    }
}
