//! etcd as its other clients see it.

use std::process::Command;

use etcd_client::{Certificate, Client, ConnectOptions, Identity, TlsOptions};
use serde_json::Value;

use super::{Lab, eventually};

impl Lab {
    fn etcd_url(&self, server: &str) -> String {
        format!(
            "https://{}:2379",
            self.server(server)["ip"].as_str().unwrap()
        )
    }

    /// A client of the member on one server, for what etcdctl cannot do or would do too often.
    pub async fn etcd_client(&self, server: &str) -> Client {
        let [ca, certificate, key] = ["ca.crt", "client.crt", "client.key"]
            .map(|name| self.read(&format!("pki/etcd-{name}")));
        let tls = TlsOptions::new()
            .ca_certificate(Certificate::from_pem(ca))
            .identity(Identity::from_pem(certificate, key));
        let options = ConnectOptions::new().with_tls(tls);
        Client::connect([self.etcd_url(server)], Some(options))
            .await
            .unwrap()
    }

    /// etcdctl, aimed at the member on one server.
    pub fn etcdctl(&self, server: &str) -> Command {
        let mut command = self.tool("etcdctl");
        command.env("ETCDCTL_ENDPOINTS", self.etcd_url(server));
        command
    }

    pub fn members(&self) -> Vec<Value> {
        let list = |server: &str| {
            let output = self
                .etcdctl(server)
                .args(["member", "list", "-w", "json", "--command-timeout=3s"])
                .output()
                .unwrap();
            serde_json::from_slice::<Value>(&output.stdout).ok()?["members"]
                .as_array()
                .cloned()
        };
        eventually("a member list", || {
            ["cu-master3", "cu-master1", "cu-master2"]
                .into_iter()
                .filter(|server| self.dir.path().join("servers").join(server).exists())
                .find_map(list)
        })
    }

    /// A new member has no name until it has started.
    pub fn member_id(&self, node: &str) -> String {
        let member = eventually("the member", || {
            self.members()
                .into_iter()
                .find(|member| member["name"] == node)
        });
        format!("{:x}", member["ID"].as_u64().unwrap())
    }
}
