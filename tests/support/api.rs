//! `kubectl get -o json` over one open connection. Starting kubectl for every look at the
//! cluster would take a good part of the suite's processor time.

use std::sync::Mutex;
use std::time::Duration;

use kube::config::{KubeConfigOptions, Kubeconfig};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

const DISCOVERY: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

#[derive(Clone)]
struct Resource {
    names: Vec<String>,
    root: String,
    namespaced: bool,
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

    /// Null for an object that does not exist, and `None` for no answer.
    fn fetch(&self, path: &str, accept: &str) -> Option<Value> {
        let request = http::Request::get(path)
            .header("accept", accept)
            .body(Vec::new())
            .unwrap();
        let reply = async {
            tokio::time::timeout(Duration::from_secs(20), self.client.request(request)).await
        };
        match self.runtime.block_on(reply).ok()? {
            Err(kube::Error::Api(status)) if status.reason == "NotFound" => Some(Value::Null),
            reply => reply.ok(),
        }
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

    /// Takes kubectl's arguments: a namespace, a label selector, kinds and names.
    pub fn get(&self, args: &[&str]) -> Option<Value> {
        let (mut namespace, mut query, mut words) = (Some("default"), String::new(), Vec::new());
        let mut args = args
            .iter()
            .flat_map(|arg| arg.splitn(if arg.starts_with("--") { 2 } else { 1 }, '='));
        while let Some(arg) = args.next() {
            let mut select = |by| {
                query += &format!(
                    "{by}={}&",
                    utf8_percent_encode(args.next().unwrap(), NON_ALPHANUMERIC)
                )
            };
            match arg {
                "-l" | "--selector" => select("labelSelector"),
                "--field-selector" => select("fieldSelector"),
                "-n" | "--namespace" => namespace = args.next(),
                "-A" | "--all-namespaces" => namespace = None,
                flag if flag.starts_with('-') => panic!("{flag} is not understood here"),
                word => words.extend(word.split('/')),
            }
        }
        let (kinds, names) = words.split_first().unwrap();
        let mut items = Vec::new();
        for kind in kinds.split(',') {
            let Resource {
                names: own,
                root,
                namespaced,
            } = self.resource(kind)?;
            let within = namespace
                .filter(|_| namespaced)
                .map(|name| format!("/namespaces/{name}"));
            let path = format!("{root}{}/{}", within.unwrap_or_default(), own[0]);
            if names.is_empty() {
                let list = self.fetch(&format!("{path}?{query}"), "application/json")?;
                items.extend(list.get("items")?.as_array()?.iter().cloned());
            }
            for name in names {
                let found = self.fetch(&format!("{path}/{name}"), "application/json")?;
                items.extend(Some(found).filter(|found| !found.is_null()));
            }
        }
        for item in &mut items {
            item["metadata"].as_object_mut()?.remove("managedFields");
        }
        Some(match names {
            [_] => items.pop().unwrap_or_default(),
            _ => json!({"items": items}),
        })
    }
}
