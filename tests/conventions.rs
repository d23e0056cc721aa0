//! What a user of kubectl and of a shell expects: plugins, kubeconfigs, proxies, colours, pipes.

use std::fs;
use std::net::SocketAddrV4;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use crate::offline::{Ran, fixture, run};
use crate::servers::proxy::Proxy;
use crate::servers::scripted::{Scripted, enclosure};
use crate::support::{Lab, Running};

const PROGRAM: &str = env!("CARGO_BIN_EXE_replace-node");
/// A CA bundle with nothing in it.
const NO_BUNDLE: [(&str, &str); 2] = [("SSL_CERT_FILE", "/dev/null"), ("SSL_CERT_DIR", "")];

#[test]
fn help_and_hints_name_the_plugin() {
    let called = |args: &[&str]| {
        let mut command = Command::new(PROGRAM);
        Running::start(command.arg0("/bin/oc-replace_node").args(args).env_clear()).wait()
    };
    let help = called(&["--help"]).stdout;
    assert!(help.contains("Usage: oc replace-node NODE"), "{help}");
    assert!(help.contains("`oc replace-node NODE` is short"), "{help}");
    called(&["discover"]).says(2, &["Usage: oc replace-node discover"]);
    let inventory = fixture("hardware.csv");
    called(&["manifests", "--inventory", inventory.to_str().unwrap()])
        .says(2, &["`oc replace-node discover 192.0.2.21`"]);
}

#[test]
fn no_color_turns_colours_off() {
    let forced = ("CLICOLOR_FORCE", "1");
    assert!(run(&["--help"], &[forced]).stdout.contains('\x1b'));
    let plain = run(&["--help"], &[forced, ("NO_COLOR", "1")]).stdout;
    assert!(plain.contains("Usage") && !plain.contains('\x1b'));
}

#[test]
fn a_closed_pipe_is_no_error_and_a_full_disk_is() {
    let inventory = fixture("hosts.csv");
    let manifests = ["manifests", "--inventory", inventory.to_str().unwrap()];
    for args in [&manifests[..], &["--help"], &["completion", "bash"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = Command::new(PROGRAM);
        let command = command.args(args).stdout(writer.try_clone().unwrap());
        assert_eq!(command.stderr(writer).status().unwrap().code(), Some(0));
    }
    let full = fs::File::create("/dev/full").unwrap();
    let ran = Command::new(PROGRAM).args(manifests).stdout(full).output();
    let ran = ran.unwrap();
    assert_eq!(ran.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&ran.stderr).contains("No space"));
}

#[test]
fn bmcs_have_a_proxy_of_their_own() {
    let bmc = Scripted::start(enclosure);
    let proxy = Proxy::to(&bmc.address);
    let discover = |address: &str, route: &str| {
        let variables = [
            ("BMC_USERNAME", "root"),
            ("BMC_PASSWORD", "pw"),
            ("HTTPS_PROXY", "http://127.0.0.1:1"),
            ("NO_PROXY", "localhost"),
            ("BMC_PROXY", route),
        ];
        let variables = [&variables[..], &NO_BUNDLE].concat();
        run(&["discover", address, "--bmc-insecure"], &variables)
    };
    // Nothing listens on port 1, so only the proxy leads to the BMC.
    for (scheme, asked) in [
        ("http", "CONNECT localhost:1"),
        ("socks5", "SOCKS localhost"),
    ] {
        discover("localhost:1", &format!("{scheme}://{}", proxy.address)).says(0, &[]);
        assert!(proxy.asked()[0].starts_with(asked));
    }
    discover(&bmc.address, "direct").says(0, &[]);
    let mistyped = discover(&bmc.address, "htp://me:hunter2@localhost");
    mistyped.says(2, &["BMC_PROXY is not"]);
    assert!(!mistyped.stderr.contains("hunter2"));
}

struct Client<'a> {
    lab: &'a Lab,
    config: Value,
}

