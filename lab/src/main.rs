//! A small OpenShift look-alike on loopback: real etcd and Kubernetes control plane, with the
//! servers, BMCs and operators around them played. See `docs/lab.md`.

mod api;
mod bmc;
mod capi;
mod ceph;
mod client;
mod control;
mod control_plane;
mod daemon;
mod delay;
mod disks;
mod disruption;
mod etcd;
mod fault;
mod filesystem;
mod https;
mod hub;
mod install;
mod knob;
mod kubelet;
mod kubevirt;
mod live;
mod machine;
mod metal3;
mod network;
mod object;
mod openshift;
mod options;
mod pki;
mod power;
mod process;
mod reconcile;
mod seed;
mod server;
mod ssh;
mod storage;
mod store;
mod tap;
mod timings;
mod world;

use clap::{Parser, Subcommand};
use control::Request;
use std::{path::PathBuf, process::ExitCode};

/// The played controllers copy JSON all the time, and glibc's allocator is slow at that.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    /// The folder that holds the lab's files
    #[arg(long, global = true, env = "LAB_DIR")]
    dir: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start a lab and return once it is ready
    Up(options::Options),
    /// Break or repair a server
    Fault { fault: fault::Fault, node: String },
    /// Install a server as its host asks, and boot it
    Install(install::Order),
    /// Restart a server from an ISO, whatever its BMC was told
    Boot(live::Order),
    /// Change how the played parts behave
    #[command(subcommand)]
    Set(knob::Knob),
    /// Print the servers as JSON
    Show,
    /// Hold each write for a verdict on stdin, until stdin closes
    Tap,
    /// Stop the lab and every process of it
    Down,
    #[command(hide = true)]
    Daemon(options::Options),
    #[command(hide = true)]
    Chassis { server: String, words: Vec<String> },
    #[command(hide = true)]
    Lsblk(live::lsblk::Query),
}

fn run(cli: Cli) -> anyhow::Result<()> {
    let Some(dir) = cli.dir else {
        anyhow::bail!("name the lab's folder with --dir");
    };
    let dir = std::path::absolute(dir)?;
    match cli.command {
        Command::Up(options) => client::up(&dir, &options),
        Command::Fault { fault, node } => client::ask(&dir, Request::Fault(fault, node)),
        Command::Set(knob) => client::ask(&dir, Request::Set(knob)),
        Command::Install(order) => client::ask(&dir, Request::Install(order)),
        Command::Boot(order) => client::ask(&dir, Request::Boot(order)),
        Command::Lsblk(query) => query.print(&dir),
        Command::Show => client::ask(&dir, Request::Show),
        Command::Chassis { server, words } => {
            client::ask(&dir, Request::Chassis(server, words.join(" ")))
        }
        Command::Tap => client::tap(&dir),
        Command::Down => client::down(&dir),
        Command::Daemon(options) => daemon::run(dir, options),
    }
}

fn main() -> ExitCode {
    match run(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("lab: {error:#}");
            ExitCode::FAILURE
        }
    }
}
