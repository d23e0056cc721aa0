//! The server and the customised image, with the real coreos-installer.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use serde_json::json;
use tempfile::TempDir;

use super::base::describe;
use super::image::{Contents, Image};
use super::serve::{Served, listen};
use crate::adapter::bmc::Bmc;
use crate::adapter::bmc::tests::{PASSWORD, Sushy, UUIDS};
use crate::model::{Disk, Fact, GoAhead, Login, Trust};

fn contents() -> Contents {
    let nmstate = "interfaces: [{name: b0, type: bond, link-aggregation: {mode: 802.3ad, port: [e1, e2], options: {miimon: 100, lacp_rate: fast}}}]";
    Contents {
        device: "/dev/disk/by-path/pci-1".into(),
        ignition: json!({"ignition": {"version": "3.2.0"}}).to_string(),
        nmstate: Some(nmstate.into()),
        scripts: ["exit 1".into(), "true".into()],
    }
}

fn image(folder: &TempDir) -> (Image, PathBuf) {
    let packed =
        std::env::var("REPLACE_NODE_UPSTREAM").unwrap() + "/iso/embed-areas-2023-07.x86_64.iso.xz";
    let path = folder.path().join("live.iso");
    std::fs::write(
        &path,
        Command::new("xz")
            .args(["-dc", &packed])
            .output()
            .unwrap()
            .stdout,
    )
    .unwrap();
    (
        Image::make(&path, &describe(&path).unwrap().sha256, &contents()).unwrap(),
        path,
    )
}

/// Gives the URL of the server too.
async fn serve(image: Image) -> (Served, String) {
    let listener = listen(
        "127.0.0.1".parse().ok(),
        None,
        &"127.0.0.1".parse().unwrap(),
    )
    .await
    .unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let expected = ("id".into(), UUIDS[0].parse().unwrap());
    (
        Served::start(
            listener,
            Arc::new(image),
            (Some("/t.iso"), "/t/report"),
            expected,
            false,
        ),
        url,
    )
}

fn client() -> reqwest::Client {
    reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .build()
        .unwrap()
}

#[test]
#[ignore = "needs REPLACE_NODE_UPSTREAM"]
fn the_same_inputs_give_the_same_bytes_and_another_file_is_refused() {
    let folder = TempDir::new().unwrap();
    let (first, path) = image(&folder);
    assert!((0..5).all(|_| image(&folder).0.digest() == first.digest()));
    assert!(
        Image::make(&path, &"0".repeat(64), &contents())
            .is_err_and(|why| why.contains("not the file"))
    );
}

#[tokio::test]
#[ignore = "needs REPLACE_NODE_UPSTREAM"]
async fn every_range_is_a_part_of_the_customised_iso() {
    let folder = TempDir::new().unwrap();
    let (image, saved) = (image(&folder).0, folder.path().join("saved.iso"));
    image.save(&saved).unwrap();
    let shown = Command::new("coreos-installer")
        .args(["iso", "ignition", "show"])
        .arg(&saved)
        .output()
        .unwrap();
    assert!(
        String::from_utf8(shown.stdout)
            .unwrap()
            .contains("pre-install-replace-node.service")
    );
    let (whole, (_served, url)) = (std::fs::read(saved).unwrap(), serve(image).await);
    let (length, get) = (whole.len(), |range: &str| {
        client()
            .get(format!("{url}/t.iso"))
            .header("range", range)
            .send()
    });
    for (range, part) in [
        ("0-0", 0..1),
        ("139000-600000", 139_000..600_001),
        ("1048000-", 1_048_000..length),
        ("-5", length - 5..length),
        ("5-99999999", 5..length),
    ] {
        let reply = get(&format!("bytes={range}")).await.unwrap();
        assert_eq!(
            reply.headers()["content-range"],
            format!("bytes {}-{}/{length}", part.start, part.end - 1)
        );
        assert!(
            reply.status() == 206 && reply.bytes().await.unwrap() == whole[part],
            "{range}"
        );
    }
    assert_eq!(
        get(&format!("bytes={length}-")).await.unwrap().status(),
        416
    );
    assert!(get("rows=1").await.unwrap().bytes().await.unwrap() == whole);
    let head = client().head(format!("{url}/t.iso")).send().await.unwrap();
    assert_eq!(head.headers()["content-length"], length.to_string());
    assert_eq!(
        client()
            .get(format!("{url}/other.iso"))
            .send()
            .await
            .unwrap()
            .status(),
        404
    );
}

