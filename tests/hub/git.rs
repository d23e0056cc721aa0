//! Argo CD heals the hub from Git, and a person pushes each patch that the run writes.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::Value;

use super::is_beside_hub_write;
use crate::support::kills::killed_around_writes;
use crate::support::{Lab, eventually};

fn files_in(folder: &str) -> Vec<String> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names = Vec::from_iter(
        entries
            .map(|entry| entry.file_name().into_string().unwrap())
            .filter(|name| name.starts_with(char::is_numeric)),
    );
    names.sort();
    names
}

#[test]
fn a_worker_gets_new_hardware_under_its_old_name_in_three_commits() {
    let lab = Lab::with_spoke(&["--git=clusterinstance"]);
    lab.fault("freeze", "cu-worker1");
    let (inventory, patches) = (
        format!("--inventory={}", lab.path("hosts.csv")),
        lab.path("patches"),
    );
    let command = [
        "cu-worker1",
        "--with=spare-1",
        "--keep-name",
        &inventory,
        "--yes",
    ];
    let names = [
        "1-delete-host-cu-worker1.yaml",
        "2-remove-entry-cu-worker1.yaml",
        "3-add-host-cu-worker1.yaml",
    ];
    let dry = lab
        .through_hub(
            &[
                &command[..],
                &["--dry-run", "--output-dir", &lab.path("review")],
            ]
            .concat(),
        )
        .wait();
    dry.shows(
        0,
        &[
            "Argo CD application clusters",
            "delete-host, remove-entry, add-host",
        ],
    );
    assert_eq!(
        (files_in(&lab.path("review")), lab.hub_writes()),
        (names.map(String::from).to_vec(), 0)
    );

    let mut run = lab.through_hub(&[&command[..], &["--output-dir", &patches]].concat());
    let in_git = lab.path("git/clusterinstance-test-cluster.yaml");
    for (index, name) in names.iter().enumerate() {
        run.wait_for(&format!("push commit {} of 3", index + 1));
        assert_eq!(
            files_in(&patches),
            names[..=index],
            "a patch is written only when it is due"
        );
        // The wait for a sync outlives the process.
        if index == 1 {
            run.signal("INT");
            run.wait().shows(1, &["resume"]);
            run = lab.through_hub(&["resume", "--yes", "--output-dir", &patches]);
            run.wait_for("push commit 2 of 3");
        }
        let patched = lab.kubectl(&[
            "patch",
            "--local",
            "-f",
            &in_git,
            "--type=json",
            "--patch-file",
            &format!("{patches}/{name}"),
            "-o=yaml",
        ]);
        std::fs::rename(lab.file("next.yaml", &patched), &in_git).unwrap();
    }
    run.wait().shows(0, &[]);
    lab.assert_true_record("cu-worker1", "spare-1");
    assert!(
        !lab.hub_requests()
            .contains(&("patch".into(), "clusterinstances".into()))
    );
    eventually("Argo CD to be in sync", || {
        (lab.hub_objects("--namespace=openshift-gitops", "applications")[0]["status"]["sync"]["status"] == "Synced").then_some(())
    });
}

/// Commits each patch for plain manifests once, as soon as it is written.
fn push_manifests(patches: &str, git: &str, is_over: &AtomicBool) {
    let mut pushed = 0;
    while !is_over.load(Ordering::Relaxed) {
        for name in &files_in(patches)[pushed..] {
            for object in serde_saphyr::from_multiple::<Value>(
                &std::fs::read_to_string(Path::new(patches).join(name)).unwrap(),
            )
            .unwrap()
            {
                let file = format!(
                    "{git}/{}-{}.yaml",
                    object["kind"].as_str().unwrap().to_lowercase(),
                    object["metadata"]["name"].as_str().unwrap()
                );
                match object["$patch"] == "delete" {
                    true => std::fs::remove_file(file).unwrap(),
                    false => std::fs::write(file, object.to_string()).unwrap(),
                }
            }
            pushed += 1;
        }
        std::thread::sleep(Duration::from_millis(200));
    }
}

#[test]
fn a_dead_master_whose_host_is_in_git_is_replaced_though_the_run_is_killed() {
    let lab = Lab::with_spoke(&["--git=manifests", "--tracking=label"]);
    let before = lab.before("cu-master2");
    lab.fault("freeze", "cu-master2");
    let (patches, git, hub) = (lab.path("patches"), lab.path("git"), lab.hub_flag());
    let is_over = std::sync::Arc::new(AtomicBool::new(false));
    let person = std::thread::spawn({
        let (patches, is_over) = (patches.clone(), is_over.clone());
        move || push_manifests(&patches, &git, &is_over)
    });
    let flags = [&hub, "--cluster=test-cluster", "--output-dir", &patches];
    killed_around_writes(
        &lab,
        (
            &[&["cu-master2"], &flags[..]].concat(),
            &[&["resume"], &flags[..]].concat(),
        ),
        is_beside_hub_write,
    );
    is_over.store(true, Ordering::Relaxed);
    person.join().unwrap();
    lab.assert_master_replaced(&before, "cu-master2");
    lab.assert_true_record("cu-master2", "cu-master2");
    assert!(
        lab.hub_requests()
            .iter()
            .all(|(verb, kind)| kind != "baremetalhosts"
                || !["create", "delete"].contains(&verb.as_str()))
    );
}
