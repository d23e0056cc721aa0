//! IPMI through the real ipmitool, against OpenIPMI's simulator and pyghmi.

use std::io::{BufRead, BufReader};
use std::net::UdpSocket;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::json;

use super::{discover, profile};
use crate::offline::run;
use crate::pools::program;
use crate::support::{Lab, Running, program_path};

fn without_ipmitool_the_preflight_says_so(lab: &Lab) {
    let ran = Running::start(
        lab.command(&["check", "cu-master1"])
            .env("PATH", "/nonexistent"),
    )
    .wait();
    assert!(
        ran.code == 3
            && ran.stdout.contains("[bmc-ipmi]")
            && ran.stdout.contains("install ipmitool"),
        "{ran:?}"
    );
}

/// Through a wrapper that notes its arguments, and once says that the BMC is busy.
fn a_wrong_password_is_sent_once_and_in_no_argument(lab: &Lab) {
    let (calls, path) = (lab.path("calls"), program_path());
    program(
        lab,
        "ipmitool",
        &format!(
            "#!/bin/sh\n[ -e {calls} ] || {{ : >{calls}; echo 'Node busy' >&2; exit 1; }}\necho \"$*\" >>{calls}\nPATH={path} exec ipmitool \"$@\""
        ),
    );
    let mut command = lab.command(&[
        "discover",
        &lab.inventory("spare-1", "bmc_address"),
        "--bmc-username=root",
    ]);
    Running::start(
        command
            .env("BMC_PASSWORD", "hunter2")
            .env("PATH", lab.path("")),
    )
    .wait()
    .says(1, &["[bmc-login-refused]"]);
    // The simulator refuses cipher suite 17 before it sees a login.
    let calls = lab.read("calls");
    assert_eq!(
        [" -C 17 ", " -C 3 ", "hunter2"].map(|part| calls.matches(part).count()),
        [1, 1, 0],
        "{calls}"
    );
}

#[test]
#[ignore = "needs IPMI_TOOLS"]
fn a_dead_master_with_only_ipmi_is_proved_fenced_and_replaced() {
    let lab = Lab::up(&[
        "--bmc=ipmi",
        "--scenario=assisted",
        "--workers=0",
        "--spares=1",
    ]);
    let inventory = lab.path("hosts.csv");
    assert_eq!(
        discover(&lab, "spare-1", None, &[]).json()["systems"][0]["serial"],
        lab.server("spare-1")["serial"]
    );
    scenario!(a_wrong_password_is_sent_once_and_in_no_argument(&lab));

    // Each master's BMC has another of the three byte orders.
    let planned = lab.run(&["onboard", "--dry-run", "--match", "--inventory", &inventory]);
    assert_eq!(
        planned.stdout.matches("proved by UUID").count(),
        3,
        "{planned:?}"
    );
    profile(&lab, "cu-master1", &["no-guid"]);
    lab.changes_nothing(
        &[
            "onboard",
            "--dry-run",
            "cu-master1",
            "--inventory",
            &inventory,
        ],
        0,
        &["proved by serial number"],
    );
    lab.run(&["onboard", "--yes", "--inventory", &inventory])
        .says(0, &[]);
    lab.changes_nothing(&["check"], 0, &[]);
    scenario!(without_ipmitool_the_preflight_says_so(&lab));

    let before = lab.before("cu-master2");
    lab.fault("kill", "cu-master2");
    for (other, flag) in [
        ("cu-master3", "--old-bmc"),
        ("cu-master3", "--bmc"),
        ("cu-master1", "--old-bmc"),
    ] {
        let password = lab.file("password", &lab.inventory(other, "bmc_password"));
        let flags = [
            ("address", lab.inventory(other, "bmc_address")),
            ("username", "root".into()),
            ("password-file", password),
        ]
        .map(|(name, value)| format!("{flag}-{name}={value}"));
        let command = [
            "cu-master2",
            "--yes",
            "--allow-ipmi",
            &flags[0],
            &flags[1],
            &flags[2],
        ];
        lab.changes_nothing(
            &command,
            3,
            &["[bmc-wrong-server]", &format!("belongs to {other}")],
        );
    }
    lab.run(&["cu-master2", "--yes"]).says(0, &["reports Off"]);
    lab.assert_master_replaced(&before, "cu-master2");
    assert_eq!(lab.power_calls(), ["cu-master2 IPMI ForceOff"]);
}

#[test]
#[ignore = "needs IPMI_TOOLS and SUSHY_EMULATOR"]
fn pyghmi_is_read_over_cipher_suite_17_with_no_guid_and_no_fru() {
    const SERVER: &str = "
import sys, pyghmi.ipmi.bmc as bmc
class Off(bmc.Bmc):
    def get_power_state(self): return 'off'
server = Off({'admin': 'example'}, port=int(sys.argv[1]), address='127.0.0.1')
print(flush=True)
server.listen()";
    let port = UdpSocket::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
        .to_string();
    let python =
        PathBuf::from(std::env::var_os("SUSHY_EMULATOR").unwrap()).with_file_name("python");
    let mut server = Command::new(python)
        .args(["-c", SERVER, &port])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    BufReader::new(server.stdout.take().unwrap()).lines().next();
    let variables = [
        ("PATH", &*program_path()),
        ("BMC_USERNAME", "admin"),
        ("BMC_PASSWORD", "example"),
    ];
    let ran = run(
        &[
            "discover",
            &format!("ipmi://127.0.0.1:{port}"),
            "-o",
            "json",
            "-v",
        ],
        &variables,
    );
    server.kill().and_then(|()| server.wait()).unwrap();
    let system = &ran.json()["systems"][0];
    assert_eq!(
        json!([system["powerState"], system["uuid"], system["serial"]]),
        json!(["Off", null, null])
    );
    assert_eq!(
        ran.stderr.matches(" bmc ipmitool ").count(),
        3,
        "{}",
        ran.stderr
    );
}

#[test]
fn suite_3_is_tried_after_any_failure_before_the_login() {
    let dir = tempfile::TempDir::new().unwrap();
    let (script, calls) = (dir.path().join("ipmitool"), dir.path().join("calls"));
    let text = format!(
        "#!/bin/sh\necho \"$*\" >>{}\ncase \"$*\" in *'-C 3 '*) echo 'RAKP 2 HMAC is invalid' >&2;; esac\necho 'Error: Unable to establish IPMI v2 / RMCP+ session' >&2; exit 1",
        calls.display()
    );
    std::fs::write(&script, text).unwrap();
    std::fs::set_permissions(&script, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let variables = [
        ("PATH", dir.path().to_str().unwrap()),
        ("BMC_USERNAME", "root"),
        ("BMC_PASSWORD", "wrong"),
    ];
    run(&["discover", "ipmi://127.0.0.1:1"], &variables).says(1, &["[bmc-login-refused]"]);
    assert_eq!(std::fs::read_to_string(calls).unwrap().lines().count(), 2);
}
