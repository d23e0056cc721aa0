//! Which certificate requests are the new node's. An approval lets a machine into the cluster.

use std::net::IpAddr;

use crate::model::{
    Csr, Decision, Node, NodeName, Pending, Situation, Target, Time, minutes, pinned, wait,
};

pub const CLIENT_SIGNER: &str = "kubernetes.io/kube-apiserver-client-kubelet";
pub const SERVING_SIGNER: &str = "kubernetes.io/kubelet-serving";
pub const BOOTSTRAPPER: &str =
    "system:serviceaccount:openshift-machine-config-operator:node-bootstrapper";
pub const BOOTSTRAPPER_GROUPS: [&str; 3] = [
    "system:authenticated",
    "system:serviceaccounts",
    "system:serviceaccounts:openshift-machine-config-operator",
];

/// What the new node's requests have to look like.
pub struct Expected<'a> {
    pub name: &'a NodeName,
    /// From inspection. What a Node says of itself is no evidence.
    pub addresses: &'a [IpAddr],
    /// When its Machine, its host or its Agent was made, or its live system had the go-ahead, by the API server's clock.
    pub not_before: Time,
    pub node_exists: bool,
    /// Its Node exists and is not Ready, as when the kubelet's certificate has lapsed.
    pub may_renew: bool,
    pub now: Time,
}

impl<'a> Expected<'a> {
    pub fn of(s: Situation<'a>) -> Result<Self, Pending> {
        if s.plan().departure().comes_back_as_it_was() {
            let (old, node) = (s.old()?, s.old_node()?);
            return Ok(Self {
                name: &old.name,
                addresses: &old.addresses,
                not_before: s.journal.started,
                node_exists: node.is_some(),
                may_renew: node.is_some_and(|node| !node.ready),
                now: s.facts.now,
            });
        }
        let recorded = s
            .journal
            .go_ahead()
            .map(|(given, at)| (&given.addresses, at))
            .or(s.journal.agent_addresses());
        let (addresses, made) = match (recorded, s.new_host()?) {
            (Some(recorded), _) => recorded,
            (None, Some(host)) => (
                &host.hardware.addresses,
                s.new_machine()?
                    .map_or(host.meta.created, |machine| machine.meta.created),
            ),
            (None, None) => return wait("the new host does not exist"),
        };
        Ok(Self {
            name: &s.successor()?.name,
            addresses,
            not_before: made,
            node_exists: s.new_node()?.is_some(),
            may_renew: false,
            now: s.facts.now,
        })
    }

    /// Whether `csr` is new enough to have come from this installation.
    pub fn could_have_made(&self, csr: &Csr) -> bool {
        csr.meta.created.0 >= self.not_before.0 - 10
    }

    /// The request that the kubelet waits for, if that fits. It waits on its newest request only.
    pub fn awaited<'c>(&self, csrs: &'c [Csr]) -> Option<&'c Csr> {
        [CLIENT_SIGNER, SERVING_SIGNER]
            .into_iter()
            .find_map(|signer| {
                let own = csrs
                    .iter()
                    .filter(|csr| csr.signer == signer && self.fits(csr).is_ok());
                own.max_by_key(|csr| (csr.meta.created, !csr.approved))
                    .filter(|csr| !csr.approved && !csr.denied)
            })
    }

    /// The rules of OpenShift's own approver, which however never renews.
    pub fn fits(&self, csr: &Csr) -> Result<(), String> {
        let rule = |holds: bool, broken: &str| holds.then_some(()).ok_or(broken.to_string());
        let request = csr
            .request
            .as_ref()
            .ok_or("it cannot be read, or is badly signed")?;
        let user = format!("system:node:{}", self.name);
        rule(
            request.common_names == [user.as_str()],
            "it asks for another name",
        )?;
        rule(
            request.organizations == ["system:nodes"],
            "it asks for other groups",
        )?;
        rule(
            self.could_have_made(csr),
            "it is older than the installation",
        )?;
        rule(
            self.now.since(csr.meta.created) <= minutes(120),
            "it is over two hours old",
        )?;
        rule(!request.other_names, "it has an email or URI name")?;
        let in_group = |group: &&str| csr.groups.iter().any(|own| own == group);
        let purpose = match csr.signer.as_str() {
            CLIENT_SIGNER => {
                let groups = csr.groups.len() == 3 && BOOTSTRAPPER_GROUPS.iter().all(in_group);
                rule(
                    csr.requester == BOOTSTRAPPER && groups,
                    "the node bootstrapper did not make it",
                )?;
                rule(
                    !self.node_exists || self.may_renew,
                    "the Node exists already",
                )?;
                let bare = request.dns_names.is_empty() && request.addresses.is_empty();
                rule(bare, "it has alternative names")?;
                "client auth"
            }
            SERVING_SIGNER => {
                let groups = ["system:nodes", "system:authenticated"]
                    .iter()
                    .all(in_group);
                rule(csr.requester == user && groups, "the node did not make it")?;
                rule(self.node_exists, "the Node does not exist")?;
                let own_names = request
                    .dns_names
                    .iter()
                    .all(|name| name == self.name.as_str());
                rule(own_names, "it has another DNS name")?;
                if let Some(other) = request
                    .addresses
                    .iter()
                    .find(|a| !self.addresses.contains(a))
                {
                    return Err(format!(
                        "it has address {other}, which inspection did not see"
                    ));
                }
                "server auth"
            }
            _ => return Err("it is for another signer".into()),
        };
        let allowed = ["digital signature", purpose, "key encipherment"];
        let has = |usage: &&str| csr.usages.iter().any(|own| own == usage);
        let only_allowed = csr
            .usages
            .iter()
            .all(|usage| allowed.contains(&usage.as_str()));
        rule(
            allowed[..2].iter().all(has) && only_allowed,
            "it has other usages",
        )
    }
}

/// The request of a kubelet that is running, and has lost its certificate. It asks again every 15 minutes.
pub fn renewal<'c>(node: &Node, csrs: &'c [Csr], now: Time) -> Option<&'c Csr> {
    let expected = Expected {
        name: &node.name(),
        addresses: &node.addresses,
        not_before: node.since.max(Time(now.0 - 20 * 60)),
        node_exists: true,
        may_renew: !node.ready,
        now,
    };
    expected
        .awaited(csrs)
        .filter(|csr| csr.signer == CLIENT_SIGNER)
}

/// The node name that a request asks for.
pub fn asked_name(csr: &Csr) -> Option<&str> {
    csr.request
        .as_ref()?
        .common_names
        .first()?
        .strip_prefix("system:node:")
}

pub fn approvable(s: Situation, target: &Target) -> Decision {
    let Some(csr) = pinned(s.facts.csrs.all()?, target) else {
        return wait(format!("CSR {} is gone", target.name));
    };
    match Expected::of(s)?.fits(csr) {
        Ok(()) => Ok(format!(
            "requester {}, signer, name, usages, SANs and age fit",
            csr.requester
        )),
        Err(why) => wait(format!("CSR {} is left pending: {why}", target.name)),
    }
}
