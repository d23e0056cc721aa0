//! `lab set`: changing how the played parts behave.

use crate::bmc::{self, Profile};
use crate::{
    api, etcd, fault::find, kubelet::certificates, object::Object, reconcile::until, world::Lab,
};
use anyhow::{Context, Result, ensure};
use clap::{Subcommand, ValueEnum};
use serde::{Deserialize, Serialize};
use std::{collections::HashSet, path::PathBuf, time::Duration};

#[derive(Subcommand, Serialize, Deserialize)]
pub enum Knob {
    /// Whether the cluster approves kubelets' CSRs
    Approver { state: Switch },
    /// Whether the etcd operator promotes learners
    Promotion { state: Switch },
    /// Whether the bare-metal provider reports new Machines' hosts as installed
    Instances { state: Switch },
    /// What DHCP and reverse DNS call a server
    Hostname { server: String, name: String },
    /// What reverse DNS alone calls a server's address
    Ptr { server: String, name: String },
    /// How long a Node stays Ready after its kubelet goes silent, such as 40s
    NodeGrace {
        #[arg(value_parser = duration)]
        time: Duration,
    },
    /// Count the loss of this server's volumes and pods as intended, and no harm
    Consent { server: String },
    /// The name that only the next installed kubelet asks for
    KubeletHostname { server: String, name: String },
    /// Multiply the time that played things take
    Pace {
        #[arg(value_parser = factor)]
        factor: f64,
    },
    /// How many minutes an inspection takes with hardware timings [default: 20]
    Inspection {
        #[arg(value_parser = clap::value_parser!(u8).range(2..))]
        minutes: u8,
    },
    /// Whether the etcd operator lists etcd's members in time after a restart on two voters
    MemberList { state: Switch },
    /// How long every BMC takes to answer, such as 200ms or 2s
    BmcDelay {
        #[arg(value_parser = duration)]
        delay: Duration,
    },
    /// Change a BMC's password to the content of a file
    BmcPassword { server: String, file: PathBuf },
    /// Give a BMC these quirks, in place of those that it has
    BmcProfile {
        server: String,
        profiles: Vec<Profile>,
    },
    /// Leave someone's medium in a BMC's first CD slot, without reading it
    Medium { server: String, url: String },
    /// Where `coreos-bootimages` says that the x86_64 live ISO is
    BootImage { url: String, sha256: String },
    /// Give Ceph and Rook these quirks, in place of those that they have
    Ceph { quirks: Vec<crate::ceph::Quirk> },
    /// Whether the OSD on a server runs, or crashes
    Osd { server: String, state: Switch },
    /// Whether the OSDs on a server are down in pods that stay ready
    Flapping { server: String, state: Switch },
    /// Wipe a server's OSD disks, as `wipefs` does
    Wipe {
        server: String,
        /// As `ceph-bluestore-tool zap-device` does
        #[arg(long)]
        zap: bool,
    },
    /// Whether SSH from the operator's machine reaches a master. The other masters still do
    Link { server: String, state: Switch },
    /// Make a ClusterOperator report Degraded
    Degraded { operator: String, state: Switch },
    /// Grow etcd's database to this size, with random values
    EtcdSize {
        #[arg(value_parser = clap::value_parser!(u16).range(..=7000))]
        megabytes: u16,
    },
    /// What the endpoint of tap.kubeconfig answers to everything
    Api {
        #[arg(value_parser = ["401", "500", "ok"])]
        answer: String,
    },
    /// How far ahead the clock in the replies through tap.kubeconfig is, such as 600s
    ClockAhead {
        #[arg(value_parser = duration)]
        time: Duration,
    },
    /// Whether the API server of the hub, or of the management cluster, runs
    Hub { state: Switch },
    /// Whether a server passes the hub's validations
    Validation { server: String, state: Switch },
    /// Whether the hub's installer can write a server's disk
    Installation { server: String, state: Switch },
    /// Submit a bootstrap CSR for a machine that is not in the lab
    ForeignCsr { name: String },
}

#[derive(ValueEnum, Clone, Copy, PartialEq, Default, Serialize, Deserialize)]
pub enum Switch {
    #[default]
    On,
    Off,
}

#[derive(Default)]
pub struct Settings {
    pub approver: Switch,
    pub hub: Switch,
    pub promotion: Switch,
    pub instances: Switch,
    pub node_grace: Option<Duration>,
    pub consent: HashSet<String>,
    pub pace: Option<f64>,
    pub inspection_minutes: Option<f64>,
    pub member_list: Switch,
    pub bmc_delay: Duration,
    pub degraded: HashSet<String>,
    pub api_failure: Option<u16>,
    pub clock_ahead: Duration,
}

