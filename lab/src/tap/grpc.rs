//! The tap on etcd: ends a port-forward's mutual TLS, so that membership changes can be seen.

use super::{Write, intercept};
use crate::{etcd, https, world::Lab};
use anyhow::Result;
use axum::body::Body;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::{body::Incoming, client::conn::http2::SendRequest, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::json;
use std::{net::Ipv4Addr, sync::Arc};
use tokio::{io::DuplexStream, net::TcpStream, sync::Notify};
use tokio_rustls::{TlsAcceptor, TlsConnector};

const WRITES: [&str; 2] = [
    "/etcdserverpb.Cluster/MemberRemove",
    "/etcdserverpb.Maintenance/MoveLeader",
];

/// The gRPC code for a reply that carries none.
const UNKNOWN: u16 = 2;

pub async fn relay(lab: Lab, ip: Ipv4Addr, client: DuplexStream, member: TcpStream) -> Result<()> {
    let mut outer = etcd::certificate(lab, &ip.to_string())?.server(Some(&lab.etcd_ca))?;
    let mut inner = lab.etcd_client.client(&lab.etcd_ca)?;
    outer.alpn_protocols = vec![b"h2".into()];
    inner.alpn_protocols = vec![b"h2".into()];
    let member = TlsConnector::from(Arc::new(inner))
        .connect(ip.into(), member)
        .await?;
    let client = TlsAcceptor::from(Arc::new(outer)).accept(client).await?;
    let (sender, upstream) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(member)).await?;
    // Detached, so that a forwarded call finishes even if the client has gone.
    tokio::spawn(upstream);

    let broken = Arc::new(Notify::new());
    let service = service_fn(|request| {
        let (sender, broken) = (sender.clone(), broken.clone());
        async move {
            call(lab, sender, request)
                .await
                .inspect_err(|_| broken.notify_one())
        }
    });
    let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
    tokio::select! {
        biased;
        () = broken.notified() => Ok(()),
        outcome = server.serve_connection(TokioIo::new(client), service) => Ok(outcome?),
    }
}

async fn call(
    lab: Lab,
    mut sender: SendRequest<Body>,
    request: Request<Incoming>,
) -> Result<Response<Body>> {
    let (parts, body) = request.map(Body::new).into_parts();
    let path = parts.uri.path().to_owned();
    if !WRITES.contains(&path.as_str()) {
        return Ok(sender
            .send_request(Request::from_parts(parts, body))
            .await?
            .map(Body::new));
    }
    let bytes = axum::body::to_bytes(body, https::BODY_LIMIT).await?;
    // Both messages are one varint, after gRPC's five-byte prefix and the field's tag.
    let id = bytes
        .iter()
        .skip(6)
        .rev()
        .fold(0u64, |id, byte| id << 7 | u64::from(byte & 0x7f));
    let write = Write {
        target: "etcd",
        method: "POST".into(),
        path,
        body: json!({"id": format!("{id:x}")}),
        server: None,
    };
    let perform = async move {
        let response = sender
            .send_request(Request::from_parts(parts, Body::from(bytes)))
            .await?;
        let (head, body) = response.into_parts();
        let body = body.collect().await?;
        // The gRPC status is a trailer, or a header if the reply has nothing else.
        let status = body.trailers().unwrap_or(&head.headers).get("grpc-status");
        let status = status.and_then(|code| code.to_str().ok()?.parse().ok());
        Ok((
            status.unwrap_or(UNKNOWN),
            Response::from_parts(head, Body::new(body)),
        ))
    };
    intercept(lab, write, perform).await
}
