//! Judges each restart of a member while etcd has two voters. It stops the API.

use super::{gate, voters};
use crate::{api, knob::Switch, server::Server, world::Lab};

#[derive(Default)]
pub struct State {
    /// No rollout was under way when the third voter was removed.
    began_settled: bool,
    /// The servers that have restarted under the quorum override, since it was last off.
    under_override: Vec<String>,
    pub member_list_failed: bool,
}

fn etcd(lab: Lab) -> std::sync::Arc<serde_json::Value> {
    lab.api
        .store
        .get(api::ETCD, "", "cluster")
        .unwrap_or_default()
}

fn blame(lab: Lab, server: &str) {
    lab.harm(format!(
        "the member on {server} restarted needlessly on two voters"
    ));
}

pub fn note_voters(lab: Lab, before: usize, now: usize) {
    if before != now {
        let began_settled = (before, now) == (3, 2) && !gate::is_rolling(&etcd(lab));
        lab.memory().two_voters.began_settled = began_settled;
    }
}

/// Says whether the restart is one on two voters.
pub fn note_restart(lab: Lab, server: &Server) -> bool {
    let is_voter = super::member_on(lab, server).is_some_and(|member| !member.learner);
    if !is_voter || voters(lab).len() != 2 || !lab.is_openshift() {
        return false;
    }
    let is_overridden = gate::is_overridden(&etcd(lab));
    let mut memory = lab.memory();
    memory.two_voters.member_list_failed |=
        lab.since(21) && memory.settings.member_list == Switch::Off;
    match (memory.two_voters.began_settled, is_overridden) {
        (false, _) => {}
        (true, true) => memory.two_voters.under_override.push(server.name.clone()),
        (true, false) => {
            drop(memory);
            blame(lab, &server.name);
        }
    }
    true
}

/// A cluster that is to stay at two voters needs its rollout. One that gets a new member under the
/// same override did not.
pub fn judge_override(lab: Lab, has_new_member: bool) {
    if has_new_member || !gate::is_overridden(&etcd(lab)) {
        let restarted = std::mem::take(&mut lab.memory().two_voters.under_override);
        for server in restarted.iter().filter(|_| has_new_member) {
            blame(lab, server);
        }
    }
}
