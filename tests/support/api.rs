//! kubectl's `get`, `patch` and `apply` over one open connection. Starting kubectl for each would
//! take a good part of the suite's processor time.

use std::sync::Mutex;
use std::time::Duration;

use kube::config::{KubeConfigOptions, Kubeconfig};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

use super::eventually;

const DISCOVERY: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

#[derive(Clone)]
struct Resource {
    names: Vec<String>,
    root: String,
    namespaced: bool,
}

impl Resource {
    fn path(&self, namespace: Option<&str>) -> String {
        let within = namespace
            .filter(|_| self.namespaced)
            .map(|name| format!("/namespaces/{name}"));
        format!(
            "{}{}/{}",
            self.root,
            within.unwrap_or_default(),
            self.names[0]
        )
    }
}

/// What kubectl's arguments pick.
#[derive(Default)]
struct Selection<'a> {
    namespace: Option<&'a str>,
    query: String,
    kinds: &'a str,
    names: Vec<&'a str>,
    subresource: Option<&'a str>,
    manager: Option<&'a str>,
}

impl<'a> Selection<'a> {
    fn of(args: &[&'a str]) -> Self {
        let mut chosen = Self {
            namespace: Some("default"),
            ..Self::default()
        };
        let mut args = args
            .iter()
            .flat_map(|arg| arg.splitn(if arg.starts_with("--") { 2 } else { 1 }, '='));
        while let Some(arg) = args.next() {
            let mut select = |by| {
                let value = utf8_percent_encode(args.next().unwrap(), NON_ALPHANUMERIC);
                chosen.query += &format!("{by}={value}&")
            };
            match arg {
                "-l" | "--selector" => select("labelSelector"),
                "--field-selector" => select("fieldSelector"),
                "-n" | "--namespace" => chosen.namespace = args.next(),
                "-A" | "--all-namespaces" => chosen.namespace = None,
                "--subresource" => chosen.subresource = args.next(),
                "--field-manager" => chosen.manager = args.next(),
                flag if flag.starts_with('-') => panic!("{flag} is not understood here"),
                word => chosen.names.extend(word.split('/')),
            }
        }
        chosen.kinds = chosen.names.remove(0);
        chosen
    }
}

pub struct Api {
    client: kube::Client,
    runtime: Runtime,
    resources: Mutex<Vec<Resource>>,
}

fn each<'a>(value: &'a Value, key: &str) -> std::slice::Iter<'a, Value> {
    value[key].as_array().map_or(&[][..], Vec::as_slice).iter()
}

impl Api {
    pub fn new(kubeconfig: &str) -> Self {
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let client = runtime.block_on(async {
            let (file, options) = (
                Kubeconfig::read_from(kubeconfig).unwrap(),
                KubeConfigOptions::default(),
            );
            let mut config = kube::Config::from_custom_kubeconfig(file, &options)
                .await
                .unwrap();
            config.proxy_url = None;
            config.try_into().unwrap()
        });
        Self {
            client,
            runtime,
            resources: Mutex::default(),
        }
    }

    /// `None` for no answer in time.
    fn send(&self, request: http::Request<Vec<u8>>, seconds: u64) -> Option<kube::Result<Value>> {
        let limit = Duration::from_secs(seconds);
        let reply = async { tokio::time::timeout(limit, self.client.request(request)).await };
        self.runtime.block_on(reply).ok()
    }

    /// Null for an object that does not exist, and `None` for no answer.
    fn fetch(&self, path: &str, accept: &str) -> Option<Value> {
        let request = http::Request::get(path).header("accept", accept);
        match self.send(request.body(Vec::new()).unwrap(), 20)? {
            Err(kube::Error::Api(status)) if status.reason == "NotFound" => Some(Value::Null),
            reply => reply.ok(),
        }
    }

