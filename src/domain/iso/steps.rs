//! Boots the new server from the ISO, lets its live system write the disk, and boots that disk.

use std::time::Duration;

use super::guards::{LIVE_FIT, RIGHT_NEW_SERVER, root_disk};
use crate::domain::{fence, hold, storage};
use crate::model::{
    ABORT, Action, Awaited, Change, Code, Decision, Done, Fact, GoAhead, Hold, LiveStage,
    LiveSystem, Medium, Note, Pending, Power, RESUME, Situation, Step, Time, VirtualCd, act,
    blocked, minutes, named, resume_with, span, wait,
};
use crate::model::{Node, stranger};

/// A slow server needs 15 minutes for its self-test, and a slow BMC as long for the ISO.
const BOOT_PATIENCE: Duration = minutes(35);
/// The guard is silent while coreos-installer runs, and stays silent if that fails.
const WRITE_PATIENCE: Duration = minutes(25);
const ABORT_PATIENCE: Duration = minutes(2);

fn is_ours(hold: &Hold) -> bool {
    hold.change == Change::Inserted
}

/// Whether the run's ISO is, or may be, in the new server.
pub fn is_inserted(s: Situation) -> bool {
    s.journal.may_have_iso_inserted()
}

/// Whether the step goes by the new server's BMC.
pub fn asks_bmc(s: Situation) -> bool {
    s.plan().iso().is_some() && matches!(s.step, Step::BootIso | Step::Install)
}

/// Whether a go-ahead has been given, and the run has not booted the ISO again since.
fn is_writing(s: Situation) -> bool {
    s.journal.go_ahead().is_some() && !s.journal.done.contains(&Done::GoAheadVoid)
}

/// Whether the last go-ahead has come to nothing, and the next has not been given.
pub fn is_between_attempts(s: Situation) -> bool {
    s.journal.done.contains(&Done::GoAheadVoid) && !s.journal.disk_is_written()
}

/// Whether the run only waits for the server to boot or to be written.
pub fn is_waiting(s: Situation) -> bool {
    let is_running = matches!(&s.facts.virtual_cd, Fact::Present(cd) if cd.status.power != Power::Off && cd.medium == Medium::Current);
    let is_expected = is_writing(s) || s.waiting_since(Awaited::LiveSystem).is_some();
    is_running && is_expected && !matches!(s.facts.live_system, Fact::Present(_))
}

fn virtual_cd(s: Situation<'_>) -> Result<&VirtualCd, Pending> {
    RIGHT_NEW_SERVER.check(s)?;
    Ok(s.facts.virtual_cd.present("the new server")?)
}

/// Another server may get the old one's address.
fn keep_old_off(s: Situation) -> Result<(), Pending> {
    if s.journal.old_server_is_fenced() && !s.successor()?.same_server {
        fence::steps::keep_off(s)?;
    }
    Ok(())
}

/// The old Node, if the old system has come back to life on the new server. Even a go-ahead may have
/// come too late to erase it.
fn revived_node(s: Situation<'_>) -> Result<Option<&Node>, Pending> {
    let old = s
        .plan()
        .old()
        .filter(|_| s.successor().is_ok_and(|new| new.same_server) && !s.journal.disk_is_written());
    let nodes = s.facts.nodes.all()?;
    Ok(old
        .and_then(|old| named(nodes, old.name.as_str()))
        .filter(|node| node.ready))
}

fn power_off<T>(s: Situation) -> Result<T, Pending> {
    // Until the go-ahead, the old system may be what runs, and powering that off has its own guards.
    if s.successor()?.same_server
        && s.journal.go_ahead().is_none()
        && s.plan().old_server().is_some()
    {
        fence::steps::keep_off(s)?;
        return wait("waiting for the server to be off");
    }
    act(Action::StopNewServer)
}

fn not_booted<T>(evidence: String, cure: &str) -> Result<T, Pending> {
    blocked(
        Code::IsoNotBooted,
        evidence,
        advice![
            format!("{cure} To boot it again, run "),
            RESUME,
            ". To give up, run ",
            ABORT,
            "."
        ],
    )
}

/// Waits for the first report of the boot that the run began at `since`.
fn await_report<T>(s: Situation, cd: &VirtualCd, since: Time) -> Result<T, Pending> {
    if let Some(node) = revived_node(s)?.filter(|node| node.since >= since) {
        return not_booted(
            format!(
                "The server has booted its old system, and {} is Ready again. Its BMC has ignored the one-time boot.",
                node.meta.name
            ),
            "Put the virtual CD first in the server's boot order.",
        );
    }
    let seen = match (&cd.stray, cd.was_read) {
        (Some(uuid), _) => {
            format!("a server with UUID {uuid} has booted the ISO, and has written nothing")
        }
        (None, Some(false)) => "the BMC has not read the ISO".into(),
        (None, _) => "the live system has not reported yet".into(),
    };
    match s.facts.now.since(since) {
        waited if waited < BOOT_PATIENCE => {
            wait(format!("waiting for the server to boot the ISO; {seen}"))
        }
        waited => not_booted(
            format!("The server was started {} ago, and {seen}.", span(waited)),
            "Look at its console. Both the BMC and the server have to reach this machine; --serve names another address or port.",
        ),
    }
}

