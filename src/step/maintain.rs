//! Maintenance: shut the server down, leave it to a person, and bring it back as it was.

use super::{drain, fence, finish, holds};
use crate::model::{
    Action, Change, Code, Decision, Done, Note, Pending, Power, Situation, act, blocked, wait,
};
use crate::safety::remediation::machine_deleted;
use crate::safety::{Guard, quorum};

pub fn shut_down(s: Situation) -> Decision {
    if s.old()?.machine.is_some() {
        machine_deleted(&s.old()?.name, s.old_machine()?).map_or(Ok(()), Err)?;
    }
    Guard::NoNamesake.check(s)?;
    Guard::RightServer.check(s)?;
    let (live, power) = (
        s.old()?.drain.is_some(),
        s.facts.server.present("the server")?.power,
    );
    if live && power != Power::Off {
        drain::drain(s)?;
    }
    if let Some(node) = s.old_node()? {
        if !node.cordoned {
            holds::take(node, Change::Cordoned)?;
        }
        // An autoscaler removes a Node that stays not Ready.
        if !s.plan().role.runs_etcd() {
            holds::hold_node(node)?;
        }
    }
    fence::managed_host(s)?.map_or(Ok(()), fence::detach)?;
    match power {
        Power::Off => {}
        Power::PoweringOff if live => {
            return wait(
                "the server is shutting down; if it hangs, stop and run `replace-node resume --node-is-dead`",
            );
        }
        Power::On | Power::PoweringOn | Power::PoweringOff | Power::Unknown => {
            return act(Action::ShutDown { forced: !live });
        }
    }
    // So that the next Ready is that of the next boot.
    if s.old_node()?.is_some_and(|node| node.ready) {
        return wait("the server is off; waiting for its Node to be not Ready");
    }
    Guard::Fenced.check(s)
}

pub fn await_work(s: Situation) -> Decision {
    if s.journal.done.contains(&Done::Maintenance) {
        return Ok("--done was given".into());
    }
    // Someone is about to open the server on the strength of this.
    Guard::RightServer.check(s)?;
    match s.facts.server.present("the server")?.power {
        Power::Off => Err(Pending::Record(Note::InMaintenance)),
        power => {
            let name = &s.old()?.name;
            blocked(
                Code::ServerPoweredOn,
                format!(
                    "The server of {name} is no longer off: its power is {power}. Do not open it."
                ),
                format!(
                    "Run `replace-node maintain {name} --done`. If work is left, start the maintenance again after that."
                ),
            )
        }
    }
}

pub fn power_on(s: Situation) -> Decision {
    // After a change of board the BMC proves nothing, but whoever powered it on is believed.
    if s.old_node()?.is_some_and(|node| node.ready) {
        return Ok("the server is running already".into());
    }
    Guard::RightServer.check(s)?;
    match s.facts.server.present("the server")?.power {
        Power::On => Ok("the BMC reports On".into()),
        Power::Off => act(Action::PowerOn),
        power => wait(format!("the server's power is {power}")),
    }
}

pub fn restore(s: Situation) -> Decision {
    Guard::NoNamesake.check(s)?;
    let name = &s.old()?.name;
    if !s.old_node()?.is_some_and(|node| node.ready) {
        return wait(format!("waiting for {name} to be Ready"));
    }
    let mut evidence = format!("{name} is Ready");
    if s.plan().etcd().is_some() {
        evidence += &format!("; {}", quorum::without(s.etcd()?, &[]).or_else(wait)?);
    }
    holds::close(s, |_| true)?;
    finish::operators(s)?;
    Ok(evidence)
}