    #[track_caller]
    fn write(&self, path: &str, format: &str, body: &Value) {
        let request = http::Request::patch(path).header("content-type", format);
        let reply = self.send(request.body(body.to_string().into()).unwrap(), 60);
        assert!(matches!(reply, Some(Ok(_))), "{path} {body}: {reply:?}");
    }

    fn resource(&self, name: &str) -> Option<Resource> {
        let mut known = self.resources.lock().unwrap();
        let is_it = |resource: &Resource| resource.names.iter().any(|own| own == name);
        if !known.iter().any(is_it) {
            known.clear();
            let lists = [
                self.fetch("/api", DISCOVERY)?,
                self.fetch("/apis", DISCOVERY)?,
            ];
            for group in lists.iter().flat_map(|list| each(list, "items")) {
                let text = |value: &Value| value.as_str().unwrap_or_default().to_string();
                let domain = text(&group["metadata"]["name"]);
                for version in each(group, "versions") {
                    let root = format!("/apis/{domain}/{}", text(&version["version"]))
                        .replace("/apis//", "/api/");
                    known.extend(each(version, "resources").map(|resource| {
                        let own = [&resource["resource"], &resource["singularResource"]];
                        let names = own
                            .into_iter()
                            .chain(each(resource, "shortNames"))
                            .map(text);
                        Resource {
                            names: names
                                .flat_map(|name| [name.clone(), format!("{name}.{domain}")])
                                .collect(),
                            root: root.clone(),
                            namespaced: resource["scope"] == "Namespaced",
                        }
                    }));
                }
            }
        }
        known.iter().find(|resource| is_it(resource)).cloned()
    }

    #[track_caller]
    fn served(&self, kind: &str) -> Resource {
        eventually(&format!("the kind {kind}"), || self.resource(kind))
    }

    /// Sends a merge patch to the one object that kubectl's arguments name.
    #[track_caller]
    pub fn patch(&self, args: &[&str], patch: &Value) {
        let chosen = Selection::of(args);
        assert_eq!(chosen.names.len(), 1, "{args:?}");
        let all = self.served(chosen.kinds).path(chosen.namespace);
        let parts = [&all, chosen.names[0]]
            .into_iter()
            .chain(chosen.subresource);
        let manager = chosen.manager.unwrap_or("kubectl-patch");
        let path = Vec::from_iter(parts).join("/") + "?fieldManager=" + manager;
        self.write(&path, "application/merge-patch+json", patch);
    }

    /// `kubectl apply --server-side --force-conflicts`.
    #[track_caller]
    pub fn apply(&self, object: &Value) {
        let text = |pointer| object.pointer(pointer).and_then(Value::as_str);
        let group = text("/apiVersion").unwrap().split_once('/').unzip().0;
        let kind = format!("{}.{}", text("/kind").unwrap(), group.unwrap_or_default());
        let namespace = text("/metadata/namespace").or(Some("default"));
        let path = format!(
            "{}/{}?fieldManager=kubectl&force=true",
            self.served(&kind.to_lowercase()).path(namespace),
            text("/metadata/name").unwrap()
        );
        self.write(&path, "application/apply-patch+yaml", object);
    }

    /// Takes kubectl's arguments.
    pub fn get(&self, args: &[&str]) -> Option<Value> {
        let Selection {
            namespace,
            query,
            kinds,
            names,
            ..
        } = Selection::of(args);
        let mut items = Vec::new();
        for kind in kinds.split(',') {
            let path = self.resource(kind)?.path(namespace);
            if names.is_empty() {
                let list = self.fetch(&format!("{path}?{query}"), "application/json")?;
                items.extend(list.get("items")?.as_array()?.iter().cloned());
            }
            for name in &names {
                let found = self.fetch(&format!("{path}/{name}"), "application/json")?;
                items.extend(Some(found).filter(|found| !found.is_null()));
            }
        }
        for item in &mut items {
            item["metadata"].as_object_mut()?.remove("managedFields");
        }
        Some(match names[..] {
            [_] => items.pop().unwrap_or_default(),
            _ => json!({"items": items}),
        })
    }
}
