//! One BMC per server, over Redfish or IPMI.

mod accounts;
pub mod boot;
mod dell;
mod health;
pub mod ipmi;
mod media;
mod old_tls;
mod profile;
mod redfish;
mod reset;
mod state;
mod tree;

pub use self::{accounts::username, profile::Profile, state::State, tree::system_path};
use crate::{
    https,
    options::Protocol,
    pki, power,
    reconcile::pause,
    server::{Power, Server, Vendor},
    world::Lab,
};
use anyhow::Result;
use std::{
    fs,
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpSocket, TcpStream},
};
use tokio_rustls::rustls::ServerConfig;

pub const PORT: u16 = 8443;

/// The address as a BareMetalHost spells it.
pub fn address(server: &Server) -> String {
    let driver = match (server.protocol, server.vendor) {
        (Protocol::Ipmi, _) => return format!("ipmi://{}:{}", server.bmc_ip, ipmi::PORT),
        (Protocol::Redfish, Vendor::Dell) => "idrac",
        (Protocol::Redfish, _) => "redfish",
    };
    format!(
        "{driver}-virtualmedia://{}:{PORT}{}",
        server.bmc_ip,
        system_path(server)
    )
}

pub async fn start(lab: Lab) -> Result<()> {
    if lab.options.bmc == Protocol::Ipmi {
        return futures::future::try_join_all(
            lab.servers.iter().map(|server| ipmi::restart(lab, server)),
        )
        .await
        .map(drop);
    }
    let (old, pem) = old_tls::version_one()?;
    fs::write(lab.dir.join("pki/bmc-v1.crt"), pem)?;
    let old = Arc::new(old);
    for server in &lab.servers {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind((server.bmc_ip, PORT).into())?;
        let pair = pki::self_signed(
            &format!("bmc-{}", server.board().serial),
            &[server.bmc_ip.to_string()],
        )?;
        fs::write(
            lab.dir.join(format!("pki/bmc-{}.crt", server.name)),
            &pair.cert,
        )?;
        tokio::spawn(listen(
            lab,
            server,
            socket.listen(16)?,
            [Arc::new(pair.server(None)?), old.clone()],
        ));
    }
    Ok(())
}

async fn listen(
    lab: Lab,
    server: &'static Server,
    listener: TcpListener,
    [usual, old]: [Arc<ServerConfig>; 2],
) {
    let switched = server.state().bmc.switched.clone();
    loop {
        // With its queue full the kernel drops each new connection in silence, as a dead BMC's network does.
        let mut queued = Vec::new();
        while server.state().bmc.down {
            let connect = TcpStream::connect((server.bmc_ip, PORT));
            match tokio::time::timeout(Duration::from_millis(100), connect).await {
                Ok(Ok(stream)) => queued.push(stream),
                _ => switched.notified().await,
            }
        }
        drop(queued);
        let mut stream = tokio::select! {
            stream = https::accept(&listener) => stream,
            () = switched.notified() => continue,
        };
        let has = move |profile| server.state().bmc.has(profile);
        let tls = if has(Profile::V1Certificate) {
            old.clone()
        } else {
            usual.clone()
        };
        tokio::spawn(async move {
            if has(Profile::RsaKeyExchange) {
                let _ = stream.read(&mut [0; 4096]).await;
                let _ = stream.write_all(&old_tls::HANDSHAKE_FAILURE).await;
            } else if !has(Profile::Hung) {
                return https::connection(stream, tls, move |request| {
                    redfish::handle(lab, server, request)
                })
                .await;
            }
            let _ = tokio::io::copy(&mut stream, &mut tokio::io::sink()).await;
        });
    }
}

pub async fn switch(lab: Lab, server: &Server, down: bool) -> Result<()> {
    server.state().bmc.down = down;
    server.state().bmc.switched.notify_one();
    pause(200).await;
    ipmi::restart(lab, server).await
}

pub async fn set_profiles(lab: Lab, server: &Server, profiles: Vec<Profile>) -> Result<()> {
    if profiles.contains(&Profile::StuckPoweringOff) {
        power::halt(lab, server);
        server.state().power = Power::PoweringOff;
    }
    {
        let bmc = &mut server.state().bmc;
        (bmc.profiles, bmc.profiled_at) = (profiles, Some(Instant::now()));
    }
    ipmi::restart(lab, server).await
}
