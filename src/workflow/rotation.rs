//! The rules of changing a BMC password: which hosts change together, and what stands in the way.

use itertools::Itertools;
use secrecy::{ExposeSecret, SecretString};

use super::onboard::{Fleet, Subject, hazards};
use crate::domain::host::registration::{StoredLogin, next_password_secret};
use crate::domain::ledger::claims::Stage;
use crate::domain::objects::metal3::{ROTATING, gitops_owner, stays_detached};
use crate::model::{
    BmcAccount, BmcAddress, Claim, Code, Fact, Finding, Host, Hub, Kind, Login, Operations, Target,
    Task, all_of,
};

const GENERATED_LENGTH: usize = 16;

/// One user of one BMC. The sleds of an enclosure may share it.
pub struct Account<'a> {
    pub hosts: Vec<&'a Subject>,
    pub address: &'a BmcAddress,
    pub secrets: Vec<&'a StoredLogin>,
    /// The old login: that of a Secret which has not been given the new one.
    pub login: &'a Login,
    /// Holds the new password from before the BMC gets it until every host's Secret has it.
    pub spare_name: String,
    pub spare: Option<&'a StoredLogin>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Generated,
    File,
    /// The BMC has the file's password already.
    ChangedElsewhere,
}

/// Whether the cluster's own Metal3 logs in to its BMC.
fn has_own_bmc(subject: &Subject) -> bool {
    subject.host().bmc_address.is_some()
}

/// Gives `subject` the hub's host and Secret, unless the cluster has another BMC for it.
pub fn add_hub(subject: &mut Subject, hub: &Hub, host: &Host, secret: StoredLogin) {
    if !has_own_bmc(subject) {
        subject.address = host.bmc();
    }
    let is_at = |host: &Host| {
        subject
            .address
            .as_ref()
            .zip(host.bmc())
            .is_some_and(|(own, other)| own.endpoint() == other.endpoint())
    };
    let name = &secret.meta.name;
    if !is_at(host) {
        subject.hub_obstacle = Some(format!(
            "The hub's host {} has another BMC address than the cluster's, so its Secret {name} is not changed.",
            host.meta.name
        ));
        return;
    }
    let other = hub
        .hosts
        .iter()
        .map(|own| &own.host)
        .find(|other| other.bmc_secret.as_ref() == Some(name) && !is_at(other));
    subject.hub_obstacle = other.map(|other| {
        format!(
            "The hub's Secret {name} is also the login of host {}, which has another BMC.",
            other.meta.name
        )
    });
    subject.on_hub = Some((
        host.clone(),
        StoredLogin {
            is_on_hub: true,
            ..secret
        },
    ));
}

pub fn secret_target(secret: &StoredLogin) -> Target {
    secret.meta.target(if secret.is_on_hub {
        Kind::HubSecret
    } else {
        Kind::Secret
    })
}

/// What would put the Secret's old content back.
fn synced_by(secret: &StoredLogin) -> Option<String> {
    let owner = secret
        .meta
        .owners
        .iter()
        .find(|owner| owner.kind != "BareMetalHost");
    gitops_owner(&secret.meta).or(owner.map(|owner| format!("{} {}", owner.kind, owner.name)))
}

fn parts<'a>(
    fleet: &'a Fleet,
    host: &'a Subject,
) -> Option<(&'a BmcAddress, &'a StoredLogin, &'a Login)> {
    let secret = match &host.on_hub {
        Some((_, secret)) if !has_own_bmc(host) => secret,
        _ => fleet.stored(host.host().bmc_secret.as_ref()?)?,
    };
    Some((host.address.as_ref()?, secret, secret.login.as_ref()?))
}

