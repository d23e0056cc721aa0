//! The API client, against a server on loopback that answers as each test says.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::api_error::ApiError;
use super::cluster::Cluster;
use super::kubeconfig::Source;
use crate::journal::{Store, Stored};
use crate::model::{Fact, Kind, Meta, Time};

#[derive(Clone, Debug)]
struct Asked {
    line: String,
    login: String,
    body: String,
}

struct Scripted {
    cluster: Cluster,
    asked: Arc<Mutex<Vec<Asked>>>,
    _dir: TempDir,
}

fn reply(code: u16, body: Value) -> Response {
    (StatusCode::from_u16(code).unwrap(), body.to_string()).into_response()
}

/// `user` makes the kubeconfig's user, and may keep files in the folder that it is given.
async fn serve(
    user: impl FnOnce(&std::path::Path) -> Value,
    answer: impl Fn(&Asked, usize) -> Response + Clone + Send + Sync + 'static,
) -> Scripted {
    let (dir, asked) = (TempDir::new().unwrap(), Arc::new(Mutex::new(Vec::new())));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let config = json!({
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": {
            "server": format!("http://{}", listener.local_addr().unwrap()), "insecure-skip-tls-verify": true,
        }}],
        "users": [{"name": "test", "user": user(dir.path())}],
    });
    let log = asked.clone();
    let handle = async move |head: http::request::Parts, body: String| {
        let login = head
            .headers
            .get("authorization")
            .map(|value| value.to_str().unwrap().into());
        let one = Asked {
            line: format!("{} {}", head.method, head.uri.path()),
            login: login.unwrap_or_default(),
            body,
        };
        let mut log = log.lock().unwrap();
        log.push(one.clone());
        answer(&one, log.len())
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(handle)).into_future());
    let path = dir.path().join("kubeconfig");
    std::fs::write(&path, config.to_string()).unwrap();
    let source = Source {
        kubeconfig: Some(path),
        ..Source::default()
    };
    Scripted {
        cluster: Cluster::open(source).await.unwrap(),
        asked,
        _dir: dir,
    }
}

fn token(_: &std::path::Path) -> Value {
    json!({"token": "example"})
}

fn empty(_: &Asked, _: usize) -> Response {
    reply(200, json!({}))
}

