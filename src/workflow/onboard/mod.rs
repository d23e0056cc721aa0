//! The rules of onboarding: which BMC to ask, what may be written, and when a host is done.

pub mod enable;
mod network;
mod record;
pub mod stored;
mod subject;

use serde_json::Value;
use subject::node_of;

use crate::domain::bmc::identity::{Identity, Proof, compare, identity, prove};
use crate::domain::host::manifest::{bmc_patch, bmc_secret, bmc_secret_name};
use crate::domain::host::registration::{Registration, StoredLogin};
use crate::domain::objects::HOSTS_NAMESPACE;
use crate::domain::objects::metal3::gitops_owner;
use crate::domain::objects::openshift::Profile;
use crate::model::{
    BmcAddress, Code, Finding, Host, HostName, HostState, Login, Node, Power, Server, System,
    Version, short,
};

pub use subject::{Subject, guarded_patch, has_failed, hazards, is_done};

/// The cluster, as far as onboarding looks.
pub struct Fleet {
    pub subjects: Vec<Subject>,
    secrets: Vec<StoredLogin>,
    /// Of every host, and of every node that has none.
    identities: Vec<(String, Identity)>,
    version: Version,
    provisioning_network: bool,
    /// What is stored for a reinstall is compared with each node, and stored again if it differs.
    pub refresh: bool,
    /// The cluster has no Metal3, so the planned hosts become Secrets.
    pub stores: bool,
}

/// How one host's BMC is to be reached, by us and then by Metal3.
#[derive(Clone, Debug)]
pub struct Access {
    pub bmc: BmcAddress,
    pub login: Login,
    pub insecure: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SecretWrite {
    Create,
    Update,
}

/// What onboarding would do to one host.
#[derive(Clone, Debug)]
pub struct Change {
    pub address: BmcAddress,
    /// Why the BMC is known to be this host's. `None` if that was waived.
    pub proof: Option<String>,
    pub secret_name: String,
    pub secret: Value,
    pub secret_write: Option<SecretWrite>,
    /// The host's name with what is new in its spec, unless that is right already.
    pub patch: Option<Value>,
    pub network_secret: Option<Value>,
    /// The host to create first, for a node that has none.
    pub host: Option<Value>,
    /// What is recorded for a reinstall, in words.
    pub recorded: Vec<String>,
    /// Whether Metal3 has accepted exactly this already.
    pub settled: bool,
    pub warnings: Vec<Finding>,
}

impl Change {
    pub fn writes(&self) -> bool {
        self.secret_write.is_some() || self.patch.is_some()
    }

    /// The new host as it is once it has been patched.
    pub fn whole_host(&self) -> Option<Value> {
        let (mut host, patch) = (self.host.clone()?, self.patch.as_ref()?);
        for part in ["metadata", "spec"] {
            host[part]
                .as_object_mut()?
                .extend(patch[part].as_object()?.clone());
        }
        Some(host)
    }
}

impl Fleet {
    /// With `registers`, each node that has no host gets one that is only planned.
    pub fn new(
        hosts: Vec<Registration>,
        nodes: &[Node],
        secrets: Vec<StoredLogin>,
        profile: &Profile,
        registers: bool,
    ) -> Self {
        let subject = |mut registration: Registration, exists| {
            let node = node_of(&registration.host, nodes).cloned();
            registration.is_in_pair =
                profile.is_pair() && node.as_ref().is_some_and(|node| node.role.runs_etcd());
            let identity = identity(node.as_ref(), Some(&registration.host));
            let address = registration.host.bmc();
            Subject {
                registration,
                node,
                identity,
                address,
                exists,
                on_hub: None,
                hub_obstacle: None,
            }
        };
        let mut subjects: Vec<_> = hosts.into_iter().map(|host| subject(host, true)).collect();
        let has_host = |node: &&Node| {
            subjects.iter().any(|s| {
                s.node
                    .as_ref()
                    .is_some_and(|own| own.meta.name == node.meta.name)
            })
        };
        // A Node that names a Machine or a host which is gone needs more than a new host.
        let is_plain = |node: &&Node| {
            registers
                && node.host.is_none()
                && node.machine.is_none()
                && subjects.iter().all(|s| s.name() != node.meta.name)
        };
        let (planned, hostless): (Vec<_>, Vec<_>) = nodes
            .iter()
            .filter(|node| !has_host(node))
            .partition(is_plain);
        subjects.extend(
            planned
                .into_iter()
                .map(|node| subject(Subject::registration_for(node), false)),
        );
        let of_hosts = subjects
            .iter()
            .map(|s| (s.name().into(), s.identity.clone()));
        let of_node = |node: &Node| (node.meta.name.clone(), identity(Some(node), None));
        let identities = of_hosts.chain(hostless.into_iter().map(of_node)).collect();
        Self {
            subjects,
            secrets,
            identities,
            version: profile.identity.version,
            provisioning_network: profile.provisioning_network == Some(true),
            refresh: false,
            stores: false,
        }
    }

