//! OpenStack's Redfish emulator, a server that we did not write. `make test` installs it.

use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use tempfile::TempDir;

pub const UUIDS: [&str; 2] = [
    "11111111-2222-4333-8444-555555555551",
    "11111111-2222-4333-8444-555555555552",
];
pub const PASSWORD: &str = "example-sushy";

pub struct Sushy {
    /// `127.0.0.1:PORT`.
    pub address: String,
    /// Holds `cert.pem`.
    pub dir: TempDir,
    process: Child,
}

impl Sushy {
    /// Two powered-on systems behind TLS, for the user `admin`.
    pub fn start() -> Self {
        let program = env::var_os("SUSHY_EMULATOR").expect("`make test` sets SUSHY_EMULATOR");
        let dir = TempDir::new().unwrap();
        let signed = rcgen::generate_simple_self_signed(["127.0.0.1".to_string()]).unwrap();
        fs::write(dir.path().join("cert.pem"), signed.cert.pem()).unwrap();
        fs::write(
            dir.path().join("key.pem"),
            signed.signing_key.serialize_pem(),
        )
        .unwrap();
        let address = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap();
        let (port, folder) = (address.port(), dir.path().display());
        // The configuration is a Python program, so it can hash the password itself.
        let config = format!(
            r#"import bcrypt
with open("{folder}/users", "w") as users:
    users.write("admin:" + bcrypt.hashpw(b"{PASSWORD}", bcrypt.gensalt(4)).decode())
SUSHY_EMULATOR_AUTH_FILE = "{folder}/users"
SUSHY_EMULATOR_LISTEN_IP = "127.0.0.1"
SUSHY_EMULATOR_LISTEN_PORT = {port}
SUSHY_EMULATOR_SSL_CERT = "{folder}/cert.pem"
SUSHY_EMULATOR_SSL_KEY = "{folder}/key.pem"
SUSHY_EMULATOR_STATE_DIR = "{folder}/state"
SUSHY_EMULATOR_FAKE_DRIVER = True
SUSHY_EMULATOR_FAKE_SYSTEMS = [
    dict(uuid=uuid, name=f"node-{{n}}", power_state="On", external_notifier=False,
         nics=[dict(mac=f"00:00:5e:00:53:0{{n}}", ip=f"192.0.2.{{n}}")])
    for n, uuid in enumerate({UUIDS:?}, 1)
]
"#
        );
        let (config_file, log) = (dir.path().join("config.py"), dir.path().join("log"));
        fs::write(&config_file, config).unwrap();
        let process = Command::new(PathBuf::from(program))
            .arg("--config")
            .arg(config_file)
            .env("TMPDIR", dir.path())
            .stdout(Stdio::null())
            .stderr(fs::File::create(&log).unwrap())
            .spawn()
            .unwrap();
        let mut sushy = Self {
            address: address.to_string(),
            dir,
            process,
        };
        let deadline = Instant::now() + Duration::from_secs(120);
        while TcpStream::connect(address).is_err() {
            let waiting = sushy.process.try_wait().unwrap().is_none() && Instant::now() < deadline;
            assert!(
                waiting,
                "sushy-emulator did not start: {:?}",
                fs::read_to_string(&log)
            );
            thread::sleep(Duration::from_millis(100));
        }
        sushy
    }
}

impl Drop for Sushy {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