fn duration(text: &str) -> Result<Duration> {
    match text.strip_suffix("ms") {
        Some(number) => Ok(Duration::from_millis(number.parse()?)),
        None => Ok(Duration::from_secs(text.trim_end_matches('s').parse()?)),
    }
}

fn factor(text: &str) -> Result<f64> {
    let factor = text.parse()?;
    ensure!((0.1..=1000.0).contains(&factor), "not between 0.1 and 1000");
    Ok(factor)
}

pub async fn turn(lab: Lab, knob: Knob) -> Result<()> {
    match knob {
        Knob::Approver { state } => lab.memory().settings.approver = state,
        Knob::Promotion { state } => lab.memory().settings.promotion = state,
        Knob::Instances { state } => lab.memory().settings.instances = state,
        Knob::Hostname { server, name } => {
            let server = find(lab, &server)?;
            lab.memory().pointers.insert(server.ip, name.clone());
            server.state().dhcp_name = Some(name);
        }
        Knob::Ptr { server, name } => {
            let ip = find(lab, &server)?.ip;
            lab.memory().pointers.insert(ip, name);
        }
        Knob::NodeGrace { time } => lab.memory().settings.node_grace = Some(time),
        Knob::Consent { server } => {
            let name = find(lab, &server)?.name.clone();
            lab.memory().settings.consent.insert(name);
        }
        Knob::KubeletHostname { server, name } => {
            find(lab, &server)?.state().kubelet_hostname = Some(name)
        }
        Knob::Pace { factor } => lab.memory().settings.pace = Some(factor),
        Knob::Inspection { minutes } => {
            lab.memory().settings.inspection_minutes = Some(minutes.into())
        }
        Knob::MemberList { state } => lab.memory().settings.member_list = state,
        Knob::BmcDelay { delay } => lab.memory().settings.bmc_delay = delay,
        Knob::BmcPassword { server, file } => {
            let password = std::fs::read_to_string(&file)
                .with_context(|| format!("cannot read {}", file.display()))?;
            let server = find(lab, &server)?;
            server.state().bmc.password = password.trim_end_matches(['\r', '\n']).into();
            bmc::ipmi::restart(lab, server).await?;
        }
        Knob::BmcProfile { server, profiles } => {
            bmc::set_profiles(lab, find(lab, &server)?, profiles).await?
        }
        Knob::Medium { server, url } => find(lab, &server)?.state().bmc.media.load(url),
        Knob::BootImage { url, sha256 } => {
            let images = crate::seed::boot_images::config_map(lab, Some((&url, &sha256)));
            lab.api.apply(api::CONFIG_MAP, &images).await?;
        }
        Knob::Link { server, state } => find(lab, &server)?.state().link = state,
        Knob::Ceph { quirks } => lab.memory().ceph.quirks = quirks,
        Knob::Osd { server, state } => {
            let name = find(lab, &server)?.name.clone();
            let crashing = &mut lab.memory().ceph.crashing;
            crashing.remove(&name);
            crashing.extend((state == Switch::Off).then_some(name));
        }
        Knob::Flapping { server, state } => {
            let name = find(lab, &server)?.name.clone();
            let flapping = &mut lab.memory().ceph.flapping;
            flapping.remove(&name);
            flapping.extend((state == Switch::On).then_some(name));
        }
        Knob::Wipe { server, zap } => crate::ceph::wipe_all(lab, find(lab, &server)?, zap),
        Knob::Degraded { operator, state } => {
            let current = || lab.api.store.get(api::CLUSTER_OPERATOR, "", &operator);
            ensure!(
                current().is_some(),
                "no ClusterOperator is called {operator}"
            );
            if state == Switch::On {
                lab.memory().settings.degraded.insert(operator.clone());
            } else {
                lab.memory().settings.degraded.remove(&operator);
            }
            lab.api.store.wake();
            // It may rightly stay Degraded for another reason.
            until(3, || {
                current().is_some_and(|o| o.is("Degraded") == (state == Switch::On))
            })
            .await;
        }
        Knob::EtcdSize { megabytes } => etcd::fill(lab, i64::from(megabytes) * 1_000_000).await?,
        Knob::Api { answer } => lab.memory().settings.api_failure = answer.parse().ok(),
        Knob::ClockAhead { time } => lab.memory().settings.clock_ahead = time,
        Knob::Hub { state } => crate::hub::servers::switch(lab, state).await?,
        Knob::Validation { server, state } => find(lab, &server)?.state().validation = state,
        Knob::Installation { server, state } => find(lab, &server)?.state().installation = state,
        Knob::ForeignCsr { name } => certificates::submit_foreign(lab, &name).await?,
    }
    lab.api.store.wake();
    Ok(())
}