    /// Puts a host that has just been created in the place of the planned one.
    pub fn adopt(&mut self, made: Registration, change: &mut Change) {
        if let Some(secret) = &mut change.network_secret {
            secret["metadata"]["ownerReferences"][0]["uid"] = made.host.meta.uid.as_str().into();
        }
        if let Some(subject) = self
            .subjects
            .iter_mut()
            .find(|s| s.name() == made.host.meta.name)
        {
            (subject.registration, subject.exists) = (made, true);
        }
    }

    /// The host with this name, or else the one whose node has it, or the only one with it as its
    /// short name.
    pub fn find(&self, name: &str) -> Option<&Subject> {
        let by_node = |s: &&Subject| s.node.as_ref().is_some_and(|node| node.meta.name == name);
        (self.subjects.iter().find(|s| s.name() == name))
            .or_else(|| self.subjects.iter().find(by_node))
            .or_else(|| {
                let mut alike = self.subjects.iter().filter(|s| short(s.name()) == name);
                alike.next().filter(|_| alike.next().is_none())
            })
    }

    /// The hosts that a BMC's systems may be. `plan` then asks for proof.
    pub fn resembling<'a>(&'a self, systems: &'a [System]) -> impl Iterator<Item = &'a Subject> {
        let same = |s: &Subject, system| matches!(compare(&s.identity, system), Proof::Same(_));
        self.subjects
            .iter()
            .filter(move |s| systems.iter().any(|system| same(s, system)))
    }

    pub fn is_openshift(&self) -> bool {
        self.version.is_openshift()
    }

    pub fn stored(&self, name: &str) -> Option<&StoredLogin> {
        self.secrets.iter().find(|secret| secret.meta.name == name)
    }

    /// Proves that one of `systems` is this host's server.
    pub fn identify(
        &self,
        subject: &Subject,
        address: &BmcAddress,
        systems: &[System],
    ) -> Result<(), Finding> {
        prove(
            subject.name(),
            &subject.identity,
            &self.identities,
            address,
            systems,
        )
        .map(drop)
    }
    fn others<'a>(&'a self, subject: &'a Subject) -> impl Iterator<Item = &'a Subject> {
        self.subjects
            .iter()
            .filter(|other| other.name() != subject.name())
    }

    fn sharer<'a>(&'a self, subject: &'a Subject, secret: &str) -> Option<&'a Subject> {
        self.others(subject)
            .find(|other| other.host().bmc_secret.as_deref() == Some(secret))
    }

    /// A host keeps a Secret that is its alone, whatever it is called.
    fn secret_name(&self, subject: &Subject) -> String {
        let own =
            |name: &String| self.stored(name).is_some() && self.sharer(subject, name).is_none();
        (subject.host().bmc_secret.clone().filter(own))
            .unwrap_or_else(|| bmc_secret_name(&HostName::trusted(subject.name())))
    }

    /// The login that the cluster holds for this host.
    pub fn stored_login(&self, subject: &Subject) -> Option<&Login> {
        let mut names =
            std::iter::once(self.secret_name(subject)).chain(subject.host().bmc_secret.clone());
        names.find_map(|name| self.stored(&name)?.login.as_ref())
    }

    fn may_readdress(&self, host: &Host) -> bool {
        host.bmc_address.is_none()
            || (self.version >= Version(4, 16) && host.state == HostState::Registering)
    }

