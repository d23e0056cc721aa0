//! The API server's way to etcd.
//!
//! OpenShift restarts its API servers with the current voters. The lab has a single API server,
//! which dials this relay; the relay hands each connection to a voter.
//!
//! Both hops are Unix sockets with no TLS, which saves a tenth of a lab's processor time: the API
//! server has a connection for each kind. The product and etcdctl use TLS on a member's address.

use super::voters;
use crate::{
    pki,
    reconcile::pause,
    server::{Os, Server},
    world::Lab,
};
use anyhow::Result;
use tokio::net::{UnixListener, UnixStream};

/// The sockets' paths are relative to the lab's folder, as a whole path could be too long.
pub const SOCKET: &str = "pki/etcd.sock";

pub fn socket_of(server: &Server) -> String {
    format!("pki/etcd-{}.sock", server.name)
}

pub fn start(lab: Lab) -> Result<()> {
    let listener = UnixListener::bind(SOCKET)?;
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((client, _)) => drop(tokio::spawn(relay(lab, client))),
                Err(_) => pause(100).await,
            }
        }
    });
    Ok(())
}

async fn relay(lab: Lab, mut client: UnixStream) -> Result<()> {
    let (server, mut member) =
        tokio::time::timeout(std::time::Duration::from_secs(20), dial(lab)).await?;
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

async fn dial(lab: Lab) -> (&'static Server, UnixStream) {
    loop {
        let mut servers: Vec<_> = voters(lab)
            .iter()
            .filter_map(|member| member.server(lab))
            .collect();
        servers.retain(|server| server.state().etcd.answers);
        if !servers.is_empty() {
            let server = servers[pki::random(servers.len())];
            if let Ok(stream) = UnixStream::connect(socket_of(server)).await {
                return (server, stream);
            }
        }
        pause(100).await;
    }
}
