//! `--reboot-first`: restart a dead node's server, and end the run if the node comes back.

use std::time::Duration;

use crate::domain::bmc::guards::RIGHT_SERVER;
use crate::domain::hold;
use crate::domain::survey::assessment::Assessment;
use crate::model::{
    ABORT, Action, Code, Decision, Done, Member, Note, Pending, Plan, Power, Request, Situation,
    Step, Time, act, blocked, minutes, span, wait,
};

/// One boot takes up to 20 minutes on large servers, and mostly five.
pub const USUAL_WAIT: Duration = minutes(15);
const POWER_OFF_WAIT: Duration = minutes(2);

/// Why the plan's node cannot be rebooted, if it cannot.
pub fn obstacle(plan: &Plan) -> Option<&'static str> {
    let old = plan.old()?;
    [
        (old.drain.is_some(), "it is Ready"),
        (plan.is_in_pair(), "Pacemaker controls its power"),
        (plan.group().is_some(), "its pool's controller replaces it"),
        (
            old.node.is_none() || old.taken_out.is_some(),
            "it is no longer in the cluster",
        ),
        (plan.old_server().is_none(), "its BMC cannot be used"),
        (
            plan.etcd().is_some_and(|etcd| etcd.remove.is_empty()),
            "its etcd member has been removed",
        ),
    ]
    .into_iter()
    .find_map(|(applies, why)| applies.then_some(why))
}

/// Puts the reboot before everything else but the pause of the health checks.
pub fn add_to(out: &mut Assessment, request: &Request) {
    let Some((plan, limit)) = out.plan.as_mut().zip(request.old.reboot_first) else {
        return;
    };
    if let Some(why) = obstacle(plan) {
        let evidence = format!(
            "--reboot-first does not apply to {}, because {why}.",
            plan.subject()
        );
        return out.block(
            Code::OptionUnsupported,
            evidence,
            "To replace it anyway, leave out --reboot-first.",
        );
    }
    plan.steps.remove(Step::Pause);
    plan.steps.put_after(Step::Pause, Some(Step::Stage));
    plan.steps.put_after(Step::Reboot, Some(Step::Pause));
    if let Some(old) = plan.old_mut() {
        old.reboot_seconds = Some(limit.as_secs());
    }
}

fn own_member(s: Situation<'_>) -> Result<Option<&Member>, Pending> {
    let remove = &s.etcd_plan()?.remove;
    Ok(s.etcd()?
        .members
        .iter()
        .find(|member| remove.contains(&member.id)))
}

/// Gives the time at which the server began to boot.
fn power_cycle(s: Situation, limit: Duration) -> Result<Time, Pending> {
    let asked = |wanted| {
        s.journal.done.iter().find_map(|done| match done {
            Done::Reboot { on, at } if *on == wanted => Some(*at),
            _ => None,
        })
    };
    if let Some(at) = asked(true) {
        return Ok(at);
    }
    RIGHT_SERVER.check(s)?;
    match (s.facts.server.present("the server")?.power, asked(false)) {
        (Power::Off, _) => act(Action::Reboot { on: true }),
        (_, None) => act(Action::Reboot { on: false }),
        // Metal3 may power it on before it is seen to be off.
        (Power::On, Some(at)) if s.facts.now.since(at) >= POWER_OFF_WAIT.min(limit) => Ok(at),
        (power, Some(_)) => wait(format!(
            "waiting for the server to be off; its power is {power}"
        )),
    }
}

pub fn reboot(s: Situation) -> Decision {
    let old = s.old()?;
    let name = &old.name;
    if s.journal.done.contains(&Done::CameBack) {
        hold::steps::close(s, |_| true)?;
        return Err(Pending::Record(Note::Rebooted(format!(
            "{name} is Ready again, and was not replaced"
        ))));
    }
    let is_member_healthy = match s.plan().etcd().map(|_| own_member(s)).transpose()? {
        // A recovery has removed it, and the server must not start with its old data.
        Some(None) => {
            return Ok(format!(
                "{name} is not rebooted, since its member has been removed"
            ));
        }
        Some(Some(member)) => member.healthy_voter(),
        None => true,
    };
    let Some(node) = s.old_node()? else {
        return Ok(format!(
            "{name} is not rebooted, since its Node has been deleted"
        ));
    };
    if node.ready && is_member_healthy {
        return Err(Pending::Record(Note::Done(Done::CameBack)));
    }
    let limit = old.reboot_seconds.map_or(USUAL_WAIT, Duration::from_secs);
    let since = if node.ready {
        node.since
    } else {
        power_cycle(s, limit)?
    };

    match (s.facts.now.since(since) >= limit, node.ready) {
        (false, false) => wait(format!(
            "waiting up to {} for {name} to be Ready",
            span(limit)
        )),
        (false, true) => wait(format!("{name} is Ready; waiting for its etcd member")),
        (true, false) => Ok(format!(
            "{name} did not come back in {}, and is replaced",
            span(limit)
        )),
        (true, true) => blocked(
            Code::TargetRecovered,
            format!("{name} is Ready again, but its etcd member is not healthy."),
            advice![
                "Run ",
                ABORT,
                format!(", and then `replace-node repair-etcd {name}`.")
            ],
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::Move;
    use crate::model::State;
    use crate::model_check::fixture::Fixture;
    use crate::model_check::setup::{Health, Replacement, Setup};
    use crate::model_check::world::System;

    const DEAD: Setup = Setup::DEAD_MASTER.rebooting();

    #[test]
    fn nothing_but_the_pause_comes_before_the_reboot() {
        for setup in [
            DEAD,
            DEAD.onto(Replacement::NamedServer),
            Setup::SET_WORKER.rebooting(),
        ] {
            let steps = Fixture::new(setup).plan().steps;
            let before = steps
                .iter()
                .filter(|step| !steps.needs(*step, Step::Reboot));
            assert_eq!(
                Vec::from_iter(before),
                [Step::Check, Step::Stage, Step::Pause, Step::Reboot]
            );
        }
    }

    #[test]
    fn a_node_that_cannot_be_rebooted_is_refused_and_not_replaced() {
        let unplugged = DEAD.health(Health::Unplugged).onto(Replacement::NewServer);
        for setup in [
            DEAD.health(Health::Alive),
            unplugged,
            DEAD.masters(2),
            DEAD.taken_out(),
        ] {
            let findings = Fixture::new(setup).assess().findings;
            assert!(
                findings
                    .iter()
                    .any(|own| own.blocks() && own.code == Code::OptionUnsupported),
                "{setup:?}"
            );
        }
    }

    #[test]
    fn the_replacement_goes_on_only_when_the_time_is_up() {
        let mut fixture = Fixture::new(DEAD);
        fixture.request.old.reboot_first = Some(USUAL_WAIT);
        let mut run = fixture.start().until(|run| {
            run.journal
                .done
                .iter()
                .any(|done| matches!(done, Done::Reboot { on: true, .. }))
        });
        assert!(matches!(run.decide(), Move::Wait(_)));
        let late = run.decide_if(|facts| facts.now = Time(facts.now.0 + 900));
        assert!(matches!(late, Move::Done(Step::Reboot, _)), "{late:?}");

        run.world.system = System::Sound;
        let ended = run.until(|run| run.journal.state.over()).journal;
        assert_eq!(
            (ended.state, ended.committed, ended.holds.len()),
            (State::Rebooted, false, 0)
        );
    }
}
