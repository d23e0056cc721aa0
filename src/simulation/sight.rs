//! Which facts a step gets to see: those that the observer reads, less any that fail.

use std::mem::swap;

use crate::engine::{Goal, Wanted, needs_server};
use crate::model::facts::Facts;
use crate::model::journal::Journal;
use crate::model::situation::Situation;
use crate::safety::storage::needs_volumes;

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

/// The observer's own list.
pub fn reads(journal: &Journal, goal: Goal, facts: &Facts) -> Vec<Read> {
    let (s, driving) = (Situation { journal, facts }, goal == Goal::Finish);
    let wanted = Wanted::at(s, goal);
    let all = reads! {
        nodes if true,
        hosts if true,
        machines if true,
        health_checks if true,
        server if driving && (needs_server(s) || s.old_server_retired()),
        etcd if wanted.etcd,
        pods if wanted.pods,
        budgets if wanted.budgets,
        attachments if wanted.attachments,
        csrs if wanted.csrs,
        operators if wanted.operators,
        remediation_leases if wanted.remediation_leases,
        config_pools if wanted.config_pools,
        machine_sets if wanted.pool,
        autoscalers if wanted.pool,
        host_secrets if wanted.host_secrets,
        etcd_operator if wanted.etcd_operator,
        etcd_endpoints if wanted.etcd_endpoints,
        etcd_secrets if wanted.etcd_secrets,
        etcd_pods if wanted.etcd_pods,
        rollouts if wanted.rollouts,
        volumes if driving && needs_volumes(s),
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
