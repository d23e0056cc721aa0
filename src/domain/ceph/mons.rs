//! What a recovery says of the mons on its dead masters.

use crate::domain::survey::consent::loss;
use crate::model::{Code, Finding, Mon, Waivers, all_of};

/// The finding for a Ceph cluster whose `dead` mons leave it no quorum, if they do.
pub fn without_quorum(
    mons: &[Mon],
    dead: &[&Mon],
    is_erased: impl Fn(&Mon) -> bool,
    waivers: &Waivers,
) -> Option<Finding> {
    if dead.len() * 2 < mons.len() {
        return None;
    }
    let evidence = format!(
        "{} of Ceph's {} mons are on the dead masters, so Ceph has no quorum.",
        dead.len(),
        mons.len()
    );
    let erased = dead.iter().filter(|mon| is_erased(mon));
    let names = Vec::from_iter(erased.map(|mon| format!("mon:{}", mon.name)));
    let repair = "restore the mons' quorum from the mon that is left, as Rook's \"Restoring Mon Quorum\" describes";
    Some(match names.is_empty() {
        true => Finding::warning(
            Code::CephUnhealthy,
            evidence,
            format!("Before you install those masters again, {repair}."),
        ),
        false => loss(
            Code::DataLoss,
            names.clone(),
            format!(
                "{evidence} A reinstall erases their stores ({}), and no other mon could rebuild them.",
                all_of(&names)
            ),
            &format!(
                "Repair one of those servers if you can. Or add --no-reinstall, which brings the API back and keeps their disks; then {repair}."
            ),
            waivers,
        ),
    })
}