/// Only the console shows whether a silent write is slow or has failed.
fn await_written<T>(s: Situation) -> Result<T, Pending> {
    match s.waited_for(Awaited::Writing)? {
        waited if waited < WRITE_PATIENCE => wait("waiting for coreos-installer to write the disk"),
        waited => blocked(
            Code::IsoNotBooted,
            format!("coreos-installer has not finished in {}.", span(waited)),
            advice![
                "Look at the server's console. If it is still writing, run ",
                RESUME,
                ". If it has failed, power the server off first, and the run boots the ISO again."
            ],
        ),
    }
}

/// The report of the run's ISO on the new server. It boots that ISO whenever there is none to expect.
fn live_system(s: Situation<'_>) -> Result<&LiveSystem, Pending> {
    if let (true, Fact::Present(live)) = (is_inserted(s), &s.facts.live_system) {
        return Ok(live);
    }
    let (cd, new) = (virtual_cd(s)?, s.successor()?);
    if let Medium::Foreign(name) = &cd.medium {
        let evidence = format!(
            "The virtual CD drive at {} holds {name}, which is not this run's.",
            new.bmc.authority()
        );
        return blocked(
            Code::VirtualMedia,
            evidence,
            advice![
                "If nobody needs it, eject it on the BMC's own pages, and run ",
                RESUME,
                "."
            ],
        );
    }
    if cd.status.power != Power::Off {
        if let Some(node) = revived_node(s)?.filter(|_| s.journal.go_ahead().is_some()) {
            return stranger(node);
        }
        if cd.medium == Medium::Current && is_inserted(s) {
            s.facts.live_system.known()?;
            if is_writing(s) {
                return await_written(s);
            }
            if let Some(since) = s.waiting_since(Awaited::LiveSystem) {
                return await_report(s, cd, since);
            }
        }
        // A server that has lost the ISO in mid-boot never reports.
        return power_off(s);
    }
    keep_old_off(s)?;
    let hold = Hold::new(s.iso()?.server(&new.bmc), Change::Inserted);
    act(match cd.medium {
        Medium::Outdated => Action::Release(hold),
        Medium::Current if is_inserted(s) => Action::BootIso,
        Medium::Current | Medium::Empty | Medium::Foreign(_) => Action::Take(hold),
    })
}

pub fn boot(s: Situation) -> Decision {
    live_system(s)?;
    LIVE_FIT.check(s)
}

fn give_go_ahead(s: Situation, live: &LiveSystem) -> Result<(), Pending> {
    storage::guards::may_overwrite_root(s)?;
    keep_old_off(s)?;
    act(Action::GoAhead(Box::new(GoAhead {
        boot: live.boot.clone(),
        disk: root_disk(s, live)?.disk.clone(),
        addresses: live.addresses.clone(),
        macs: live.macs.clone(),
    })))
}

/// After the first go-ahead, only a boot that the present holder has begun gets another.
fn write(s: Situation) -> Result<(), Pending> {
    let (live, earlier) = (live_system(s)?, s.journal.go_ahead());
    let has_it = earlier.is_some_and(|(given, _)| given.boot == live.boot);
    let is_wanted = earlier.is_none() || s.waiting_since(Awaited::LiveSystem).is_some();
    let record = |done| Err(Pending::Record(Note::Done(done)));
    match live.stage {
        LiveStage::Written if has_it => record(Done::Written),
        LiveStage::Waiting if has_it || is_wanted => give_go_ahead(s, live),
        LiveStage::Refused if is_writing(s) => record(Done::GoAheadVoid),
        LiveStage::Refused => blocked(
            Code::RootDiskUnfit,
            "The root disk changed just before it was to be written, so the guard in the ISO has written nothing.",
            advice!["Check the server's disks, and run ", RESUME, ". For another disk, run ", resume_with("--amend --root-device serial=SERIAL"), "."],
        ),
        LiveStage::Waiting if is_writing(s) && s.waiting_since(Awaited::Writing).is_some() => not_booted(
            "The server has restarted while its disk was being written. This second boot gets no go-ahead.".into(),
            "Find out why it restarted.",
        ),
        LiveStage::Waiting | LiveStage::Written => act(Action::StopNewServer),
    }
}

pub fn install(s: Situation) -> Decision {
    if !s.journal.disk_is_written() {
        write(s)?;
    }
    let power = virtual_cd(s)?.status.power;
    // The live system runs from the ISO, so the server is off before that is ejected.
    if is_inserted(s) && power != Power::Off {
        return act(Action::StopNewServer);
    }
    hold::steps::close(s, is_ours)?;
    match power {
        Power::Off => act(Action::BootDisk),
        Power::On => {
            Ok("the disk is written, the ISO is ejected, and the server is booting".into())
        }
        other => wait(format!("the server's power is {other}")),
    }
}

/// For an abort: powers off a server that runs the ISO. Gives `false` if its BMC stays silent, or
/// answers for another server, so that the ISO cannot be ejected.
pub fn stop_for_abort(s: Situation) -> Result<bool, Pending> {
    let cd = match virtual_cd(s) {
        _ if !is_inserted(s) => return Ok(true),
        Ok(cd) => cd,
        Err(Pending::Wait(why)) if s.waited_for(Awaited::NewBmc)? < ABORT_PATIENCE => {
            return wait(why);
        }
        Err(_) => return Ok(false),
    };
    let is_back = revived_node(s)?.is_some();
    match cd.medium {
        Medium::Current | Medium::Outdated if cd.status.power != Power::Off && !is_back => {
            act(Action::StopNewServer)
        }
        _ => Ok(true),
    }
}
