//! The server that a run installs from an ISO: its BMC, and the ISO that this process serves to it.

use std::cell::{Cell, OnceCell, RefCell};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};
use serde_json::json;
use tokio::task::spawn_blocking;

use super::fault::Fault;
use super::old_server::staged;
use crate::adapter::Cluster;
use crate::adapter::backup::sha256;
use crate::adapter::bmc::{Bmc, BmcError, Reset};
use crate::adapter::iso::base;
use crate::adapter::iso::image::{Contents, Image};
use crate::adapter::iso::serve::{Served, listen};
use crate::domain::iso::contents;
use crate::domain::objects::HOSTS_NAMESPACE;
use crate::model::{
    Action, Code, Credentials, Done, Fact, Finding, IsoPlan, Journal, Kind, LiveSystem, Medium,
    New, RESUME, Situation, VirtualCd, resume_with,
};

/// The ISO while it is on offer.
struct Offer {
    served: Served,
    address: SocketAddr,
    /// It starts with the run's token, and differs for each content.
    file_name: String,
    url: String,
}

pub struct IsoServer {
    new: New,
    plan: IsoPlan,
    bmc: Bmc,
    token: SecretString,
    nmstate: Option<SecretString>,
    offer: OnceCell<Offer>,
    /// The slot that was last seen with the run's ISO. While that stays, no other is read.
    slot: RefCell<Option<String>>,
    /// How many inserts the BMC has accepted since the ISO was last seen in it.
    inserts: Cell<u32>,
    refusal: OnceCell<Finding>,
}

/// A BMC may accept an insert as a task, and let that fail later.
const MOST_INSERTS: u32 = 12;

fn not_served(why: String) -> Finding {
    let next = advice![
        "Name an address of this machine that the BMC and the server can reach: ",
        resume_with("--serve ADDRESS"),
        "."
    ];
    Finding::blocker(
        Code::IsoNotServed,
        format!("The ISO cannot be served: {why}."),
        next,
    )
}

impl IsoServer {
    pub fn of(journal: &Journal, credentials: &Credentials) -> Result<Option<Self>, Finding> {
        let Some((new, plan)) = journal
            .plan
            .successor()
            .zip(journal.plan.iso())
            .filter(|_| !journal.new_server_is_installed())
        else {
            return Ok(None);
        };
        let login = staged(
            credentials.new.clone(),
            "the new BMC's login",
            "--bmc-username and --bmc-password-file",
        )?;
        Ok(Some(Self {
            bmc: Bmc::proved(&new.bmc, login, &new.trust)
                .map_err(|error| error.finding(&new.bmc))?,
            token: staged(
                credentials.iso_token.clone(),
                "the path of the ISO",
                "--iso",
            )?,
            nmstate: match new.network {
                crate::model::Network::Data { .. } => Some(staged(
                    credentials.network.clone(),
                    "the network data",
                    "--network-data FILE",
                )?),
                _ => None,
            },
            new: new.clone(),
            plan: plan.clone(),
            offer: OnceCell::new(),
            slot: RefCell::default(),
            inserts: Cell::default(),
            refusal: OnceCell::new(),
        }))
    }

    /// Makes the ISO and begins to serve it, unless that is done or no longer needed.
    pub async fn serve(&self, cluster: &Cluster, journal: &Journal) -> Result<(), Fault> {
        if self.offer.get().is_some() || journal.disk_is_written() {
            return Ok(());
        }
        let (new, token) = (&self.new, self.token.expose_secret());
        let user_data = cluster
            .get(Kind::Secret, HOSTS_NAMESPACE, &new.user_data)
            .await?;
        let ignition = user_data
            .and_then(|raw| contents::ignition(&raw, &new.name))
            .ok_or_else(|| {
                let evidence = format!(
                    "Secret {HOSTS_NAMESPACE}/{} has no pointer to the machine config server.",
                    new.user_data
                );
                Finding::blocker(
                    Code::UserDataUnfit,
                    evidence,
                    advice!["Restore it, and run ", RESUME, "."],
                )
            })?;
        let before = journal.done.iter().rev().find_map(|done| match done {
            Done::ServedAt(address) => Some(*address),
            _ => None,
        });
        let listener = listen(self.plan.serving.address, before, &new.bmc)
            .await
            .map_err(not_served)?;
        let address = listener
            .local_addr()
            .map_err(|error| not_served(error.to_string()))?;
        let report_path = format!("/{token}/report");
        let report_url = format!("http://{address}{report_path}");
        let nmstate = self.nmstate.as_ref().map(ExposeSecret::expose_secret);
        let inputs = json!([
            report_url,
            ignition,
            nmstate,
            new.root,
            self.plan.uuid,
            self.plan.device,
            self.plan.base.as_ref().map(|own| &own.sha256)
        ]);
        let id = format!("{:.16}", sha256(inputs.to_string().as_bytes()));
        let contents = Contents {
            device: self.plan.device.clone(),
            ignition: ignition.to_string(),
            nmstate: self.nmstate.clone(),
            scripts: contents::guard_scripts(&self.plan, &report_url, &id),
        };
        let image = Arc::new(self.customise(contents).await?);
        let file_name = format!("{token}-{:.8}.iso", image.digest());
        let (path, web) = (format!("/{file_name}"), self.plan.serving.web.as_ref());
        let url = web.map_or(format!("http://{address}"), |web| {
            web.url.trim_end_matches('/').into()
        }) + &path;
        let paths = (web.is_none().then_some(path.as_str()), report_path.as_str());
        let served = Served::start(
            listener,
            image,
            paths,
            (id, self.plan.uuid),
            before.is_some(),
        );
        let _ = self.offer.set(Offer {
            served,
            address,
            file_name,
            url,
        });
        Ok(())
    }

