//! A CoreOS live system, booted from an ISO, in the order of coreos-installer's `systemd/` units.

mod harm;
mod ignition;
mod image;
mod keyfiles;
pub mod lsblk;
pub mod medium;
mod shell;
mod write;

pub use harm::{judge_return, remains};

use self::{image::Image, medium::Medium, shell::Shell};
use crate::{
    bmc::Profile,
    delay, fault,
    network::Uplink,
    object::now,
    pki, power,
    server::{Power, Server},
    world::Lab,
};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Stage {
    /// The firmware tests the hardware, and has yet to read the CD.
    Post,
    Booting,
    PreInstall,
    Installing,
    PostInstall,
    /// The ISO asks for no installation.
    Idle,
    /// It waits in an emergency shell until its power is cut.
    Hung,
}

/// A boot from an ISO, for as long as it lasts.
pub struct Live {
    pub stage: Stage,
    pub failure: Option<String>,
    pub uplink: Option<Uplink>,
    /// `lab boot` started it, so its address is no fault of the client.
    pub stray: bool,
}

impl Live {
    pub fn runs(&self) -> bool {
        !matches!(self.stage, Stage::Post | Stage::Booting | Stage::Hung)
    }
}

/// What ISOs have done to a server.
#[derive(Default)]
pub struct History {
    pub boots: u32,
    pub installs: u32,
    /// The chassis ID of the system that was last installed from one.
    pub system: Option<String>,
    /// That system has booted with a network.
    pub has_booted: bool,
    /// A medium or a boot override was given since the disk last booted.
    pub prepared: bool,
}

#[derive(clap::Args, Serialize, Deserialize)]
pub struct Order {
    server: String,
    /// The ISO's address, on loopback
    #[arg(long, required_unless_present = "from", conflicts_with = "from")]
    url: Option<String>,
    /// Boot the medium that is in this server's BMC
    #[arg(long, value_name = "SERVER")]
    from: Option<String>,
}

/// `lab boot`: someone else restarts a server from an ISO.
pub fn order(lab: Lab, order: Order) -> Result<()> {
    let server = fault::find(lab, &order.server)?;
    let url = match order.from {
        Some(other) => fault::find(lab, &other)?.state().bmc.media.cd(),
        None => order.url,
    };
    let url = url.context("that server has no medium")?;
    power::halt(lab, server);
    server.state().power = Power::On;
    start(lab, server, url, true);
    Ok(())
}

pub fn start(lab: Lab, server: &'static Server, url: String, stray: bool) {
    let mut state = server.state();
    state.iso.boots += 1;
    state.live = Some(Live {
        stage: Stage::Post,
        failure: None,
        uplink: None,
        stray,
    });
    state.tasks.spawn(async move {
        if let Err(error) = run(lab, server, &url, stray).await {
            let failure = format!("{error:#}");
            eprintln!("{} live system on {}: {failure}", now(), server.name);
            if let Some(live) = &mut server.state().live {
                (live.stage, live.failure) = (Stage::Hung, Some(failure));
            }
        }
    });
}

fn enter(server: &Server, stage: Stage) -> Result<()> {
    server.state().live.as_mut().context("it is off")?.stage = stage;
    Ok(())
}

/// The server reads the ISO through its BMC, so an eject takes it away too.
async fn open(server: &Server, url: &str, stray: bool) -> Result<Medium> {
    if stray {
        return Medium::open(url).await;
    }
    let inserted = server.state().bmc.media.cd();
    ensure!(inserted.as_deref() == Some(url), "the medium was ejected");
    Medium::through_bmc(server, url).await
}

async fn run(lab: Lab, server: &'static Server, url: &str, stray: bool) -> Result<()> {
    delay::play(lab, "post", &server.name, 200).await;
    if let Err(error) = open(server, url, stray).await {
        let skips = server.state().bmc.has(Profile::SkipsUnreadableCd);
        ensure!(skips, "the CD cannot be read: {error:#}");
        server.state().live = None;
        power::boot_disk(lab, server);
        return Ok(());
    }
    enter(server, Stage::Booting)?;
    delay::play(lab, "iso-boot", &server.name, 500).await;
    let boot_id = pki::uuid();
    let folder = shell::Folder::new(lab, server, &boot_id)?;
    let read = async { open(server, url, stray).await?.read().await };
    let bytes = read.await.context("the CD was lost during the boot")?;
    let image = Image::read(lab, folder.path(), bytes).await?;
    ensure!(
        image.architecture == server.architecture().0,
        "the ISO is for {}",
        image.architecture
    );

    let uplink = keyfiles::bring_up(lab, server, &image.keyfiles);
    if !stray {
        power::judge_twins(lab, server, None, uplink.as_ref().map(|own| own.ip));
    }
    let shell = Shell::new(lab, server, folder, &boot_id, uplink.as_ref(), &image)?;
    server.state().live.as_mut().context("it is off")?.uplink = uplink;
    let Some(settings) = image.installer()? else {
        return enter(server, Stage::Idle);
    };

    enter(server, Stage::PreInstall)?;
    shell
        .run(image.scripts("coreos-installer.service")?)
        .await?;
    enter(server, Stage::Installing)?;
    let disk = shell.disk(&settings.dest_device)?;
    // The system to be written is on the CD too (coreos-installer, `docs/osmet.md`).
    let still_there = open(server, url, stray).await;
    still_there.context("the CD was lost before the installation")?;
    write::install(lab, server, &disk, &image, &settings)?;
    // Until the writing ends, the disk holds neither the old system nor the new one.
    let written = server.state().install.take();
    delay::play(lab, "iso-install", &server.name, 300).await;
    server.state().install = written;
    shell.list_disks()?;

    enter(server, Stage::PostInstall)?;
    shell.run(image.scripts("coreos-installer.target")?).await?;
    power::halt(lab, server);
    power::boot(lab, server);
    Ok(())
}