impl Client<'_> {
    /// A copy of the lab's kubeconfig, changed by `edit`.
    fn kubeconfig(&self, name: &str, edit: impl FnOnce(&mut Value)) -> String {
        let mut config = self.config.clone();
        edit(&mut config);
        self.lab.file(name, &config.to_string())
    }

    fn run(&self, args: &[&str], kubeconfig: &str, variables: &[(&str, &str)]) -> Ran {
        let mut command = self.lab.command(args);
        command.env("KUBECONFIG", kubeconfig).envs(NO_BUNDLE);
        Running::start(command.envs(variables.iter().copied())).wait()
    }

    /// `status` works, with its port-forwards to etcd.
    #[track_caller]
    fn assert_connects(&self, kubeconfig: &str, variables: &[(&str, &str)]) {
        let status = self.run(&["status", "-o", "json"], kubeconfig, variables);
        assert_eq!(status.json()["members"].as_array().unwrap().len(), 3);
    }

    fn kubeconfigs_are_merged(&self) {
        let user = self.kubeconfig("user", |config| {
            (config["clusters"], config["contexts"]) = (Value::Null, Value::Null);
            config["current-context"] = "".into();
        });
        let cluster = self.kubeconfig("cluster", |config| {
            config["users"][0]["user"]["token"] = "outranked".into();
        });
        let (missing, empty) = (self.lab.path("missing"), self.lab.file("empty", ""));
        let merged = format!("{missing}:{empty}::{user}:{cluster}");
        let mut kubectl = self.lab.tool("kubectl");
        kubectl.env("KUBECONFIG", &merged).args(["get", "nodes"]);
        Running::start(&mut kubectl).wait().says(0, &[]);
        self.assert_connects(&merged, &[]);
        let reversed = self.run(&["status"], &format!("{cluster}:{user}"), &[]);
        reversed.says(3, &["does not accept the login"]);
        let flagged = self.run(&["status", "--kubeconfig", &cluster], &merged, &[]);
        flagged.says(3, &["does not accept the login"]);
        let unverified = self.kubeconfig("unverified", |config| {
            let cluster = &mut config["clusters"][0]["cluster"];
            *cluster = json!({"server": cluster["server"], "insecure-skip-tls-verify": true});
        });
        self.assert_connects(&unverified, &[]);
    }

    fn users_are_impersonated(&self) {
        let lab = self.lab;
        lab.changes_nothing(&["status", "--as", "nobody"], 3, &["User \"nobody\""]);
        let admin = ["status", "--as", "nobody", "--as-group", "system:masters"];
        lab.changes_nothing(&admin, 0, &["leader"]);
    }

    fn a_credential_plugin_is_run_once(&self) {
        let with_plugin = |script: &str| {
            self.kubeconfig("plugin", |config| {
                let (user, version) = (&mut config["users"][0]["user"], "client.authentication.k8s.io/v1");
                let reply = json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": user["token"]}});
                *user = json!({"exec": {
                    "apiVersion": version,
                    "interactiveMode": "Never",
                    "command": "/bin/sh",
                    "args": ["-c", script, self.lab.path("plugin-runs")],
                    "env": [{"name": "REPLY", "value": reply.to_string()}],
                }});
            })
        };
        self.assert_connects(&with_plugin(r#"echo run >>"$0"; echo "$REPLY""#), &[]);
        assert_eq!(self.lab.read("plugin-runs"), "run\n");
        let failing = with_plugin(r#"echo "$REPLY"; exit 1"#);
        (self.run(&["status"], &failing, &[])).says(2, &["credential plugin"]);
    }

    /// The API server's `HOST:PORT`.
    fn server(&self) -> &str {
        let url = self.config["clusters"][0]["cluster"]["server"].as_str();
        url.unwrap().trim_start_matches("https://")
    }

    fn proxies_carry_everything(&self) {
        let server = self.server();
        let (proxy, server) = (Proxy::to(server), server.parse::<SocketAddrV4>().unwrap());
        // Loopback is exempt from the variables. As one number it counts as a name, and needs no DNS.
        let name = server.ip().to_bits().to_string();
        let at = |port: u16, proxy_url: &str| {
            self.kubeconfig("proxied", |config| {
                let cluster = &mut config["clusters"][0]["cluster"];
                cluster["server"] = format!("https://{name}:{port}").into();
                cluster["tls-server-name"] = server.ip().to_string().into();
                cluster["proxy-url"] = proxy_url.into();
            })
        };
        // Nothing listens on port 1, so only the proxy leads to the cluster.
        let url = format!("http://me:p%40ss@{}", proxy.address);
        self.assert_connects(&at(1, ""), &[("HTTPS_PROXY", &url), ("NO_PROXY", "other,")]);
        assert!(proxy.asked()[0].contains("Basic bWU6cEBzcw=="));
        let socks = at(1, &format!("socks5://{}", proxy.address));
        (self.run(&["backup"], &socks, &[("NO_PROXY", "*")])).says(0, &[]);
        assert_eq!(proxy.asked().pop(), Some(format!("SOCKS {name}")));
        let exempt = [("https_proxy", url.as_str()), ("no_proxy", &name)];
        self.assert_connects(&at(server.port(), ""), &exempt);
        assert_eq!(proxy.asked(), Vec::<String>::new());
    }

    /// Connecting and asking take seven round trips, which is more than a probe's five seconds.
    fn a_distant_etcd_is_not_taken_for_a_dead_one(&self) {
        let proxy = Proxy::with_round_trip(self.server(), Duration::from_millis(800));
        let distant = self.kubeconfig("distant", |config| {
            config["clusters"][0]["cluster"]["proxy-url"] =
                format!("http://{}", proxy.address).into();
        });
        let ran = self.run(&["status"], &distant, &[]);
        assert_eq!(ran.stdout.matches(" healthy").count(), 3, "{}", ran.stdout);
        assert!(!proxy.asked().is_empty());
    }

    fn kubectl_finds_the_plugin(&self) {
        symlink(PROGRAM, self.lab.path("kubectl-replace_node")).unwrap();
        let mut shell = self.lab.tool("/bin/sh");
        shell.args(["-c", "PATH=$HOME:$PATH kubectl replace-node audit none"]);
        (Running::start(&mut shell).wait()).says(2, &["`kubectl replace-node runs`"]);
    }
}

/// Needs a healthy cluster with three masters, and leaves it so.
pub fn the_cluster_is_reached_as_kubectl_reaches_it(lab: &Lab) {
    let config = lab.kubectl(&["config", "view", "--raw", "-o", "json"]);
    let config = serde_json::from_str(&config).unwrap();
    let client = Client { lab, config };
    client.kubeconfigs_are_merged();
    client.users_are_impersonated();
    client.a_credential_plugin_is_run_once();
    client.proxies_carry_everything();
    client.a_distant_etcd_is_not_taken_for_a_dead_one();
    client.kubectl_finds_the_plugin();
}

#[test]
fn a_small_stack_limit_makes_no_difference() {
    let script = r#"ulimit -s 256 && exec "$0" --kubeconfig /nonexistent n1 --yes"#;
    Running::start(Command::new("sh").args(["-c", script, PROGRAM]))
        .wait()
        .says(2, &["kubeconfig"]);
}
