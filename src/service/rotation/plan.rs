//! Finds out which password each BMC has now, and what is left to do. Writes nothing.

use aws_lc_rs::rand::{SystemRandom, generate};
use futures::{StreamExt, stream};
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;

use crate::adapter::Query;
use crate::adapter::bmc::{Bmc, BmcError};
use crate::domain::host::registration::{registration, stored_login};
use crate::domain::hub::records;
use crate::domain::objects::Raw;
use crate::domain::objects::openshift::Profile;
use crate::domain::pool::cluster_api;
use crate::engine::Surveyor;
use crate::model::{BmcAccount, Code, Fact, Finding, HostName, Kind, Login, Need, Trust};
use crate::service::context::Service;
use crate::service::failure::Failure;
use crate::service::onboard::plan::named;
use crate::service::onboard::run::observe;
use crate::workflow::onboard::{Fleet, Subject};
use crate::workflow::rotation::{self, Account, Source};

pub(super) const AT_ONCE: usize = 16;

pub struct RotationRequest {
    /// If empty, every host that has a BMC.
    pub hosts: Vec<HostName>,
    pub password: Option<SecretString>,
    pub username: Option<String>,
    pub secret_only: bool,
    pub trust: Option<Trust>,
}

named_enum!(RotationStatus {
    Planned = "planned",
    Changed = "changed",
    Unchanged = "unchanged",
    Refused = "refused",
    Failed = "failed",
});

/// What is left to do for one account.
pub(super) struct Work {
    pub trust: Trust,
    pub new: Login,
    /// `None` if the BMC has the new password already.
    pub on_bmc: Option<BmcAccount>,
}

#[derive(Serialize)]
pub struct RotationRow {
    /// Several if they share a BMC account.
    pub hosts: Vec<String>,
    pub status: RotationStatus,
    pub detail: String,
    pub findings: Vec<Finding>,
    #[serde(skip)]
    pub(super) work: Option<Work>,
}

pub struct Rotation {
    pub cluster_name: String,
    pub rows: Vec<RotationRow>,
    /// That of the hosts and their Secrets.
    pub(super) namespace: String,
    pub(super) fleet: Fleet,
}

impl RotationRequest {
    fn source(&self) -> Source {
        match self.password {
            _ if self.secret_only => Source::ChangedElsewhere,
            Some(_) => Source::File,
            None => Source::Generated,
        }
    }
}

/// A client for `login`, once that has worked on the BMC that is proved to be the hosts' own.
/// `None` if the login is refused.
async fn log_in(
    fleet: &Fleet,
    account: &Account<'_>,
    login: &Login,
    trust: &Trust,
) -> Result<Option<Bmc>, Finding> {
    let address = account.address;
    let bmc = Bmc::new(address, login.clone(), trust).map_err(|error| error.finding(address))?;
    for host in &account.hosts {
        match bmc
            .at(host.address.as_ref().and_then(|own| own.system_path()))
            .identify()
            .await
        {
            Ok(systems) => fleet.identify(host, address, &systems)?,
            Err(BmcError::LoginRefused) => return Ok(None),
            Err(error) => return Err(error.finding(address)),
        }
    }
    Ok(Some(bmc))
}

fn new_password(limits: &BmcAccount) -> Result<SecretString, Finding> {
    let no_randomness = |_| {
        Finding::blocker(
            Code::PasswordRefused,
            "This machine gave no random numbers.",
            "Use --new-password-file.",
        )
    };
    let bytes: [u8; 256] = generate(&SystemRandom::new())
        .map_err(no_randomness)?
        .expose();
    let mut numbers = bytes
        .as_chunks()
        .0
        .iter()
        .map(|pair| usize::from(u16::from_le_bytes(*pair)));
    Ok(rotation::generate(limits, &mut || {
        numbers.next().unwrap_or_default()
    }))
}

