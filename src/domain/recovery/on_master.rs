//! The shell commands that are run as root on a master.

use std::net::IpAddr;

use crate::model::{BackupFile, NodeName, RunId, Script, quoted};

const CERTS: &str = "/etc/kubernetes/static-pod-resources/etcd-certs";
const MANIFEST: &str = "/etc/kubernetes/manifests/etcd-pod.yaml";
const SET_ASIDE: &str = "/home/core/assets/manifests-stopped/etcd-pod.yaml";
const MANIFESTS: &str = "/etc/kubernetes/manifests";
const STOPPED: &str = "/home/core/assets/manifests-stopped";
const RESOURCES: &str = "/etc/kubernetes/static-pod-resources";
const API_MANIFEST: &str = "/etc/kubernetes/manifests/kube-apiserver-pod.yaml";
/// Not in the run's own folder, so that a later run can start the API server again.
pub const API_SET_ASIDE: &str = "/var/lib/replace-node/kube-apiserver-pod.yaml";
const OPEN_RECOVERY: &str = "/var/lib/replace-node/open-recovery.json";
const KUBELET_PKI: &str = "/var/lib/kubelet/pki";
const DATA: &str = "/var/lib/etcd";
const HOME: &str = "/var/lib/replace-node";
const IS_RESTORING: &str = "grep -q -e force-new-cluster -e 'snapshot restore'";
const LEFTOVERS: &str = "-mindepth 1 -maxdepth 1 ! -name member ! -name revision.json";
pub const SEPARATOR: &str = "=====";
pub const KEY_SEPARATOR: &str = "-----";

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
timeout 10 crictl ps -o json | say containers
if [ -e {API_MANIFEST} ]; then echo api=running; elif [ -e {API_SET_ASIDE} ]; then echo api=aside; fi
cat /etc/machine-id | say machine
stat -L -c %Y {KUBELET_PKI}/kubelet-client-current.pem | say renewed
[ "$(stat -c %d {DATA}/)" = "$(stat -c %d /var/lib/)" ] || echo disk=own
cat {OPEN_RECOVERY} | say recovery
systemctl is-active kubelet | say kubelet
[ ! -e {DATA}/member/snap/db ] || du -sk {DATA}/member | cut -f1 | say data
df -k --output=avail /var/lib/ | tail -n 1 | say free
cat {DATA}/revision.json | say recorded
find {DATA} {LEFTOVERS} -printf '%f\n' | say leftover
[ ! -e /etc/corosync/corosync.conf ] || echo pacemaker=yes
[ ! -x /usr/local/bin/quorum-restore.sh ] || echo scripts=yes
(cat {MANIFESTS}/kube-controller-manager-pod.yaml || cat {STOPPED}/kube-controller-manager-pod.yaml) | say controller
echo end=yes"#
    )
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

/// Takes the file from stdin.
fn receive(path: &str) -> String {
    format!(
        "set -e; umask 077; mkdir -p \"$(dirname {path})\"; cat >{path}.$$; sync {path}.$$; mv {path}.$$ {path}"
    )
}

/// While no API server runs, this copy lets another machine take the recovery over.
pub fn leave_journal() -> String {
    receive(OPEN_RECOVERY)
}

pub fn remove_journal() -> String {
    format!("rm -f {OPEN_RECOVERY}")
}

fn today(run: &RunId) -> String {
    format!("{}/today", folder(run))
}

pub fn leave_today(run: &RunId) -> String {
    receive(&today(run))
}

pub fn read_today(run: &RunId) -> String {
    format!("cat {}", today(run))
}

pub fn database() -> String {
    format!("cat {DATA}/member/snap/db")
}

/// The API server's encryption keys: those in use, and then those of every revision.
pub fn encryption_keys() -> String {
    const FILE: &str = "secrets/encryption-config/encryption-config";
    format!(
        "own=$(cat {API_MANIFEST} {API_SET_ASIDE} 2>/dev/null | grep -o 'kube-apiserver-pod-[0-9]*' | head -n 1)
cat {RESOURCES}/$own/{FILE} 2>/dev/null; echo; echo '{KEY_SEPARATOR}'; cat {RESOURCES}/kube-apiserver-pod-*/{FILE} 2>/dev/null; true"
    )
}

pub fn stop_api() -> String {
    format!("mkdir -p {HOME}; [ ! -e {API_MANIFEST} ] || mv {API_MANIFEST} {API_SET_ASIDE}")
}

/// Before 4.18 a member that was not the survivor joins again only with `no_data`.
pub fn start_api(run: &RunId, no_data: bool) -> String {
    let folder = folder(run);
    let data = match no_data {
        true => format!(
            "mkdir -p {folder}; if [ ! -e {MANIFEST} ] && [ -d {DATA}/member ]; then mv {DATA}/member {folder}/member; fi"
        ),
        false => String::new(),
    };
    format!(
        "set -e; {}
{data}
if [ -e {API_MANIFEST} ]; then rm -f {API_SET_ASIDE}; elif [ -e {API_SET_ASIDE} ]; then mv {API_SET_ASIDE} {API_MANIFEST}; fi",
        remove_journal()
    )
}

pub fn restart_kubelet() -> String {
    "systemctl restart kubelet".into()
}