    /// The address to ask: the given one, unless the host is tied to its own.
    pub fn address(
        &self,
        subject: &Subject,
        given: Option<&BmcAddress>,
    ) -> Result<BmcAddress, Finding> {
        let name = subject.name();
        match (given, &subject.address) {
            (Some(given), _) if self.may_readdress(subject.host()) => Ok(given.clone()),
            (Some(given), Some(own)) if own.same_system(given) => {
                // Redfish can vouch for a BMC that Metal3 reaches over IPMI.
                Ok(if own.is_redfish() { own } else { given }.clone())
            }
            (Some(given), own) => {
                let own = own
                    .as_ref()
                    .map_or("another address".into(), BmcAddress::to_string);
                let next = if self.version >= Version(4, 16) {
                    "correct the address that you gave; or detach the host, edit spec.bmc.address and attach it again"
                } else {
                    "correct the address that you gave; before 4.16 only a new BareMetalHost can have another"
                };
                let evidence =
                    format!("{name} has {own}, which Metal3 will not let change to {given}");
                Err(Finding::blocker(Code::BmcAddressLocked, evidence, next))
            }
            (None, Some(own)) => Ok(own.clone()),
            (None, None) => Err(Finding::blocker(
                Code::BmcMissing,
                format!("no BMC address is known for {name}"),
                format!(
                    "Run `replace-node onboard {name} --bmc-address HOST`, or pass --inventory FILE or --match BMC..."
                ),
            )),
        }
    }

    /// The address to write, with the proof that it is this host's.
    fn proved(
        &self,
        subject: &Subject,
        given: &BmcAddress,
        systems: &[System],
        findings: &mut Vec<Finding>,
    ) -> Result<(BmcAddress, Option<String>), Finding> {
        let name = subject.name();
        let kept = subject
            .address
            .clone()
            .filter(|_| !self.may_readdress(subject.host()));
        let proof = prove(name, &subject.identity, &self.identities, given, systems);
        if !given.is_redfish()
            && proof
                .as_ref()
                .is_err_and(|finding| finding.code == Code::BmcUnproven)
        {
            let unfit = |why| {
                Finding::blocker(
                    Code::BmcScheme,
                    why,
                    "give the BMC's host alone, to use Redfish",
                )
            };
            let fit = given.check_for(self.version, self.provisioning_network);
            findings.extend(fit.err().filter(|_| kept.is_none()).map(unfit));
            return Ok((kept.unwrap_or_else(|| given.clone()), None));
        }
        let (system, proof) = proof?;
        if system.status.power == Power::Off && subject.node.as_ref().is_some_and(|node| node.ready)
        {
            return Err(Finding::blocker(
                Code::BmcUnproven,
                format!(
                    "the BMC at {} says that the server is off, yet {name} is Ready",
                    given.authority()
                ),
                "check the address; if the node has just stopped, try again in a minute",
            ));
        }
        if system.status.power == Power::Off
            && subject.registration.online
            && subject.is_new()
            && !self.stores
        {
            let evidence =
                format!("{name} is powered off and has online: true, so Metal3 will power it on");
            findings.push(Finding::warning(
                Code::HostUnsafe,
                evidence,
                "leave this host out if it must stay off",
            ));
        }
        let address = match kept {
            Some(kept) => kept,
            None => system.address(
                given,
                self.version,
                self.provisioning_network || self.stores,
            )?,
        };
        Ok((address, Some(proof)))
    }

    /// Why a host's Secret must not be written, if it must not.
    fn secret_obstacle(
        &self,
        subject: &Subject,
        stored: &StoredLogin,
        writing: bool,
    ) -> Option<Finding> {
        let (host, name) = (subject.name(), &stored.meta.name);
        let other_owner =
            (stored.meta.owners.iter()).find(|o| o.kind == "BareMetalHost" && o.name != host);
        let (why, next) = if stored.meta.deleting {
            (
                "is being deleted".into(),
                "wait until it is gone, or look at its finalizers".into(),
            )
        } else if !stored.is_for_login {
            (
                "holds something other than a login".into(),
                "rename or delete it".into(),
            )
        } else if let Some(other) = self.sharer(subject, name).filter(|_| writing) {
            let other = other.name();
            (
                format!("is also the login of {other}"),
                format!("onboard {other} first, which gives it its own"),
            )
        } else {
            // Until 4.12, Metal3 lets only one host own a Secret.
            let owner = &other_owner.filter(|_| self.version < Version(4, 12))?.name;
            (
                format!("is owned by {owner}"),
                "remove that entry from its ownerReferences".into(),
            )
        };
        Some(Finding::blocker(
            Code::NameTaken,
            format!("the Secret {name}, which {host} needs, {why}"),
            next,
        ))
    }

