//! `recover` and `restore`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use serde_json::json;

use super::backup::identities;
use crate::adapter::backup::{self, Place};
use crate::cli::args::{ClusterArgs, IsoArgs, RunArgs, read_trust};
use crate::cli::files::{inventory_file, unpacked};
use crate::cli::prompt;
use crate::cli::recovery::{self, carry_on};
use crate::cli::render::recovery_text;
use crate::cli::render::ui::{Ui, wrap};
use crate::cli::session::Session;
use crate::model::{BmcAccess, Code, RecoveryRequest, Request, SshOptions, parse_span};
use crate::service::notification::Occasion;
use crate::service::{Diagnosis, Exit, Failure, Outcome, RecoveryFlags, refusal};

#[derive(Args)]
struct CommonArgs {
    /// A master that is alive, as ssh knows it; may be repeated [default: the inventory's rows]
    #[arg(long, value_name = "NAME-OR-ADDRESS")]
    master: Vec<String>,
    /// A file with the masters' BMCs. May be repeated, or name a folder [default: a survivor's own data]
    #[arg(long, value_name = "FILE")]
    inventory: Vec<PathBuf>,
    /// The master to start from, where nothing shows whose data is newest
    #[arg(long, value_name = "NODE")]
    survivor: Option<String>,
    /// If this master's BMC cannot be used, state that you have checked that it is off. This is recorded; may be repeated
    #[arg(long, value_name = "NODE")]
    assume_off: Vec<String>,
    /// State that the hardware work on this master is over, so that it may be powered on or installed; may be repeated
    #[arg(long, value_name = "NODE")]
    end_maintenance: Vec<String>,
    /// Bring the API back, and leave the dead masters taken out, with their disks untouched
    #[arg(long)]
    no_reinstall: bool,
    /// Accept the loss of the data that the plan lists, or only of these items
    #[arg(long, value_name = "ITEM", num_args = 0.., require_equals = true, value_delimiter = ',', value_parser = clap::builder::NonEmptyStringValueParser::new())]
    accept_data_loss: Option<Vec<String>>,
    /// Do not verify the BMCs' certificates
    #[arg(long, conflicts_with = "bmc_ca")]
    bmc_insecure: bool,
    /// Trust this PEM file for the BMCs
    #[arg(long, value_name = "FILE")]
    bmc_ca: Option<PathBuf>,
    /// Print what is found and the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Close the open run where it stands, and release its holds
    #[arg(long, conflicts_with = "dry_run")]
    abandon: bool,
    #[command(flatten)]
    ssh: SshOptions,
    #[command(flatten)]
    iso: IsoArgs,
    #[command(flatten)]
    run: RunArgs,
}

#[derive(Args)]
pub struct RecoverArgs {
    /// Do not first try to start stopped members and restart silent servers
    #[arg(long)]
    no_restart: bool,
    /// How long restarted servers get to bring quorum back [default: 15m]
    #[arg(long, value_name = "DURATION", value_parser = parse_span, conflicts_with = "no_restart")]
    boot_timeout: Option<Duration>,
    #[command(flatten)]
    common: CommonArgs,
}

#[derive(Args)]
pub struct RestoreArgs {
    /// The backup's own folder, on a disk or as s3://BUCKET/FOLDER
    #[arg(required_unless_present = "abandon")]
    dir: Option<String>,
    /// The file with the private age key, for an encrypted backup
    #[arg(long, value_name = "FILE")]
    identity: Option<PathBuf>,
    #[command(flatten)]
    common: CommonArgs,
}

pub async fn recover(args: RecoverArgs, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    let flags = RecoveryFlags {
        request: RecoveryRequest {
            boot_seconds: args.boot_timeout.map(|limit| limit.as_secs()),
            ..args.common.request()?
        },
        no_restart: args.no_restart,
        backup: None,
    };
    run(args.common, flags, cluster, ui).await
}

pub async fn restore(args: RestoreArgs, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    let (request, keys) = (
        args.common.request()?,
        identities(args.identity.as_deref())?,
    );
    let place = args
        .dir
        .as_deref()
        .map(Place::parse)
        .transpose()
        .map_err(Failure::bad_input)?;
    let (folder, is_new_copy) = match place {
        None => (None, false),
        Some(Place::Disk(path)) if backup::is_at_hand(&path.as_path().into()) => {
            (Some(path), false)
        }
        Some(place) => {
            ui.note(&format!("Fetching the backup from {place}."));
            let (copy, is_new) = unpacked::make(
                &place.absolute(),
                &keys,
                &args.common.run.options()?.backup_dir,
            )?;
            (Some(copy), is_new)
        }
    };
    let backup = folder.as_deref().map(absolute).transpose()?;
    let flags = RecoveryFlags {
        backup: backup.clone(),
        request,
        no_restart: false,
    };
    let outcome = run(args.common, flags, cluster, ui).await;
    // A recovery that has stopped still needs the copy, and deletes it when it ends.
    let has_stopped = outcome
        .as_ref()
        .is_err_and(|failure| failure.exit == Exit::Stopped);
    backup
        .iter()
        .filter(|_| is_new_copy && !has_stopped)
        .for_each(|copy| unpacked::remove(copy));
    outcome
}

/// So that it is valid for a resume in another folder.
fn absolute(path: &Path) -> Result<PathBuf, Failure> {
    path.canonicalize()
        .map_err(|error| Failure::bad_input(format!("{}: {error}", path.display())))
}

