//! Port-forward over a WebSocket (kubernetes/kubelet, `pkg/cri/streaming/portforward/websocket.go`).

use super::endpoint::{awake, close, frame};
use crate::{etcd, object::Object, server::Server, tap, world::Lab};
use anyhow::{Context, Result};
use axum::extract::ws::{Message, WebSocket};
use futures::{SinkExt, StreamExt};
use serde_json::Value;
use std::sync::Arc;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
};

const DATA: u8 = 0;
const ERROR: u8 = 1;

pub async fn run(
    lab: Lab,
    server: &'static Server,
    pod: Arc<Value>,
    port: u16,
    mut socket: WebSocket,
) -> Result<()> {
    for channel in [DATA, ERROR] {
        socket.send(frame(channel, &port.to_le_bytes())).await?;
    }
    let ip = server.state().address().context("no address")?;
    // etcd is all that listens on a lab server.
    let reachable = pod.flag("spec.hostNetwork") && port == etcd::CLIENT_PORT;
    let stream = if reachable {
        TcpStream::connect((ip, port)).await.ok()
    } else {
        None
    };
    let Some(stream) = stream else {
        let message = format!(
            "error forwarding port {port} to pod {}: connect: connection refused",
            pod.name()
        );
        socket.send(frame(ERROR, message.as_bytes())).await?;
        return close(socket).await;
    };
    stream.set_nodelay(true)?;
    if lab.tap.attached() {
        let (near, far) = tokio::io::duplex(256 << 10);
        tokio::spawn(tap::grpc::relay(lab, ip, far, stream));
        pump(server, &mut socket, near).await?;
    } else {
        pump(server, &mut socket, stream).await?;
    }
    close(socket).await
}

async fn pump(
    server: &Server,
    socket: &mut WebSocket,
    stream: impl AsyncRead + AsyncWrite,
) -> Result<()> {
    let (mut reader, mut writer) = tokio::io::split(stream);
    let (mut outgoing, mut incoming) = socket.split();
    let inward = async {
        while let Some(message) = incoming.next().await {
            awake(server).await;
            if let Message::Binary(bytes) = message?
                && let [DATA, data @ ..] = &bytes[..]
            {
                writer.write_all(data).await?;
            }
        }
        Ok(())
    };
    let outward = async {
        let mut buffer = vec![0; 64 << 10];
        loop {
            match reader.read(&mut buffer).await? {
                0 => return Ok(()),
                length => outgoing.send(frame(DATA, &buffer[..length])).await?,
            }
        }
    };
    tokio::select! {
        outcome = inward => outcome,
        outcome = outward => outcome,
    }
}
