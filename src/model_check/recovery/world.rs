//! The masters, what can happen to them, and how a recovery sees them.

use std::net::IpAddr;

use crate::model::{
    ApiServer, BackupOrigin, Circumstances, EtcdManifest, Fact, Fingerprint, Master, MasterReport,
    MemberStatus, Milestone, NodeName, PlannedBackup, Power, ProvedServer, Reach, RecordedIndexes,
    Recovery, RecoveryAction, RecoveryFacts, RecoveryPlan, RecoveryRequest, RunId, Script,
    ScriptState, Sighting, SystemStatus, Time, Trust,
};
use crate::model_check::parts::{NOW, bmc_address};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Host {
    pub on: bool,
    pub up: bool,
    /// Its system comes up, in its own time, while its power is on.
    pub boots: bool,
    /// Its system has hung, until the power is cut.
    pub hung: bool,
    pub manifest: EtcdManifest,
    pub api: ApiServer,
    pub index: u8,
    pub stop: Option<ScriptState>,
    pub rebuild: Option<ScriptState>,
    /// The operator's machine cannot reach it.
    pub cut_off: bool,
    pub bmc_silent: bool,
}

pub const ALIVE: Host = Host {
    on: true,
    up: true,
    boots: true,
    hung: false,
    manifest: EtcdManifest::Ordinary,
    api: ApiServer::Running,
    index: 1,
    stop: None,
    rebuild: None,
    cut_off: false,
    bmc_silent: false,
};
pub const HUNG: Host = Host {
    up: false,
    hung: true,
    ..ALIVE
};
pub const BROKEN: Host = Host {
    boots: false,
    ..HUNG
};
pub const OFF: Host = Host {
    on: false,
    up: false,
    ..ALIVE
};
pub const STOPPED: Host = Host {
    manifest: EtcdManifest::SetAside,
    ..ALIVE
};