/// The account of `host`, with every other host that uses it.
pub fn account<'a>(fleet: &'a Fleet, host: &'a Subject) -> Result<Account<'a>, Finding> {
    let name = host.name();
    let (address, _, login) = parts(fleet, host).ok_or_else(|| {
        Finding::blocker(
            Code::BmcMissing,
            format!("The cluster has no BMC address and login for {name}."),
            match fleet.is_openshift() {
                true => format!("Give it those with `replace-node onboard {name}`."),
                false => "Set spec.bmc on its host, and create the Secret that it names.".into(),
            },
        )
    })?;
    let all = fleet
        .subjects
        .iter()
        .filter_map(|other| Some((other, parts(fleet, other)?)));
    let mut users: Vec<_> = all
        .filter(|(_, (own, _, their))| {
            own.endpoint() == address.endpoint() && their.username == login.username
        })
        .collect();
    users.sort_by_key(|(host, _)| host.name());
    let spare_name = next_password_secret(users.first().map_or(name, |(first, _)| first.name()));
    let spare = fleet.stored(&spare_name);
    let mut secrets: Vec<_> = users.iter().map(|(_, (_, secret, _))| *secret).collect();
    secrets.sort_by_key(|secret| &secret.meta.name);
    // The cluster's own come first, since the hub's may be out of date.
    let copies = users
        .iter()
        .filter_map(|(host, _)| Some(&host.on_hub.as_ref()?.1));
    secrets.extend(copies.filter(|copy| {
        copy.login
            .as_ref()
            .is_some_and(|own| own.username == login.username)
    }));
    let secrets = Vec::from_iter(
        secrets
            .into_iter()
            .unique_by(|secret| (&secret.meta.namespace, &secret.meta.name)),
    );
    let mut logins = secrets.iter().filter_map(|secret| secret.login.as_ref());
    Ok(Account {
        address: users
            .iter()
            .map(|(_, (own, ..))| *own)
            .find(|own| own.is_redfish())
            .unwrap_or(address),
        login: logins
            .find(|own| Some(*own) != spare.and_then(|spare| spare.login.as_ref()))
            .unwrap_or(login),
        hosts: users.into_iter().map(|(host, _)| host).collect(),
        secrets,
        spare_name,
        spare,
    })
}

/// Others that hold the BMCs' logins. They cannot be given a generated password before it is in force.
pub fn other_copies(
    templates: &Fact<Vec<Target>>,
    hub: &Fact<String>,
    source: Source,
) -> Vec<Finding> {
    let fencing = match templates.all().map(|all| {
        all_of(
            all.iter()
                .map(|own| format!("{} {}/{}", own.kind, own.namespace, own.name)),
        )
    }) {
        Ok(names) if names.is_empty() => None,
        Ok(names) => Some(format!(
            "Fence Agents Remediation has its own copy of BMC logins, through {names}. With the old password it cannot fence a node."
        )),
        Err(unknown) => Some(format!(
            "Fence Agents Remediation may have its own copy of BMC logins: {}.",
            unknown.0
        )),
    };
    let hub = hub.known().ok().flatten().map(|name| format!("A hub installed this cluster as {name}, and has its own copy of BMC logins. If its host is attached, the old password may lock the account. With --hub-kubeconfig, that copy is changed too."));
    let next = match source {
        Source::Generated => {
            "Choose the password yourself, give it with --new-password-file, and put it there too."
        }
        Source::File | Source::ChangedElsewhere => "Put the new password there too, at once.",
    };
    let finding = |evidence: String| {
        Finding::new(
            source == Source::Generated,
            Code::LoginCopied,
            evidence,
            next,
        )
    };
    fencing.into_iter().chain(hub).map(finding).collect()
}