/// A credential plugin whose token is due for renewal at once. `renewal` is its second run.
fn plugin(renewal: &'static str) -> impl FnOnce(&std::path::Path) -> Value {
    move |dir| {
        let version = "client.authentication.k8s.io/v1";
        let credential = |seconds| {
            json!({
            "apiVersion": version, "kind": "ExecCredential",
            "status": {"token": "hunter2", "expirationTimestamp": Time(super::process::now().0 + seconds)},
        }).to_string()
        };
        let script = format!(r#"if [ -e "$0" ]; then {renewal}; else : >"$0"; echo "$DUE"; fi"#);
        json!({"exec": {
            "apiVersion": version, "interactiveMode": "Never", "command": "/bin/sh",
            "args": ["-c", script, dir.join("has-run")],
            "env": [{"name": "DUE", "value": credential(1)}, {"name": "FRESH", "value": credential(3600)}],
        }})
    }
}

#[tokio::test]
async fn the_time_is_the_api_servers() {
    let dated = |_: &Asked, _| ([("date", "Fri, 15 Jan 2027 08:00:00 GMT")], "{}").into_response();
    let api = serve(token, dated).await;
    api.cluster.raw("/version").await.unwrap();
    assert!(
        (api.cluster.now().0 - 1_800_000_000).abs() < 5,
        "{}",
        api.cluster.now()
    );
}

#[tokio::test]
async fn a_throttled_read_waits_as_it_is_told_and_at_most_ten_times() {
    let throttled =
        |seconds| (StatusCode::TOO_MANY_REQUESTS, [("retry-after", seconds)]).into_response();
    let once = serve(token, move |asked, count| {
        if count == 1 {
            throttled("1")
        } else {
            empty(asked, count)
        }
    })
    .await;
    let started = Instant::now();
    once.cluster.raw("/version").await.unwrap();
    assert!(started.elapsed() >= Duration::from_secs(1));

    let always = serve(token, move |_, _| throttled("0")).await;
    assert!(matches!(
        always.cluster.raw("/version").await,
        Err(ApiError::Throttled(_))
    ));
    assert_eq!(always.asked.lock().unwrap().len(), 11);
}

#[tokio::test]
async fn a_token_files_final_newline_is_not_sent() {
    let file = |dir: &std::path::Path| {
        std::fs::write(dir.join("token"), "example\n").unwrap();
        json!({"tokenFile": dir.join("token")})
    };
    let api = serve(file, empty).await;
    api.cluster.raw("/version").await.unwrap();
    assert_eq!(api.asked.lock().unwrap()[0].login, "Bearer example");
}

#[tokio::test]
async fn a_plugin_that_fails_to_renew_is_a_refused_login_and_is_not_quoted() {
    let api = serve(plugin(r#"echo "$FRESH"; exit 1"#), empty).await;
    let error = api.cluster.raw("/version").await.unwrap_err();
    assert!(
        matches!(error, ApiError::Unauthorized) && api.cluster.login_refused(),
        "{error}"
    );
}

#[tokio::test]
async fn a_plugin_may_take_longer_than_a_read() {
    let api = serve(plugin(r#"sleep 8.5; echo "$FRESH""#), empty).await;
    api.cluster.raw("/version").await.unwrap();
}

#[tokio::test]
async fn an_object_that_does_not_parse_is_unknown_by_name() {
    let node = json!({"metadata": {"name": "odd"}, "spec": {"taints": "none"}});
    let api = serve(token, move |_, _| reply(200, json!({"items": [node]}))).await;
    let Fact::Unknown(why) = api.cluster.nodes().await else {
        panic!("it was read")
    };
    assert!(
        why.contains("Node odd") && why.contains("spec.taints"),
        "{why}"
    );
}

#[tokio::test]
async fn of_forbidden_evictions_only_that_in_a_terminating_namespace_is_tried_again() {
    for (reason, is_final) in [("NamespaceTerminating", false), ("Policy", true)] {
        let status = json!({"kind": "Status", "status": "Failure", "code": 403, "details": {"causes": [{"reason": reason}]}});
        let api = serve(token, move |_, _| reply(403, status.clone())).await;
        let pod = Meta {
            namespace: "shop".into(),
            name: "web".into(),
            ..Meta::default()
        };
        let error = api
            .cluster
            .evict(&pod.target(Kind::Pod), None)
            .await
            .unwrap_err();
        assert_eq!(error.is_final(), is_final, "{error:?}");
    }
}

#[tokio::test]
async fn closing_a_run_leaves_the_credentials_of_the_next_in_its_slot() {
    let text = include_str!("../../fixtures/journals/v1-dead-master.json");
    let journal = crate::journal::format::read(text).unwrap();
    let secret = |name: &str, created: i64| {
        json!({"metadata": {
            "name": format!("replace-node-{name}"), "namespace": "ns", "uid": format!("uid-{created}"),
            "creationTimestamp": Time(created), "annotations": {crate::journal::RECORD: journal.plan.slot},
        }})
    };
    let secrets = json!({"items": [secret(journal.plan.run.as_str(), 1001), secret("next", 2000)]});
    let answer = move |asked: &Asked, _| {
        reply(
            200,
            if asked.line.ends_with("/secrets") {
                secrets.clone()
            } else {
                json!({"items": []})
            },
        )
    };
    let api = serve(token, answer).await;
    let object = Meta {
        namespace: "ns".into(),
        name: "slot".into(),
        ..Meta::default()
    }
    .target(Kind::ConfigMap);
    let over = Stored {
        written: None,
        journal,
        object,
        version: String::new(),
        created: Time(1000),
    };
    Store(api.cluster).close(&over).await.unwrap();
    let asked = api.asked.lock().unwrap();
    let deleted: Vec<_> = asked
        .iter()
        .filter(|one| one.line.starts_with("DELETE") && one.line.contains("/secrets/"))
        .collect();
    assert!(
        matches!(deleted[..], [only] if only.body.contains("uid-1001")),
        "{deleted:?}"
    );
}