impl Host {
    fn runs(self, manifest: EtcdManifest) -> bool {
        self.up && self.manifest == manifest
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct World {
    pub hosts: Vec<Host>,
    pub milestones: Vec<Milestone>,
    /// The time for a boot has passed.
    pub late: bool,
    /// The holds on Metal3 are in the new cluster's etcd.
    pub held: bool,
}

pub fn name(n: usize) -> NodeName {
    NodeName::trusted(format!("m{n}"))
}

fn address(n: usize) -> IpAddr {
    [192, 0, 2, n as u8].into()
}

pub fn plan(count: usize, restore: bool, restart: bool) -> RecoveryPlan {
    let master = |n| Master {
        name: name(n),
        address: address(n),
        voter: true,
        destination: name(n).to_string(),
        machine_id: None,
        server: Some(ProvedServer {
            bmc: bmc_address(n).parse().unwrap(),
            system: String::new(),
            trust: Trust::Verify,
            model: String::new(),
            uuid: None,
            serial: Some(name(n).to_string()),
            proof: "serial number".into(),
        }),
    };
    RecoveryPlan {
        run: RunId::of("recover", NOW, "abcde"),
        cluster: BackupOrigin {
            id: String::new(),
            name: "test".into(),
            api_url: String::new(),
            version: "4.22".into(),
        },
        request: RecoveryRequest {
            boot_seconds: restart.then_some(600),
            ..RecoveryRequest::default()
        },
        masters: (0..count).map(master).collect(),
        backup: restore.then(|| PlannedBackup {
            folder: "backup".into(),
            files: Vec::new(),
            taken: None,
            cluster: None,
            keys: Vec::new(),
        }),
        known: Circumstances {
            keeps_servers: restore,
            ..Circumstances::default()
        },
        survivor: Some(name(0)),
        has_scripts: true,
        warnings: Vec::new(),
    }
}

impl World {
    pub fn of(hosts: &[Host]) -> Self {
        Self {
            hosts: hosts.into(),
            milestones: Vec::new(),
            late: false,
            held: false,
        }
    }

    pub fn old_quorum(&self) -> bool {
        self.hosts
            .iter()
            .filter(|host| host.runs(EtcdManifest::Ordinary))
            .count()
            > self.hosts.len() / 2
    }

    pub fn new_cluster(&self) -> bool {
        self.hosts
            .iter()
            .any(|host| host.runs(EtcdManifest::Restoring))
    }

    /// Whether an API server that the run has seen alive would show Metal3 the new data with no hold.
    pub fn is_unprotected(&self, plan: &RecoveryPlan) -> bool {
        let run = self.journal(plan);
        let serves = |(n, host): (usize, &Host)| {
            host.up && host.api != ApiServer::Stopped && !run.dead().contains(&name(n))
        };
        self.new_cluster() && !self.held && self.hosts.iter().enumerate().any(serves)
    }

    pub fn has_stopped_api(&self) -> bool {
        self.hosts
            .iter()
            .any(|host| host.up && !host.cut_off && host.api != ApiServer::Running)
    }

    pub fn journal(&self, plan: &RecoveryPlan) -> Recovery {
        let at = Time(NOW.0 - if self.late { 3600 } else { 0 });
        Recovery {
            milestones: self
                .milestones
                .iter()
                .map(|milestone| (at, milestone.clone()))
                .collect(),
            ..Recovery::open(plan.clone(), String::new(), NOW)
        }
    }

    fn sight(&self, n: usize, plan: &RecoveryPlan) -> Sighting {
        let (host, master) = (self.hosts[n], plan.masters[n].clone());
        let runs = host.runs(EtcdManifest::Ordinary) || host.runs(EtcdManifest::Restoring);
        let scripts = [(Script::Stop, host.stop), (plan.script(), host.rebuild)];
        let report = MasterReport {
            manifest: host.manifest,
            api: host.api,
            open_recovery: (host.api != ApiServer::Running).then(String::new),
            may_run: runs,
            kubelet: true,
            data_bytes: Some(1),
            free_bytes: 1,
            recorded: Some(RecordedIndexes {
                cluster_id: 0,
                created: None,
                by_address: [(master.address, host.index.into())].into(),
            }),
            fingerprint: Some(Fingerprint {
                cluster: "test".into(),
                images: vec!["image".into()],
            }),
            scripts: scripts
                .into_iter()
                .filter_map(|(script, state)| Some((script, state?)))
                .collect(),
            ..MasterReport::default()
        };
        let heard = self.hosts.iter().any(|other| other.up && !other.cut_off);
        let reach = match host {
            Host {
                up: true,
                cut_off: false,
                ..
            } => Reach::Up(Box::new(report)),
            Host { up: true, .. } if heard => Reach::Barred("a neighbour hears it".into()),
            _ => Reach::Silent("no answer".into()),
        };
        let serving = host.manifest == EtcdManifest::Restoring || self.old_quorum();
        let status = SystemStatus {
            uuid: None,
            serial: Some(master.name.to_string()),
            power: if host.on { Power::On } else { Power::Off },
            reset_target: None,
        };
        Sighting {
            member: (runs && !host.cut_off).then(|| MemberStatus {
                index: host.index.into(),
                serving,
                ..MemberStatus::default()
            }),
            server: if host.bmc_silent {
                Fact::default()
            } else {
                Fact::Present(status)
            },
            master,
            reach,
        }
    }

    pub fn facts(&self, plan: &RecoveryPlan) -> RecoveryFacts {
        RecoveryFacts {
            now: NOW,
            masters: (0..self.hosts.len()).map(|n| self.sight(n, plan)).collect(),
            ..RecoveryFacts::default()
        }
    }

    fn with(&self, n: usize, host: Host) -> Self {
        let mut next = self.clone();
        next.hosts[n] = host;
        next
    }

    /// What happens by itself: boots, scripts, time, and writes while there is quorum.
    pub fn turns(&self) -> Vec<Self> {
        let mut all = vec![Self {
            late: true,
            ..self.clone()
        }];
        for (n, &host) in self.hosts.iter().enumerate() {
            let (running, done) = (Some(ScriptState::Running), Some(ScriptState::Succeeded));
            all.extend(
                (host.on && !host.up && host.boots && !host.hung)
                    .then(|| self.with(n, Host { up: true, ..host })),
            );
            all.extend((host.api == ApiServer::Stopping).then(|| {
                self.with(
                    n,
                    Host {
                        api: ApiServer::Stopped,
                        ..host
                    },
                )
            }));
            all.extend((host.stop == running).then(|| {
                self.with(
                    n,
                    Host {
                        manifest: EtcdManifest::SetAside,
                        stop: done,
                        ..host
                    },
                )
            }));
            all.extend((host.rebuild == running).then(|| {
                self.with(
                    n,
                    Host {
                        manifest: EtcdManifest::Restoring,
                        rebuild: done,
                        ..host
                    },
                )
            }));
        }
        if self.old_quorum() {
            let mut written = self.clone();
            written
                .hosts
                .iter_mut()
                .filter(|host| host.runs(EtcdManifest::Ordinary))
                .for_each(|host| host.index = 3);
            all.push(written);
        }
        all
    }

    /// A crash, a cut in the operator's network, a silent BMC, or a person at a power button.
    pub fn faults(&self) -> Vec<Self> {
        let cut_short = |state: Option<ScriptState>| {
            state.map(|state| {
                if state == ScriptState::Running {
                    ScriptState::Failed
                } else {
                    state
                }
            })
        };
        let each = self.hosts.iter().enumerate().flat_map(|(n, &host)| {
            let crashed = Host {
                up: false,
                hung: true,
                stop: cut_short(host.stop),
                rebuild: cut_short(host.rebuild),
                ..host
            };
            [
                crashed,
                Host {
                    cut_off: true,
                    ..host
                },
                Host {
                    bmc_silent: true,
                    ..host
                },
                Host { on: true, ..host },
            ]
            .map(|host| self.with(n, host))
        });
        each.collect()
    }

    /// The world after an action, and what a process that lives on would record. An error is a harm.
    pub fn perform(
        &self,
        action: &RecoveryAction,
        plan: &RecoveryPlan,
    ) -> Result<(Self, Option<Milestone>), &'static str> {
        use RecoveryAction::*;
        if let Capture(_) = action {
            return Ok((self.clone(), Some(Milestone::Captured)));
        }
        let (StartMember(master)
        | PowerOn(master)
        | PowerOff(master)
        | Save(master)
        | Upload(master)
        | StopApi(master)
        | StartApi(master)
        | Rewrite(master)
        | Run(_, master)) = action
        else {
            return Err("the API is used before there is one");
        };
        let n = (0..self.hosts.len()).find(|n| name(*n) == *master).unwrap();
        let (host, master, running) = (self.hosts[n], master.clone(), Some(ScriptState::Running));
        let (run, recovers) = (self.journal(plan), plan.backup.is_none());
        let (host, milestone) = match action {
            StartMember(_) => (
                Host {
                    manifest: EtcdManifest::Ordinary,
                    ..host
                },
                Some(Milestone::Started { master }),
            ),
            PowerOn(_) => (
                Host { on: true, ..host },
                Some(Milestone::Started { master }),
            ),
            PowerOff(_) if host.up && !run.dead().contains(&master) => {
                return Err("a live master is powered off");
            }
            PowerOff(_) => (
                Host {
                    on: false,
                    up: false,
                    hung: false,
                    ..host
                },
                None,
            ),
            Save(_) => (
                host,
                Some(Milestone::Saved {
                    master,
                    path: "saved".into(),
                }),
            ),
            Upload(_) => (host, Some(Milestone::Uploaded)),
            StopApi(_) if recovers && self.old_quorum() => {
                return Err("the API is stopped though there is quorum");
            }
            StopApi(_) => (
                Host {
                    api: ApiServer::Stopping,
                    ..host
                },
                None,
            ),
            StartApi(_) => (
                Host {
                    api: ApiServer::Running,
                    ..host
                },
                None,
            ),

            Rewrite(_) if !self.new_cluster() => return Ok((self.clone(), None)),
            Rewrite(_) => {
                return Ok((
                    Self {
                        held: true,
                        ..self.clone()
                    },
                    Some(Milestone::Rewritten(Box::default())),
                ));
            }
            Run(..) if recovers && self.old_quorum() => {
                return Err("a member is stopped though there is quorum");
            }
            Run(Script::Stop, _) => (
                Host {
                    stop: host.stop.or(running),
                    ..host
                },
                None,
            ),
            _ if self.hosts.iter().any(|any| any.rebuild.is_some()) => {
                return Err("etcd is forced a second time");
            }
            _ if run.saved(&master).is_none() => return Err("data is replaced before it is saved"),
            _ if recovers
                && self
                    .hosts
                    .iter()
                    .any(|other| other.up && other.index > host.index) =>
            {
                return Err("a stale member is forced");
            }
            _ => (
                Host {
                    rebuild: running,
                    ..host
                },
                None,
            ),
        };
        Ok((self.with(n, host), milestone))
    }
}