impl Account<'_> {
    pub fn claims(&self) -> Vec<Claim> {
        let of_host =
            |subject: &&Subject| Claim::of_rotation(subject.name(), subject.address.clone());
        self.hosts.iter().flat_map(of_host).collect()
    }

    /// The hosts that the cluster's own Metal3 manages.
    pub fn managed(&self) -> impl Iterator<Item = &Subject> {
        self.hosts
            .iter()
            .copied()
            .filter(|subject| has_own_bmc(subject))
    }

    /// The Secrets to write. One on the hub that a sync would put back is left to its source.
    pub fn written(&self) -> impl Iterator<Item = &StoredLogin> {
        self.secrets
            .iter()
            .copied()
            .filter(|secret| !secret_target(secret).kind.is_on_hub() || synced_by(secret).is_none())
    }

    pub fn is_insecure(&self) -> bool {
        self.hosts.iter().all(|subject| match &subject.on_hub {
            Some((host, _)) if !has_own_bmc(subject) => host.bmc_insecure,
            _ => subject.host().bmc_insecure,
        })
    }

    pub fn is_attached(&self) -> bool {
        self.managed().all(|subject| !subject.host().detach_asked)
    }
    /// Everything that is known to stand in the way before any BMC is asked.
    pub fn obstacles(&self, fleet: &Fleet, open: &Operations, source: Source) -> Vec<Finding> {
        let mut found = open.obstacles_to_task(Task::Rotate, &self.claims(), Stage::Planning);
        if !found.is_empty() {
            return found;
        }
        let on_bmc = source != Source::ChangedElsewhere;
        if !self.address.can_be_asked() || (on_bmc && !self.address.is_redfish()) {
            found.push(Finding::blocker(
                Code::BmcIpmi,
                format!(
                    "{} is not Redfish, so its password cannot be changed from here.",
                    self.address
                ),
                "Change it on the BMC, then give --secret-only with --new-password-file.",
            ));
        }
        if self
            .spare
            .is_some_and(|spare| spare.login.is_none() || spare.meta.annotation(ROTATING).is_none())
        {
            found.push(Finding::blocker(
                Code::NameTaken,
                format!(
                    "Secret {} exists, and this command did not make it.",
                    self.spare_name
                ),
                "Rename or delete it.",
            ));
        }
        for (host, _) in self
            .hosts
            .iter()
            .filter_map(|subject| subject.on_hub.as_ref())
            .filter(|(host, _)| on_bmc && !host.detach_asked)
        {
            found.push(Finding::blocker(Code::HubUnsafe, format!("The hub's host {} is not detached, so the hub would go on using the old password, and could lock the account.", host.meta.name), "Wait until the hub has installed it, and has detached it."));
        }
        for subject in &self.hosts {
            let (blocks, next) = match subject.on_hub {
                Some(_) => (true, "Give each host on the hub a Secret of its own."),
                None => (
                    source == Source::Generated,
                    "Give --new-password-file, and put that password on the hub too.",
                ),
            };
            found.extend(
                subject
                    .hub_obstacle
                    .clone()
                    .map(|evidence| Finding::new(blocks, Code::LoginCopied, evidence, next)),
            );
        }
        for subject in self.managed() {
            let (name, mut registration) = (subject.name(), subject.registration.clone());
            let host = &mut registration.host;
            host.detach_asked = stays_detached(host);
            if on_bmc && !host.state.can_detach() {
                found.push(Finding::blocker(
                    Code::HostInUse,
                    format!("{name} is {}, so Metal3 would go on using the old password, and could lock the account.", host.state),
                    "Wait until it is available or provisioned. If its login is refused, use --secret-only.",
                ));
            }
            found.extend(hazards(&registration, subject.node.is_some()));
        }
        found.extend(
            self.secrets
                .iter()
                .filter_map(|secret| self.secret_obstacle(fleet, secret, source)),
        );
        found
    }

    fn secret_obstacle(
        &self,
        fleet: &Fleet,
        secret: &StoredLogin,
        source: Source,
    ) -> Option<Finding> {
        let name = &secret.meta.name;
        let outside = |other: &&Subject| {
            !secret_target(secret).kind.is_on_hub()
                && other.host().bmc_secret.as_ref() == Some(name)
                && self.hosts.iter().all(|own| own.name() != other.name())
        };
        if let Some(other) = fleet.subjects.iter().find(outside) {
            return Some(Finding::blocker(
                Code::NameTaken,
                format!(
                    "Secret {name} is also the login of {}, which has another BMC.",
                    other.name()
                ),
                match fleet.is_openshift() {
                    true => format!(
                        "Give each host its own with `replace-node onboard {}`.",
                        self.hosts[0].name()
                    ),
                    false => "Give each host a Secret of its own, in its spec.bmc.credentialsName."
                        .into(),
                },
            ));
        }
        if secret.immutable || secret.meta.deleting {
            return Some(Finding::blocker(
                Code::WriteRejected,
                format!("Secret {name} is immutable or is being deleted."),
                "Give the host a Secret that can be changed.",
            ));
        }
        let owner = synced_by(secret)?;
        // A generated password would then be lost for good.
        Some(Finding::new(
            source == Source::Generated,
            Code::GitopsOwner,
            format!("{owner} owns Secret {name}, and may put the old password back."),
            "Use --new-password-file, and put that password in the Secret's source too.",
        ))
    }
}