async fn work(
    fleet: &Fleet,
    account: &Account<'_>,
    request: &RotationRequest,
) -> Result<Work, Finding> {
    let (address, name) = (account.address, account.hosts[0].name());
    let trust = request.trust.clone().unwrap_or(if account.is_insecure() {
        Trust::Insecure
    } else {
        Trust::Verify
    });
    let username = request.username.as_ref().unwrap_or(&account.login.username);
    let given = request.password.clone().map(|password| Login {
        username: username.clone(),
        password,
    });
    let begun = account.spare.and_then(|spare| spare.login.clone());
    if !request.secret_only
        && given
            .as_ref()
            .zip(begun.as_ref())
            .is_some_and(|(given, begun)| given != begun)
    {
        return Err(Finding::blocker(
            Code::RotationUnfinished,
            format!(
                "An earlier change to another password is unfinished. Secret {} holds that.",
                account.spare_name
            ),
            format!("Finish it first with `replace-node rotate-bmc-password {name}`."),
        ));
    }
    let refused = |next: String| Finding {
        next: next.into(),
        ..BmcError::LoginRefused.finding(address)
    };
    if let Some(new) = given
        .clone()
        .filter(|given| request.secret_only || given == account.login)
    {
        log_in(fleet, account, &new, &trust)
            .await?
            .ok_or_else(|| BmcError::LoginRefused.finding(address))?;
        return Ok(Work {
            trust,
            new,
            on_bmc: None,
        });
    }
    if let Some(new) = &begun
        && log_in(fleet, account, new, &trust).await?.is_some()
    {
        return Ok(Work {
            trust,
            new: new.clone(),
            on_bmc: None,
        });
    }
    let bmc = log_in(fleet, account, account.login, &trust).await?.ok_or_else(|| {
        refused(format!("If the password was changed elsewhere, run `replace-node rotate-bmc-password {name} --secret-only --new-password-file FILE`."))
    })?;
    let found = bmc
        .account()
        .await
        .map_err(|error| error.finding(address))?
        .ok_or_else(|| {
            Finding::blocker(
                Code::PasswordRefused,
                format!(
                    "The BMC at {} lists no account {username}. It may be a directory's.",
                    address.authority()
                ),
                "Change the password there, then give --secret-only with --new-password-file.",
            )
        })?;
    let new = match begun.or(given) {
        Some(new) => new,
        None => Login {
            username: username.clone(),
            password: new_password(&found)?,
        },
    };
    rotation::check_length(&found, &new.password)?;
    Ok(Work {
        trust,
        new,
        on_bmc: Some(found),
    })
}

impl RotationRow {
    fn refused(hosts: Vec<String>, findings: Vec<Finding>) -> Self {
        Self {
            hosts,
            status: RotationStatus::Refused,
            detail: "nothing was changed".into(),
            findings,
            work: None,
        }
    }
}

impl Service {
    /// The hosts beside a Cluster, and the names of those that other clusters use.
    async fn fleet_on_cluster_api(
        &self,
        surveyor: &Surveyor,
    ) -> Result<(Fleet, Vec<String>), Failure> {
        let facts = surveyor.pools_and_nodes().await;
        self.require_metal3(&facts).await?;
        let (cluster, beside) = (&self.cluster, |kind| {
            Query::all(kind, surveyor.hosts_namespace())
        });
        let (hosts, secrets) = tokio::join!(
            cluster.every(beside(Kind::BareMetalHost), false, registration),
            cluster.every(beside(Kind::Secret), false, |raw| Ok(stored_login(raw))),
        );
        let fleet = Fleet::new(
            hosts.all()?.to_vec(),
            facts.nodes.all()?,
            secrets.all()?.to_vec(),
            &surveyor.profile,
            false,
        );
        Ok((
            fleet,
            cluster_api::hosts_of_others(facts.hosts.all()?, facts.machines.all()?),
        ))
    }

    /// The cluster's nodes with their hosts on the hub. The cluster itself may have no Metal3.
    async fn fleet_with_hub(&self, profile: &Profile, home: &str) -> Result<Fleet, Failure> {
        let (cluster, beside) = (&self.cluster, |kind| Query::all(kind, home));
        let (nodes, hosts, secrets, hub) = tokio::join!(
            cluster.nodes(),
            cluster.every(beside(Kind::BareMetalHost), true, registration),
            cluster.every(beside(Kind::Secret), false, |raw| Ok(stored_login(raw))),
            cluster.on_hub(None),
        );
        let (mut fleet, hub) = (
            Fleet::new(
                hosts.all()?.to_vec(),
                nodes.all()?,
                secrets.all()?.to_vec(),
                profile,
                true,
            ),
            hub.present("the hub")?,
        );
        for subject in &mut fleet.subjects {
            let name = subject
                .node
                .as_ref()
                .map_or(subject.name(), |node| &node.meta.name);
            if let Some(own) = records::of(hub, name, subject.node.as_ref())?.host
                && let Some(secret) = cluster.hub_secret(own).await?
            {
                rotation::add_hub(subject, hub, &own.host, stored_login(&secret));
            }
        }
        Ok(fleet)
    }

