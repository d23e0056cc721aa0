//! The guards of a recovery. OpenShift's scripts have none: they force a healthy cluster or a
//! stale member, beside members that still run.

use super::survivor::{can_rebuild, index, no_foreign_container, unfit, unreachable};
use crate::domain::node::csr_rules::Expected;
use crate::model::{
    ApiServer, Code, EtcdManifest, Fact, Finding, Milestone, NodeName, Power, Reach, Recovery,
    RecoveryAction, RecoveryFacts, RecoveryPlan, Script, ScriptState, Sighting, Target, Turn,
    Unknown, all_of, named, pinned,
};

#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub run: &'a Recovery,
    pub facts: &'a RecoveryFacts,
}

impl<'a> Scene<'a> {
    pub fn plan(self) -> &'a RecoveryPlan {
        &self.run.plan
    }

    /// Asks for `milestone` to be recorded, unless it has been.
    pub fn record_once(self, milestone: Milestone) -> Result<(), Turn> {
        if self.run.has(&milestone) {
            Ok(())
        } else {
            Err(Turn::Record(milestone))
        }
    }

    pub fn masters(self) -> std::slice::Iter<'a, Sighting> {
        self.facts.masters.iter()
    }

    /// The master that the run has chosen, if it has chosen one and has looked at it.
    fn survivor(self) -> Option<&'a Sighting> {
        self.master(self.run.chosen()?.0).ok()
    }

    pub fn master(self, name: &NodeName) -> Result<&'a Sighting, Finding> {
        let found = self.masters().find(|seen| seen.name() == name);
        found.ok_or_else(|| unreachable(name, "it has not been looked at"))
    }
}

/// Proves it from a master's own view, so that a fault in the operator's network shows nothing.
pub fn quorum_is_lost(s: Scene) -> Result<String, Finding> {
    let not_lost =
        |evidence: String, next| Err(Finding::blocker(Code::QuorumNotLost, evidence, next));
    const ORDINARY: &str =
        "Use `replace-node status`, and replace a dead master with `replace-node NODE`.";
    if let Some(seen) = s.masters().find(|seen| seen.is_serving()) {
        return not_lost(
            format!("etcd has quorum: the member on {} answers.", seen.name()),
            ORDINARY,
        );
    }
    if let Fact::Present(_) = s.facts.api {
        return not_lost("etcd has quorum: the API answers.".into(), ORDINARY);
    }
    if s.masters().all(|seen| seen.report().is_none()) {
        return Err(unreachable("Every master", "none answers"));
    }
    let running: Vec<_> = s
        .masters()
        .filter(|seen| seen.master.voter && seen.report().is_some_and(|report| report.may_run))
        .collect();
    if running.len() >= s.plan().majority() {
        return not_lost(
            format!(
                "etcd runs on {}, which is enough for a quorum.",
                all_of(running.iter().map(|seen| seen.name()))
            ),
            "Wait a minute. Then look at the network between them, and at `sudo crictl logs`. Stop a broken one with `sudo /usr/local/bin/disable-etcd.sh`, and add --no-restart.",
        );
    }
    Ok(format!(
        "{} of the {} members that a quorum takes are running",
        running.len(),
        s.plan().majority()
    ))
}

/// Whether the master is known to write nothing. If it is silent, that takes its BMC or a person.
pub fn is_fenced(plan: &RecoveryPlan, seen: &Sighting) -> Result<String, Finding> {
    let name = seen.name();
    let unfenced = |why: String| {
        let next = format!(
            "Power it off yourself, and add --assume-off {name}. Or give its BMC with --inventory, after --abandon if a run is open."
        );
        Err(Finding::blocker(
            Code::VoterUnfenced,
            format!("{name} can be neither reached nor fenced: {why}."),
            next,
        ))
    };
    match (&seen.reach, seen.power()) {
        (Reach::Up(report), _) if report.is_stopped() => Ok(format!("etcd is stopped on {name}")),
        (Reach::Up(_), _) => unfenced("its etcd is not stopped".into()),
        (Reach::Barred(why), _) => Err(unreachable(name, why)),
        (Reach::Silent(_), Ok(Power::Off)) => Ok(format!("the BMC of {name} reports Off")),
        (Reach::Silent(_), Ok(power)) => unfenced(format!("its power is {power}")),
        (Reach::Silent(_), Err(_)) if plan.is_attested(&seen.master) => {
            Ok(format!("the operator has stated that {name} is off"))
        }
        (Reach::Silent(_), Err(why)) => unfenced(why),
    }
}

