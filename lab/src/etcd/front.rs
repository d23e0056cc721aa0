//! The API server's way to etcd.
//!
//! OpenShift restarts its API servers with the current voters. The lab has a single API server,
//! which dials this relay; the relay hands each connection to a voter.

use super::{CLIENT_PORT, voters};
use crate::{
    https, pki,
    reconcile::pause,
    server::{Os, Server},
    world::Lab,
};
use anyhow::Result;
use tokio::net::TcpStream;

pub async fn start(lab: Lab) -> Result<()> {
    let listener = https::listen(lab.ip, CLIENT_PORT).await?;
    tokio::spawn(async move {
        loop {
            tokio::spawn(relay(lab, https::accept(&listener).await));
        }
    });
    Ok(())
}

async fn relay(lab: Lab, mut client: TcpStream) -> Result<()> {
    let (server, mut member) =
        tokio::time::timeout(std::time::Duration::from_secs(20), dial(lab)).await?;
    member.set_nodelay(true)?;
    // By the time a silent Node is marked not Ready, gRPC keep-alive has given up on its member.
    let given_up = async {
        while server.state().os == Os::Running {
            pause(1000).await;
        }
    };
    tokio::select! {
        _ = tokio::io::copy_bidirectional_with_sizes(&mut client, &mut member, 32 << 10, 32 << 10) => {}
        () = given_up => {}
    }
    Ok(())
}

async fn dial(lab: Lab) -> (&'static Server, TcpStream) {
    loop {
        let mut servers: Vec<_> = voters(lab)
            .iter()
            .filter_map(|member| member.server(lab))
            .collect();
        servers.retain(|server| server.state().etcd.answers);
        if !servers.is_empty() {
            let server = servers[pki::random(servers.len())];
            let address = server.state().address();
            if let Some(ip) = address
                && let Ok(stream) = TcpStream::connect((ip, CLIENT_PORT)).await
            {
                return (server, stream);
            }
        }
        pause(100).await;
    }
}
