//! `/healthz`, `/readyz` and `/metrics`. All are answered from memory.

use axum::Router;
use axum::extract::State;
use axum::routing::get;
use http::{StatusCode, header};
use tokio::net::TcpListener;

use super::metrics::Metrics;

/// Health does not depend on the API server, which a replacement takes away for minutes.
pub async fn serve(listener: TcpListener, metrics: Metrics) -> std::io::Result<()> {
    let ready = async |State(metrics): State<Metrics>| match metrics.update(|m| m.ready()) {
        true => (StatusCode::OK, "ok\n"),
        false => (
            StatusCode::SERVICE_UNAVAILABLE,
            "the watches have not started\n",
        ),
    };
    let page = async |State(metrics): State<Metrics>| {
        let format = [(header::CONTENT_TYPE, "text/plain; version=0.0.4")];
        (format, metrics.update(|m| m.render()))
    };
    let routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(page));
    axum::serve(listener, routes.with_state(metrics)).await
}
