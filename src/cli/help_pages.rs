//! What each command's help shows: its group, its examples, and which flags matter.

pub struct Page {
    /// The command, such as `spare add`.
    pub path: &'static str,
    /// The flags that `-h` shows, with spaces between them.
    pub main_flags: &'static str,
    /// Flags that come with a shared group, and have no effect here. No help shows them.
    pub unused: &'static [&'static str],
    /// Each is a comment, and the arguments.
    pub examples: &'static [(&'static str, &'static str)],
}

const CLUSTER: &str = "kubeconfig context as as-group management-kubeconfig hub-kubeconfig cluster";
const KUBECTL: &str = "ignore-daemonsets";
const MANIFESTS: &str = "output-dir show-secrets";
const BACKUP: &str = "backup-to encrypt-to";
const INSTALL: &str = "trust-name trust-network trust-root-device trust-hardware";
const REBUILD: &str = "rebuild-storage no-rebuild-storage no-wait-storage";

pub const TOP: Page = Page {
    path: "",
    main_flags: "",
    unused: &[],
    examples: &[
        ("See which node is down", "status"),
        (
            "Read the plan for a dead node; without --dry-run, replace it",
            "cu-master2 --dry-run",
        ),
        ("Continue a run that has stopped", "resume"),
    ],
};

pub const GROUPS: [(&str, &[Page]); 4] = [
    ("Emergency", EMERGENCY),
    ("Planned work", PLANNED_WORK),
    ("Setup", SETUP),
    ("Records", RECORDS),
];

pub fn page(path: &str) -> Option<&'static Page> {
    GROUPS
        .iter()
        .flat_map(|(_, pages)| *pages)
        .find(|page| page.path == path)
}

const EMERGENCY: &[Page] = &[
    Page {
        path: "status",
        main_flags: "watch fail-on all-contexts output kubeconfig context",
        unused: &[],
        examples: &[
            (
                "See which node is down, and whether a run is open",
                "status",
            ),
            ("Follow a run that a colleague is driving", "status --watch"),
            (
                "Give metrics to a monitoring system",
                "status --fail-on unhealthy -o prometheus",
            ),
        ],
    },
    Page {
        path: "replace",
        main_flags: "dry-run with any-spare iso reboot-first inventory yes kubeconfig context",
        unused: &[KUBECTL],
        examples: &[
            (
                "Read the plan; this changes nothing",
                "cu-master2 --dry-run",
            ),
            (
                "Erase the root disk, and install the node on it again",
                "cu-master2",
            ),
            ("Move the node to a spare server", "cu-master2 --any-spare"),
        ],
    },
    Page {
        path: "resume",
        main_flags: "dry-run amend with timeout yes kubeconfig context",
        unused: &[KUBECTL],
        examples: &[
            (
                "Continue the run that has stopped, also a colleague's",
                "resume",
            ),
            (
                "Correct the boot NIC of the new server, and continue",
                "resume cu-master2 --amend --boot-mac 52:54:00:ab:0c:02",
            ),
        ],
    },
    Page {
        path: "abort",
        main_flags: "forget yes kubeconfig context",
        unused: &[],
        examples: &[("Cancel the run on this node", "abort cu-master2")],
    },
    Page {
        path: "recover",
        main_flags: "master inventory dry-run ssh-key assume-off no-reinstall yes kubeconfig",
        unused: &["stop-starting-at"],
        examples: &[
            (
                "Read the plan; name a master that is still alive",
                "recover --master cu-master1 --dry-run",
            ),
            (
                "Recover, with the BMC logins from a file",
                "recover --inventory hosts.csv",
            ),
        ],
    },
    Page {
        path: "restore",
        main_flags: "master inventory identity dry-run ssh-key assume-off yes kubeconfig",
        unused: &["stop-starting-at"],
        examples: &[
            (
                "Read what a restore would do",
                "restore ./etcd-backup --inventory hosts.csv --dry-run",
            ),
            (
                "Restore an encrypted backup from S3",
                "restore s3://b/FOLDER --identity key.txt --master cu-master1",
            ),
        ],
    },
    Page {
        path: "take-out",
        main_flags: "dry-run assume-off inventory forget ticket yes kubeconfig context",
        unused: &[KUBECTL, MANIFESTS, REBUILD, "trust-name trust-hardware"],
        examples: &[
            (
                "Remove the node while you wait for parts",
                "take-out cu-master2",
            ),
            ("Bring it back after the repair", "cu-master2"),
        ],
    },
    Page {
        path: "repair-etcd",
        main_flags: "dry-run ticket yes kubeconfig context",
        unused: &[MANIFESTS],
        examples: &[(
            "The node is Ready, but its etcd member is broken",
            "repair-etcd cu-master2",
        )],
    },
    Page {
        path: "explain",
        main_flags: "output",
        unused: &[CLUSTER],
        examples: &[(
            "Read the cause and the cure of a finding",
            "explain bmc-unreachable",
        )],
    },
];

