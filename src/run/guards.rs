//! Leads from each guard to the subject that tests it.

use crate::domain::bmc::guards::RIGHT_SERVER;
use crate::domain::etcd::guards::{BACKED_UP, MEMBER_GONE, QUORUM};
use crate::domain::fence::guards::{FENCED, TARGET_DOWN};
use crate::domain::fence::in_pool::{FENCED_FIRST, NOT_RELEASED};
use crate::domain::host::{self, fit};
use crate::domain::machine::guards::{NO_NAMESAKE, OLD_GONE};
use crate::domain::node::csr_rules;
use crate::domain::{ceph, hub, iso, pool, storage};
use crate::model::{Action, Decision, Guard, Situation, wait};

pub fn check(guard: Guard, action: &Action, s: Situation) -> Decision {
    match (guard, action) {
        (Guard::BackedUp, _) => BACKED_UP.check(s),
        (Guard::RightServer, _) => RIGHT_SERVER.check(s),
        (Guard::TargetDown, _) => TARGET_DOWN.check(s),
        (Guard::Fenced, _) => FENCED.check(s),
        (Guard::FencedFirst, _) => FENCED_FIRST.check(s),
        (Guard::NotReleased, _) => NOT_RELEASED.check(s),
        (Guard::Quorum, _) => QUORUM.check(s),
        (Guard::MemberGone, _) => MEMBER_GONE.check(s),
        (Guard::NoNamesake, _) => NO_NAMESAKE.check(s),
        (Guard::OldGone, _) => OLD_GONE.check(s),
        (Guard::HostFit, _) => fit::HOST_FIT.check(s),
        (Guard::HostFree, _) => host::guards::HOST_FREE.check(s),
        (Guard::ClaimsKept, _) => storage::guards::CLAIMS_KEPT.check(s),
        (Guard::StorageSpares, _) => ceph::guards::STORAGE_SPARES.check(s),
        (Guard::RightNewServer, _) => iso::guards::RIGHT_NEW_SERVER.check(s),
        (Guard::LiveFit, _) => iso::guards::LIVE_FIT.check(s),
        (Guard::HubSafe, _) => hub::guards::HUB_SAFE.check(s),
        (Guard::OnlyVictim, _) => guard.ask(|| pool::guards::only_victim(s)),
        (Guard::OnlyChoice, _) => guard.ask(|| pool::guards::only_choice(s)),
        (Guard::Spared, _) => guard.ask(|| pool::guards::spared(s)),
        (Guard::OwnCsr, Action::Approve(request)) => {
            guard.ask(|| csr_rules::approvable(s, request))
        }
        (Guard::OsdsLost, Action::PurgeOsds(ids)) => guard.ask(|| ceph::guards::may_purge(s, ids)),
        (Guard::VolumeLost, Action::DeleteVolume(volume)) => {
            guard.ask(|| ceph::guards::may_delete_volume(s, volume))
        }
        (Guard::OwnCsr | Guard::OsdsLost | Guard::VolumeLost, _) => wait(format!(
            "guard {guard:?} cannot judge the action \"{action}\""
        )),
    }
}