/// A member that someone else has forced would be a second cluster.
pub fn nobody_has_forced(s: Scene) -> Result<(), Finding> {
    match s.masters().find(|seen| {
        seen.report()
            .is_some_and(|report| report.manifest == EtcdManifest::Restoring)
    }) {
        Some(seen) => Err(Finding::blocker(
            Code::ManualAttempt,
            format!(
                "{} has the pod of a quorum restore or a restore already.",
                seen.name()
            ),
            "Give it a few minutes, and read `sudo crictl logs` there. If it has failed, use `replace-node restore`.",
        )),
        None => Ok(()),
    }
}

/// Metal3 acts as soon as one API server reaches the new cluster.
pub fn no_api_runs(s: Scene) -> Result<(), Finding> {
    let runs = |seen: &&Sighting| {
        seen.report()
            .is_some_and(|report| matches!(report.api, ApiServer::Running | ApiServer::Stopping))
    };
    match s.masters().find(runs) {
        Some(seen) => Err(Finding::blocker(
            Code::VoterUnfenced,
            format!("The API server on {} has not stopped yet.", seen.name()),
            "That takes its kubelet, and up to four minutes.",
        )),
        None => Ok(()),
    }
}

/// Whether the run has started to rebuild etcd, and has yet to write its holds there.
pub fn is_unprotected(s: Scene) -> bool {
    let survivor = s.survivor();
    let may_have_run = survivor.and_then(Sighting::report).is_none_or(|report| {
        report.manifest == EtcdManifest::Restoring
            || report
                .scripts
                .get(&s.plan().script())
                .is_some_and(|state| *state != ScriptState::Failed)
    });
    s.run.has(&Milestone::ApiStopped)
        && s.run.rebuilding().is_some()
        && may_have_run
        && s.run.rewritten().is_none()
}

/// Whether the survivor has lost the journal that this run left there. Another process has then
/// started the API servers, and may have installed the dead masters again.
pub fn is_overtaken(s: Scene) -> bool {
    let survivor = s.survivor();
    !s.run.uses_api()
        && s.run.has(&Milestone::ApiStopped)
        && survivor
            .and_then(Sighting::report)
            .is_none_or(|report| report.open_recovery.is_none())
}

/// A restore may stop the API of a healthy cluster, so all that could hold it up is checked first.
fn may_stop_api(s: Scene) -> Result<Vec<String>, Finding> {
    if s.run.serving().is_some() {
        return Ok(Vec::new());
    }
    no_foreign_container(&s.facts.masters)?;
    let can_be_fenced =
        |seen: &&Sighting| matches!(seen.reach, Reach::Silent(_)) && seen.power().is_ok();
    for seen in s
        .masters()
        .filter(|seen| seen.report().is_none() && !can_be_fenced(seen))
    {
        is_fenced(s.plan(), seen)?;
    }
    match s.plan().backup {
        Some(_) => Ok(Vec::new()),
        None => Ok(vec![quorum_is_lost(s)?]),
    }
}

/// What the certificate requests of a live master have to look like.
pub fn expected_requests<'a>(s: Scene<'a>, name: &'a NodeName) -> Option<Expected<'a>> {
    let node = named(s.facts.cluster.nodes.all().ok()?, name.as_str());
    let master = s.run.live().find(|master| master.name == *name)?;
    Some(Expected {
        name,
        addresses: node.map_or(std::slice::from_ref(&master.address), |node| {
            &node.addresses
        }),
        not_before: s.run.started,
        node_exists: node.is_some(),
        may_renew: node.is_some_and(|node| !node.ready),
        now: s.facts.cluster.now,
    })
}

fn may_approve(s: Scene, name: &NodeName, request: &Target) -> Result<String, Finding> {
    let csr = pinned(s.facts.cluster.csrs.all().unwrap_or_default(), request);
    let fits = expected_requests(s, name)
        .zip(csr)
        .ok_or("it cannot be read".into())
        .and_then(|(expected, csr)| expected.fits(csr));
    fits.map(|()| "its requester, signer, name, usages, SANs and age fit".into())
        .map_err(|why| {
            Finding::blocker(
                Code::CsrPending,
                format!("CSR {} is left pending: {why}.", request.name),
                "Look at `oc get csr`.",
            )
        })
}