    pub async fn plan_rotation(&self, request: &RotationRequest) -> Result<Rotation, Failure> {
        if request
            .password
            .as_ref()
            .is_some_and(|password| password.expose_secret().contains(char::is_control))
        {
            return Err(Failure::bad_input(
                "--new-password-file has to hold one line of text",
            ));
        }
        let surveyor = self.managed().await?;
        let (profile, home) = (
            &surveyor.profile,
            self.cluster
                .home()
                .await
                .map_err(|error| self.unreadable(error))?,
        );
        let namespace = surveyor.scope.cluster_api_namespace().unwrap_or(home);
        let (fleet, foreign) = match self.cluster.spoke() {
            Some(_) => (self.fleet_with_hub(profile, home).await?, Vec::new()),
            None if surveyor.is_on_cluster_api() => self.fleet_on_cluster_api(&surveyor).await?,
            None => (observe(&self.cluster, profile, false).await?.0, Vec::new()),
        };
        let is_foreign = |subject: &Subject| foreign.iter().any(|name| name == subject.name());
        let mut needs = vec![
            self.ledger_need().await,
            Need::new(&["get", "patch"], Kind::BareMetalHost, namespace),
            Need::new(
                &["get", "create", "patch", "delete"],
                Kind::Secret,
                namespace,
            ),
        ];
        needs.extend(
            self.cluster.spoke().map(|spoke| {
                Need::new(&["get", "patch"], Kind::HubSecret, spoke.hosts_namespace())
            }),
        );
        if let Some(missing) = self.lacks(needs).await {
            return Err(missing.into());
        }
        let open = self.operations().await?;
        let mut wanted = named(&fleet, &request.hosts)?;
        if wanted.is_empty() {
            wanted.extend(fleet.subjects.iter().filter(|subject| {
                subject.address.is_some()
                    && !subject.registration.is_in_pair
                    && !is_foreign(subject)
            }));
        }
        let (mut rows, mut accounts) = (Vec::new(), Vec::<Account>::new());
        for subject in wanted {
            match rotation::account(&fleet, subject) {
                Ok(account)
                    if accounts
                        .iter()
                        .any(|known| known.spare_name == account.spare_name) => {}
                // That cluster's runs have their claims in its own ledger, which is not read here.
                Ok(ref account)
                    if let Some(other) = account.hosts.iter().find(|host| is_foreign(host)) =>
                {
                    let evidence = format!(
                        "Host {} belongs to another cluster, and has this BMC account.",
                        other.name()
                    );
                    let finding = Finding::blocker(
                        Code::HostInUse,
                        evidence,
                        "Give the command with that cluster's kubeconfig. If both clusters have the account, change it on the BMC and in the Secrets by hand.",
                    );
                    rows.push(RotationRow::refused(
                        vec![subject.name().into()],
                        vec![finding],
                    ));
                }
                Ok(account) => accounts.push(account),
                Err(finding) => rows.push(RotationRow::refused(
                    vec![subject.name().into()],
                    vec![finding],
                )),
            }
        }
        let (templates, hub) = tokio::join!(
            self.cluster.every(
                Query::all(Kind::FenceAgentsRemediationTemplate, ""),
                true,
                |raw| Ok(raw.meta().target(Kind::FenceAgentsRemediationTemplate))
            ),
            async {
                match self.cluster.spoke() {
                    Some(_) => Fact::Absent,
                    None => self.cluster.name_at_hub().await,
                }
            }
        );

        let plan = async |account: &Account| {
            let hosts = account
                .hosts
                .iter()
                .map(|host| host.name().into())
                .collect();
            // An unfinished change has its password already, so none is generated.
            let source = match request.source() {
                Source::Generated if account.spare.is_some() => Source::File,
                source => source,
            };
            let mut findings = account.obstacles(&fleet, &open, source);
            findings.extend(rotation::other_copies(&templates, &hub, source));
            if findings.iter().any(Finding::blocks) {
                return RotationRow::refused(hosts, findings);
            }
            let work = match work(&fleet, account, request).await {
                Ok(work) => work,
                Err(finding) => {
                    findings.push(finding);
                    return RotationRow::refused(hosts, findings);
                }
            };
            let settled = account.spare.is_none()
                && account.is_attached()
                && account
                    .written()
                    .all(|secret| secret.login.as_ref() == Some(&work.new));
            let (status, detail) = match work.on_bmc {
                Some(_) => (
                    RotationStatus::Planned,
                    format!(
                        "change the password of {} at {}",
                        work.new.username,
                        account.address.authority()
                    ),
                ),
                None if settled => (
                    RotationStatus::Unchanged,
                    "the BMC and the Secret have this password".into(),
                ),
                None => (
                    RotationStatus::Planned,
                    "the BMC has the new password; update the Secret".into(),
                ),
            };
            RotationRow {
                hosts,
                status,
                detail,
                findings,
                work: Some(work).filter(|_| status == RotationStatus::Planned),
            }
        };
        rows.extend(
            stream::iter(&accounts)
                .map(plan)
                .buffered(AT_ONCE)
                .collect::<Vec<_>>()
                .await,
        );
        Ok(Rotation {
            cluster_name: profile.identity.name.clone(),
            namespace: namespace.into(),
            rows,
            fleet,
        })
    }
}
