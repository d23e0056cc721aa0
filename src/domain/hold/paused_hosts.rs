//! Hosts that someone has paused. Metal3 does nothing to such a host.

use crate::domain::objects::HOSTS_NAMESPACE;
use crate::domain::objects::metal3::{DETACHED, PAUSED};
use crate::model::{Code, Finding, Host};

pub fn paused(host: &Host) -> Option<Finding> {
    let (namespace, name) = (&host.meta.namespace, &host.meta.name);
    host.paused.then(|| {
        Finding::blocker(
            Code::HostUnsafe,
            format!("Host {name} is paused, so Metal3 would not detach, delete or install it."),
            format!("Find out who paused it, then run `oc -n {namespace} annotate bmh {name} {PAUSED}-`."),
        )
    })
}

/// The warning for a host that a restore has brought back, and whose server may have other work
/// now.
pub fn paused_by_restore(host: &Host) -> Finding {
    let name = &host.meta.name;
    Finding::warning(
        Code::HostPaused,
        format!(
            "A restore has left host {name} paused. It is as the backup had it, and its server was not seen to run its node."
        ),
        format!(
            "If its server is retired, or runs another node, annotate the host with {DETACHED} and delete it. In any case, check its BMC login, and then run `oc -n {HOSTS_NAMESPACE} annotate bmh {name} {PAUSED}-`."
        ),
    )
}
