//! What this process knows of itself: the time, its machine, and names that nobody else has.

use std::time::{Duration, Instant, SystemTime};

use crate::model::Time;
use itertools::Itertools;
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use secrecy::SecretString;

pub fn now() -> Time {
    Time(k8s_openapi::jiff::Timestamp::now().as_second())
}

pub fn hostname() -> String {
    let name =
        std::fs::read_to_string("/proc/sys/kernel/hostname").or_else(|_| std::env::var("HOSTNAME"));
    name.map_or_else(|_| "an unnamed machine".into(), |name| name.trim().into())
}

/// This boot of this machine, and the namespace in which process IDs are counted.
fn id_space() -> Option<String> {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let namespace = std::fs::read_link("/proc/self/ns/pid").ok()?;
    Some(format!(
        "{} {} {}",
        hostname(),
        boot.trim(),
        namespace.display()
    ))
}

/// A name for this process that [`has_ended`] understands.
pub fn identity() -> Option<String> {
    Some(format!("{} {}", id_space()?, std::process::id()))
}

/// Whether a process is known to have ended. Only one on this machine can be.
pub fn has_ended(identity: &str) -> bool {
    let id = identity
        .rsplit_once(' ')
        .filter(|(space, _)| Some(*space) == id_space().as_deref());
    let id = id.and_then(|(_, id)| Pid::from_raw(id.parse::<u32>().ok()?.try_into().ok()?));
    id.is_some_and(|id| test_kill_process(id) == Err(Errno::SRCH))
}

/// Five random characters from the set that Kubernetes uses in generated names.
pub fn token() -> String {
    use std::hash::{BuildHasher, RandomState};
    const LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
    let random = RandomState::new().hash_one(()).to_le_bytes();
    random[..5]
        .iter()
        .map(|byte| char::from(LETTERS[usize::from(*byte) % LETTERS.len()]))
        .collect()
}

/// 20 hex digits that nobody can guess.
pub fn secret_token() -> Option<SecretString> {
    let mut random = [0; 10];
    aws_lc_rs::rand::fill(&mut random).ok()?;
    Some(format!("{:02x}", random.iter().format("")).into())
}

/// A moment whose age counts a laptop's sleep, which the monotonic clock leaves out.
#[derive(Clone, Copy)]
pub struct Moment(Instant, SystemTime);

impl Moment {
    pub fn now() -> Self {
        Self(Instant::now(), SystemTime::now())
    }

    pub fn age(self) -> Duration {
        self.0.elapsed().max(self.1.elapsed().unwrap_or_default())
    }
}