    async fn customise(&self, contents: Contents) -> Result<Image, Finding> {
        let next = advice![
            "Correct that, and run ",
            RESUME,
            ". To name the ISO on this machine, run ",
            resume_with("--iso FILE"),
            "."
        ];
        let unfit = |what: &dyn std::fmt::Display, why: String| {
            Finding::blocker(
                Code::IsoUnfit,
                format!("{what} cannot be used: {why}."),
                next.clone(),
            )
        };
        let base = self
            .plan
            .base
            .as_ref()
            .ok_or_else(|| unfit(&"The plan", "it names no ISO".into()))?;
        super::iso_survey::installer().await?;
        let (path, sum) = (
            base::file_of(base)
                .await
                .map_err(|why| unfit(&base.place, why))?,
            base.sha256.clone(),
        );
        let made = spawn_blocking(move || Image::make(&path, &sum, &contents)).await;
        made.map_err(|error| error.to_string())
            .flatten()
            .map_err(|why| unfit(&base.place, why))
    }

    /// What the journal has to record, so that a resume listens at the same address.
    pub fn unrecorded_address(&self, journal: &Journal) -> Option<Done> {
        Some(Done::ServedAt(self.offer.get()?.address)).filter(|done| !journal.done.contains(done))
    }

    pub fn live_system(&self) -> Fact<LiveSystem> {
        self.offer
            .get()
            .map_or(Fact::Absent, |offer| offer.served.live_system())
    }

    /// Returns once the live system has something new to say.
    pub async fn news(&self) {
        match self.offer.get() {
            Some(offer) => offer.served.news().await,
            None => std::future::pending().await,
        }
    }

    fn is_ours(&self, image: &str) -> bool {
        image.contains(self.token.expose_secret())
    }

    /// A BMC quotes the address that it cannot read.
    fn words(&self, error: &BmcError) -> String {
        format!("the BMC at {} {error}", self.new.bmc.authority())
            .replace(self.token.expose_secret(), "TOKEN")
    }

    fn refused(&self, error: &BmcError) -> Finding {
        let next = advice![
            "It was not tried again, since that could lock the account. Give the right login with ",
            resume_with("--amend --bmc-username NAME --bmc-password-file FILE"),
            "."
        ];
        Finding::blocker(Code::BmcLoginRefused, self.words(error), next)
    }

    /// It fails only on a refused login.
    pub async fn virtual_cd(&self) -> Result<Fact<VirtualCd>, Finding> {
        if let Some(refusal) = self.refusal.get() {
            return Err(refusal.clone());
        }
        let known = self.slot.borrow().clone();
        let (status, slots) = match self
            .bmc
            .virtual_cds(&self.plan.system, known.as_deref(), |image| {
                self.is_ours(image)
            })
            .await
        {
            Ok(read) => read,
            Err(error) if error.is_refusal() => {
                return Err(self.refusal.get_or_init(|| self.refused(&error)).clone());
            }
            Err(error) => return Ok(Fact::Unknown(self.words(&error))),
        };
        let offer = self.offer.get();
        let ours = slots
            .iter()
            .find_map(|slot| Some((slot, slot.image().filter(|image| self.is_ours(image))?)));
        self.slot
            .replace(ours.as_ref().map(|(slot, _)| slot.path.clone()));
        if ours.is_some() {
            self.inserts.set(0);
        }
        // A server may boot from any of its drives, so another medium is in the way in each of them.
        let foreign = slots
            .iter()
            .filter(|slot| slot.image().is_some_and(|image| !self.is_ours(&image)))
            .find_map(|slot| slot.file_name());
        let medium = match (ours, foreign) {
            (Some((_, image)), _)
                if offer.is_some_and(|offer| image.contains(&offer.file_name)) =>
            {
                Medium::Current
            }
            (Some(_), _) => Medium::Outdated,
            (None, Some(name)) => Medium::Foreign(name),
            (None, None) => Medium::Empty,
        };
        Ok(Fact::Present(VirtualCd {
            status,
            medium,
            was_read: offer
                .filter(|_| self.plan.serving.web.is_none())
                .map(|offer| offer.served.was_read()),
            stray: offer.and_then(|offer| offer.served.stray()),
        }))
    }