/// What has to hold before any member is stopped.
fn may_commit(s: Scene) -> Result<Vec<String>, Finding> {
    let (name, then) = s
        .run
        .chosen()
        .ok_or_else(|| unfit("No survivor is chosen.".into(), "Start again."))?;
    let survivor = s.master(name)?;
    // A restore moves the data aside on the master, and may be needed because it cannot be read.
    let excused = s.plan().backup.is_some() && s.run.is_unsaved(name);
    if survivor.has_data() && s.run.saved(name).is_none() && !excused {
        return Err(unfit(
            format!("The data of {name} could not be saved."),
            "Run `replace-node recover --abandon`, and use `replace-node restore`.",
        ));
    }
    let silent = s
        .masters()
        .filter(|seen| seen.report().is_none() && seen.name() != name);
    let mut evidence = silent
        .map(|seen| is_fenced(s.plan(), seen))
        .collect::<Result<Vec<_>, _>>()?;
    can_rebuild(s.plan(), survivor)?;
    no_foreign_container(&s.facts.masters)?;
    no_api_runs(s)?;
    if s.plan().known.keeps_servers && !s.run.has(&Milestone::Captured) {
        return Err(unfit(
            "Today's objects have not been saved.".into(),
            "Run `replace-node resume`.",
        ));
    }
    if s.plan().backup.is_some() {
        return match s.run.has(&Milestone::Uploaded) {
            true => Ok(evidence),
            false => Err(unfit(
                format!("{name} does not have the backup."),
                "Run `replace-node resume`.",
            )),
        };
    }
    evidence.push(quorum_is_lost(s)?);
    nobody_has_forced(s)?;
    // Quorum may have come and gone while no process was looking.
    let own = then.and(then.max(index(&s.facts.masters, survivor)));
    let is_newer = |seen: &&Sighting| {
        seen.master.voter && seen.has_data() && own.is_some() && index(&s.facts.masters, seen) > own
    };
    match s.masters().find(is_newer) {
        Some(newer) => Err(unfit(
            format!("{} has newer data than {name} now.", newer.name()),
            "Run `replace-node recover --abandon`, and start again.",
        )),
        None => Ok(evidence),
    }
}

/// Only [`permit`] makes one.
#[derive(Clone, Debug, PartialEq)]
pub struct RecoveryPermit {
    action: RecoveryAction,
    evidence: Vec<String>,
}

impl RecoveryPermit {
    pub fn action(&self) -> &RecoveryAction {
        &self.action
    }

    /// The action, with what allowed it.
    pub fn entry(&self) -> String {
        match self.evidence.join("; ") {
            none if none.is_empty() => self.action.to_string(),
            evidence => format!("{} ({evidence})", self.action),
        }
    }
}

/// Whether a fenced master has a member of the new cluster, or a new Node. Someone may have
/// replaced it while no process was looking.
pub fn is_back(s: Scene, name: &NodeName) -> Result<bool, Unknown> {
    let Some(node) = named(s.facts.cluster.nodes.all()?, name.as_str()) else {
        return Ok(false);
    };
    let rebuilt = s
        .run
        .milestones
        .iter()
        .find(|(_, milestone)| matches!(milestone, Milestone::Rebuilding { .. }));
    let mut members = s.facts.cluster.etcd.present("etcd")?.members.iter();
    Ok(rebuilt.is_some_and(|(at, _)| node.meta.created > *at)
        || members.any(|member| member.is_of(name, &node.addresses)))
}

/// Whether a fenced master is known to have its old system still, beside a cluster that has taken
/// the old one's place or is about to.
pub fn is_superseded(s: Scene, name: &NodeName) -> bool {
    if s.run.watched().all(|master| master.name != *name) {
        return false;
    }
    if s.run.serving().is_some() {
        let has_node = s
            .facts
            .cluster
            .nodes
            .all()
            .map(|nodes| named(nodes, name.as_str()).is_some());
        // While the API is stopped, or every run is barred, nothing can have installed it again.
        let is_certain =
            s.run.has(&Milestone::ApiStopped) && s.run.bars_everything() && !is_overtaken(s);
        return match (has_node, is_back(s, name)) {
            (Ok(false), _) => is_certain,
            (Ok(true), Ok(back)) => !back,
            (Err(_), _) | (_, Err(_)) => is_certain,
        };
    }
    let survivor = s.survivor();
    let starting = survivor.and_then(Sighting::report).is_some_and(|report| {
        match report.scripts.get(&s.plan().script()) {
            Some(ScriptState::Running) => true,
            Some(ScriptState::Succeeded) => report.manifest == EtcdManifest::Restoring,
            Some(ScriptState::Failed) | None => false,
        }
    });
    starting
        && !survivor.is_some_and(|seen| {
            seen.is_serving()
                && !s.run.has(&Milestone::ApiStopped)
                && seen
                    .report()
                    .is_some_and(|report| report.manifest == EtcdManifest::Restoring)
        })
}

