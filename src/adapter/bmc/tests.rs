//! What fencing relies on. Discovery is tested through the command line.

use std::thread;
use std::time::{Duration, Instant};

use super::servers::scripted::{Reply, Scripted, enclosure};
pub use super::servers::sushy::{PASSWORD, Sushy, UUIDS};
use super::*;
use crate::domain::bmc::identity::{Identity, prove};
use crate::model::Power;

const SLED: &str = "/redfish/v1/Systems/A";

fn client(address: &str) -> Bmc {
    let login = Login::new("admin", PASSWORD).unwrap();
    Bmc::new(&address.parse().unwrap(), login, &Trust::Insecure).unwrap()
}

#[tokio::test]
#[ignore = "needs SUSHY_EMULATOR"]
async fn fencing_powers_off_the_proved_system_of_sushy_tools_and_no_other() {
    let sushy = Sushy::start();
    let bmc = client(&sushy.address);
    let systems = bmc.identify().await.unwrap();
    let node = Identity {
        uuid: UUIDS[1].parse().ok(),
        ..Identity::default()
    };
    let (system, _) = prove(
        "node",
        &node,
        &[],
        &sushy.address.parse().unwrap(),
        &systems,
    )
    .unwrap();
    assert_eq!(system.status.power, Power::On);

    bmc.reset(&system.status, Reset::ForceOff).await.unwrap();
    let deadline = Instant::now() + Duration::from_secs(60);
    while bmc.status(&system.path).await.unwrap().power != Power::Off {
        assert!(Instant::now() < deadline, "the power stayed on");
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    let other = bmc
        .status(&format!("/redfish/v1/Systems/{}", UUIDS[0]))
        .await;
    assert_eq!(other.unwrap().power, Power::On);
}

#[tokio::test]
async fn a_power_request_keeps_its_body_over_a_redirect_and_is_never_retried() {
    let server = Scripted::start(|request| match request.method.as_str() {
        "GET" => enclosure(request),
        _ if request.path.ends_with('/') => Reply::status(503),
        _ => Reply::status(308).header("Location", &format!("{}/", request.path)),
    });
    let bmc = client(&server.address);
    let status = bmc.status(SLED).await.unwrap();
    assert!(
        bmc.reset(&status, Reset::ForceOff)
            .await
            .unwrap_err()
            .is_transient()
    );
    let posts = server
        .requests()
        .into_iter()
        .filter(|request| request.method == "POST");
    let bodies: Vec<_> = posts.map(|request| request.body).collect();
    assert_eq!(bodies, [r#"{"ResetType":"ForceOff"}"#; 2]);
}

#[tokio::test]
async fn after_one_refusal_no_clone_sends_again() {
    let server = Scripted::start(|_| Reply::status(401));
    let bmc = client(&server.address);
    let clone = bmc.at(None);
    let (first, second) = tokio::join!(bmc.status(SLED), clone.status(SLED));
    assert_eq!(
        [first, second],
        [Err(BmcError::LoginRefused), Err(BmcError::LoginRefused)]
    );
    assert_eq!(clone.discover().await, Err(BmcError::LoginRefused));
    assert_eq!(
        server
            .requests()
            .iter()
            .filter(|request| request.has_login)
            .count(),
        1
    );
}

#[tokio::test]
async fn a_dead_bmc_is_given_up_on_and_a_slow_one_is_not() {
    // The kernel drops connections to a socket whose queue is full.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let listener = socket.listen(0).unwrap();
    let address = listener.local_addr().unwrap();
    let _queued = [(); 2]
        .map(|()| std::net::TcpStream::connect_timeout(&address, Duration::from_millis(200)));
    let slow = Scripted::start(move |request| {
        thread::sleep(Duration::from_secs(if request.has_login { 10 } else { 0 }));
        enclosure(request)
    });
    let (dead, slow) = (client(&address.to_string()), client(&slow.address));
    let (status, systems, patient) =
        tokio::join!(dead.status(SLED), dead.discover(), slow.status(SLED));
    assert_eq!(status, Err(BmcError::Silent(8)));
    assert_eq!(systems, Err(BmcError::Silent(8)));
    assert_eq!(patient.unwrap().power, Power::On);
}

#[tokio::test]
async fn the_sleds_of_an_enclosure_share_one_login_attempt() {
    let server = Scripted::start(|request| {
        if request.has_login {
            Reply::status(401)
        } else {
            enclosure(request)
        }
    });
    let login = Login::new("admin", "wrong").unwrap();
    let sled = |id| {
        format!("redfish://{}/redfish/v1/Systems/{id}", server.address)
            .parse()
            .unwrap()
    };
    let addresses = ["A", "B"].map(sled);
    let questions = addresses.each_ref().map(|address| survey::Question {
        address,
        login: &login,
        trust: Trust::Insecure,
    });
    assert_eq!(
        survey::survey(&questions, 8).await,
        [Err(BmcError::LoginRefused), Err(BmcError::LoginRefused)]
    );
    assert_eq!(
        server
            .requests()
            .iter()
            .filter(|request| request.has_login)
            .count(),
        1
    );
}

const SESSIONS: &str = r#"{"Links": {"Sessions": {"@odata.id": "/redfish/v1/Sessions"}}}"#;

#[tokio::test]
async fn a_session_login_answered_with_400_is_a_refusal() {
    let server =
        Scripted::start(
            |request| match (request.method.as_str(), request.path.as_str()) {
                ("POST", _) => Reply::status(400),
                (_, SLED) => Reply::status(401),
                _ => Reply::ok(SESSIONS),
            },
        );
    let bmc = client(&server.address);
    for _ in 0..2 {
        assert_eq!(bmc.status(SLED).await, Err(BmcError::LoginRefused));
    }
    let sent = server.requests();
    let logins = sent
        .iter()
        .filter(|request| request.has_login || request.method == "POST");
    assert_eq!(logins.count(), 1);
}

#[tokio::test]
async fn a_passing_error_does_not_decide_how_to_log_in() {
    let has_failed = std::sync::atomic::AtomicBool::new(false);
    let server =
        Scripted::start(
            move |request| match (request.method.as_str(), request.path.as_str()) {
                ("POST", _) => Reply::status(401),
                (_, SLED) if !has_failed.swap(true, std::sync::atomic::Ordering::SeqCst) => {
                    Reply::status(502)
                }
                (_, SLED) => Reply::status(401),
                _ => Reply::ok(SESSIONS),
            },
        );
    let bmc = client(&server.address);
    for _ in 0..2 {
        assert!(bmc.status(SLED).await.is_err());
    }
    let sent = server.requests();
    assert!(sent.iter().any(|request| request.method == "POST"));
    assert!(!sent.iter().any(|request| request.has_login));
}

#[tokio::test]
async fn a_log_that_cannot_be_read_does_not_hide_a_failed_part() {
    let server = Scripted::start(|request| match request.path.as_str() {
        SLED => Reply::ok(serde_json::json!({
            "UUID": UUIDS[0],
            "PowerState": "On",
            "Actions": {"#ComputerSystem.Reset": {"target": "/redfish/v1/reset"}},
            "MemorySummary": {"Status": {"Health": "Critical"}},
            "LogServices": {"@odata.id": "/redfish/v1/logs"},
        })),
        "/redfish/v1/logs" => Reply::ok("not JSON"),
        _ => enclosure(request),
    });
    let address = format!("redfish://{}{SLED}", server.address);
    let system = client(&address).discover().await.unwrap().remove(0);
    assert_eq!(system.health.failed_parts.len(), 1, "{system:?}");
    assert!(
        system.gaps.iter().any(|gap| gap.starts_with("log: ")),
        "{system:?}"
    );
}
