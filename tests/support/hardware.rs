//! The lab's servers and their BMCs.

use serde_json::{Value, json};

use super::Lab;

impl Lab {
    /// nmstate's `routes` for a static address on `interface`.
    pub fn default_route(&self, interface: &str) -> Value {
        let address = self.server("cu-master1")["ip"].take();
        let (subnet, _) = address.as_str().unwrap().rsplit_once('.').unwrap();
        serde_json::json!({"config": [{"destination": "0.0.0.0/0", "next-hop-address": format!("{subnet}.1"), "next-hop-interface": interface}]})
    }

    /// One entry of `lab show`.
    pub fn server(&self, name: &str) -> Value {
        let shown: Value = serde_json::from_str(&self.control(&["show"])).unwrap();
        shown["servers"]
            .as_array()
            .unwrap()
            .iter()
            .find(|server| server["name"] == name)
            .unwrap()
            .clone()
    }

    /// A server's cell in `hosts.csv`.
    pub fn inventory(&self, server: &str, column: &str) -> String {
        let mut rows = csv::Reader::from_path(self.path("hosts.csv")).unwrap();
        let mut rows = rows
            .deserialize::<std::collections::HashMap<String, String>>()
            .map(Result::unwrap);
        rows.find(|row| row["name"] == server).unwrap()[column].clone()
    }

    pub fn power_calls(&self) -> Vec<String> {
        self.read("bmc.log")
            .lines()
            .filter(|line| !line.contains(" GET "))
            .map(String::from)
            .collect()
    }

    /// Sends a Redfish reset, such as `ForceOff`, as a person would.
    #[track_caller]
    pub fn reset_by_hand(&self, server: &str, kind: &str) {
        let [address, user] = ["bmc_address", "bmc_username"].map(|c| self.inventory(server, c));
        let password = self.server(server)["bmcPassword"]
            .as_str()
            .unwrap()
            .to_owned();
        let (_, system) = address.split_once("://").unwrap();
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .tls_danger_accept_invalid_certs(true)
            .build()
            .unwrap();
        let request = client
            .post(format!("https://{system}/Actions/ComputerSystem.Reset"))
            .basic_auth(user, Some(password))
            .json(&json!({"ResetType": kind}));
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let reply = runtime.block_on(async { request.send().await });
        assert!(reply.unwrap().status().is_success());
    }
}