    /// The run's files in the web server's folder.
    fn published(&self) -> Vec<PathBuf> {
        let entries = self
            .plan
            .serving
            .web
            .iter()
            .flat_map(|web| web.folder.read_dir())
            .flatten()
            .flatten();
        entries
            .filter(|entry| self.is_ours(&entry.file_name().to_string_lossy()))
            .map(|entry| entry.path())
            .collect()
    }

    /// Deletes them. A file that is left has no effect, since nothing gives it a go-ahead.
    pub fn unpublish(&self) {
        self.published()
            .iter()
            .for_each(|path| drop(std::fs::remove_file(path)));
    }

    async fn publish(&self, offer: &Offer) -> Result<(), Fault> {
        let Some(path) = self
            .plan
            .serving
            .web
            .as_ref()
            .map(|web| web.folder.join(&offer.file_name))
            .filter(|path| !path.exists())
        else {
            return Ok(());
        };
        self.unpublish();
        let (image, to) = (offer.served.image(), path.clone());
        let saved = spawn_blocking(move || image.save(&to))
            .await
            .map_err(std::io::Error::from)
            .flatten();
        saved.map_err(|error| {
            let evidence = format!(
                "The ISO cannot be written to {}: {}.",
                path.parent().unwrap_or(&path).display(),
                error.kind()
            );
            Finding::blocker(
                Code::IsoNotServed,
                evidence,
                advice!["Correct that, and run ", RESUME, "."],
            )
            .into()
        })
    }

    async fn insert(&self, offer: &Offer) -> Result<(), Fault> {
        self.publish(offer).await?;
        let place = offer.url.trim_end_matches(&offer.file_name);
        let hint = format!(
            "; it needs a licence for virtual media, and a route to {place}, which --serve or --iso-url changes"
        );
        match self.bmc.insert(&self.plan.system, &offer.url).await {
            Ok(()) if self.inserts.replace(self.inserts.get() + 1) < MOST_INSERTS => Ok(()),
            Ok(()) => Err(Fault::Refused(
                Code::VirtualMedia,
                format!("the BMC accepts the ISO, and its drive stays empty{hint}"),
            )),
            Err(BmcError::Status {
                code: 403, reason, ..
            }) if reason.to_lowercase().contains("licen") => Err(Fault::Refused(
                Code::VirtualMedia,
                format!("the BMC has no licence for virtual media{reason}"),
            )),
            Err(error) if error.is_refusal() => Err(self.refused(&error).into()),
            Err(error @ BmcError::Status { busy: false, .. }) => Err(Fault::Refused(
                Code::VirtualMedia,
                self.words(&error) + &hint,
            )),
            Err(error) => Err(self.words(&error).into()),
        }
    }

    /// Carries out an action that is aimed at this server.
    pub async fn perform(&self, action: &Action, s: Situation<'_>) -> Result<(), Fault> {
        let offer = || {
            self.offer
                .get()
                .ok_or_else(|| Fault::Transient("the ISO is not being served".into()))
        };
        let (system, cd) = (&self.plan.system, || {
            s.facts.virtual_cd.present("the new server")
        });
        let forget_report = || {
            self.offer
                .get()
                .into_iter()
                .for_each(|offer| offer.served.forget_report())
        };
        let asked = match action {
            Action::Take(_) => return self.insert(offer()?).await,
            Action::GoAhead(given) => return offer().map(|offer| offer.served.allow(given)),
            Action::Release(_) => self
                .bmc
                .eject(system, |image| self.is_ours(image))
                .await
                .map(|()| self.unpublish()),
            Action::BootIso => {
                self.publish(offer()?).await?;
                forget_report();
                let status = &cd()?.status;
                async {
                    self.bmc.boot_from_cd(system).await?;
                    self.bmc.reset(status, Reset::On).await
                }
                .await
            }
            Action::StopNewServer => self
                .bmc
                .reset(&cd()?.status, Reset::ForceOff)
                .await
                .map(|()| forget_report()),
            Action::BootDisk => self.bmc.reset(&cd()?.status, Reset::On).await,
            other => {
                return Err(Fault::Refused(
                    Code::PlanInvalid,
                    format!("a BMC cannot {other}"),
                ));
            }
        };
        asked.map_err(|error| match error {
            _ if error.is_refusal() => self.refused(&error).into(),
            _ if error.is_transient() => self.words(&error).into(),
            _ => Fault::Refused(Code::VirtualMedia, self.words(&error)),
        })
    }
}