    /// Decides what to write, from what the BMC at `access` has said.
    pub fn plan(
        &self,
        subject: &Subject,
        access: &Access,
        systems: &[System],
        row: Option<&Server>,
        allow_ipmi: bool,
    ) -> Result<Change, Vec<Finding>> {
        let (host, name) = (subject.host(), subject.name());
        let hazards = hazards(&subject.registration, subject.node.is_some());
        let mut findings = Vec::new();
        let (address, proof) = (self.proved(subject, &access.bmc, systems, &mut findings))
            .map_err(|finding| [vec![finding], hazards.clone()].concat())?;

        let secret_name = self.secret_name(subject);
        let stored = self.stored(&secret_name);
        let secret_write = match stored {
            None => Some(SecretWrite::Create),
            Some(stored) if stored.login.as_ref() != Some(&access.login) => {
                Some(SecretWrite::Update)
            }
            Some(_) => None,
        };
        let mut patch = bmc_patch(
            &HostName::trusted(name),
            HOSTS_NAMESPACE,
            &address,
            &secret_name,
            access.insecure,
        );
        let same_address = subject.address.as_ref() == Some(&address);
        if let Some(bmc) = patch["spec"]["bmc"]
            .as_object_mut()
            .filter(|_| same_address)
        {
            // Even another spelling of it would be refused.
            bmc.remove("address");
        }
        let right = same_address
            && host.bmc_secret.as_ref() == Some(&secret_name)
            && host.bmc_insecure == access.insecure;
        let accepted = stored.is_some_and(|stored| is_done(&subject.registration, &stored.version));
        let settled = right && secret_write.is_none() && accepted;

        if !settled {
            findings.extend(hazards);
            findings.extend(
                stored.and_then(|stored| {
                    self.secret_obstacle(subject, stored, secret_write.is_some())
                }),
            );
            findings.extend(self.address_findings(subject, &address, proof.is_some(), allow_ipmi));
        }
        if let Some(owner) = gitops_owner(&host.meta).filter(|_| !right) {
            let next = "put the patch from `replace-node manifests --onboard` in Git too";
            findings.push(Finding::warning(
                Code::HostUnsafe,
                format!("{owner} owns {name}, and may undo this"),
                next,
            ));
        }
        let manifest = (!subject.exists)
            .then(|| subject.manifest(systems, row))
            .transpose();
        findings.extend(manifest.clone().err());
        if findings.iter().any(Finding::blocks) {
            return Err(findings);
        }
        Ok(Change {
            secret: bmc_secret(&secret_name, HOSTS_NAMESPACE, &access.login),
            patch: Some(patch).filter(|_| !right),
            address,
            proof,
            secret_name,
            secret_write,
            network_secret: None,
            host: manifest.ok().flatten(),
            recorded: Vec::new(),
            settled,
            warnings: findings,
        })
    }

    fn address_findings(
        &self,
        subject: &Subject,
        address: &BmcAddress,
        proved: bool,
        allow_ipmi: bool,
    ) -> Vec<Finding> {
        let (name, bmc) = (subject.name(), address.authority());
        let mut findings = Vec::new();
        if !proved {
            let evidence = format!("nothing proves that {address} is {name}'s BMC");
            let next = match allow_ipmi {
                true => "check it by other means: Metal3 acts on whichever server answers",
                false => "give the BMC's host alone to use Redfish, or pass --allow-ipmi",
            };
            findings.push(Finding::new(!allow_ipmi, Code::BmcIpmi, evidence, next));
        }
        let holds_it = |other: &&Subject| {
            other
                .address
                .as_ref()
                .is_some_and(|own| own.same_system(address))
        };
        if let Some(other) = self.others(subject).find(holds_it).map(Subject::name) {
            let evidence = format!(
                "{other} has the same BMC, {bmc}, so deleting either would power off that server"
            );
            let next = match proved {
                true => format!("the server is {name}; correct {other}"),
                false => "correct one of the two addresses".into(),
            };
            findings.push(Finding::new(!proved, Code::BmcWrongServer, evidence, next));
        }
        if subject.exists
            && subject.host().boot_mac.is_none()
            && address.needs_boot_mac(self.version)
        {
            findings.push(Finding::blocker(
                Code::HostUnsafe,
                format!("{name} has no bootMACAddress, and Metal3 refuses this kind of address without one"),
                format!("set it, with a MAC from `replace-node discover {bmc}`"),
            ));
        }
        if address.is_cleartext() {
            let evidence = format!("the password of {name} travels unencrypted");
            findings.push(Finding::warning(
                Code::BmcScheme,
                evidence,
                "drop +http from the scheme if the BMC has TLS",
            ));
        }
        findings
    }
}

#[cfg(test)]
mod tests;
