//! Whether a backup fits the cluster, where it is restored, and what has changed since it was taken.

use super::today::Today;
use crate::domain::recovery;
use crate::domain::recovery::guards::Scene;
use crate::domain::recovery::survivor::{can_rebuild, index};
use crate::domain::survey::assessment::Assessment;
use crate::model::{
    BackupContents, Code, Fingerprint, NodeName, PlannedBackup, RecoveryPlan, Sighting, all_of,
    some_of, span,
};

/// What is read from the backup, and from the cluster, to compare the two.
#[derive(Default)]
pub struct Comparison {
    pub fingerprint: Option<Fingerprint>,
    pub contents: BackupContents,
    /// The names of the keys that the masters' API servers have.
    pub keys: Vec<String>,
    /// The kubeconfig logs in with a token that is stored in etcd.
    pub has_oauth_token: bool,
}

impl Comparison {
    /// Whether the master runs the system that it had when the backup was taken.
    fn knows(&self, seen: &Sighting) -> bool {
        let (then, now) = (
            self.contents.masters.get(seen.name()),
            seen.master.machine_id.as_ref(),
        );
        then.is_some_and(|then| now.is_none_or(|now| now == then))
    }
}

fn check_backup(
    out: &mut Assessment,
    s: Scene,
    backup: &PlannedBackup,
    (saved, own): (Option<&Fingerprint>, &Fingerprint),
) {
    let (cluster, origin) = (&s.plan().cluster, backup.cluster.as_ref());
    // With no ID, the version has no z-stream either.
    let recorded = origin.filter(|origin| !origin.id.is_empty() && !cluster.id.is_empty());
    let problem = match (saved, recorded) {
        (None, _) => Some("does not say which cluster it is of".into()),
        (Some(saved), _) if saved.cluster != own.cluster => Some(format!(
            "is of cluster {}, and this is {}",
            saved.cluster, own.cluster
        )),
        (_, Some(origin)) if origin.id != cluster.id => Some(format!(
            "is of cluster {}, and this is {}",
            origin.id, cluster.id
        )),
        (_, Some(origin)) if origin.version != cluster.version => Some(format!(
            "is of OpenShift {}, and this is {}",
            origin.version, cluster.version
        )),
        (Some(saved), _) if saved.images != own.images => {
            Some("has other control-plane images, so it is of another z-stream".into())
        }
        _ => None,
    };
    if let Some(problem) = problem {
        return out.block(
            Code::BackupUnfit,
            format!("The backup {problem}."),
            "Choose another; `replace-node backup list` shows them.",
        );
    }
    let since = match backup.taken {
        Some(taken) => format!(
            "of the last {}, since {taken},",
            span(s.facts.now.since(taken))
        ),
        None => "since the backup was taken".into(),
    };
    let next = match recovery::guards::quorum_is_lost(s) {
        Ok(_) => "`replace-node recover` would keep them, if a survivor's data is sound.",
        Err(_) => "Volumes are not rewound.",
    };
    out.warn(
        Code::DataLoss,
        format!("Every change {since} will be lost."),
        next,
    );
}

pub fn choose_host(
    out: &mut Assessment,
    s: Scene,
    backup: &PlannedBackup,
    saved: &Comparison,
) -> Option<NodeName> {
    let (all, asked) = (&s.facts.masters, s.plan().request.survivor.as_deref());
    let wanted = |seen: &&Sighting| asked.is_none_or(|name| seen.master.is_called(name));
    // Its recorded index decides how far the revision is raised.
    let rank = |seen: &&Sighting| {
        (
            can_rebuild(s.plan(), seen).is_ok(),
            saved.knows(seen),
            index(all, seen),
        )
    };
    let chosen = all.iter().filter(wanted).rev().max_by_key(rank)?;
    out.or_report(can_rebuild(s.plan(), chosen))?;
    let report = chosen.report()?;
    check_backup(
        out,
        s,
        backup,
        (saved.fingerprint.as_ref(), report.fingerprint.as_ref()?),
    );
    if let Some(other) = all
        .iter()
        .find(|seen| can_rebuild(s.plan(), seen).is_ok() && saved.knows(seen))
        .filter(|_| !saved.knows(chosen))
    {
        let evidence = format!(
            "{} has been installed since the backup was taken, so the backup's certificates and static pods are not its own.",
            chosen.name()
        );
        out.block(
            Code::SurvivorUnfit,
            evidence,
            format!("Leave out --survivor, or give --survivor {}.", other.name()),
        );
    }
    if !report.leftovers.is_empty() {
        let evidence = format!(
            "/var/lib/etcd on {} also holds {}, which would fail the restore.",
            chosen.name(),
            all_of(&report.leftovers)
        );
        out.warn(
            Code::ManualAttempt,
            evidence,
            "No action is needed: they are moved aside, and kept.",
        );
    }
    Some(chosen.name().clone())
}