/// Upper case, lower case and digits take turns, so that it has none of the runs that Lenovo
/// refuses. Characters that look alike are left out.
pub fn generate(account: &BmcAccount, random: &mut impl FnMut() -> usize) -> SecretString {
    const KINDS: [&[u8]; 3] = [
        b"ABCDEFGHJKLMNPQRSTUVWXYZ",
        b"abcdefghijkmnopqrstuvwxyz",
        b"23456789",
    ];
    let length = GENERATED_LENGTH
        .max(account.shortest.unwrap_or(0).min(128))
        .min(account.longest.unwrap_or(usize::MAX));
    let character = |index: usize| {
        let kind = if index == 5 { b"_+-" } else { KINDS[index % 3] };
        char::from(kind[random() % kind.len()])
    };
    (0..length).map(character).collect::<String>().into()
}

pub fn check_length(account: &BmcAccount, password: &SecretString) -> Result<(), Finding> {
    let length = password.expose_secret().chars().count();
    let limit = match (account.shortest, account.longest) {
        (Some(shortest), _) if length < shortest => format!("at least {shortest}"),
        (_, Some(longest)) if length > longest => format!("at most {longest}"),
        _ => return Ok(()),
    };
    Err(Finding::blocker(
        Code::PasswordRefused,
        format!("The BMC takes a password of {limit} characters."),
        "Choose another, or leave out --new-password-file.",
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::host::registration::Registration;
    use crate::domain::objects::HOSTS_NAMESPACE;
    use crate::model::{Host, HostState, Meta, Owner, Version};

    fn meta(name: &str) -> Meta {
        Meta {
            namespace: HOSTS_NAMESPACE.into(),
            name: name.into(),
            ..Meta::default()
        }
    }

    fn secret(name: &str, password: &str) -> StoredLogin {
        StoredLogin {
            meta: meta(name),
            login: Login::new("root", password).ok(),
            ..StoredLogin::default()
        }
    }

    /// Each host is its name, its BMC and its Secret.
    fn fleet(hosts: &[[&str; 3]], secrets: Vec<StoredLogin>) -> Fleet {
        let registration = |[name, bmc, secret]: &[&str; 3]| Registration {
            host: Host {
                meta: meta(name),
                state: HostState::Provisioned,
                bmc_address: Some(bmc.to_string()),
                bmc_secret: Some(secret.to_string()),
                ..Host::default()
            },
            online: true,
            ..Registration::default()
        };
        Fleet::new(
            hosts.iter().map(registration).collect(),
            &[],
            secrets,
            &crate::model_check::fixture::profile(Version(4, 22)),
            false,
        )
    }

    fn blockers(fleet: &Fleet, source: Source) -> Vec<Code> {
        let found = account(fleet, &fleet.subjects[0]).unwrap().obstacles(
            fleet,
            &Operations::default(),
            source,
        );
        found
            .iter()
            .filter(|finding| finding.blocks())
            .map(|finding| finding.code)
            .collect()
    }

    #[test]
    fn sleds_change_together_and_keep_the_old_login_until_the_last_has_the_new() {
        let sleds = [
            ["b", "redfish://box/redfish/v1/Systems/2", "b"],
            ["a", "redfish://box/redfish/v1/Systems/1", "a"],
        ];
        let fleet = fleet(
            &sleds,
            vec![
                secret("a", "new"),
                secret("b", "old"),
                secret("a-bmc-next-password", "new"),
            ],
        );
        let shared = account(&fleet, &fleet.subjects[0]).unwrap();
        assert_eq!(
            (
                shared.hosts.len(),
                shared.secrets.len(),
                shared.spare.is_some()
            ),
            (2, 2, true)
        );
        assert_eq!(shared.login.password.expose_secret(), "old");
    }

    #[test]
    fn a_secret_that_would_not_keep_the_password_is_refused_first() {
        let one = [["a", "redfish://bmc-a", "a"]];
        assert_eq!(
            blockers(&fleet(&one, vec![secret("a", "old")]), Source::Generated),
            []
        );
        let shared = fleet(
            &[one[0], ["b", "redfish://bmc-b", "a"]],
            vec![secret("a", "old")],
        );
        assert_eq!(blockers(&shared, Source::File), [Code::NameTaken]);
        let frozen = fleet(
            &one,
            vec![StoredLogin {
                immutable: true,
                ..secret("a", "old")
            }],
        );
        assert_eq!(blockers(&frozen, Source::File), [Code::WriteRejected]);
        let mut synced = secret("a", "old");
        synced.meta.owners.push(Owner {
            kind: "ExternalSecret".into(),
            ..Owner::default()
        });
        let synced = fleet(&one, vec![synced]);
        assert_eq!(
            (
                blockers(&synced, Source::Generated),
                blockers(&synced, Source::File)
            ),
            (vec![Code::GitopsOwner], vec![])
        );
    }

    #[test]
    fn over_ipmi_only_the_secret_can_be_changed() {
        let fleet = fleet(&[["a", "ipmi://bmc-a", "a"]], vec![secret("a", "old")]);
        assert_eq!(
            (
                blockers(&fleet, Source::File),
                blockers(&fleet, Source::ChangedElsewhere)
            ),
            (vec![Code::BmcIpmi], vec![])
        );
    }

    #[test]
    fn a_generated_password_is_mixed_and_fits_the_limits() {
        for (shortest, longest, length) in [
            (None, None, 16),
            (Some(18), Some(20), 18),
            (Some(8), Some(12), 12),
        ] {
            let account = BmcAccount {
                shortest,
                longest,
                ..BmcAccount::default()
            };
            let password = generate(&account, &mut || 7);
            let text = password.expose_secret();
            assert_eq!(text.len(), length);
            assert!(
                [
                    char::is_ascii_uppercase,
                    char::is_ascii_lowercase,
                    char::is_ascii_digit,
                    char::is_ascii_punctuation
                ]
                .iter()
                .all(|kind| text.chars().any(|c| kind(&c)))
            );
            assert_eq!(check_length(&account, &password), Ok(()));
        }
    }

    #[test]
    fn a_hubs_secret_that_is_shared_or_for_another_address_stops_a_generated_password() {
        let on_hub = |name: &str, bmc: &str| Host {
            meta: meta(name),
            bmc_address: Some(bmc.into()),
            bmc_secret: Some("shared".into()),
            detach_asked: true,
            ..Host::default()
        };
        let (own, other) = (
            "redfish://192.0.2.1/redfish/v1/Systems/1",
            "redfish://192.0.2.2/redfish/v1/Systems/1",
        );
        for (hosts, is_refused) in [
            (vec![on_hub("a", own)], false),
            (vec![on_hub("a", own), on_hub("spare", other)], true),
            (vec![on_hub("a", other)], true),
        ] {
            let mut fleet = fleet(&[["a", own, "login"]], vec![secret("login", "old")]);
            let hub = Hub {
                hosts: hosts
                    .iter()
                    .map(|host| crate::model::HubHost {
                        host: host.clone(),
                        ..Default::default()
                    })
                    .collect(),
                ..Hub::default()
            };
            let mut copy = secret("shared", "old");
            copy.meta.namespace = "edge".into();
            add_hub(&mut fleet.subjects[0], &hub, &hosts[0], copy);
            let found = account(&fleet, &fleet.subjects[0]).unwrap().obstacles(
                &fleet,
                &Operations::default(),
                Source::Generated,
            );
            assert_eq!(
                found
                    .iter()
                    .any(|own| own.blocks() && own.code == Code::LoginCopied),
                is_refused,
                "{found:?}"
            );
        }
    }
}
