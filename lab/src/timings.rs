//! How long played things take on real hardware. `docs/lab.md` gives the sources.

use crate::{options::Timings, world::Lab};
use std::time::Duration;

/// The typical duration in minutes. `None` for what takes only seconds on hardware too.
fn minutes(lab: Lab, what: &str) -> Option<f64> {
    let inspection = lab.memory().settings.inspection_minutes.unwrap_or(20.0);
    Some(match what {
        "powering-off" | "powering off before delete" | "deleting" => 0.5,
        "inspecting" => inspection,
        "ramdisk-boot" => inspection - 1.0,
        "provisioning" => 2.0,
        "post" => 4.0,
        "iso-boot" => 6.0,
        "discovery-image" => 1.0,
        "iso-install" => 2.0,
        "idrac-job" => 0.3,
        "first-boot" => 12.0,
        "booting" | "config-reboot" => 5.0,
        "approving" => 0.3,
        "node-network" => 0.7,
        // With the installer's pause, these make two minutes for each node.
        "installing etcd" => 1.0,
        "installer-pause" | "etcd-restart" => 0.5,
        "learner-start" => 2.0,
        "promotion" => 0.5,
        "installing kube-apiserver" => 3.3,
        "installing kube-controller-manager" | "installing kube-scheduler" => 1.0,
        "health-cache" => 1.0,
        _ => return None,
    })
}

/// The time that `what` takes in this lab. `milliseconds` is its time with quick timings.
pub fn of(lab: Lab, what: &str, milliseconds: u64) -> Duration {
    let (ready, pace) = {
        let memory = lab.memory();
        (memory.ready, memory.settings.pace.unwrap_or(1.0))
    };
    let quick = Duration::from_millis(milliseconds);
    match lab.options.timings {
        Timings::Hardware if ready => match minutes(lab, what) {
            Some(minutes) => Duration::from_secs_f64(minutes * pace),
            None => quick.mul_f64(pace / 60.0),
        },
        Timings::Hardware | Timings::Quick => quick.mul_f64(pace),
    }
}

/// A time that a real controller counts in minutes. Both timings play a minute as a second.
pub fn of_minutes(lab: Lab, minutes: u32) -> Duration {
    let pace = lab.memory().settings.pace.unwrap_or(1.0);
    Duration::from_secs(minutes.into()).mul_f64(pace)
}
