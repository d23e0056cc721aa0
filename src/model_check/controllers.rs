//! How the cluster moves by itself. Nothing here knows what the run intends.

use super::setup::{Health, Setup};
use super::world::{
    Consumer, Csr, Harm, Host, Id, Machine, Node, Phase, Seat, System, Trouble, Workload, World,
    forbid,
};
use super::{ceph, hub, iso, pair};
use crate::model::Job;

/// One step of a controller, and where it leads.
pub type Turn = (&'static str, Result<World, Harm>);

pub struct Turns {
    setup: Setup,
    from: World,
    all: Vec<Turn>,
}

impl Turns {
    pub fn risky(
        &mut self,
        name: &'static str,
        change: impl FnOnce(&mut World) -> Result<(), Harm>,
    ) {
        let mut world = self.from;
        let result = change(&mut world).and_then(|()| world.settle(self.setup));
        self.all.push((name, result.map(|()| world)));
    }

    pub fn when(&mut self, enabled: bool, name: &'static str, change: impl FnOnce(&mut World)) {
        if enabled {
            self.risky(name, |world| {
                change(world);
                Ok(())
            });
        }
    }

    fn metal3(&mut self) {
        let (w, setup) = (self.from, self.setup);
        if let Some(host) = w.old_host {
            let managed = host.phase != Phase::Unmanaged;
            let set = |host| move |w: &mut World| w.old_host = Some(host);
            if host.deleting {
                self.risky("Metal3 lets the old host go", |w| {
                    w.old_host = None;
                    let deprovisioned = host.phase == Phase::Provisioned && !host.detached;
                    forbid(
                        deprovisioned && host.cleans,
                        "the old server's disks are erased",
                    )
                });
            } else if managed && host.detach_asked != host.detached {
                let detached = host.detach_asked;
                self.when(
                    true,
                    "Metal3 detaches or attaches the old host",
                    set(Host { detached, ..host }),
                );
            } else {
                let online = matches!(host.phase, Phase::Provisioned | Phase::External);
                let reachable = setup.health != Health::Unplugged && !w.trouble.bmc_moved;
                self.when(
                    online && reachable && !host.detached && !w.power,
                    "Metal3 powers the attached host on",
                    |w| w.power = true,
                );
            }
        }
        let Some(host) = w.new_host else { return };
        if host.deleting {
            return self.when(true, "Metal3 deletes the new host", |w| w.new_host = None);
        }
        self.when(
            host.detach_asked && !host.detached,
            "Metal3 detaches the new host",
            |w| {
                w.new_host = Some(Host {
                    detached: true,
                    ..host
                })
            },
        );
        let reach = |w: &mut World, phase| w.new_host = Some(Host { phase, ..host });
        self.when(
            host.phase == Phase::Registering
                && (setup.is_registered() || w.new_secret)
                && !w.trouble.inspection_fails,
            "Metal3 inspects the new host",
            |w| {
                reach(w, Phase::Available);
                if setup.same_server() {
                    (w.power, w.system) = (true, System::Replaced);
                }
            },
        );
        self.when(
            host.phase == Phase::Provisioning,
            "Metal3 installs the new host",
            |w| {
                reach(w, Phase::Provisioned);
                w.client_csr = Some(Csr::Pending);
            },
        );
    }

    fn old_machine(&mut self) {
        let (w, setup) = (self.from, self.setup);
        if !w.old_machine.is_some_and(|machine| machine.deleting) {
            return;
        }
        match w
            .old_host
            .filter(|host| host.consumer == Some(Consumer::OldMachine))
        {
            // Only a host that Metal3 can deprovision is released, and not under the etcd hook.
            Some(host) => {
                let free = host.phase == Phase::Provisioned
                    && !host.detach_asked
                    && !host.detached
                    && !host.deleting;
                self.when(
                    free && !w.etcd.old_member && w.metal3_runs(),
                    "the old Machine deprovisions its host",
                    |w| {
                        w.old_host = Some(Host {
                            phase: Phase::Available,
                            consumer: None,
                            ..host
                        });
                        (w.power, w.system) = (false, System::Replaced);
                    },
                );
            }
            None => self.risky("the old Machine goes, and deletes its Node by name", |w| {
                (w.old_machine, w.old_node) = (None, None);
                forbid(
                    setup.same_name() && w.new_node.is_some(),
                    "the old Machine deletes the new Node",
                )
            }),
        }
    }

    fn new_machine(&mut self) {
        let (w, setup) = (self.from, self.setup);
        let Some(machine) = w.new_machine else {
            let short = w.grown
                || (!w.scaled_down
                    && !setup.taken_out
                    && w.old_machine.is_none_or(|old| old.deleting));
            return self.when(setup.pool() && short, "the set makes a Machine", |w| {
                w.new_machine = Some(Machine::default())
            });
        };
        if machine.host.is_some() || machine.failed {
            return;
        }
        let own = Some(if setup.pool() {
            Consumer::SetMachine
        } else {
            Consumer::Reservation
        });
        let hosts = [
            (Id::New, w.new_host),
            (Id::Free, w.free_host),
            (Id::Old, w.old_host),
        ];
        let pinned = w.new_host.is_some_and(|host| host.consumer == own);
        for (id, host) in hosts {
            let Some(host) = host else { continue };
            let free = host.consumer.is_none()
                && host.phase == Phase::Available
                && !host.deleting
                && !host.detached;
            if if pinned { id == Id::New } else { free } {
                self.risky("the new Machine claims a host", |w| {
                    w.new_machine = Some(Machine {
                        host: Some(id),
                        ..machine
                    });
                    *w.host(id) = Some(Host {
                        phase: Phase::Provisioning,
                        consumer: own,
                        ..host
                    });
                    forbid(
                        id != Id::New && !w.trouble.remediated,
                        "a server that nobody chose is installed",
                    )
                });
            }
        }
    }

    fn kubelets(&mut self) {
        let (w, setup) = (self.from, self.setup);

        let stops = w.workload == Some(Workload::Terminating) && w.old_runs();
        self.when(stops, "the evicted pod stops", |w| w.workload = None);
        let name_free = !setup.same_name() || w.old_node.is_none();
        self.when(
            w.client_csr == Some(Csr::Approved) && w.new_node.is_none() && name_free,
            "the new kubelet registers",
            |w| {
                w.new_node = Some(Node::new(Id::New));
                w.serving_csr = Some(Csr::Pending);
                // The signer makes all certificates again for a name that it does not know.
                w.etcd.revision_due |= setup.master();
                w.etcd.old_certified &= w.old_node.is_some() || setup.same_name();
            },
        );
        let approver = w.new_machine.is_some_and(|machine| !machine.failed);
        self.when(
            approver && name_free && w.client_csr == Some(Csr::Pending),
            "the cluster approves the client CSR",
            |w| w.client_csr = Some(Csr::Approved),
        );
        self.when(
            approver && w.serving_csr == Some(Csr::Pending),
            "the cluster approves the serving CSR",
            |w| w.serving_csr = Some(Csr::Approved),
        );
    }

    fn etcd_operator(&mut self) {
        let (w, setup) = (self.from, self.setup);
        let etcd = w.etcd;
        self.when(
            w.revises(setup),
            "the etcd operator makes a revision",
            World::revise,
        );
        self.when(
            etcd.trusts_old && !(etcd.old_member && w.old_etcd_runs()),
            "the etcd operator sees that the old member is down",
            |w| w.etcd.trusts_old = false,
        );
        let (stalled, is_new_behind) = (
            w.trouble.peer_down || (w.old_node.is_some() && !w.old_runs()),
            w.new_node.is_some() && !etcd.new_pod,
        );
        self.when(
            is_new_behind && !stalled && !etcd.restarting,
            "the new node is installed first",
            |w| w.etcd.new_pod = true,
        );
        // The installer's pause is taken to outlast a learner's promotion.
        let waits_for_joining = !setup.pair()
            && w.new_node.is_some()
            && etcd.new_member != Some(Seat::Voter)
            && w.voters(setup).1 < 3;
        if etcd.rolled_out < etcd.latest
            && !stalled
            && !etcd.restarting
            && !is_new_behind
            && !waits_for_joining
        {
            self.risky("the rollout stops a member", |w| {
                w.etcd.restarting = true;
                let is_needless = setup.job == Job::Replace
                    && !setup.pair()
                    && setup.health != Health::HalfRemoved
                    && w.trouble == Trouble::default();
                forbid(
                    is_needless && w.voters(setup).1 < 3,
                    "a member restarts on two voters",
                )
            });
        }
        self.when(
            etcd.old_entry && w.old_node.is_none(),
            "the etcd operator forgets the old Node",
            |w| w.etcd.old_entry = false,
        );
        self.when(
            etcd.old_certified && !etcd.old_entry && !w.is_rolling(),
            "the etcd operator drops or renews the old node's certificates",
            |w| (w.etcd.old_certified, w.etcd.revision_due) = (false, true),
        );

        if setup.pair() {
            return pair::turns(self, &w, setup);
        }
        let (healthy, all) = w.voters(setup);
        let learning = [etcd.rejoined, etcd.new_member].contains(&Some(Seat::Learner));
        let room = healthy == all && !learning;
        let hooked = |machine: Option<Machine>| {
            setup.no_metal3 || machine.is_some_and(|m| !m.deleting && !m.failed)
        };
        let wants_back = w.old_etcd_runs() && w.old_node.is_some() && hooked(w.old_machine);
        self.when(
            room && wants_back && !etcd.old_member && etcd.rejoined.is_none(),
            "the etcd operator adds the old server again",
            |w| w.etcd.rejoined = Some(Seat::Learner),
        );
        self.when(
            room && etcd.new_pod && hooked(w.new_machine) && etcd.new_member.is_none(),
            "the etcd operator adds the new member",
            |w| w.etcd.new_member = Some(Seat::Learner),
        );
        self.when(
            etcd.rejoined == Some(Seat::Learner) && w.old_etcd_runs(),
            "the old server's learner is promoted",
            |w| {
                (w.etcd.rejoined, w.etcd.revision_due) = (Some(Seat::Voter), true);
            },
        );
        self.when(
            etcd.new_member == Some(Seat::Learner),
            "the new learner is promoted",
            |w| {
                (w.etcd.new_member, w.etcd.revision_due) = (Some(Seat::Voter), true);
            },
        );
    }
}

impl World {
    pub fn is_rolling(&self) -> bool {
        self.etcd.rolled_out < self.etcd.latest || (self.new_node.is_some() && !self.etcd.new_pod)
    }

    /// The gate is open if etcd seems able to lose a member, during a rollout, or with the override.
    pub fn gate_is_open(&self, setup: Setup) -> bool {
        let (healthy, all) = self.voters(setup);
        self.etcd.overridden
            || setup.pair()
            || self.is_rolling()
            || self.etcd.trusts_old
            || healthy > all / 2 + 1
    }

    pub fn revises(&self, setup: Setup) -> bool {
        self.etcd.revision_due && self.gate_is_open(setup)
    }

    pub fn revise(&mut self) {
        self.etcd.revision_due = false;
        self.etcd.latest += 1;
    }

    /// Every step that some controller could take next.
    pub fn turns(&self, setup: Setup) -> Vec<Turn> {
        let mut turns = Turns {
            setup,
            from: *self,
            all: Vec::new(),
        };
        turns.when(self.etcd.restarting, "the rollout finishes", |w| {
            (w.etcd.restarting, w.etcd.rolled_out) = (false, w.etcd.latest);

            // Any new revision puts the manifest back.
            w.etcd.aside = false;
        });
        iso::turns(&mut turns, self);
        if setup.via.is_some() {
            hub::turns(&mut turns, self, setup);
        }
        if self.quorum(setup) {
            if self.metal3_runs() {
                turns.metal3();
            }
            let orphan = self.bmc_secret == Some(Id::Old)
                && setup
                    .via
                    .map_or(self.old_host.is_none(), |_| self.hub.host_is_gone);
            turns.when(orphan, "the old host's Secret is collected", |w| {
                w.bmc_secret = None
            });
            turns.old_machine();
            turns.new_machine();
            turns.kubelets();
            if setup.ceph {
                ceph::turns(&mut turns, self);
            }
            if setup.master() {
                turns.etcd_operator();
            }
        }
        turns.all
    }

    /// The reactions that are taken to be instant.
    pub fn settle(&mut self, setup: Setup) -> Result<(), Harm> {
        let name_reused = setup.same_name() && self.new_node.is_some();
        if self.old_node.is_none() && self.old_runs() && !name_reused {
            self.old_node = Some(Node::new(Id::Namesake));
        }
        if self.old_node.is_none() {
            (self.workload, self.metal3_pod) = (None, false);
        }
        if setup.ceph {
            self.settle_ceph();
        }
        self.etcd.old_leads &= self.etcd.old_member && self.old_etcd_runs();
        if setup.master() {
            self.etcd.old_entry |= self.old_node.is_some();
            self.etcd.old_certified |= self.old_node.is_some();
            let made_for = self
                .old_node
                .map(|_| Id::Namesake)
                .or((name_reused && !self.etcd.old_certified).then_some(Id::New));
            self.etcd.secret = self.etcd.secret.or(made_for);
        }
        // Either autoscaler would undo a scale-down. What they do after a removal is their own affair.
        let removed = setup.leaves_set_smaller() && self.old_machine.is_none();
        forbid(
            setup.shares_set && self.scaled_down,
            "a set that other runs share is resized",
        )?;
        self.scaled_down &= removed || (self.scaler_removed && self.limits_pinned);
        if self.scaled_down {
            forbid(
                self.new_machine.is_some() && setup.via.is_none(),
                "the set deletes a Machine other than the old one",
            )?;
            if let Some(old) = self.old_machine.as_mut().filter(|old| !old.deleting) {
                // A Machine with an error ties with a marked one.
                forbid(
                    !old.marked || self.trouble.sibling_failed,
                    "the set deletes a Machine other than the old one",
                )?;
                old.deleting = true;
            }
        }
        Ok(())
    }
}
