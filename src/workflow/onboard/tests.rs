use serde_json::json;

use super::*;
use crate::domain::host::registration::{SecretVersion, stored_login};
use crate::domain::objects::kubernetes::node;
use crate::model::SystemStatus;
use crate::model_check::fixture::profile;

const UUID: &str = "00112233-4455-6677-8899-aabbccddeeff";
const ADDRESS: &str = "redfish-virtualmedia://bmc-a/redfish/v1/Systems/1";

/// An unmanaged host `a` with its node and its BMC, beside a host `b`.
struct World {
    hosts: [Value; 2],
    secrets: Vec<Value>,
    version: Version,
    given: &'static str,
    allow_ipmi: bool,
    answers: bool,
    registers: bool,
    power: Power,
}

fn login(password: &str) -> Login {
    Login::new("admin", password).unwrap()
}

fn version(version: &str) -> Value {
    json!({"credentials": {"name": "a-bmc-secret"}, "credentialsVersion": version})
}

impl World {
    fn new() -> Self {
        let host = |name: &str| {
            json!({
                "metadata": {"name": name},
                "spec": {"online": true, "externallyProvisioned": true, "bootMACAddress": format!("00:00:5e:00:53:0{name}")},
                "status": {"provisioning": {"state": "unmanaged"}},
            })
        };
        Self {
            hosts: [host("a"), host("b")],
            secrets: Vec::new(),
            version: Version::NEWEST,
            given: "bmc-a",
            allow_ipmi: false,
            answers: true,
            registers: false,
            power: Power::On,
        }
    }

    fn onboarded(password: &str) -> Self {
        let mut world = Self::new();
        let mut secret = bmc_secret("a-bmc-secret", HOSTS_NAMESPACE, &login(password));
        secret["metadata"]["resourceVersion"] = json!("7");
        world.secrets.push(secret);
        world.hosts[0]["spec"]["bmc"] =
            json!({"address": format!("{ADDRESS}/"), "credentialsName": "a-bmc-secret"});
        world.hosts[0]["status"] = json!({"provisioning": {"state": "externally provisioned"}, "goodCredentials": version("7")});
        world
    }

