//! A real OpenSSH server on each master. It runs commands with this machine's bash, after moving
//! their paths into the server's folder.

mod host;
mod processes;

pub use host::furnish;
pub use processes::show_processes;

use crate::{
    https,
    knob::Switch,
    pki,
    server::{Os, Server},
    world::Lab,
};
use anyhow::{Context, Result, ensure};
use std::{fs, net::Ipv4Addr, os::fd::OwnedFd, path::Path, process::Stdio};
use tokio::{net::TcpStream, process::Command, task::JoinSet};

const PORT: u16 = 2222;

fn generate_key(path: &Path) -> Result<String> {
    let _ = fs::remove_file(path);
    let status = std::process::Command::new("ssh-keygen")
        .args(["-q", "-t", "ed25519", "-N", "", "-C", "", "-f"])
        .arg(path)
        .status();
    ensure!(
        status.context("--ssh needs OpenSSH's client")?.success(),
        "ssh-keygen failed"
    );
    Ok(fs::read_to_string(path.with_extension("pub"))?)
}

/// sshd admits only the account that runs it. The operator's connections come from the lab's own
/// address, which tells them from a master's.
pub fn write_client_files(lab: Lab) -> Result<()> {
    ensure!(
        lab.tools.join("sshd").exists(),
        "sshd is missing; run `scripts/tools.sh ssh`"
    );
    let dir = lab.dir.display();
    generate_key(&lab.dir.join("pki/operator-ssh"))?;
    fs::write(lab.dir.join("known_hosts"), "")?;
    let names = lab.servers.iter().map(|server| {
        format!(
            "Host {} {}\n  HostName {}\n",
            server.name, server.node, server.ip
        )
    });
    let common = format!(
        "Host *\n  Port {PORT}\n  BindAddress {}\n  IdentityFile \"{dir}/pki/operator-ssh\"\n  IdentitiesOnly yes\n  UserKnownHostsFile \"{dir}/known_hosts\"\n  KexAlgorithms ecdh-sha2-nistp256\n",
        lab.ip
    );
    pki::write_private(
        &lab.dir.join("ssh_config"),
        &(names.collect::<String>() + &common),
    )
}

/// Each installation has a host key of its own, which the lab's operator accepts at once.
fn configure(lab: Lab, server: &Server, ip: Ipv4Addr) -> Result<()> {
    let (root, dir) = (server.root.display(), lab.dir.display());
    let key = server.root.join("etc/ssh/host_key");
    if !key.exists() {
        fs::create_dir_all(server.root.join("etc/ssh"))?;
        lab.append(
            "known_hosts",
            format!("[{ip}]:{PORT} {}", generate_key(&key)?).trim(),
        );
    }
    let settings = format!(
        "HostKey \"{root}/etc/ssh/host_key\"\nAuthorizedKeysFile \"{dir}/pki/operator-ssh.pub\"\nUsePAM no\nStrictModes no\nPidFile none\n\
         PermitRootLogin prohibit-password\nPasswordAuthentication no\nPermitOpen {ip}:2379\nSetEnv \"HOME={root}/home/core\"\nForceCommand \"{root}/usr/bin/login\"\n"
    );
    Ok(fs::write(
        server.root.join("etc/ssh/sshd_config"),
        settings,
    )?)
}

/// Relays the connection, so that it ends with the server's power: sshd's children outlive sshd.
async fn session(lab: Lab, server: &Server, mut client: TcpStream, ip: Ipv4Addr) -> Result<()> {
    let inner = https::listen(ip, 0).await?;
    let (mut ours, theirs) = tokio::try_join!(TcpStream::connect(inner.local_addr()?), async {
        Ok(https::accept(&inner).await)
    })?;
    ours.set_nodelay(true)?;
    let theirs = theirs.into_std()?;
    theirs.set_nonblocking(false)?;
    let log = fs::File::options()
        .create(true)
        .append(true)
        .open(lab.dir.join(format!("logs/sshd-{}.log", server.name)))?;
    let mut sshd = Command::new(lab.tools.join("sshd"))
        .args(["-i", "-e", "-f"])
        .arg(server.root.join("etc/ssh/sshd_config"))
        .stdin(Stdio::from(OwnedFd::from(theirs.try_clone()?)))
        .stdout(Stdio::from(OwnedFd::from(theirs)))
        .stderr(log)
        .spawn()?;
    let _ = tokio::io::copy_bidirectional(&mut client, &mut ours).await;
    drop(ours);
    Ok(sshd.wait().await.map(drop)?)
}

/// From boot until the server stops. A frozen system accepts a connection, and says nothing.
pub async fn serve(lab: Lab, server: &'static Server, ip: Ipv4Addr) {
    let serve = async {
        configure(lab, server, ip)?;
        let (listener, mut sessions) = (https::listen(ip, PORT).await?, JoinSet::new());
        loop {
            let client = https::accept(&listener).await;
            while sessions.try_join_next().is_some() {}
            let (os, link) = {
                let state = server.state();
                (state.os, state.link)
            };
            if os == Os::Frozen {
                sessions.spawn(async move {
                    Ok(tokio::io::copy(&mut { client }, &mut tokio::io::sink())
                        .await
                        .map(drop)?)
                });
            } else if link == Switch::On || client.peer_addr().is_ok_and(|peer| peer.ip() != lab.ip)
            {
                sessions.spawn(session(lab, server, client, ip));
            }
        }
    };
    let failed: Result<()> = serve.await;
    eprintln!("sshd on {}: {failed:?}", server.name);
}
