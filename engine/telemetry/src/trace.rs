//! Carries a trace from one process to another, as the text of a W3C `traceparent`.

use std::collections::HashMap;
use std::fmt::Display;

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Status, TraceContextExt};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// The name of the HTTP header, of the gRPC metadata and of the parameter in an `sc://` URL.
pub const HEADER: &str = "traceparent";

/// Holds the parent of all that a process does, unless a request names another.
pub const VARIABLE: &str = "TRACEPARENT";

/// What makes another process's spans children of `span`. Nothing while traces are off.
pub fn parent_of(span: &Span) -> Option<String> {
    if span.is_disabled() {
        return None;
    }
    let mut carrier = HashMap::new();
    TraceContextPropagator::new().inject_context(&span.context(), &mut carrier);
    carrier.remove(HEADER)
}

/// Makes a span that has not been entered a child of `parent`, or else of the process's [`VARIABLE`].
pub fn child_of(span: Span, parent: Option<&str>) -> Span {
    if !span.is_disabled()
        && let Some(parent) = parent.map(str::to_owned).or_else(|| crate::variable(VARIABLE))
    {
        let context = TraceContextPropagator::new().extract(&HashMap::from([(HEADER.to_owned(), parent)]));
        // This fails only if spans are logged but not exported.
        let _ = span.set_parent(context);
    }
    span
}

/// The id by which a collector knows the span's trace.
pub fn id_of(span: &Span) -> Option<String> {
    let context = (!span.is_disabled()).then(|| span.context().span().span_context().clone())?;
    context.is_sampled().then(|| context.trace_id().to_string())
}

pub fn fail(span: &Span, error: impl Display) {
    if !span.is_disabled() {
        span.set_status(Status::error(error.to_string()));
    }
}

/// This process's settings for logs and traces, for a child that starts with an empty environment.
pub fn environment() -> impl Iterator<Item = (String, String)> {
    let text = std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    text.filter(|(name, _)| name.starts_with("OTEL_") || name.starts_with("FULMEN_LOG"))
}