const PLANNED_WORK: &[Page] = &[
    Page {
        path: "maintain",
        main_flags: "done dry-run inventory ticket yes kubeconfig context",
        unused: &[KUBECTL, MANIFESTS, REBUILD, INSTALL],
        examples: &[
            (
                "Drain the node, and shut its server down",
                "maintain cu-worker1",
            ),
            (
                "Power it on again after the work",
                "maintain cu-worker1 --done",
            ),
        ],
    },
    Page {
        path: "add",
        main_flags: "inventory count pool root-device dry-run yes kubeconfig context",
        unused: &[
            BACKUP,
            REBUILD,
            "accept-data-loss ignore-remediation trust-hardware etcd-direct",
        ],
        examples: &[
            (
                "Install one server of the inventory as a worker",
                "add cu-worker5 --inventory hosts.csv",
            ),
            ("Install two available hosts", "add --count 2"),
        ],
    },
    Page {
        path: "remove",
        main_flags: "dry-run not-in force delete-emptydir-data yes kubeconfig context",
        unused: &[KUBECTL, "show-secrets", BACKUP, INSTALL],
        examples: &[(
            "Drain this worker, and remove it for good",
            "remove cu-worker2",
        )],
    },
    Page {
        path: "recycle",
        main_flags: "selector max-unavailable drain-only stop-starting-at dry-run ticket yes kubeconfig context",
        unused: &[KUBECTL, MANIFESTS],
        examples: &[
            (
                "Read the plan for all workers",
                "recycle -l node-role.kubernetes.io/worker --dry-run",
            ),
            (
                "Reinstall one rack, and begin no node after 05:00",
                "recycle -l rack=a --stop-starting-at 05:00",
            ),
        ],
    },
    Page {
        path: "apply",
        main_flags: "dry-run stop-starting-at yes kubeconfig context",
        unused: &[],
        examples: &[
            (
                "Save a plan, with a page for the change board",
                "cu-worker1 --dry-run --save-plan plan.json --report plan.html",
            ),
            ("Carry it out in the change window", "apply plan.json"),
        ],
    },
    Page {
        path: "rebuild-storage",
        main_flags: "dry-run yes kubeconfig context",
        unused: &[MANIFESTS, BACKUP],
        examples: &[(
            "Give the new node its Ceph OSDs",
            "rebuild-storage cu-worker5",
        )],
    },
    Page {
        path: "rotate-bmc-password",
        main_flags: "new-password-file secret-only dry-run yes kubeconfig context",
        unused: &[],
        examples: &[
            (
                "Give every BMC a new, random password",
                "rotate-bmc-password",
            ),
            (
                "Give one BMC the password in a file",
                "rotate-bmc-password cu-master1 --new-password-file new.txt",
            ),
        ],
    },
];

