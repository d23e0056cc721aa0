//! What a check found: a stable code, the evidence and what to do next.

use super::advice::Advice;
use serde::{Deserialize, Serialize};

named_enum! {
/// Scripts match on these, so a code never changes. Each is in docs/findings.md.
Code {
    AddressUnfit = "address-unfit",
    AgentOnTarget = "agent-on-target",
    AmendRefused = "amend-refused",
    BackupFailed = "backup-failed",
    BackupImpossible = "backup-impossible",
    BackupOld = "backup-old",
    BackupUnfit = "backup-unfit",
    BmcAddressLocked = "bmc-address-locked",
    BmcAmbiguous = "bmc-ambiguous",
    BmcCertificate = "bmc-certificate",
    BmcIpmi = "bmc-ipmi",
    BmcLog = "bmc-log",
    BmcLoginMissing = "bmc-login-missing",
    BmcLoginRefused = "bmc-login-refused",
    BmcMissing = "bmc-missing",
    BmcReadOnly = "bmc-read-only",
    BmcReply = "bmc-reply",
    BmcScheme = "bmc-scheme",
    BmcUnproven = "bmc-unproven",
    BmcUnreachable = "bmc-unreachable",
    BmcWrongServer = "bmc-wrong-server",
    BootMacUnknown = "boot-mac-unknown",
    BootModeMismatch = "boot-mode-mismatch",
    CephUnhealthy = "ceph-unhealthy",
    CephWarning = "ceph-warning",
    ChainConflict = "chain-conflict",
    ClaimLost = "claim-lost",
    ClusterUnreadable = "cluster-unreadable",
    ContainerForeign = "container-foreign",
    CredentialsLost = "credentials-lost",
    CsrNameMismatch = "csr-name-mismatch",
    CsrPending = "csr-pending",
    DataLoss = "data-loss",
    DisksCleaned = "disks-cleaned",
    DrainBlocked = "drain-blocked",
    DrainRules = "drain-rules",
    EmptyDirLost = "empty-dir-lost",
    EtcdAlarm = "etcd-alarm",
    EtcdDiverged = "etcd-diverged",
    EtcdNoQuorum = "etcd-no-quorum",
    EtcdNoRedundancy = "etcd-no-redundancy",
    EtcdOutage = "etcd-outage",
    EtcdSecondFault = "etcd-second-fault",
    FenceAttested = "fence-attested",
    FencingUnfit = "fencing-unfit",
    GitopsOwner = "gitops-owner",
    HardwareFault = "hardware-fault",
    HardwareUnfit = "hardware-unfit",
    HealthCheckMissing = "health-check-missing",
    HoldLeftBehind = "hold-left-behind",
    HookFailed = "hook-failed",
    HostError = "host-error",
    HostInUse = "host-in-use",
    HostMissing = "host-missing",
    HostPaused = "host-paused",
    HostSettingsLost = "host-settings-lost",
    HostUnsafe = "host-unsafe",
    HostnameMismatch = "hostname-mismatch",
    HubInstallFailed = "hub-install-failed",
    HubRecord = "hub-record",
    HubUnfit = "hub-unfit",
    HubUnsafe = "hub-unsafe",
    InspectionFailed = "inspection-failed",
    InstallerMissing = "installer-missing",
    IsoUnfit = "iso-unfit",
    IsoNotServed = "iso-not-served",
    IsoNotBooted = "iso-not-booted",
    IsoNeeded = "iso-needed",
    VirtualMedia = "virtual-media",
    InventoryForeign = "inventory-foreign",
    JustReplaced = "just-replaced",
    KubeletCertificate = "kubelet-certificate",
    LabelsLocated = "labels-located",
    LeftToDo = "left-to-do",
    LoadBalancer = "load-balancer",
    LocalVolumes = "local-volumes",
    LoginCopied = "login-copied",
    LoginExpires = "login-expires",
    LoginLost = "login-lost",
    MachineConfigStuck = "machine-config-stuck",
    MachineFailed = "machine-failed",
    ManifestRejected = "manifest-rejected",
    ManualAttempt = "manual-attempt",
    MasterUnreachable = "master-unreachable",
    MemberChanged = "member-changed",
    MemberUnhealthy = "member-unhealthy",
    Metal3Unavailable = "metal3-unavailable",
    NameSelected = "name-selected",
    NameTaken = "name-taken",
    NetworkDerived = "network-derived",
    NetworkOutdated = "network-outdated",
    NetworkUnfit = "network-unfit",
    NetworkUnknown = "network-unknown",
    NewBoard = "new-board",
    NewTemplate = "new-template",
    NodeInMaintenance = "node-in-maintenance",
    NodeNotReady = "node-not-ready",
    NodeTakenOut = "node-taken-out",
    NodeUnmanaged = "node-unmanaged",
    ObjectRecreated = "object-recreated",
    OdfOsds = "odf-osds",
    OperatorDegraded = "operator-degraded",
    OperatorUnwell = "operator-unwell",
    OptionUnsupported = "option-unsupported",
    PairSetupFailed = "pair-setup-failed",
    PasswordRefused = "password-refused",
    PermissionMissing = "permission-missing",
    PlanChanged = "plan-changed",
    PlanInvalid = "plan-invalid",
    PoolBusy = "pool-busy",
    PoolMissing = "pool-missing",
    PoolPaused = "pool-paused",
    PowerOffDisabled = "power-off-disabled",
    QuorumNotLost = "quorum-not-lost",
    RecordDamaged = "record-damaged",
    RemediationRunning = "remediation-running",
    RequestInvalid = "request-invalid",
    RootDiskFailed = "root-disk-failed",
    RootDiskInferred = "root-disk-inferred",
    RootDiskMoved = "root-disk-moved",
    RootDiskUnfit = "root-disk-unfit",
    RootDiskUnknown = "root-disk-unknown",
    RootOnSan = "root-on-san",
    RotationUnfinished = "rotation-unfinished",
    RunInProgress = "run-in-progress",
    RunStopped = "run-stopped",
    ScaleDownAmbiguous = "scale-down-ambiguous",
    ScriptFailed = "script-failed",
    ServerPoweredOn = "server-powered-on",
    ServersChanged = "servers-changed",
    SlowDeletion = "slow-deletion",
    SpareMissing = "spare-missing",
    SpareUnfit = "spare-unfit",
    StorageUnfit = "storage-unfit",
    SurvivorUnfit = "survivor-unfit",
    TargetDown = "target-down",
    TargetHealthy = "target-healthy",
    TargetRecovered = "target-recovered",
    TargetUpdating = "target-updating",
    TimedOut = "timed-out",
    TopologyUnsupported = "topology-unsupported",
    UpgradeInProgress = "upgrade-in-progress",
    UserDataUnfit = "user-data-unfit",
    VersionUntested = "version-untested",
    VirtualMachineShutdown = "virtual-machine-shutdown",
    VirtualMachines = "virtual-machines",
    VoterUnfenced = "voter-unfenced",
    WebhookDown = "webhook-down",
    WindowClosed = "window-closed",
    WriteRejected = "write-rejected",
}}

