//! The HTTPS server behind the BMCs, kubelets, webhook and tap.

use anyhow::{Context, Result};
use axum::{
    body::Body,
    extract::Request,
    response::{IntoResponse, Response},
};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use std::{net::Ipv4Addr, sync::Arc};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{TlsAcceptor, rustls::ServerConfig};

pub const BODY_LIMIT: usize = 8 << 20;

pub async fn listen(ip: Ipv4Addr, port: u16) -> Result<TcpListener> {
    TcpListener::bind((ip, port))
        .await
        .with_context(|| format!("cannot listen on {ip}:{port}"))
}

pub async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                let _ = stream.set_nodelay(true);
                return stream;
            }
            Err(_) => crate::reconcile::pause(100).await,
        }
    }
}

/// Serves one connection. An error from the handler closes it with no reply.
pub async fn connection<F>(stream: TcpStream, tls: Arc<ServerConfig>, handle: impl Fn(Request) -> F)
where
    F: Future<Output = Result<Response>>,
{
    if let Ok(stream) = TlsAcceptor::from(tls).accept(stream).await {
        let service = service_fn(|request: Request<Incoming>| handle(request.map(Body::new)));
        let _ = http1::Builder::new()
            .serve_connection(TokioIo::new(stream), service)
            .with_upgrades()
            .await;
    }
}

/// Serves every connection to `listener` in the background.
pub fn serve<F>(
    listener: TcpListener,
    tls: ServerConfig,
    handle: impl Fn(Request) -> F + Copy + Send + Sync + 'static,
) where
    F: Future<Output = Result<Response>> + Send + 'static,
{
    let tls = Arc::new(tls);
    tokio::spawn(async move {
        loop {
            tokio::spawn(connection(accept(&listener).await, tls.clone(), handle));
        }
    });
}

pub fn reply(code: u16, body: Value) -> Response {
    let code = http::StatusCode::from_u16(code).expect("a known status code");
    (code, axum::Json(body)).into_response()
}

/// The request's body as JSON; null if it is anything else.
pub async fn json_body(request: Request) -> Result<Value> {
    let bytes = axum::body::to_bytes(request.into_body(), BODY_LIMIT).await?;
    Ok(serde_json::from_slice(&bytes).unwrap_or_default())
}
