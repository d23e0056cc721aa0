//! Where an ISO's scripts run: this machine's bash, with a PATH that holds only played programs
//! and a few that read text. It is no sandbox.

use super::{image::Image, lsblk};
use crate::{
    network::{NICS, Uplink},
    object::Object,
    process,
    server::Server,
    world::Lab,
};
use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use std::{
    env, fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::Stdio,
};
use tokio::process::{Child, Command};

const PLAIN: [&str; 12] = [
    "awk", "basename", "cut", "date", "dirname", "grep", "head", "seq", "sort", "tail", "tr", "wc",
];

/// The real program, with each absolute path moved into the live system's root.
const MOVED: &str = r#"args=()
for arg; do [[ $arg == /* && $arg != /dev/@(null|stdin) ]] && arg=$ROOT$arg; args+=("$arg"); done"#;

const READLINK: &str = r#"found=$("$REAL" "${args[@]}") || exit
printf '%s\n' "${found//"$ROOT"/}""#;

/// The real curl, from the server's address. Only loopback can be reached.
const CURL: &str = r#"from=()
for arg; do
  [[ $arg =~ ^[a-z]+://([^/@]*@)?([^/]*) ]] || continue
  host=${BASH_REMATCH[2]}
  [[ $ADDRESS && $host =~ ^(127(\.[0-9]+){3}|localhost|\[::1\])(:[0-9]+)?$ ]] ||
    { echo "curl: (7) Failed to connect to $host: Network is unreachable" >&2; exit 7; }
  [[ $host == 127.* ]] && from=(--interface "$ADDRESS")
done
exec "$REAL" --disable "${from[@]}" "$@""#;

const IP: &str = r#"[[ $* == -@(j|json)\ @(a|addr|address)?(\ show) ]] || { echo "the lab does not play ip $*" >&2; exit 2; }
printf '%s\n' "$(<"$ROOT/../addresses.json")""#;

const UNAME: &str =
    r#"[[ $* == @(-m|--machine) ]] || { echo "the lab does not play uname $*" >&2; exit 2; }"#;

/// A quarter of the time, in whole seconds.
const SLEEP: &str = r#"[[ $1 == +([0-9]) ]] && set -- "$(($1 / 4)).$(($1 % 4 * 25))"
exec "$REAL" "$1""#;

/// What one boot keeps in memory.
pub struct Folder(PathBuf);

impl Folder {
    pub fn new(lab: Lab, server: &Server, boot_id: &str) -> Result<Self> {
        let path = lab.dir.join(format!("live/{}-{boot_id}", server.name));
        fs::create_dir_all(&path)?;
        Ok(Self(path.canonicalize()?))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

/// A script, which ends with all that it has started when the power is cut.
struct Script(Child);

impl Drop for Script {
    fn drop(&mut self) {
        self.0.id().into_iter().for_each(process::end_tree);
    }
}

/// The path that a link of the live system leads to, if that exists.
pub fn resolve(folder: &Path, path: &str) -> Option<String> {
    let root = folder.join("root");
    let real = root.join(path.strip_prefix('/')?).canonicalize().ok()?;
    Some(format!("/{}", real.strip_prefix(root).ok()?.display()))
}

fn real(program: &str) -> Result<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = ["/usr/bin".into(), "/bin".into()].into_iter();
    let mut all = folders.chain(env::split_paths(&path));
    all.find_map(|folder: PathBuf| Some(folder.join(program)).filter(|file| file.is_file()))
        .with_context(|| format!("this machine has no {program}"))
}

/// Before OVN runs, the addresses are on the uplink itself.
fn addresses(server: &Server, uplink: Option<&Uplink>) -> Value {
    let mut links = Vec::from_iter(NICS.into_iter().zip(server.board().macs.clone()));
    if let Some(uplink) = uplink {
        let vlan = uplink.vlan.iter().map(|(name, _)| name);
        let upper = uplink.bond.iter().chain(vlan);
        links.extend(upper.map(|name| (name.as_str(), uplink.mac(server).into())));
    }
    let address = |ip: &str, length: u8, scope: &str| json!({"family": if ip.contains(':') { "inet6" } else { "inet" }, "local": ip, "prefixlen": length, "scope": scope});
    let mut all = vec![json!({
        "ifindex": 1, "ifname": "lo", "link_type": "loopback", "mtu": 65536, "operstate": "UNKNOWN",
        "address": "00:00:00:00:00:00", "addr_info": [address("127.0.0.1", 8, "host"), address("::1", 128, "host")],
    })];
    for (name, mac) in links {
        let mut link = json!({"ifindex": all.len() + 1, "ifname": name, "link_type": "ether", "mtu": 1500, "operstate": "UP", "address": mac, "addr_info": []});
        if let Some(uplink) = uplink.filter(|own| own.top() == name) {
            let mut own = vec![address(&uplink.ip.to_string(), 24, "global")];
            if uplink.dynamic {
                own[0]["dynamic"] = json!(true);
            }
            own.extend(uplink.ipv6.map(|ip| address(&ip.to_string(), 64, "global")));
            own.push(address("fe80::1", 64, "link"));
            link["addr_info"] = json!(own);
        } else if let Some(uplink) =
            uplink.filter(|own| own.bond.is_some() && own.ports.contains(&name))
        {
            // A bond gives its ports its own MAC.
            (link["master"], link["address"]) = (json!(uplink.bond), json!(uplink.mac(server)));
            if mac != uplink.mac(server) {
                link["permaddr"] = json!(mac);
            }
        }
        all.push(link);
    }
    json!(all)
}

pub struct Shell<'a> {
    lab: Lab,
    server: &'a Server,
    image: &'a Image,
    folder: Folder,
}

impl<'a> Shell<'a> {
    pub fn new(
        lab: Lab,
        server: &'a Server,
        folder: Folder,
        boot_id: &str,
        uplink: Option<&Uplink>,
        image: &'a Image,
    ) -> Result<Self> {
        let shell = Self {
            lab,
            server,
            image,
            folder,
        };
        let uuid = format!("{}\n", server.board().uuid);
        shell.put("root/sys/class/dmi/id/product_uuid", &uuid)?;
        let boot_id = format!("{boot_id}\n");
        shell.put("root/proc/sys/kernel/random/boot_id", &boot_id)?;
        // The firmware and the kernel keep some of the memory for themselves.
        let usable = u64::from(server.size().1) * 1024 / 100 * 98;
        shell.put(
            "root/proc/meminfo",
            &format!("MemTotal:       {usable} kB\n"),
        )?;
        shell.put("addresses.json", &addresses(server, uplink).to_string())?;
        shell.make_devices()?;
        shell.list_disks()?;
        shell.make_programs(uplink)?;
        Ok(shell)
    }

    fn at(&self, path: &str) -> PathBuf {
        self.folder.0.join(path)
    }

    fn put(&self, path: &str, content: &str) -> Result<()> {
        let path = self.at(path);
        fs::create_dir_all(path.parent().context("no folder")?)?;
        fs::write(&path, content)?;
        Ok(fs::set_permissions(
            path,
            fs::Permissions::from_mode(0o700),
        )?)
    }

    /// udev's links (systemd, `rules.d/60-persistent-storage.rules`).
    fn make_devices(&self) -> Result<()> {
        for folder in ["dev/disk/by-path", "dev/disk/by-id", "run", "tmp"] {
            fs::create_dir_all(self.at("root").join(folder))?;
        }
        self.put("root/dev/sr0", "")?;
        for disk in self.server.disks() {
            let name = disk.text("name");
            self.put(&format!("root{name}"), "")?;
            let by_id = format!("/dev/disk/by-id/wwn-{}", disk.text("wwnWithExtension"));
            let by_path = disk["alternateNames"][1].as_str();
            for link in by_path.into_iter().chain([by_id.as_str()]) {
                let link = self.at(&format!("root{link}"));
                // Two paths to one disk share its WWN.
                if !link.exists() {
                    symlink(name.replace("/dev/", "../../"), link)?;
                }
            }
        }
        Ok(())
    }

    pub fn list_disks(&self) -> Result<()> {
        let devices = lsblk::devices(self.lab, self.server, self.image);
        self.put(lsblk::FILE, &devices.to_string())
    }

    fn make_programs(&self, uplink: Option<&Uplink>) -> Result<()> {
        let (bash, root) = (real("bash")?, self.at("root"));
        let program = |name: &str, real: &Path, body: &str| {
            let (bash, root, real) = (bash.display(), root.display(), real.display());
            let text = format!("#!{bash}\nROOT='{root}' REAL='{real}'\n{body}\n");
            self.put(&format!("bin/{name}"), &text)
        };
        let moved = format!("{MOVED}\nexec \"$REAL\" \"${{args[@]}}\"");
        for name in ["cat", "ln", "ls", "mkdir"] {
            program(name, &real(name)?, &moved)?;
        }
        program(
            "readlink",
            &real("readlink")?,
            &[MOVED, READLINK].join("\n"),
        )?;
        let address = uplink.map(|own| own.ip.to_string()).unwrap_or_default();
        program(
            "curl",
            &real("curl")?,
            &format!("ADDRESS={address}\n{CURL}"),
        )?;
        program("sleep", &real("sleep")?, SLEEP)?;
        program("ip", Path::new(""), IP)?;
        let (cpus, architecture) = (self.server.size().0, self.server.architecture().0);
        program("nproc", Path::new(""), &format!("echo {cpus}"))?;
        program(
            "uname",
            Path::new(""),
            &format!("{UNAME}\necho {architecture}"),
        )?;
        // This name leads to the lab's program even after a build has replaced its file.
        let own = PathBuf::from(format!("/proc/{}/exe", std::process::id()));
        program(
            "lsblk",
            &own,
            r#"exec "$REAL" --dir "${ROOT%/*}" lsblk "$@""#,
        )?;
        for name in PLAIN {
            symlink(real(name)?, self.at("bin").join(name))?;
        }
        Ok(())
    }

    /// The kernel's name of the disk that the installer is given.
    pub fn disk(&self, device: &str) -> Result<String> {
        let is_disk = |real: &String| self.server.disks().iter().any(|own| own["name"] == *real);
        let disk = resolve(&self.folder.0, device).filter(is_disk);
        disk.with_context(|| format!("the installer finds no disk at {device:?}"))
    }

    /// Runs each script to its end. Their output goes to the server's console log.
    pub async fn run(&self, scripts: Vec<(&str, &str)>) -> Result<()> {
        let console = format!("logs/console-{}.log", self.server.name);
        let mut options = fs::File::options();
        let console = options
            .create(true)
            .append(true)
            .open(self.lab.dir.join(console))?;
        for (path, text) in scripts {
            // systemd starts no script that lacks this line.
            ensure!(text.starts_with("#!"), "{path}: Exec format error");
            self.put("script", text)?;
            let child = Command::new(real("bash")?)
                .arg(self.at("script"))
                .current_dir(self.at("root"))
                .env_clear()
                .env("PATH", self.at("bin"))
                .stdin(Stdio::null())
                .stdout(console.try_clone()?)
                .stderr(console.try_clone()?)
                .spawn()?;
            let status = Script(child).0.wait().await?;
            ensure!(status.success(), "{path} failed with {status}");
        }
        Ok(())
    }
}