impl std::str::FromStr for Code {
    type Err = String;

    /// Also takes a code as it is printed, in brackets.
    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim_matches(['[', ']', ' ']).to_lowercase();
        Self::ALL
            .iter()
            .copied()
            .find(|code| code.as_str() == text)
            .ok_or_else(|| {
                let near = super::names::nearest(&text, Self::ALL.iter().map(|code| code.as_str()));
                format!(
                    "no finding has this code; the nearest codes are {}",
                    near.join(", ")
                )
            })
    }
}

/// What has to settle for a blocker to pass by itself.
#[derive(Clone, Copy, PartialEq)]
pub enum Settling {
    ControlPlane,
    /// Storage, a pool or an upgrade.
    Workloads,
}

impl Code {
    /// `None` if a person has to act.
    pub fn passes_with(self) -> Option<Settling> {
        use Code::*;
        match self {
            ClusterUnreadable | EtcdNoQuorum | EtcdSecondFault | Metal3Unavailable
            | BackupImpossible => Some(Settling::ControlPlane),
            CephUnhealthy | PoolBusy | UpgradeInProgress => Some(Settling::Workloads),
            _ => None,
        }
    }
}

named_enum!(Severity {
    Blocker = "blocker",
    Warning = "warning",
});

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Finding {
    pub code: Code,
    pub severity: Severity,
    pub evidence: String,
    /// The next thing to do, with the command where there is one.
    pub next: Advice,
    /// The data that would be lost, by the names that `--accept-data-loss` takes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub losses: Vec<String>,
}

impl Finding {
    pub fn blocker(code: Code, evidence: impl Into<String>, next: impl Into<Advice>) -> Self {
        Self::new(true, code, evidence, next)
    }

    pub fn warning(code: Code, evidence: impl Into<String>, next: impl Into<Advice>) -> Self {
        Self::new(false, code, evidence, next)
    }

    /// A blocker if it `blocks`, and otherwise a warning.
    pub fn new(
        blocks: bool,
        code: Code,
        evidence: impl Into<String>,
        next: impl Into<Advice>,
    ) -> Self {
        let severity = if blocks {
            Severity::Blocker
        } else {
            Severity::Warning
        };
        Self {
            code,
            severity,
            evidence: evidence.into(),
            next: next.into(),
            losses: Vec::new(),
        }
    }
    pub fn into_warning(self) -> Self {
        Self {
            severity: Severity::Warning,
            ..self
        }
    }

    pub fn blocks(&self) -> bool {
        self.severity == Severity::Blocker
    }

    /// A blocker that `flag` turns into a warning, which says that it was accepted.
    pub fn unless_waived(self, waived: bool, flag: &str) -> Self {
        match waived {
            true => Self {
                next: format!("You have accepted this with {flag}.").into(),
                ..self.into_warning()
            },
            false => Self {
                next: self.next.and(format!(" To continue anyway, add {flag}.")),
                ..self
            },
        }
    }
}

/// `text` with a capital and a full stop, unless it starts with a name or ends in a command.
pub fn sentence(text: &str) -> String {
    let mut text = text.to_string();
    let first = text.split(' ').next().unwrap_or_default();
    if [
        "the", "no", "nothing", "give", "check", "correct", "pass", "list", "try", "compare",
    ]
    .contains(&first)
    {
        text[..1].make_ascii_uppercase();
    }
    let last = text.rsplit(' ').next().unwrap_or_default();
    if last.chars().all(char::is_alphabetic) && !text.contains("replace-node ") {
        text.push('.');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_has_one_row_for_each_code() {
        let rows = include_str!("../../docs/findings.md").lines();
        let mut documented: Vec<_> = rows
            .filter_map(|row| row.strip_prefix("| `")?.split('`').next())
            .collect();
        let mut codes: Vec<_> = Code::ALL.iter().map(|code| code.as_str()).collect();
        documented.sort_unstable();
        codes.sort_unstable();
        assert_eq!(documented, codes);
    }
}
