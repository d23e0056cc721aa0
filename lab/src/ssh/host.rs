//! What a master has on its disk for a recovery (cluster-etcd-operator, `bindata/etcd` and
//! `pkg/etcdenvvar`), and stand-ins for the programs that only a real one could run.

use crate::{etcd, filesystem, server::Server, world::Lab};
use anyhow::{Context, Result};
use serde_json::json;
use std::{fs, os::unix::fs::PermissionsExt};

const CERTS: &str = "etc/kubernetes/static-pod-resources/etcd-certs";

/// Neither script asks whether quorum is lost, and both wait for ever.
const DISABLE: &str = r#"manifest=$ROOT/etc/kubernetes/manifests/etcd-pod.yaml
mkdir -p "$ROOT/home/core/assets/manifests-stopped"
echo "...stopping etcd-pod.yaml"
if [ -f "$manifest" ]; then mv "$manifest" "$ROOT/home/core/assets/manifests-stopped/"; fi
for name in etcd etcdctl etcd-metrics etcd-readyz; do
  while [ -n "$(crictl ps --label io.kubernetes.container.name=$name -q)" ]; do sleep 0.2; done
done"#;

/// Before 4.18 a restore also stops the other static pods, and then starts the backup's.
const STOP_OTHERS: &str = r#"others="kube-apiserver kube-controller-manager kube-scheduler"
mkdir -p "$ROOT/home/core/assets/manifests-stopped"
for name in $others; do
  own=$ROOT/etc/kubernetes/manifests/$name-pod.yaml
  if [ -f "$own" ]; then mv "$own" "$ROOT/home/core/assets/manifests-stopped/"; fi
done
for name in $others; do
  while [ -n "$(crictl ps --label io.kubernetes.container.name=$name -q)" ]; do sleep 0.2; done
done"#;

const START_OTHERS: &str = r#"archive=$(ls "$1"/static_kuberesources*.tar.gz)
for name in $others; do
  tar -xf "$archive" --strip-components=2 -C "$ROOT/etc/kubernetes/manifests" "$(tar -tf "$archive" | grep "/$name-pod.yaml$")"
done"#;

/// `run/containers` has a line for each container: its ID, name, namespace and pod.
const CRICTL: &str = r#"all=$(cat "$ROOT/run/containers"); shift
while [ $# -gt 0 ]; do
  case $1 in
    --label) column=3; [[ $2 != io.kubernetes.container.name=* ]] || column=2
      all=$(awk -v want="${2#*=}" "\$$column == want" <<<"$all"); shift ;;
    -o) json=yes; shift ;;
    -q) ;;
    *) echo "the lab does not play crictl $1" >&2; exit 2 ;;
  esac; shift
done
[ -n "$json" ] || { awk 'NF { print $1 }' <<<"$all"; exit; }
awk 'BEGIN { printf "{\"containers\": [" } END { print "]}" } NF {
  printf "%s\n{\"id\": \"%s\", \"labels\": {\"io.kubernetes.container.name\": \"%s\", ", (NR > 1 ? "," : ""), $1, $2
  printf "\"io.kubernetes.pod.namespace\": \"%s\", \"io.kubernetes.pod.name\": \"%s\"}}", $3, $4 }' <<<"$all""#;

/// The lab deletes the request once it has carried it out.
const SYSTEMCTL: &str = r#"if [ "$1" = is-active ]; then
  if [ -e "$ROOT/run/kubelet-stopped" ]; then echo inactive; else echo active; fi
elif [ "$2" = kubelet ]; then
  touch "$ROOT/run/kubelet-$1"; while [ -e "$ROOT/run/kubelet-$1" ]; do sleep 0.1; done
fi"#;

const ONCE: &str = r#"if grep -qs -e force-new-cluster -e 'snapshot restore' "$ROOT/etc/kubernetes/manifests/etcd-pod.yaml"; then
  echo "etcd on $(basename "$ROOT") was forced or restored a second time" >>"$ROOT/../../harm.log"
fi
echo "$(basename "$ROOT") $(basename "$0")" >>"$ROOT/../../scripts.log""#;

const FORCE: &str =
    r#"cp "$PODS/quorum-restore-pod.yaml" "$manifest.new"; mv "$manifest.new" "$manifest""#;

/// Leftovers are found only after etcd has been stopped.
const RESTORE: &str = r#"data=$ROOT/var/lib/etcd
mkdir -p "$data-backup"
if [ -d "$data/member" ]; then rm -rf "$data-backup/member"; mv "$data/member" "$data-backup/"; fi
tar -C "$ROOT/etc/kubernetes" -xzf "$1"/static_kuberesources*.tar.gz static-pod-resources
cp "$1"/snapshot*.db "$data-backup/snapshot.db"
if [ -f "$data/revision.json" ]; then mv "$data/revision.json" "$data-backup/"; fi
if [ -n "$(ls -A "$data")" ]; then echo "$data is not empty"; exit 1; fi
sed "s/BUMP=false/BUMP=${ETCD_ETCDCTL_RESTORE_ENABLE_BUMP:-false}/" "$PODS/pod.yaml" >"$manifest.new"; mv "$manifest.new" "$manifest""#;

