//! The life of a lab: bring everything up in order, then run until told to stop.

use crate::{
    api, bmc, capi,
    control::{self, Contact},
    control_plane::{self, Site},
    disruption, etcd, fault, hub, kubelet, machine, metal3,
    object::Object,
    openshift::{self, machine_config, workloads},
    options::{Optional, Options, Scheduler},
    power, process,
    reconcile::{self, pause, until},
    seed, storage, store, tap,
    world::{Lab, OPENSHIFT_ETCD, World},
};
use crate::{ceph, kubevirt, options::Storage};
use anyhow::{Context, Result, bail, ensure};
use std::{
    num::NonZeroU64,
    path::PathBuf,
    time::{Duration, Instant},
};
use tokio::signal::unix::{SignalKind, signal};

pub fn run(dir: PathBuf, mut options: Options) -> Result<()> {
    options.crds = options.crds.map(std::path::absolute).transpose()?;
    options.replay = options.replay.map(std::path::absolute).transpose()?;
    if let Some(dir) = &options.replay {
        (options.masters, options.workers) = seed::replay::size(dir)?;
    }
    if options.is_hosted() {
        options.masters = 0;
    }
    // The children inherit this. Go's programs wake thousands of times a second without it.
    rustix::thread::set_current_timer_slack(NonZeroU64::new(5_000_000))?;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(std::thread::available_parallelism()?.get().min(2))
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        let (ip, listener) = control::claim_subnet().await?;
        let lab = World::new(dir.clone(), options, ip)?;
        std::env::set_current_dir(&dir)?;
        Contact::publish(lab, false)?;
        tokio::spawn(control::serve(lab, listener));
        let outcome = tokio::select! {
            outcome = live(lab) => outcome,
            _ = terminate.recv() => Ok(()),
            () = abandoned(lab) => Ok(()),
        };
        lab.servers
            .iter()
            .for_each(|server| power::halt(lab, server));
        outcome
    });
    runtime.shutdown_timeout(Duration::from_secs(1));
    process::end_lab(&dir, std::process::id())?;
    // Every child is killed by now; reaping them leaves no zombie to a careless init.
    while rustix::process::wait(rustix::process::WaitOptions::empty()).is_ok() {}
    outcome
}

/// Returns once the owner has ended or the lab's folder is gone.
async fn abandoned(lab: Lab) {
    let owned = || {
        lab.options
            .owner_pid
            .is_none_or(|pid| process::group_of(pid).is_some())
    };
    while owned() && lab.dir.join(control::CONTACT).exists() {
        pause(500).await;
    }
}

async fn live(lab: Lab) -> Result<()> {
    let started = Instant::now();
    let reached = |stage| eprintln!("{:5.1} s: {stage}", started.elapsed().as_secs_f32());
    for name in lab.options.quirky() {
        fault::find(lab, name).context("--quirk")?;
    }
    seed::files::write(lab)?;
    seed::install_servers(lab)?;
    etcd::start(lab)?;
    let mut hub = tokio::spawn(hub::servers::run(lab));
    seed::crds::install(lab).await.context("installing CRDs")?;
    let has_roles = seed::roles::restore(lab, Site::Cluster)
        .await
        .context("the kept roles")?;
    reached("etcd has the CRDs");
    let mut apiserver = control_plane::start_apiserver(lab, Site::Cluster)?;
    bmc::start(lab).await?;
    tap::proxy::start(lab).await?;

    let rest = async {
        control_plane::await_apiserver(&lab.api).await;
        reached("the API server is ready");
        // The tools' folder may be read-only, and then the next lab only starts more slowly.
        if !has_roles && let Err(error) = seed::roles::keep(lab).await {
            eprintln!("cannot keep the built-in roles: {error:#}");
        }
        let start_manager = || control_plane::start_controller_manager(lab);
        // A replay's owners must not count their pods before those are there.
        let early = lab
            .options
            .replay
            .is_none()
            .then(start_manager)
            .transpose()?;
        seed::objects(lab).await.context("seeding the cluster")?;
        let manager = early.map_or_else(start_manager, Ok)?;
        reached("objects are seeded");
        start_controllers(lab).await?;
        if lab.options.has_hub() {
            hub::start(lab).await.context("the hub")?;
            reached("the hub has settled");
        }
        ensure!(
            until(120, || unsettled(lab).is_none()).await,
            "still waiting for {}",
            unsettled(lab).unwrap_or_default()
        );
        reached("the cluster has settled");
        Ok(manager)
    };
    let mut manager = tokio::select! {
        manager = tokio::time::timeout(Duration::from_secs(300), rest) => manager.context("starting took too long")??,
        outcome = &mut hub => match outcome?? {},
        status = apiserver.wait() => bail!("kube-apiserver ended: {}", status?),
    };
    // The played scheduler has placed the operators where they were asked for.
    let real = lab.options.scheduler == Scheduler::Real;
    let _scheduler = real
        .then(|| control_plane::start_scheduler(lab))
        .transpose()?;
    lab.memory().ready = true;
    Contact::publish(lab, true)?;
    tokio::select! {
        status = control_plane::keep_apiserver(lab, apiserver) => bail!("kube-apiserver ended: {}", status?),
        outcome = hub => match outcome?? {},
        status = manager.wait() => bail!("kube-controller-manager ended: {}", status?),
    }
}