    fn fleet(&self) -> Fleet {
        let nodes = [node(&json!({
            "metadata": {"name": "a", "annotations": {"k8s.ovn.org/l3-gateway-config": r#"{"default": {"mac-address": "00:00:5e:00:53:77"}}"#}},
            "status": {"nodeInfo": {"systemUUID": UUID}, "conditions": [{"type": "Ready", "status": "True"}]},
        })).unwrap()];
        let hosts = self.hosts.iter().map(registration).collect();
        Fleet::new(
            hosts,
            &nodes,
            self.secrets.iter().map(stored_login).collect(),
            &Profile {
                provisioning_network: Some(true),
                ..profile(self.version)
            },
            self.registers,
        )
    }

    fn plan(&self) -> Result<Change, Vec<Code>> {
        let system = System {
            path: "/redfish/v1/Systems/1".into(),
            status: SystemStatus {
                uuid: UUID.parse().ok(),
                power: self.power,
                reset_target: Some("/reset".into()),
                serial: None,
            },
            virtual_media: Some(true),
            ..System::default()
        };
        let fleet = self.fleet();
        let subject = fleet.find("a").unwrap();
        let bmc = fleet
            .address(subject, Some(&self.given.parse().unwrap()))
            .map_err(|finding| vec![finding.code])?;
        let access = Access {
            bmc,
            login: login("new"),
            insecure: false,
        };
        let planned = fleet.plan(
            subject,
            &access,
            Some(system).filter(|_| self.answers).as_slice(),
            None,
            self.allow_ipmi,
        );
        planned.map_err(|findings| findings.iter().map(|finding| finding.code).collect())
    }
}

#[test]
fn an_unmanaged_host_gets_a_secret_and_a_full_address() {
    let change = World::new().plan().unwrap();
    assert_eq!(change.secret_write, Some(SecretWrite::Create));
    assert_eq!(change.patch.unwrap()["spec"]["bmc"]["address"], ADDRESS);
}

#[test]
fn a_spec_that_would_move_the_power_is_refused() {
    for (section, field, value) in [
        ("spec", "online", json!(false)),
        ("spec", "externallyProvisioned", json!(false)),
        (
            "metadata",
            "annotations",
            json!({"reboot.metal3.io/fence": ""}),
        ),
        (
            "metadata",
            "deletionTimestamp",
            json!("2024-01-01T00:00:00Z"),
        ),
    ] {
        let mut world = World::new();
        let (fleet, patch) = (world.fleet(), world.plan().unwrap().patch.unwrap());
        world.hosts[0][section][field] = value;
        assert_eq!(world.plan().unwrap_err(), [Code::HostUnsafe], "{field}");
        let late = guarded_patch(&fleet.subjects[0], &patch, &registration(&world.hosts[0]));
        assert!(late.is_err(), "{field}, set after the plan was made");
    }
}

#[test]
fn a_changed_password_touches_only_the_secret() {
    assert!(World::onboarded("new").plan().unwrap().settled);
    let change = World::onboarded("old").plan().unwrap();
    assert_eq!(
        (change.secret_write, change.patch),
        (Some(SecretWrite::Update), None)
    );
}

#[test]
fn an_address_changes_only_while_registering_and_from_4_16() {
    let mut world = World::onboarded("new");
    world.given = "bmc-other";
    assert_eq!(world.plan().unwrap_err(), [Code::BmcAddressLocked]);
    world.hosts[0]["status"]["provisioning"]["state"] = json!("registering");
    assert_eq!(world.plan().unwrap().address.authority(), "bmc-other");
    world.version = Version(4, 15);
    assert_eq!(world.plan().unwrap_err(), [Code::BmcAddressLocked]);
}

#[test]
fn a_secret_that_another_host_uses_is_never_overwritten() {
    let mut world = World::onboarded("old");
    world.hosts[1]["spec"]["bmc"] = json!({"credentialsName": "a-bmc-secret"});
    assert_eq!(world.plan().unwrap_err(), [Code::NameTaken]);

    world.secrets[0]["metadata"]["name"] = json!("b-bmc-secret");
    for host in &mut world.hosts {
        host["spec"]["bmc"]["credentialsName"] = json!("b-bmc-secret");
    }
    let change = world.plan().unwrap();
    assert_eq!(change.secret_write, Some(SecretWrite::Create));
    let bmc = json!({"credentialsName": "a-bmc-secret", "disableCertificateVerification": false});
    assert_eq!(change.patch.unwrap()["spec"]["bmc"], bmc);
}

#[test]
fn ipmi_that_proves_nothing_needs_the_flag_and_an_address_that_no_other_host_has() {
    let mut world = World {
        given: "ipmi://bmc-a",
        ..World::new()
    };
    assert!(world.plan().unwrap().proof.is_some());
    world.answers = false;
    assert_eq!(world.plan().unwrap_err(), [Code::BmcIpmi]);
    world.allow_ipmi = true;
    assert_eq!(world.plan().unwrap().proof, None);
    world.hosts[1]["spec"]["bmc"] = json!({"address": "BMC-A"});
    assert!(world.plan().unwrap_err().contains(&Code::BmcWrongServer));
}

#[test]
fn a_bmc_that_says_off_is_not_that_of_a_ready_node() {
    let world = World {
        power: Power::Off,
        ..World::new()
    };
    assert_eq!(world.plan().unwrap_err(), [Code::BmcUnproven]);
}

#[test]
fn only_the_present_login_ends_the_wait() {
    let secret = SecretVersion {
        name: "a-bmc-secret".into(),
        version: "8".into(),
    };
    let mut host = World::onboarded("new").hosts[0].clone();
    host["status"]["operationalStatus"] = json!("OK");
    assert!(
        !is_done(&registration(&host), &secret),
        "the old login was the good one"
    );
    host["status"]["goodCredentials"] = version("8");
    assert!(is_done(&registration(&host), &secret));
    host["status"]["provisioning"]["state"] = json!("registering");
    assert!(!is_done(&registration(&host), &secret));

    host["status"] = json!({"errorType": "registration error", "errorCount": 2, "triedCredentials": version("8")});
    assert!(has_failed(&registration(&host), &secret, 1));
    assert!(
        !has_failed(&registration(&host), &secret, 2),
        "that error was there before"
    );
}

fn registration(host: &Value) -> Registration {
    crate::domain::host::registration::registration(host).unwrap()
}

#[test]
fn a_node_with_no_host_gets_one_that_metal3_neither_inspects_nor_powers_off() {
    let mut world = World::new();
    world.hosts[0]["metadata"]["name"] = json!("c");
    assert!(world.fleet().find("a").is_none());
    world.registers = true;
    let spec = &world.plan().unwrap().whole_host().unwrap()["spec"];
    assert_eq!(
        (&spec["externallyProvisioned"], &spec["online"]),
        (&json!(true), &json!(true))
    );
    assert_eq!(
        (&spec["bootMACAddress"], &spec["bmc"]["address"]),
        (&json!("00:00:5e:00:53:77"), &json!(ADDRESS))
    );
    world.answers = false;
    assert_eq!(world.plan().unwrap_err(), [Code::BmcUnproven]);
}

#[test]
fn metal3_is_not_turned_on_where_it_could_not_work() {
    let blocks = |change: fn(&mut Profile)| {
        let mut own = Profile {
            platform: "None".into(),
            ..profile(Version::NEWEST)
        };
        change(&mut own);
        enable::findings(&own, &[]).iter().any(Finding::blocks)
    };
    assert!(!blocks(|_| {}));
    assert!(blocks(|own| own.platform = "External".into()));
    assert!(blocks(|own| own.identity.version = Version(4, 9)));
    assert!(blocks(|own| own
        .missing_capabilities
        .push("baremetal".into())));
}

#[test]
fn a_host_is_in_pair_is_never_handed_to_metal3() {
    let world = World::new();
    let master =
        node(&json!({"metadata": {"name": "a", "labels": {"node-role.kubernetes.io/master": ""}}}))
            .unwrap();
    let pair = Profile {
        topology: "DualReplica".into(),
        ..profile(Version::NEWEST)
    };
    let fleet = Fleet::new(
        world.hosts.iter().map(registration).collect(),
        &[master],
        Vec::new(),
        &pair,
        false,
    );
    let found = |name| hazards(&fleet.find(name).unwrap().registration, true);
    assert!(found("a")[0].evidence.contains("Pacemaker") && found("b").is_empty());
}
