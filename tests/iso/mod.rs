//! Nodes that are installed from an ISO, with no Metal3.

mod masters;
mod workers;

use std::process::Command;

use serde_json::Value;

use crate::offline::upstream;
use crate::support::{Lab, Running, eventually};

impl Lab {
    /// Unpacks one of coreos-installer's small ISOs, and gives its path.
    fn unpack_iso(&self, name: &str) -> String {
        let packed = upstream(&format!("iso/embed-areas-{name}.iso.xz"));
        let output = Command::new("xz").arg("-dc").arg(packed).output().unwrap();
        let path = self.path(&format!("{name}.iso"));
        std::fs::write(&path, output.stdout).unwrap();
        path
    }

    /// Puts coreos-installer on the product's PATH, and gives the flag for a good ISO.
    pub fn iso_flag(&self) -> String {
        let program = std::env::var("LAB_TOOLS").unwrap() + "/coreos-installer";
        std::fs::create_dir_all(self.path("operator-bin")).unwrap();
        let _ = std::os::unix::fs::symlink(program, self.path("operator-bin/coreos-installer"));
        format!("--iso={}", self.unpack_iso("2023-07.x86_64"))
    }

    fn set_profiles(&self, server: &str, profiles: &[&str]) {
        self.control(&[&["set", "bmc-profile", server], profiles].concat());
    }

    fn await_stage(&self, run: &mut Running, server: &str, stage: &str) {
        eventually(stage, || {
            assert!(!run.ended(), "{}", run.progress());
            (self.server(server)["liveStage"] == stage).then_some(())
        });
    }

    /// Asserts how often the server was installed from an ISO, and that none is in it now.
    #[track_caller]
    fn assert_installs(&self, server: &str, count: u64) {
        let shown = self.server(server);
        assert_eq!(
            (&shown["isoInstalls"], &shown["medium"]),
            (&count.into(), &Value::Null),
            "{shown}"
        );
    }

    #[track_caller]
    fn assert_is_node_on(&self, node: &str, server: &str) {
        let status = &self.get(&["node", node])["status"];
        let conditions = status["conditions"].as_array().unwrap();
        assert!(
            conditions
                .iter()
                .any(|own| own["type"] == "Ready" && own["status"] == "True")
        );
        assert_eq!(
            status["nodeInfo"]["systemUUID"],
            self.server(server)["uuid"]
        );
    }
}
