//! The shell commands that are run as root on a master, and what their output means.

use std::collections::BTreeMap;
use std::net::IpAddr;

use itertools::Itertools;
use serde_json::Value;

use super::json::{Parsed, Raw};
use super::url_ip;
use crate::model::{
    BackupFile, EtcdManifest, Fingerprint, Master, MasterReport, NodeName, RecordedIndexes, RunId,
    Script, ScriptState, quoted,
};

const CERTS: &str = "/etc/kubernetes/static-pod-resources/etcd-certs";
const MANIFEST: &str = "/etc/kubernetes/manifests/etcd-pod.yaml";
const SET_ASIDE: &str = "/home/core/assets/manifests-stopped/etcd-pod.yaml";
const DATA: &str = "/var/lib/etcd";
const HOME: &str = "/var/lib/replace-node";
const IS_RESTORING: &str = "grep -q -e force-new-cluster -e 'snapshot restore'";
const LEFTOVERS: &str = "-mindepth 1 -maxdepth 1 ! -name member ! -name revision.json";
pub const SEPARATOR: &str = "=====";

/// Where a run keeps its scripts' logs, and the data that they replace.
pub fn folder(run: &RunId) -> String {
    quoted(&format!("{HOME}/{run}"))
}

/// Reads only. A script's lock is tried before its status is read, so that one which ends just
/// now does not pass for one that was cut short.
pub fn inspection(run: &RunId) -> String {
    let folder = folder(run);
    format!(
        r#"say() {{ sed "s/^/$1=/"; echo; }}
exec 2>/dev/null
state=failed; [ ! -e {HOME}/lock ] || flock -n {HOME}/lock true || state=running
for name in stop force restore; do
  [ ! -d {folder}/$name ] || echo "$name=$(cat {folder}/$name/status || echo $state)"
done
hostname -I | say addresses
cat /sys/class/dmi/id/product_uuid | say uuid
grep ^OPENSHIFT_VERSION= /etc/os-release | say release
grep -e '^export NODE_' -e '^export ALL_ETCD_ENDPOINTS=' {CERTS}/configmaps/etcd-scripts/etcd.env | say env
if {IS_RESTORING} {MANIFEST}; then echo manifest=restoring
elif [ -e {MANIFEST} ]; then echo manifest=ordinary
elif [ -e {SET_ASIDE} ] && ! {IS_RESTORING} {SET_ASIDE}; then echo manifest=aside; fi
found=$(timeout 10 crictl ps --label io.kubernetes.container.name=etcd -q) && [ -z "$found" ] && echo stopped=yes
systemctl is-active kubelet | say kubelet
[ ! -e {DATA}/member/snap/db ] || du -sk {DATA}/member | cut -f1 | say data
df -k --output=avail /var/lib/ | tail -n 1 | say free
cat {DATA}/revision.json | say recorded
find {DATA} {LEFTOVERS} -printf '%f\n' | say leftover
[ ! -e /etc/corosync/corosync.conf ] || echo pacemaker=yes
[ ! -x /usr/local/bin/quorum-restore.sh ] || echo scripts=yes
cat /etc/kubernetes/manifests/kube-controller-manager-pod.yaml | say controller
echo end=yes"#
    )
}

/// From the controller manager's manifest, on a master or in a backup.
pub fn fingerprint(manifest: &str) -> Option<Fingerprint> {
    let pod: Value = serde_saphyr::from_str(manifest).ok()?;
    let containers = pod.items("/spec/containers");
    let mut words = containers
        .iter()
        .flat_map(|container| container.items("/args"))
        .flat_map(|argument| argument.text("").split_whitespace());
    Some(Fingerprint {
        cluster: words
            .find_map(|word| word.strip_prefix("--cluster-name="))?
            .into(),
        images: containers
            .iter()
            .map(|container| container.text("/image").into())
            .collect(),
    })
}