/// Whether the first way may power the server on.
pub fn may_start(plan: &RecoveryPlan, name: &NodeName) -> bool {
    !plan.is_in_maintenance(name) && !plan.known.fenced.contains(name)
}

fn may_switch(s: Scene, name: &NodeName) -> Result<Vec<String>, Finding> {
    let seen = s.master(name)?;
    let refuse = |why: String| {
        Finding::blocker(
            Code::VoterUnfenced,
            format!("The power of {name} is left alone: {why}."),
            "Look at its BMC.",
        )
    };
    seen.power().map_err(refuse)?;
    let mut evidence = Vec::from_iter(
        seen.master
            .server
            .as_ref()
            .map(|server| format!("its BMC is proved by {}", server.proof)),
    );
    match &seen.reach {
        _ if is_superseded(s, name) => {}
        _ if s.run.serving().is_some() => {
            return Err(refuse("it may be part of the new cluster".into()));
        }
        Reach::Silent(_)
            if s.plan().survivor.as_ref() == Some(name)
                || s.run.chosen().is_some_and(|(chosen, _)| chosen == name) =>
        {
            return Err(unreachable(name, "it does not answer"));
        }
        Reach::Silent(_) if s.plan().backup.is_none() => evidence.push(quorum_is_lost(s)?),
        // If nothing can be reached, the fault may be here.
        Reach::Silent(why) if s.masters().all(|other| other.report().is_none()) => {
            return Err(unreachable(name, why));
        }
        Reach::Silent(_) => {}
        Reach::Barred(why) => return Err(unreachable(name, why)),
        Reach::Up(_) => return Err(refuse("it is alive".into())),
    }
    Ok(evidence)
}

/// Refuses a kubeconfig that leads to another cluster than the masters'.
pub fn is_own_api(plan: &RecoveryPlan, api: &Fact<String>) -> Result<(), Finding> {
    match api {
        Fact::Present(name) if *name != plan.cluster.name => Err(Finding::blocker(
            Code::InventoryForeign,
            format!(
                "The kubeconfig is for cluster {name}, and the masters are those of {}.",
                plan.cluster.name
            ),
            "Check --kubeconfig, --context, --master and --inventory.",
        )),
        _ => Ok(()),
    }
}

pub fn permit(action: RecoveryAction, s: Scene) -> Result<RecoveryPermit, Finding> {
    use RecoveryAction::*;
    is_own_api(s.plan(), &s.facts.api)?;
    let evidence = match &action {
        StartMember(_) => nobody_has_forced(s).map(|()| Vec::new())?,
        PowerOn(name) if !may_start(s.plan(), name) => {
            let evidence = format!(
                "{name} is in maintenance, or a run has fenced it, so it is not powered on."
            );
            return Err(Finding::blocker(
                Code::NodeInMaintenance,
                evidence,
                "Give the command again with --no-restart.",
            ));
        }
        PowerOn(name) => nobody_has_forced(s).and_then(|()| may_switch(s, name))?,
        PowerOff(name) => may_switch(s, name)?,
        Run(Script::Stop, _) => may_commit(s)?,
        Run(Script::Force | Script::Restore, name) => {
            let others = s
                .masters()
                .filter(|seen| seen.name() != name && seen.report().is_some());
            [
                may_commit(s)?,
                others
                    .map(|seen| is_fenced(s.plan(), seen))
                    .collect::<Result<_, _>>()?,
            ]
            .concat()
        }
        ForceDelete(name, _) => vec![is_fenced(s.plan(), s.master(name)?)?],
        StopApi(_) => may_stop_api(s)?,
        Capture(_) | Rewrite(_) => no_api_runs(s).map(|()| vec!["no API server runs".into()])?,
        StartApi(name) if is_unprotected(s) => {
            return Err(unfit(
                format!("The API server on {name} stays stopped, since Metal3 is not held yet."),
                "Run `replace-node resume`.",
            ));
        }
        Approve(name, request) => vec![may_approve(s, name, request)?],
        Save(_) | Upload(_) | StartApi(_) | RestartKubelet(_) | ResetKubelet(_)
        | ResetNetwork(_) => Vec::new(),
        Take(_)
        | Release(_)
        | Detach(_)
        | Unpause(_)
        | Encrypt(_)
        | Adopt { .. }
        | Close { .. } => Vec::new(),
        DeleteHelper(_) | RestartNetwork(_) | Redeploy(_) | RedeployOperand(_) => Vec::new(),
    };
    Ok(RecoveryPermit { action, evidence })
}
