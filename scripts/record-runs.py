#!/usr/bin/env python3
"""Records what a release stores, as fixtures that later releases must open.

Usage: record-runs.py BIN OUT [LAB...]

BIN holds that release's `replace-node` and `lab`. LAB_TOOLS must be set, as for the tests.
Each OUT/NAME.jsonl has one journal a line: each run as it was first stored at each step and in
each state, and then its finished record. `taken-out.jsonl` has one ConfigMap a line, and OUT/plans
has the files of `--save-plan`.
"""
import contextlib
import json
import os
import select
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BIN, OUT = Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve()
HOOKS = ["--before-hook=true", "--after-hook=true"]
WORKERS = "--selector=node-role.kubernetes.io/worker"


class Lab:
    def __init__(self, *options):
        self.dir = Path(tempfile.mkdtemp(prefix="lab"))
        self.env = dict(os.environ, LAB_DIR=str(self.dir), HOME=str(self.dir))
        self.recoveries: dict[str, None] = {}
        self.lab("up", "--owner-pid", str(os.getpid()), *options)

    def lab(self, *args):
        subprocess.run([BIN / "lab", *args], env=self.env, check=True, timeout=300)

    def kubectl(self, *args, **more):
        command = [Path(os.environ["LAB_TOOLS"]) / "kubectl", "--kubeconfig", self.dir / "kubeconfig"]
        return subprocess.check_output([*command, *args], timeout=300, text=True, **more)

    def record(self, name, *commands):
        pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        tap = subprocess.Popen([BIN / "lab", "tap"], env=self.env, **pipes)
        tap.stdout.readline()
        journals = {}
        for command in commands:
            flags = ["--yes", "--kubeconfig=tap.kubeconfig", "--backup-dir=backups"]
            run = subprocess.Popen([BIN / "replace-node", *command, *flags], env=self.env, cwd=self.dir)
            while run.poll() is None:
                self.note_recovery()
                if not select.select([tap.stdout], [], [], 0.2)[0]:
                    continue
                write = json.loads(tap.stdout.readline())
                tap.stdin.write(b"go\n")
                if text := ((write["body"] or {}).get("data") or {}).get("journal.json"):
                    journal = json.loads(text)
                    place = [journal.get(key) for key in ("cursor", "finished", "state", "done")]
                    journals.setdefault(json.dumps([journal["plan"]["run"], place]), text)
        tap.stdin.close()
        tap.wait()
        (OUT / f"{name}.jsonl").write_text("".join(text + "\n" for text in journals.values()))

    def note_recovery(self) -> None:
        """A recovery's journal is a local file, which passes no tap."""
        for path in self.dir.glob("backups/*recover*.json"):
            with contextlib.suppress(FileNotFoundError):
                self.recoveries.setdefault(json.dumps(json.loads(path.read_text()), separators=(",", ":")))

    def save_plan(self, name: str, *command: str) -> None:
        flags = ["--dry-run", f"--save-plan={name}.json", "--kubeconfig=kubeconfig"]
        run = [BIN / "replace-node", *command, *flags]
        subprocess.run(run, env=self.env, cwd=self.dir, check=True, timeout=300, stdout=subprocess.DEVNULL)
        (OUT / "plans").mkdir(exist_ok=True)
        shutil.copy(self.dir / f"{name}.json", OUT / "plans")

    def taken_out(self) -> list[str]:
        found = self.kubectl("get", "configmaps", "-A", "-l", "replace-node.dev/record=taken-out", "-o=json")
        return [json.dumps(record) + "\n" for record in json.loads(found)["items"]]

    def close(self):
        self.lab("down")
        shutil.rmtree(self.dir)


def masters():
    lab = Lab("--workers=0", "--available=1")
    lab.lab("fault", "kill", "cu-master2")
    lab.record("dead-master", ["cu-master2"])
    shutil.copy(next(lab.dir.glob("backups/*/backup.json")), OUT / "backup.json")
    lab.lab("fault", "etcd-crash", "cu-master1")
    time.sleep(10)
    lab.record("repair-etcd", ["repair-etcd", "cu-master1"])
    lab.record("live-master", ["cu-master3", "--with=spare-2"])
    return lab


def workers():
    lab = Lab("--scenario=ipi", "--workers=4", "--available=1")
    lab.lab("fault", "kill", "cu-worker1")
    lab.record("dead-worker", ["cu-worker1", *HOOKS])
    lab.record("aborted", ["cu-worker2", "--before-hook=false"], ["abort"])
    lab.record("remove", ["remove", "cu-worker3", "cu-worker4"])
    lab.record("add", ["add", "--root-device=/dev/sdb", *HOOKS])
    lab.record("recycle", ["recycle", "--selector=kubernetes.io/hostname=cu-worker2", "--dhcp"])
    lab.record("drain", ["recycle", WORKERS, "--drain-only"])
    return lab


def cluster_api():
    lab = Lab("--scenario=capi", "--workers=3")
    lab.record("cluster-api-replace", ["cu-worker1"])
    lab.record("cluster-api-remove", ["remove", "cu-worker2"])
    return lab