/// From lines such as `export NODE_m_1_IP="192.0.2.1"`. A voter whose Node has gone has no name.
fn masters<'a>(env: impl Iterator<Item = &'a str>) -> Vec<Master> {
    let pair = |line: &'a str| line.strip_prefix("export ")?.split_once('=');
    let env: BTreeMap<_, _> = env
        .filter_map(pair)
        .map(|(key, value)| (key, value.trim_matches(['"', '[', ']'])))
        .collect();
    let voters: Vec<_> = env
        .get("ALL_ETCD_ENDPOINTS")
        .into_iter()
        .flat_map(|all| all.split(','))
        .filter_map(url_ip)
        .collect();
    let named = env.iter().filter_map(|(key, name)| {
        let address = env.get(format!("{}_IP", key.strip_suffix("_ETCD_NAME")?).as_str())?;
        Some((address.parse().ok()?, name.parse().ok()?))
    });
    let mut all: BTreeMap<IpAddr, NodeName> = voters
        .iter()
        .map(|address| (*address, NodeName::trusted(address.to_string())))
        .collect();
    all.extend(named);
    all.into_iter()
        .map(|(address, name)| Master {
            name,
            address,
            voter: voters.contains(&address),
            destination: address.to_string(),
            server: None,
        })
        .collect()
}

fn recorded(text: &str) -> Option<RecordedIndexes> {
    let raw: Value = serde_json::from_str(text).ok()?;
    let entries = raw["raftIndex"].as_object()?.iter();
    Some(RecordedIndexes {
        cluster_id: raw["clusterId"].as_u64()?,
        by_address: entries
            .filter_map(|(url, index)| url_ip(url).zip(index.as_u64()))
            .collect(),
    })
}

pub fn report(output: &str) -> Parsed<MasterReport> {
    let all = |key: &'static str| {
        output
            .lines()
            .filter_map(move |line| line.strip_prefix(key)?.strip_prefix('='))
    };
    let one = |key| all(key).next().unwrap_or_default().trim();
    let whole = |key| all(key).join("\n");
    let bytes = |key| {
        one(key)
            .parse::<u64>()
            .ok()
            .map(|kilobytes| kilobytes.saturating_mul(1024))
    };
    if one("end") != "yes" {
        return Err("its answer was cut short".into());
    }
    let state = |script: &Script| match one(script.as_str()) {
        "" => None,
        "0" => Some((*script, ScriptState::Succeeded)),
        "running" => Some((*script, ScriptState::Running)),
        _ => Some((*script, ScriptState::Failed)),
    };
    Ok(MasterReport {
        addresses: one("addresses")
            .split_whitespace()
            .flat_map(str::parse)
            .collect(),
        uuid: one("uuid").parse().ok(),
        version: one("release")
            .trim_matches(|c: char| !c.is_ascii_digit())
            .parse()
            .ok(),
        masters: masters(all("env")),
        manifest: match one("manifest") {
            "ordinary" => EtcdManifest::Ordinary,
            "restoring" => EtcdManifest::Restoring,
            "aside" => EtcdManifest::SetAside,
            _ => EtcdManifest::Missing,
        },
        may_run: one("stopped") != "yes",
        kubelet: one("kubelet") == "active",
        data_bytes: bytes("data"),
        free_bytes: bytes("free").unwrap_or_default(),
        recorded: recorded(&whole("recorded")),
        leftovers: all("leftover").map(String::from).collect(),
        has_scripts: one("scripts") == "yes",
        has_pacemaker: one("pacemaker") == "yes",
        fingerprint: fingerprint(&whole("controller")),
        scripts: Script::ALL.iter().filter_map(state).collect(),
    })
}

/// Prints each address whose SSH server greets this master. A frozen kernel accepts a connection,
/// but does not greet. It is run as the user, whose session says which port SSH has here.
pub fn greetings(addresses: &[IpAddr]) -> String {
    let ask = |address| {
        format!(
            "([ \"$(timeout 3 bash -c \"head -c 4 </dev/tcp/{address}/${{SSH_CONNECTION##* }}\" 2>/dev/null)\" = SSH- ] && echo {address}) &\n"
        )
    };
    addresses.iter().map(ask).collect::<String>() + "wait"
}