fn describe_changes(out: &mut Assessment, then: &BackupContents, today: &Today) {
    let (now, mut changes) = (&today.contents, Vec::new());
    let mut list = |what: &str, names: String| {
        changes.extend((!names.is_empty()).then(|| format!("{what}: {names}")))
    };
    list(
        "new hosts",
        some_of(
            now.hosts
                .iter()
                .filter(|(name, uid)| then.hosts.get(name) != Some(uid))
                .map(|(name, _)| name),
        ),
    );
    list(
        "deleted hosts",
        some_of(
            then.hosts
                .keys()
                .filter(|name| !now.hosts.contains_key(name)),
        ),
    );
    list(
        "masters installed since",
        all_of(
            now.masters
                .iter()
                .filter(|(name, id)| then.masters.get(name) != Some(id))
                .map(|(name, _)| name),
        ),
    );
    list(
        "runs that have ended",
        all_of(
            then.open_runs
                .iter()
                .filter(|run| today.runs.iter().all(|open| open.plan.run != **run)),
        ),
    );
    if !changes.is_empty() {
        out.warn(
            Code::ServersChanged,
            format!(
                "The servers have changed since the backup; {}.",
                changes.join("; ")
            ),
            "No action is needed: the restore keeps today's hosts, Machines, BMC logins and runs.",
        );
    }
}

/// Everything but the choice of the master.
pub fn check(
    out: &mut Assessment,
    plan: &mut RecoveryPlan,
    seen: &[Sighting],
    saved: &Comparison,
    today: &Today,
) {
    let Some(backup) = &plan.backup else {
        return;
    };
    if let Some(key) = backup.keys.first().filter(|key| !saved.keys.contains(key)) {
        out.block(
            Code::BackupUnfit,
            format!("The backup's Secrets are encrypted with key {key}, which the API servers no longer have."),
            "Choose a newer backup; `replace-node backup list` shows them. OpenShift changes the key every week, and keeps one earlier key.",
        );
    }
    if saved.has_oauth_token {
        out.block(
            Code::LoginExpires,
            "The kubeconfig has an OAuth token. The restore deletes every token that is newer than the backup.",
            "Use the installer's kubeconfig, or another that has a client certificate.",
        );
    }
    let is_renewed = |seen: &&Sighting| {
        seen.report()
            .and_then(|report| report.kubelet_renewed)
            .is_some_and(|at| backup.taken.is_none_or(|taken| at > taken))
    };
    plan.known.renewed_kubelets = seen
        .iter()
        .filter(is_renewed)
        .map(|seen| seen.name().clone())
        .collect();
    if !plan.known.renewed_kubelets.is_empty() {
        out.warn(
            Code::KubeletCertificate,
            format!("The kubelet's certificate on {} is newer than the backup, so the restored cluster may reject it.", all_of(&plan.known.renewed_kubelets)),
            "No action is needed on a master: the run gets it a new one. It lists any worker that needs one.",
        );
    }
    plan.known.keeps_servers = today.unreadable.is_none();
    match &today.unreadable {
        None => describe_changes(out, &saved.contents, today),
        Some(why) if today.may_be_readable => out.block(
            Code::ClusterUnreadable,
            format!("Today's hosts, BMC logins and runs cannot be read: {why}."),
            "Put that right, and give the command again.",
        ),
        Some(why) => out.warn( Code::HostPaused,
            format!("Today's hosts, BMC logins and runs cannot be read: {why}. So the backup's come back, with every host paused and every run closed."),
            "The run unpauses a host only if its server is seen to run its node, and lists the others. If a BMC password has been changed since, store it with `replace-node rotate-bmc-password --secret-only`.",
        ),
    }
}