def agent():
    lab = Lab("--workers=1")
    crds = subprocess.check_output([BIN / "replace-node", "agent", "--print-crds"], text=True)
    lab.kubectl("apply", "-f-", input=crds)
    lab.kubectl("wait", "--for=condition=Established", "-f-", input=crds)
    lab.kubectl("create", "namespace", "replace-node")
    flags = ["--node-name=cu-master1", "--listen=127.0.0.1:0", "--kubeconfig=kubeconfig", "--no-check"]
    replica = subprocess.Popen([BIN / "replace-node", "agent", *flags], env=lab.env, cwd=lab.dir)
    asked = {
        "apiVersion": "replace-node.dev/v1alpha1",
        "kind": "NodeReplacement",
        "metadata": {"name": "cu-worker1", "namespace": "replace-node"},
        "spec": {"nodeName": "cu-worker1", "dhcp": True, "labels": {"example.test/rack": "r7"}},
    }
    lab.kubectl("apply", "-f-", input=json.dumps(asked))
    resource, seen = ["--namespace=replace-node", "nodereplacement/cu-worker1"], {}
    while "Succeeded" not in seen:
        now = json.loads(lab.kubectl("get", "-o=json", *resource))
        status = now.get("status", {})
        seen.setdefault(status.get("phase"), now)
        if status.get("phase") == "Planned":
            approval = json.dumps({"spec": {"approvedPlan": status["planDigest"]}})
            lab.kubectl("patch", "--type=merge", "-p", approval, *resource)
        time.sleep(0.5)
    replica.terminate()
    (OUT / "node-replacement.jsonl").write_text("".join(json.dumps(one) + "\n" for one in seen.values()))
    return lab


def absences() -> Lab:
    lab = Lab("--scenario=ipi", "--workers=3", "--available=1", "--network=bond-vlan")
    lab.save_plan("live-worker", "cu-worker1")
    lab.save_plan("spare", "cu-worker1", "--with=spare-2")
    lab.save_plan("take-out", "take-out", "cu-worker1")
    lab.save_plan("maintain", "maintain", "cu-master1")
    lab.save_plan("add", "add", "--root-device=/dev/sdb")
    lab.save_plan("remove", "remove", "cu-worker2", "cu-worker3")
    lab.save_plan("recycle", "recycle", WORKERS)
    for name, node in (("maintain-worker", "cu-worker2"), ("maintain-master", "cu-master3")):
        lab.record(name, ["maintain", node], ["maintain", node, "--done"])
    lab.record("take-out-worker", ["take-out", "cu-worker1"])
    lab.lab("fault", "kill", "cu-master2")
    lab.save_plan("dead-master", "cu-master2")
    lab.record("take-out-master", ["take-out", "cu-master2"])
    (OUT / "taken-out.jsonl").write_text("".join(lab.taken_out()))
    lab.record("way-back", ["cu-master2"], ["cu-worker1"])
    return lab


def storage() -> Lab:
    lab = Lab("--compact", "--storage=odf", "--available=1")
    same_server = ["cu-master2", "--root-device=serial=S6KL012D1"]
    lab.lab("fault", "kill", "cu-master2")
    time.sleep(10)
    lab.save_plan("ceph", *same_server)
    lab.record("ceph-relink", same_server)
    lab.lab("fault", "kill", "cu-master2")
    time.sleep(10)
    lab.record("ceph-rebuild", ["cu-master2", "--with=spare-2", "--rebuild-storage"])
    return lab


def data_loss() -> Lab:
    lab = Lab("--storage=lvms", "--scenario=telco")
    lab.lab("set", "consent", "cu-worker1")
    replace = ["cu-worker1", "--accept-data-loss", "--inventory=hosts.csv"]
    lab.save_plan("data-loss", *replace)
    lab.record("data-loss", replace)
    return lab


def pair() -> Lab:
    lab = Lab("--fencing-pair", "--scenario=ipi")
    lab.lab("fault", "new-disk", "cu-master2")
    time.sleep(20)
    lab.lab("fault", "bmc-down", "cu-master2")
    spare = ["--with=spare-1", "--new-name=cu-master2", "--inventory=hosts.csv", "--assume-off"]
    lab.record("pair", ["cu-master2", *spare])
    return lab


def recovery() -> Lab:
    lab = Lab("--ssh", "--workers=0")
    for master in ("cu-master2", "cu-master3"):
        lab.lab("fault", "kill", master)
    time.sleep(10)
    lab.record("recovery-runs", ["recover", "--master=cu-master1", "--no-restart", "--ssh-config=ssh_config"])
    lab.note_recovery()
    (OUT / "recovery.jsonl").write_text("".join(text + "\n" for text in lab.recoveries))
    return lab


OUT.mkdir(parents=True, exist_ok=True)
for part in (masters, workers, cluster_api, agent, absences, storage, data_loss, pair, recovery):
    if part.__name__ in sys.argv[3:] or not sys.argv[3:]:
        part().close()