impl CommonArgs {
    fn request(&self) -> Result<RecoveryRequest, Failure> {
        let file = |path: &Option<PathBuf>| path.as_deref().map(absolute).transpose();
        let inventory = self.inventory.iter().map(|path| absolute(path));
        Ok(RecoveryRequest {
            ssh: SshOptions {
                user: self.ssh.user.clone(),
                key: file(&self.ssh.key)?,
                config: file(&self.ssh.config)?,
            },
            masters: self.master.clone(),
            inventory: inventory.collect::<Result<_, _>>()?,
            trust: read_trust(self.bmc_ca.as_deref(), self.bmc_insecure)?,
            survivor: self.survivor.clone(),
            assume_off: self.assume_off.clone(),
            boot_seconds: None,
            end_maintenance: self.end_maintenance.clone(),
            no_reinstall: self.no_reinstall,
            accept_data_loss: self.accept_data_loss.clone(),
            iso: Some(self.iso.request()?).filter(|own| own.source.is_some()),
        })
    }
}

/// With `--master`, it also finds a recovery that another machine has begun before the API was back.
async fn abandon(session: &Session, flags: RecoveryFlags, bmcs: &Request) -> Outcome {
    let mut open = session.service.open_recovery().await?;
    if open.is_none() && !flags.request.masters.is_empty() {
        open = session
            .service
            .diagnose(
                RecoveryFlags {
                    backup: None,
                    ..flags.clone()
                },
                bmcs,
            )
            .await?
            .open;
        open.iter_mut()
            .for_each(|run| run.plan.request.ssh = flags.request.ssh.clone());
    }
    let none = || {
        Failure::refused("no recovery of this cluster is open")
            .hint("if another machine has begun one and the API is down, add --master")
    };
    recovery::abandon(session, open.ok_or_else(none)?.into()).await
}

/// Says whether it has asked anything.
fn ask_about_maintenance(
    ui: Ui,
    found: &Diagnosis,
    flags: &mut RecoveryFlags,
) -> Result<bool, Failure> {
    let blockers = found
        .findings
        .iter()
        .filter(|finding| finding.blocks() && finding.code == Code::NodeInMaintenance);
    let names = found
        .plan
        .known
        .in_maintenance
        .iter()
        .filter(|name| found.plan.backup.is_none() && found.plan.is_in_maintenance(name));
    let asked = Vec::from_iter(names.zip(blockers));
    for (name, finding) in &asked {
        ui.note(&wrap("", &finding.evidence));
        match prompt::yes(&format!(
            "Is the work on {name} over, and may it be powered on?"
        ))? {
            true => flags.request.end_maintenance.push(name.to_string()),
            false => flags.request.assume_off.push(name.to_string()),
        }
    }
    Ok(!asked.is_empty())
}

async fn run(args: CommonArgs, mut flags: RecoveryFlags, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    let mut session = Session::open(cluster, args.run, ui).await?;
    // A recovery that has begun is finished, whatever the time.
    session.service.options.terms.stop_starting_at = None;
    let bmcs = Request {
        inventory: session
            .service
            .with_hub_inventory(inventory_file::load_given(&flags.request.inventory)?)
            .await?,
        bmc: BmcAccess {
            trust: flags.request.trust.clone(),
            ..BmcAccess::default()
        },
        ..Request::default()
    };
    if args.abandon {
        return abandon(&session, flags, &bmcs).await;
    }
    if let Some(iso) = &flags.request.iso {
        session.service.check_iso(iso).await?;
    }
    if let Some(open) = session.service.repeated_recovery(&flags).await? {
        return carry_on(&session, open, args.dry_run).await;
    }
    if flags.request.masters.is_empty() && bmcs.inventory.is_empty() {
        return Err(
            Failure::bad_input("with no API, nothing says where the masters are")
                .hint("name one that is alive with --master, or give --inventory"),
        );
    }
    ui.note("Looking at the masters over SSH, and at their BMCs.");
    let mut found = session.service.diagnose(flags.clone(), &bmcs).await?;
    if let Some(open) = session.service.found_recovery(&mut found, &flags)? {
        return carry_on(&session, open, args.dry_run).await;
    }
    if ui.interactive()
        && !session.yes
        && !args.dry_run
        && ask_about_maintenance(ui, &found, &mut flags)?
    {
        found = session.service.diagnose(flags, &bmcs).await?;
    }
    let blocked = found.blocked();
    if blocked && !args.dry_run {
        ui.note(&recovery_text::masters(&found));
        return Err(refusal(found.findings));
    }
    if args.dry_run {
        let outcome = if blocked { Exit::Refused } else { Exit::Done };
        let report = json!({"outcome": outcome, "plan": found.plan, "masters": recovery_text::masters_json(&found), "findings": found.findings});
        ui.result(&report, || recovery_text::plan(&found));
        ui.note(if blocked {
            "Dry run: nothing was changed. A real run would be refused."
        } else {
            "Dry run: nothing was changed. A real run could start."
        });
        return Ok(outcome);
    }
    ui.note(&recovery_text::plan(&found));
    prompt::retype(ui, session.yes, &found.plan.cluster.name)?;
    let driver = session
        .service
        .start_recovery(found, &recovery::who())
        .await?;
    recovery::drive(&session, driver, Occasion::Started).await
}