async fn start_controllers(lab: Lab) -> Result<()> {
    let mut kinds = vec![api::NODE, api::POD, api::SECRET, api::CSR, api::BUDGET];
    kinds.extend(if lab.options.is_hosted() {
        vec![api::CLUSTER_OPERATOR]
    } else if lab.is_openshift() {
        openshift_kinds()
    } else if lab.options.is_managed_apart() {
        Vec::new()
    } else {
        capi::watched(lab)
    });
    kinds.extend(lab.options.storage.iter().flat_map(|_| storage::WATCHED));
    let odf = lab.options.storage == Some(Storage::Odf);
    kinds.extend(ceph::WATCHED.into_iter().filter(|_| odf));
    kinds.extend(lab.options.vms.then_some(kubevirt::MACHINE));
    if !lab.options.plays(Optional::BaremetalCapability) {
        kinds.retain(|kind| kind.group() != "metal3.io");
    }
    mirror(&lab.api, &kinds).await?;
    if lab.options.is_managed_apart() {
        kinds = capi::watched(lab);
        kinds.push(api::SECRET);
        mirror(&lab.hub, &kinds).await?;
        tokio::spawn(hub::follow_spoke(lab));
    }
    if odf {
        ceph::start(lab);
    } else if lab.options.storage.is_some() {
        storage::start(lab);
    }
    if lab.options.vms {
        kubevirt::start(lab).await?;
    }
    reconcile::whole(lab, "disruptions", disruption::keep_score);
    kubelet::start(lab);
    openshift::start(lab);
    if lab.options.is_hosted() {
        machine::approver::start(lab);
    } else if lab.is_openshift() {
        etcd::operator::start(lab);
        machine::approver::start(lab);
        if lab.options.plays(Optional::MachineApi) {
            machine::start(lab);
        }
    } else {
        capi::start(lab);
    }
    if lab.options.plays(Optional::Metal3) && kinds.contains(&api::HOST) {
        metal3::start(lab).await?;
    }
    Ok(())
}

fn openshift_kinds() -> Vec<api::Kind> {
    let mut kinds = vec![
        api::CONFIG_MAP,
        api::HOST,
        api::MACHINE,
        api::MACHINE_SET,
        api::HEALTH_CHECK,
        api::AUTOSCALER,
        api::PROVISIONING,
        api::POOL,
        api::CLUSTER_OPERATOR,
    ];
    kinds.extend(
        openshift::rollout::OPERANDS
            .iter()
            .map(|operand| operand.kind),
    );
    kinds
}

async fn mirror(api: &'static api::Api, kinds: &[api::Kind]) -> Result<()> {
    for &kind in kinds {
        let namespace = if kind == api::CONFIG_MAP {
            OPENSHIFT_ETCD
        } else {
            ""
        };
        tokio::spawn(store::mirror(api, kind, namespace));
    }
    ensure!(
        until(60, || kinds.iter().all(|&kind| api.store.synced(kind))).await,
        "cannot list the cluster's objects"
    );
    Ok(())
}

/// The first thing that is not yet as in a healthy cluster.
fn unsettled(lab: Lab) -> Option<String> {
    if !lab.is_openshift() {
        return capi::unsettled(lab);
    }
    let store = &lab.api.store;
    if lab.options.is_hosted() {
        let operators = store.all(api::CLUSTER_OPERATOR);
        return operators
            .iter()
            .any(|o| !o.is("Available"))
            .then(|| "operators".into());
    }
    if let Some(workload) = workloads::all(lab).find(|workload| !workload.works(lab)) {
        return Some(format!("the pod of {}", workload.name));
    }
    let mut pods = store.all(api::POD);
    pods.retain(|pod| {
        pod.text("status.phase") != "Succeeded"
            && !matches!(pod.label("app"), Some("installer" | "pruner"))
    });
    let daemons = pods
        .iter()
        .filter(|pod| pod.label("k8s-app") == Some(machine_config::DAEMON));
    let waiting = [
        (
            daemons.count() < store.all(api::NODE).len(),
            "the machine-config daemons",
        ),
        (pods.iter().any(|pod| !pod.is("Ready")), "pods"),
        (
            pods.iter()
                .filter(|pod| pod.namespace() == OPENSHIFT_ETCD)
                .count()
                < 2 * lab.options.voters(),
            "the etcd pods",
        ),
        (
            store
                .all(api::BUDGET)
                .iter()
                .any(|b| b.number("status.disruptionsAllowed") == 0),
            "the guards' budget",
        ),
        (
            store.all(api::NODE).iter().any(|node| !node.is("Ready")),
            "nodes",
        ),
        (!etcd::operator::has_published(lab), "the etcd operator"),
        (
            lab.options.storage == Some(Storage::Odf) && !ceph::is_healthy(lab),
            "Ceph",
        ),
        (
            store
                .all(api::CLUSTER_OPERATOR)
                .iter()
                .any(|o| !o.is("Available") || o.is("Degraded") || o.is("Progressing")),
            "operators",
        ),
    ];
    waiting
        .into_iter()
        .find(|(waits, _)| *waits)
        .map(|(_, what)| what.into())
}