#[tokio::test]
#[ignore = "needs REPLACE_NODE_UPSTREAM"]
async fn a_go_ahead_is_given_once_and_only_to_its_own_boot_server_and_iso() {
    let (served, url) = serve(image(&TempDir::new().unwrap()).0).await;
    let ask = async |uuid: &str, image: &str, boot: &str| {
        let report = json!({"stage": "waiting", "uuid": uuid, "image": image, "boot": boot});
        client()
            .post(format!("{url}/t/report"))
            .json(&report)
            .send()
            .await
            .unwrap()
            .text()
            .await
            .unwrap()
    };
    let disk = Disk {
        name: Some("/dev/sdb".into()),
        serial: Some("S 1".into()),
        ..Disk::default()
    };
    let given = GoAhead {
        boot: "first".into(),
        disk,
        addresses: Vec::new(),
        macs: Vec::new(),
    };
    served.allow(&given);
    assert_eq!(
        [
            ask(UUIDS[1], "id", "first").await,
            ask(UUIDS[0], "older", "first").await
        ],
        ["wait\n"; 2]
    );
    assert_eq!(
        (served.live_system(), served.stray().as_deref()),
        (Fact::Absent, Some(UUIDS[1]))
    );
    assert_eq!(ask(UUIDS[0], "id", "second").await, "wait\n");
    // It has lapsed meanwhile.
    assert_eq!(ask(UUIDS[0], "id", "first").await, "wait\n");
    served.allow(&given);
    assert_eq!(
        [
            ask(UUIDS[0], "id", "first").await,
            ask(UUIDS[0], "id", "first").await
        ],
        ["go /dev/sdb S 1\n", "wait\n"]
    );
}

#[tokio::test]
#[ignore = "needs REPLACE_NODE_UPSTREAM and SUSHY_EMULATOR"]
async fn sushy_tools_takes_the_iso_boots_from_it_and_gives_it_back() {
    let (sushy, (served, url)) = (
        Sushy::start(),
        serve(image(&TempDir::new().unwrap()).0).await,
    );
    let bmc = Bmc::new(
        &sushy.address.parse().unwrap(),
        Login::new("admin", PASSWORD).unwrap(),
        &Trust::Insecure,
    )
    .unwrap();
    let system = &format!("/redfish/v1/Systems/{}", UUIDS[0]);
    let held = async |system: &str| {
        Vec::from_iter(
            bmc.virtual_cds(system, None, |_| false)
                .await
                .unwrap()
                .1
                .iter()
                .flat_map(|slot| slot.file_name()),
        )
    };
    assert!(
        bmc.insert(system, &format!("{url}/missing.iso"))
            .await
            .is_err()
    );
    bmc.insert(system, &format!("{url}/t.iso")).await.unwrap();
    assert!(served.was_read());
    assert_eq!(held(system).await, ["t.iso"]);
    assert!(
        held(&format!("/redfish/v1/Systems/{}", UUIDS[1]))
            .await
            .is_empty()
    );
    bmc.boot_from_cd(system).await.unwrap();
    bmc.eject(system, |image| image.ends_with("other.iso"))
        .await
        .unwrap();
    assert_eq!(held(system).await, ["t.iso"]);
    bmc.eject(system, |image| image.ends_with("/t.iso"))
        .await
        .unwrap();
    assert!(held(system).await.is_empty());
}
