//! The daemon's control port: one JSON line in, one out.

use crate::{
    fault::{self, Fault},
    https, install,
    knob::{self, Knob},
    live, pki,
    server::Server,
    world::Lab,
};
use anyhow::Context;
use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::{fs, net::Ipv4Addr, path::Path};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

pub const PORT: u16 = 7070;
pub const CONTACT: &str = "lab.json";

/// How the commands find the daemon.
#[derive(Serialize, Deserialize)]
pub struct Contact {
    pub pid: u32,
    pub ip: Ipv4Addr,
    pub token: String,
    pub ready: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Fault(Fault, String),
    Set(Knob),
    Install(install::Order),
    Boot(live::Order),
    Chassis(String, String),
    Show,
    Tap,
}

impl Contact {
    pub fn read(dir: &Path) -> Result<Self> {
        Ok(serde_json::from_slice(&fs::read(dir.join(CONTACT))?)?)
    }

    pub fn publish(lab: Lab, ready: bool) -> Result<()> {
        let contact = Self {
            pid: std::process::id(),
            ip: lab.ip,
            token: lab.token.clone(),
            ready,
        };
        pki::write_private(&lab.dir.join(CONTACT), &serde_json::to_string(&contact)?)
    }
}

/// Picks a random pair of /24s. Holding the control port is what keeps other labs out of them.
pub async fn claim_subnet() -> Result<(Ipv4Addr, TcpListener)> {
    for _ in 0..100 {
        let ip = Ipv4Addr::new(
            127,
            16 + pki::random(224) as u8,
            2 * pki::random(127) as u8,
            1,
        );
        if let Ok(listener) = https::listen(ip, PORT).await {
            return Ok((ip, listener));
        }
    }
    bail!("cannot listen on port {PORT} of any loopback address")
}

pub async fn serve(lab: Lab, listener: TcpListener) {
    loop {
        tokio::spawn(converse(lab, https::accept(&listener).await));
    }
}

async fn converse(lab: Lab, stream: TcpStream) -> Result<()> {
    let mut stream = BufReader::new(stream);
    let mut line = String::new();
    stream.read_line(&mut line).await?;
    let (token, request): (String, Request) = serde_json::from_str(&line)?;
    ensure!(token == lab.token, "the request is for another lab");
    let answer = match request {
        Request::Fault(fault, node) => fault::inject(lab, fault, &node).await.map(|()| Value::Null),
        Request::Set(knob) => knob::turn(lab, knob).await.map(|()| Value::Null),
        Request::Install(order) => install::run(lab, &order).map(|()| Value::Null),
        Request::Boot(order) => live::order(lab, order).map(|()| Value::Null),
        Request::Chassis(server, words) => {
            let server = lab
                .servers
                .iter()
                .find(|own| own.name == server)
                .context("no such server")?;
            Ok(crate::bmc::ipmi::chassis(lab, server, &words).into())
        }
        Request::Show => {
            Ok(json!({"servers": lab.servers.iter().map(Server::describe).collect::<Vec<_>>()}))
        }
        Request::Tap => match lab.tap.attach() {
            Ok(attachment) => return attachment.relay(stream).await,
            Err(error) => Err(error),
        },
    };
    let answer = serde_json::to_string(&answer.map_err(|error| format!("{error:#}")))?;
    Ok(stream.write_all(format!("{answer}\n").as_bytes()).await?)
}