/// The SSH port is the lab's own, not that of the relay behind it.
const LOGIN: &str = r#"export PATH=$ROOT/usr/bin:/usr/bin:/bin SSH_CONNECTION="- - - 2222"
cd "$ROOT/home/core"
exec bash -c "$(printf %s "$SSH_ORIGINAL_COMMAND" | sed -E "s#(^|[^[:alnum:]._/-])/(etc|home|run|sys|usr/local|var)/#\1$ROOT/\2/#g")""#;

fn put(server: &Server, path: &str, content: &str) -> Result<()> {
    let (path, staged) = (server.root.join(path), server.root.join("tmp/staged"));
    fs::create_dir_all(path.parent().context("no folder")?)?;
    fs::write(&staged, content)?;
    fs::set_permissions(&staged, fs::Permissions::from_mode(0o700))?;
    Ok(fs::rename(staged, path)?)
}

fn program(server: &Server, path: &str, body: &str) -> Result<()> {
    let root = server.root.display();
    put(
        server,
        path,
        &format!(
            "#!/bin/bash\nset -e\nROOT='{root}'\nPODS=$ROOT/{CERTS}/configmaps/restore-etcd-pod\n{body}\n"
        ),
    )
}

fn environment(lab: Lab) -> String {
    let (mut nodes, mut voters) = (Vec::new(), Vec::new());
    if lab.memory().ready {
        use crate::object::Object;
        nodes.extend(lab.etcd_nodes().iter().map(|node| {
            (
                node.name().to_owned(),
                node.addresses("InternalIP")
                    .first()
                    .unwrap_or(&"")
                    .to_string(),
            )
        }));
        voters.extend(
            etcd::voters(lab)
                .iter()
                .map(|member| member.ip().to_owned()),
        );
    } else {
        nodes.extend(
            lab.founders()
                .map(|server| (server.node.clone(), server.ip.to_string())),
        );
        voters.extend(nodes.iter().map(|(_, ip)| ip.clone()));
    }
    let endpoints = Vec::from_iter(
        voters
            .iter()
            .map(|ip| format!("https://{ip}:{}", etcd::CLIENT_PORT)),
    )
    .join(",");
    let each = nodes.iter().map(|(name, ip)| {
        let key = name.replace(['-', '.'], "_");
        format!("export NODE_{key}_ETCD_NAME={name:?}\nexport NODE_{key}_ETCD_URL_HOST={ip:?}\nexport NODE_{key}_IP={ip:?}\n")
    });
    format!(
        "export ALL_ETCD_ENDPOINTS={endpoints:?}\n{}",
        each.collect::<String>()
    )
}

/// Done with each etcd revision.
pub fn furnish(lab: Lab, server: &Server) -> Result<()> {
    let install = server.install().context("no operating system")?;
    let ip = install.ip().context("no address")?;
    let authority = if lab.since(17) {
        "etcd-all-bundles/server-ca-bundle.crt"
    } else {
        "etcd-serving-ca/ca-bundle.crt"
    };
    put(
        server,
        &format!("{CERTS}/configmaps/{authority}"),
        &lab.etcd_ca.pair.cert,
    )?;
    put(
        server,
        &format!("{CERTS}/configmaps/etcd-scripts/etcd.env"),
        &environment(lab),
    )?;
    etcd::certificate(lab, &ip.to_string())?.save(
        &server.root.join(CERTS).join("secrets/etcd-all-certs"),
        &format!("etcd-peer-{}", install.node),
    )?;
    put(
        server,
        "etc/os-release",
        &format!("OPENSHIFT_VERSION=\"4.{}\"\n", lab.options.minor()),
    )?;
    put(
        server,
        "sys/class/dmi/id/product_uuid",
        &server.board().uuid,
    )?;
    put(
        server,
        "etc/machine-id",
        &install.chassis_id.replace('-', ""),
    )?;
    fs::create_dir_all(server.root.join("run"))?;
    for (name, body) in [
        ("login", LOGIN),
        ("sudo", r#"while [[ $1 == -* ]]; do shift; done; exec "$@""#),
        ("hostname", &format!("echo {ip}")),
        ("crictl", CRICTL),
        ("systemctl", SYSTEMCTL),
        (
            "systemd-run",
            r#"while [[ $1 == -* ]]; do shift; done; setsid -f "$@" </dev/null >/dev/null 2>&1"#,
        ),
    ] {
        program(server, &format!("usr/bin/{name}"), body)?;
    }

    for (file, command) in [
        ("quorum-restore-pod.yaml", "etcd --force-new-cluster"),
        ("pod.yaml", "BUMP=false etcdutl snapshot restore"),
    ] {
        let mut pod = filesystem::static_pod("etcd", etcd::REBUILDING, CERTS);
        pod["spec"]["containers"][1]["command"] = json!([command]);
        put(
            server,
            &format!("{CERTS}/configmaps/restore-etcd-pod/{file}"),
            &pod.to_string(),
        )?;
    }
    if !lab.since(18) {
        return program(
            server,
            "usr/local/bin/cluster-restore.sh",
            &[ONCE, STOP_OTHERS, DISABLE, RESTORE, START_OTHERS].join("\n"),
        );
    }
    program(server, "usr/local/bin/disable-etcd.sh", DISABLE)?;
    program(
        server,
        "usr/local/bin/quorum-restore.sh",
        &[ONCE, DISABLE, FORCE].join("\n"),
    )?;
    program(
        server,
        "usr/local/bin/cluster-restore.sh",
        &[ONCE, DISABLE, RESTORE].join("\n"),
    )
}
