//! The kubelet's HTTPS endpoint, which the API server calls for logs, exec and port-forward.

use super::{PORT, exec, port_forward};
use crate::{
    api, https,
    object::Object,
    reconcile::pause,
    server::{Os, Server},
    world::{Lab, OPENSHIFT_ETCD},
};
use anyhow::Result;
use axum::{
    extract::{
        FromRequestParts, Query, Request,
        ws::{Message, WebSocket, WebSocketUpgrade},
    },
    response::{IntoResponse, Response},
};
use http::StatusCode;
use std::{net::Ipv4Addr, sync::Arc};
use tokio::net::TcpStream;

pub async fn serve(lab: Lab, server: &'static Server, ip: Ipv4Addr) {
    // The address is busy for as long as another live server claims it.
    let listener = loop {
        match https::listen(ip, PORT).await {
            Ok(listener) => break listener,
            Err(_) => pause(200).await,
        }
    };
    loop {
        let stream = https::accept(&listener).await;
        on_server(server, connection(lab, server, stream));
    }
}

/// Runs work that ends when the server does.
fn on_server(server: &Server, work: impl Future<Output = Result<()>> + Send + 'static) {
    let mut state = server.state();
    while state.tasks.try_join_next().is_some() {}
    if state.os != Os::Down {
        // A broken connection is the caller's to report.
        state.tasks.spawn(async move { drop(work.await) });
    }
}

/// Holds its caller for as long as the server is frozen.
pub async fn awake(server: &Server) {
    while server.state().os == Os::Frozen {
        pause(100).await;
    }
}

async fn connection(lab: Lab, server: &'static Server, stream: TcpStream) -> Result<()> {
    awake(server).await;
    // Without a serving certificate the handshake fails.
    if let Some(pair) = server.install().and_then(|install| install.serving) {
        let tls = Arc::new(pair.server(Some(&lab.ca))?);
        https::connection(stream, tls, move |request| handle(lab, server, request)).await;
    }
    Ok(())
}

async fn handle(lab: Lab, server: &'static Server, request: Request) -> Result<Response> {
    awake(server).await;
    anyhow::ensure!(!server.state().kubelet_stopped, "the kubelet is stopped");
    let (mut parts, _) = request.into_parts();
    let Query(query) = Query::<Vec<(String, String)>>::try_from_uri(&parts.uri)?;
    let values = |key: &str| {
        query
            .iter()
            .filter(|(k, _)| k == key)
            .map(|(_, v)| v.clone())
            .collect::<Vec<_>>()
    };
    let path = parts.uri.path().to_owned();
    let mut segments = path.split('/').skip(1);
    let [verb, namespace, name, container] =
        std::array::from_fn(|_| segments.next().unwrap_or_default());

    let pod = lab.api.store.get(api::POD, namespace, name);
    let Some(pod) = pod.filter(|pod| server.state().runs_as(pod.text("spec.nodeName"))) else {
        return Ok((StatusCode::NOT_FOUND, "pod does not exist").into_response());
    };
    if verb == "containerLogs" {
        let log = match (namespace, container) {
            (OPENSHIFT_ETCD | "kube-system", "etcd") => {
                std::fs::read(lab.dir.join(format!("logs/etcd-{}.log", server.name)))
                    .unwrap_or_default()
            }
            _ => Vec::new(),
        };
        return Ok(log.into_response());
    }
    let Ok(upgrade) = WebSocketUpgrade::from_request_parts(&mut parts, &()).await else {
        return Ok((
            StatusCode::BAD_REQUEST,
            "this kubelet speaks only WebSocket",
        )
            .into_response());
    };
    let statuses = pod.items("status.containerStatuses");
    let runs = statuses
        .iter()
        .any(|status| status["name"] == container && status.has("state.running"));
    Ok(
        match (
            verb,
            values("port").first().and_then(|port| port.parse().ok()),
        ) {
            ("portForward", Some(port)) => {
                upgrade
                    .protocols(["v4.channel.k8s.io"])
                    .on_upgrade(move |socket| async move {
                        on_server(server, port_forward::run(lab, server, pod, port, socket));
                    })
            }
            ("exec", _) if runs => {
                let (container, command) = (container.to_owned(), values("command"));
                upgrade
                    .protocols(["v5.channel.k8s.io", "v4.channel.k8s.io"])
                    .on_upgrade(move |socket| async move {
                        on_server(
                            server,
                            exec::run(lab, server, pod, container, command, socket),
                        );
                    })
            }
            ("exec", _) => (
                StatusCode::INTERNAL_SERVER_ERROR,
                format!("container not found ({container:?})"),
            )
                .into_response(),
            _ => StatusCode::NOT_FOUND.into_response(),
        },
    )
}

/// A frame of the channel protocol: one byte names the stream.
pub fn frame(channel: u8, data: &[u8]) -> Message {
    Message::Binary([&[channel], data].concat().into())
}

/// Closes in order, so that the last frames are not lost to a reset.
pub async fn close(mut socket: WebSocket) -> Result<()> {
    let normal = axum::extract::ws::CloseFrame {
        code: 1000,
        reason: "".into(),
    };
    socket.send(Message::Close(Some(normal))).await?;
    let drain = async { while let Some(Ok(_)) = socket.recv().await {} };
    Ok(tokio::time::timeout(std::time::Duration::from_secs(5), drain).await?)
}