/// The authority, and the member's own certificate and key, which also work for a client.
pub fn etcd_login(name: &NodeName) -> String {
    let own = quoted(&format!("{CERTS}/secrets/etcd-all-certs/etcd-peer-{name}"));
    format!(
        "set -e; cat {CERTS}/configmaps/etcd-all-bundles/server-ca-bundle.crt 2>/dev/null || cat {CERTS}/configmaps/etcd-serving-ca/ca-bundle.crt
echo {SEPARATOR}; cat {own}.crt; echo {SEPARATOR}; cat {own}.key"
    )
}

pub fn start_member() -> String {
    format!("[ -e {MANIFEST} ] || mv {SET_ASIDE} {MANIFEST}")
}

/// Status 1 only says that a file changed meanwhile.
pub fn data_archive() -> String {
    format!("tar -C {DATA} -czf - member || [ $? = 1 ]")
}

/// Takes the file from stdin. It gets its name only once it is whole.
pub fn upload(run: &RunId, file: &BackupFile) -> String {
    let (folder, name, sum) = (
        folder(run),
        quoted(&file.name),
        quoted(&format!("{}  part", file.sha256)),
    );
    format!(
        "set -e; umask 077; mkdir -p {folder}/backup; cd {folder}; cat >part; echo {sum} | sha256sum --quiet -c; mv part backup/{name}"
    )
}

/// OpenShift's scripts keep no copy of the data, or lose it when they are run again.
fn body(script: Script, folder: &str) -> String {
    match script {
        Script::Stop => "/usr/local/bin/disable-etcd.sh".into(),
        Script::Force => format!(
            "if {IS_RESTORING} {MANIFEST}; then echo 'etcd has been forced already'; exit 1; fi
/usr/local/bin/disable-etcd.sh
cp -a --reflink=auto {DATA}/member {folder}/member
/usr/local/bin/quorum-restore.sh"
        ),
        Script::Restore => format!(
            "mkdir {folder}/leftovers
find {DATA} {LEFTOVERS} -exec mv -t {folder}/leftovers {{}} +
if [ -d {DATA}-backup/member ]; then mv {DATA}-backup/member {folder}/leftovers/earlier-member; fi
/usr/local/bin/cluster-restore.sh {folder}/backup
if [ -d {DATA}-backup/member ]; then mv {DATA}-backup/member {folder}/member || true; fi"
        ),
    }
}

/// Starts a script so that it outlives the connection. However often this is run, only the first
/// to make the script's folder goes on.
pub fn launch(script: Script, run: &RunId) -> String {
    let folder = folder(run);
    let own = format!("{folder}/{script}");
    let once = quoted(&format!(
        "exec 9>{HOME}/lock; flock 9; mkdir {own} || exit; sync {folder}
(set -e
{}
) >{own}/log 2>&1 9>&-
echo $? >{own}/ended; mv {own}/ended {own}/status",
        body(script, &folder)
    ));
    format!(
        "set -e; umask 077; mkdir -p {folder}; echo {once} >{own}.$$; mv {own}.$$ {own}.sh; systemd-run --quiet --collect bash {own}.sh"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn masters_are_read_from_the_operators_variables() {
        let output = r#"env=export ALL_ETCD_ENDPOINTS="https://[2001:db8::1]:2379,https://[2001:db8::3]:2379"
env=export NODE_m_1_example_test_ETCD_NAME="m-1.example.test"
env=export NODE_m_1_example_test_IP="[2001:db8::1]"
env=export NODE_m_2_ETCD_NAME="m-2"
env=export NODE_m_2_IP="[2001:db8::2]"
release=OPENSHIFT_VERSION="4.16"
force=running
stop=1
end=yes"#;
        let found = report(output).unwrap();
        let listed = Vec::from_iter(
            found
                .masters
                .iter()
                .map(|master| (master.name.as_str(), master.voter)),
        );
        assert_eq!(
            listed,
            [
                ("m-1.example.test", true),
                ("m-2", false),
                ("2001:db8::3", true)
            ]
        );
        assert_eq!(found.version, "4.16".parse().ok());
        assert_eq!(
            found.scripts,
            [
                (Script::Stop, ScriptState::Failed),
                (Script::Force, ScriptState::Running)
            ]
            .into()
        );
        assert!(
            !found.is_stopped(),
            "a runtime that does not answer proves nothing"
        );
        assert!(report(output.trim_end_matches("end=yes")).is_err());
    }
}
