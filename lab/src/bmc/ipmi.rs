//! A BMC that speaks only IPMI: OpenIPMI's `ipmi_sim`, which calls `lab chassis` for the power.

use super::{accounts::username, profile::Profile, reset::reset};
use crate::{
    options::Protocol,
    pki, process,
    reconcile::until,
    server::{Power, Server},
    world::Lab,
};
use anyhow::{Result, ensure};
use std::{fs, os::unix::fs::PermissionsExt};

pub const PORT: u16 = 9623;

/// The product area of a FRU, after its header (IPMI Platform Management FRU Information Storage Definition).
fn fru(server: &Server) -> Vec<u8> {
    let mut area = vec![1, 0, 0];
    for field in [
        server.vendor.manufacturer(),
        server.vendor.model(),
        "",
        "",
        &server.board().serial,
        "",
        "",
    ] {
        area.push(0xc0 | field.len() as u8);
        area.extend(field.bytes());
    }
    area.push(0xc1);
    area.resize((area.len() + 1).next_multiple_of(8) - 1, 0);
    area[1] = ((area.len() + 1) / 8) as u8;
    area.push(area.iter().fold(0, |sum: u8, byte| sum.wrapping_sub(*byte)));
    [vec![1, 0, 0, 0, 1, 0, 0, 0xfe], area].concat()
}

/// Servers take turns at the three byte orders that BMCs use.
fn guid(server: &Server) -> String {
    let digits: Vec<_> = server.board().uuid.chars().filter(|c| *c != '-').collect();
    let mut bytes: Vec<String> = digits.chunks(2).map(String::from_iter).collect();
    match server.ip.octets()[3] % 3 {
        _ if server.state().bmc.has(Profile::NoGuid) => bytes.fill("00".into()),
        0 => bytes.reverse(),
        1 => [0..4, 4..6, 6..8]
            .into_iter()
            .for_each(|group| bytes[group].reverse()),
        _ => {}
    }
    bytes.concat()
}

/// Makes the simulator match the server as it now is. It reads its settings only at its start.
pub async fn restart(lab: Lab, server: &Server) -> Result<()> {
    if lab.options.bmc != Protocol::Ipmi {
        return Ok(());
    }
    let running = server.state().bmc.simulator.take();
    if let Some(mut simulator) = running {
        simulator.kill().await?;
    }
    if server.state().bmc.down {
        return Ok(());
    }
    // Relative to the lab's folder, where the daemon works, so that no path needs quoting.
    let (dir, name, fru) = (format!("ipmi/{}", server.name), &server.name, fru(server));
    let _ = fs::remove_dir_all(&dir);
    fs::create_dir_all(&dir)?;
    std::os::unix::fs::symlink(std::env::current_exe()?, format!("{dir}/lab"))?;
    fs::write(
        format!("{dir}/power"),
        format!("#!/bin/sh\nexec {dir}/lab --dir . chassis {name} \"$@\"\n"),
    )?;
    fs::set_permissions(format!("{dir}/power"), fs::Permissions::from_mode(0o755))?;
    let (guid, user, password) = (
        guid(server),
        username(server),
        server.state().bmc.password.clone(),
    );
    let settings = format!(
        "name \"bmc\"\nstartlan 1\naddr {} {PORT}\npriv_limit admin\nguid {guid}\nendlan\nchassis_control \"{dir}/power\"\nuser 2 true \"{user}\" \"{password}\" admin 10 md5\n",
        server.bmc_ip
    );
    pki::write_private(&lab.dir.join(&dir).join("lan.conf"), &settings)?;
    let controller = format!(
        "mc_setbmc 0x20\nmc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02\nmc_add_fru_data 0x20 0 {} file 0 \"{dir}/fru\"\nmc_enable 0x20\n",
        fru.len()
    );
    fs::write(format!("{dir}/sim.emu"), controller)?;
    fs::write(format!("{dir}/fru"), fru)?;
    let args = [
        "-n".into(),
        "-c".into(),
        format!("{dir}/lan.conf"),
        "-f".into(),
        format!("{dir}/sim.emu"),
        "-s".into(),
        dir,
    ];
    let program = lab.tools.join("ipmi_sim");
    ensure!(
        program.exists(),
        "{} is missing; run `scripts/tools.sh ipmi`",
        program.display()
    );
    server.state().bmc.simulator = Some(process::spawn(
        &program,
        &args,
        &lab.dir.join(format!("logs/ipmi-{name}.log")),
    )?);
    let socket = format!(
        "{:08X}:{PORT:04X}",
        u32::from_ne_bytes(server.bmc_ip.octets())
    );
    let listens =
        || fs::read_to_string("/proc/net/udp").is_ok_and(|sockets| sockets.contains(&socket));
    ensure!(
        until(30, listens).await,
        "ipmi_sim did not start for {name}"
    );
    Ok(())
}

/// Answers the simulator, which says `get power` or `set power 0`.
pub fn chassis(lab: Lab, server: &'static Server, words: &str) -> String {
    let kind = match words {
        "set power 0" => "ForceOff",
        "set power 1" => "On",
        "set shutdown 1" => "GracefulShutdown",
        _ => return format!("power:{}", u8::from(server.state().power != Power::Off)),
    };
    lab.append("bmc.log", &format!("{} IPMI {kind}", server.name));
    reset(lab, server, kind);
    String::new()
}