/// Sets the certificates aside only once, so that a repeat does not take the new ones.
pub fn reset_kubelet(run: &RunId) -> String {
    let kept = format!("{}/kubelet-pki", folder(run));
    format!(
        "set -e; umask 077; if [ ! -d {kept} ]; then mkdir -p {kept}; find {KUBELET_PKI} -name '*.pem' -exec mv -t {kept} {{}} +; fi; {}",
        restart_kubelet()
    )
}

/// OVN-Kubernetes builds its databases again from the API. They are in `ovn-ic` from 4.14.
pub fn reset_network(run: &RunId) -> String {
    let kept = format!("{}/ovn", folder(run));
    format!(
        "set -e; umask 077; mkdir -p {kept}
for file in /var/lib/ovn/etc/*.db /var/lib/ovn-ic/etc/*.db; do [ ! -e \"$file\" ] || mv \"$file\" {kept}/; done
[ ! -d /var/lib/ovn-ic ] || systemctl restart ovs-vswitchd ovsdb-server"
    )
}

/// Moves the manifests of `components` aside, and waits until their pods have no container.
fn stop_pods(components: &str) -> String {
    format!(
        r#"mkdir -p {STOPPED}
for own in {components}; do [ ! -e {MANIFESTS}/$own-pod.yaml ] || mv {MANIFESTS}/$own-pod.yaml {STOPPED}/; done
for own in {components}; do
until found=$(crictl ps -q --label io.kubernetes.pod.namespace=openshift-$own --label io.kubernetes.container.name=$own) && [ -z "$found" ]; do sleep 1; done
done"#
    )
}

/// Before 4.18 there is no quorum restore, so the stopped member's own database is made into a
/// backup. etcd takes it for a snapshot once its SHA-256 follows it.
fn own_backup(folder: &str) -> String {
    format!(
        r#"mkdir -p {folder}/backup; cd {folder}/backup
cp --reflink=auto {DATA}/member/snap/db snapshot_own.db
sum=$(sha256sum snapshot_own.db | cut -c 1-64 | sed 's/../\\x&/g'); printf "$sum" >>snapshot_own.db
named=$(cat {API_SET_ASIDE} {STOPPED}/kube-controller-manager-pod.yaml {STOPPED}/kube-scheduler-pod.yaml | grep -o 'static-pod-resources/kube-[a-z-]*-pod-[0-9]*' | sort -u)
etcd=$(cd /etc/kubernetes; ls -vd static-pod-resources/etcd-pod-*/ | tail -n 1)
tar -cpzf static_kuberesources_own.tar.gz -C /etc/kubernetes $named ${{etcd%/}}"#
    )
}

/// OpenShift's scripts keep no copy of the data, or lose it when they are run again.
fn restore(folder: &str) -> String {
    format!(
        "mkdir {folder}/leftovers
find {DATA} {LEFTOVERS} -exec mv -t {folder}/leftovers {{}} +
if [ -d {DATA}-backup/member ]; then mv {DATA}-backup/member {folder}/leftovers/earlier-member; fi
ETCD_ETCDCTL_RESTORE_ENABLE_BUMP=true /usr/local/bin/cluster-restore.sh {folder}/backup
if [ -d {DATA}-backup/member ]; then mv {DATA}-backup/member {folder}/member || true; fi"
    )
}

fn body(script: Script, folder: &str, has_scripts: bool) -> String {
    let once = format!(
        "if {IS_RESTORING} {MANIFEST}; then echo 'etcd has been forced already'; exit 1; fi"
    );
    let stop_all = stop_pods("etcd kube-controller-manager kube-scheduler");
    // The older script starts the API server too, which the kubelet must not see yet.
    let hidden = format!(
        "trap {} EXIT; systemctl stop kubelet",
        quoted(&format!("{}; systemctl start kubelet", stop_api()))
    );
    match (script, has_scripts) {
        (Script::Stop, true) => "/usr/local/bin/disable-etcd.sh".into(),
        (Script::Stop, false) => stop_pods("etcd"),
        (Script::Force, true) => format!(
            "{once}
/usr/local/bin/disable-etcd.sh
cp -a --reflink=auto {DATA}/member {folder}/member
/usr/local/bin/quorum-restore.sh"
        ),
        (Script::Force, false) => {
            [once, stop_all, own_backup(folder), hidden, restore(folder)].join("\n")
        }
        (Script::Restore, true) => restore(folder),
        (Script::Restore, false) => [stop_all, hidden, restore(folder)].join("\n"),
    }
}

/// Starts a script so that it outlives the connection. However often this is run, only the first
/// to make the script's folder goes on.
pub fn launch(script: Script, run: &RunId, has_scripts: bool) -> String {
    let folder = folder(run);
    let own = format!("{folder}/{script}");
    let once = quoted(&format!(
        "exec 9>{HOME}/lock; flock 9; mkdir {own} || exit; sync {folder}
(set -e
{}
) >{own}/log 2>&1 9>&-
echo $? >{own}/ended; mv {own}/ended {own}/status",
        body(script, &folder, has_scripts)
    ));
    format!(
        "set -e; umask 077; mkdir -p {folder}; echo {once} >{own}.$$; mv {own}.$$ {own}.sh; systemd-run --quiet --collect bash {own}.sh"
    )
}
