//! The conditions on which destructive actions depend.

use super::action::Decision;
use super::situation::Situation;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guard {
    /// A verified backup is on record, unless the plan frees a dead master's pods first.
    BackedUp,
    /// The BMC still answers for the server that was proved to be the node's.
    RightServer,
    /// A dead node is still dead, and a live one is drained.
    TargetDown,
    /// The old node can no longer act.
    Fenced,
    /// etcd keeps its quorum without the old node.
    Quorum,
    /// The old node has no etcd member.
    MemberGone,
    /// No other Node has the old name: deleting a Machine deletes its Node by name.
    NoNamesake,
    /// The MachineSet can only choose the old Machine.
    OnlyVictim,
    /// The old node's name and address are free to use.
    OldGone,
    /// The new host is inspected, and would install the right disk under the right name.
    HostFit,
    /// Nobody else has taken the host that is to be installed.
    HostFree,
    /// A pool that shrinks can only choose the old Machine.
    OnlyChoice,
    /// A control plane would remove the old Machine's member, and can do without it.
    Spared,
    /// The pool's provider has not begun to release the server, so it is no other Machine's.
    NotReleased,
    /// A dead node is fenced before its pool's controller takes over.
    FencedFirst,
    /// No data is lost but what the plan listed and the operator accepted.
    ClaimsKept,
    /// Ceph keeps its data and its quorum without a node whose server is still on.
    StorageSpares,
    /// The CSR is the one that the run's node has made.
    OwnCsr,
    /// The OSDs have lost their disks, and Ceph can read all its data without them.
    OsdsLost,
    /// The volume belongs to an OSD that the run has purged.
    VolumeLost,
    /// The BMC still answers for the server that the plan is to install from an ISO.
    RightNewServer,
    /// The live system would install the right disk, at an address that is free.
    LiveFit,
    /// The hub would neither delete in the cluster nor boot the old server, and still has the spare.
    HubSafe,
}

#[cfg(test)]
thread_local! {
    /// Lets the model check show that it notices a missing guard.
    pub static TAKEN_OUT: std::cell::Cell<Option<Guard>> = const { std::cell::Cell::new(None) };
}

impl Guard {
    /// Gives what `test` decides. Its evidence is empty if the guard does not apply to the plan.
    pub fn ask(self, test: impl FnOnce() -> Decision) -> Decision {
        #[cfg(test)]
        if TAKEN_OUT.get() == Some(self) {
            return Ok(String::new());
        }
        test()
    }
}

/// A guard with the function that tests it. A subject exports these, so that its steps can ask too.
#[derive(Clone, Copy)]
pub struct Check(pub Guard, pub fn(Situation) -> Decision);

impl Check {
    pub fn check(self, s: Situation) -> Decision {
        self.0.ask(|| self.1(s))
    }
}