const SETUP: &[Page] = &[
    Page {
        path: "onboard",
        main_flags: "inventory match enable-metal3 refresh bmc-insecure dry-run yes kubeconfig context",
        unused: &[],
        examples: &[(
            "Store each node's BMC, root disk and network in the cluster",
            "onboard --inventory hosts.csv",
        )],
    },
    Page {
        path: "check",
        main_flags: "inventory recovery fail-on ignore all-contexts output kubeconfig context",
        unused: &["no-wait-storage encrypt-to"],
        examples: &[
            ("Ask whether each node could be replaced now", "check"),
            (
                "Ask that of every cluster in the kubeconfig",
                "check --all-contexts",
            ),
        ],
    },
    Page {
        path: "backup",
        main_flags: "backup-dir backup-to encrypt-to keep all-contexts kubeconfig context",
        unused: &[],
        examples: &[
            (
                "Save a backup on this machine, and keep the newest seven",
                "backup --keep 7",
            ),
            (
                "Save a backup in S3",
                "backup --backup-to s3://backups/etcd",
            ),
        ],
    },
    Page {
        path: "backup list",
        main_flags: "output",
        unused: &[CLUSTER],
        examples: &[
            ("List the backups on this machine", "backup list"),
            ("List those in S3", "backup list s3://backups/etcd"),
        ],
    },
    Page {
        path: "backup verify",
        main_flags: "identity output",
        unused: &[CLUSTER],
        examples: &[("Verify every backup in a folder", "backup verify ./backups")],
    },
    Page {
        path: "spare",
        main_flags: "kubeconfig context",
        unused: &[],
        examples: &[
            (
                "Make a server ready to replace a node",
                "spare add spare-1 --inventory hosts.csv",
            ),
            ("See which nodes each spare can replace", "spare list"),
        ],
    },
    Page {
        path: "spare add",
        main_flags: "inventory cold root-device dry-run yes kubeconfig context",
        unused: &[
            REBUILD,
            "accept-data-loss ignore-remediation ignore-gitops trust-hardware",
        ],
        examples: &[(
            "Test the server, and keep it ready",
            "spare add spare-1 --inventory hosts.csv",
        )],
    },
    Page {
        path: "spare list",
        main_flags: "output kubeconfig context",
        unused: &[],
        examples: &[("See which nodes each spare can replace", "spare list")],
    },
    Page {
        path: "spare remove",
        main_flags: "delete yes kubeconfig context",
        unused: &[],
        examples: &[("Free the server for other use", "spare remove spare-1")],
    },
    Page {
        path: "discover",
        main_flags: "bmc-username bmc-password-file bmc-insecure bmc-ca output",
        unused: &[CLUSTER],
        examples: &[(
            "Show the servers of a BMC; you are asked for the password",
            "discover 192.0.2.11 --bmc-username root",
        )],
    },
    Page {
        path: "manifests",
        main_flags: "inventory output-dir onboard show-secrets namespace",
        unused: &[CLUSTER, "verbose log-file"],
        examples: &[(
            "Save the hosts of an inventory as a kustomize folder",
            "manifests --inventory hosts.csv --output-dir hosts",
        )],
    },
    Page {
        path: "agent",
        main_flags: "node-name auto-approve backup-dir backup-to encrypt-to print-crds",
        unused: &["output"],
        examples: &[(
            "Print the resource definitions that the agent needs",
            "agent --print-crds",
        )],
    },
    Page {
        path: "completion",
        main_flags: "",
        unused: &[CLUSTER, "output verbose log-file"],
        examples: &[("Print the script for bash", "completion bash")],
    },
];

const RECORDS: &[Page] = &[
    Page {
        path: "runs",
        main_flags: "all-contexts output kubeconfig context",
        unused: &[],
        examples: &[("List who did what, and how it ended", "runs")],
    },
    Page {
        path: "audit",
        main_flags: "report output kubeconfig context",
        unused: &[],
        examples: &[
            ("Print the record of the latest run", "audit"),
            (
                "Write a page for the change ticket",
                "audit cu-master2 --report record.html",
            ),
        ],
    },
    Page {
        path: "dismiss",
        main_flags: "kubeconfig context",
        unused: &[],
        examples: &[
            (
                "You have updated DNS for this node",
                "dismiss cu-master2 dns",
            ),
            (
                "You have done all that was left for it",
                "dismiss cu-master2",
            ),
        ],
    },
    Page {
        path: "support-bundle",
        main_flags: "file kubeconfig context",
        unused: &[],
        examples: &[("Save the latest run for a support case", "support-bundle")],
    },
];
