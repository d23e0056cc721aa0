//! Which facts a step gets to see: those that the observer reads, less any that fail.

use std::mem::swap;

use crate::engine::{Goal, needs_server};
use crate::model::facts::Facts;
use crate::model::journal::Journal;
use crate::model::plan::Step::{self, *};
use crate::model::situation::Situation;

/// One fact, by name, and a way to move it between two sets of facts.
pub type Read = (&'static str, fn(&mut Facts, &mut Facts));

macro_rules! reads {
    ($($field:ident if $wanted:expr,)*) => {
        [$((
            $wanted,
            (
                concat!("FAULT: the fact `", stringify!($field), "` is Unknown"),
                (|a, b| swap(&mut a.$field, &mut b.$field)) as fn(&mut Facts, &mut Facts),
            ),
        ),)*]
    };
}

/// Mirrors `engine::observe`.
pub fn reads(journal: &Journal, goal: Goal, facts: &Facts) -> Vec<Read> {
    let driving = goal == Goal::Finish;
    let at = |steps: &[Step]| driving && steps.contains(&journal.step());
    let server = driving && needs_server(Situation { journal, facts });
    let (control_plane, pool) = (journal.plan.etcd.is_some(), journal.plan.pool.is_some());
    let quiet = at(&[Stage, Pause, ApproveCsrs]) || (at(&[CreateHost, Install]) && !server);
    let all = reads! {
        nodes if true,
        hosts if true,
        machines if true,
        health_checks if true,
        server if server,
        etcd if control_plane && driving && !quiet,
        pods if at(&[Stage, Drain, Fence, ReleasePods]) || server,
        attachments if at(&[ReleasePods]),
        csrs if at(&[ApproveCsrs]),
        operators if at(&[Finish]),
        machine_sets if pool,
        autoscalers if pool,
        host_secrets if at(&[CreateHost]),
        etcd_operator if control_plane,
        etcd_secrets if control_plane && at(&[Redeploy, DeleteOld]),
        etcd_pods if at(&[Backup, CheckNetwork, StopEtcd, AwaitVoter, Finish]),
        rollouts if control_plane && at(&[DeleteOld, AwaitVoter, Finish]),
    };
    all.into_iter()
        .filter_map(|(wanted, read)| wanted.then_some(read))
        .collect()
}

/// Moves each of `reads` across. Doing so again moves it back, which saves a copy.
pub fn exchange(reads: &[Read], a: &mut Facts, b: &mut Facts) {
    for (_, swap) in reads {
        swap(a, b);
    }
}
