//! The plan for the rebuild that a replacement left for later: purge its lost OSDs, and let Rook
//! make new ones on the new node.

use crate::domain::storage::stateful;
use crate::domain::survey::assessment::{Assessment, Survey};
use crate::domain::survey::chain::Chain;
use crate::model::{
    Choices, Code, Departure, Fence, Installer, Old, Plan, Role, Step, Steps, Waivers,
};

fn draft(out: &mut Assessment, chain: &Chain, survey: &Survey) -> Option<Plan> {
    let name = &chain.name;
    let run = stateful::run_to_rebuild(out, survey, name)?;
    if !chain.alive() {
        out.block(
            Code::TargetDown,
            format!("{name} is not Ready, so it can take no new OSD."),
            "Repair or replace it first.",
        );
    }
    let mut storage = stateful::plan_rebuild(out, survey, run, name)?;
    let slot = format!("storage-{}", run.plan.storage_namespace()?);
    storage.links.clear();
    let old = Old {
        node: None,
        host: None,
        machine: None,
        drain: None,
        fence: Fence::Delegated,
        network: None,
        taken_out: None,
        storage: Some(storage),
        ..run.plan.old()?.clone()
    };
    let choices = Choices {
        installer: Installer::Earlier(name.clone()),
        ..Choices::of(Departure::Earlier(old))
    };
    let steps = Steps::chain([Step::RebuildStorage, Step::AwaitStorage]);
    Some(Plan {
        waivers: Waivers {
            rebuild_storage: true,
            ..Waivers::default()
        },
        ..out.or_report(survey.plan((name.as_str(), Role::Worker), slot, choices, steps))?
    })
}

pub fn assess(chain: &Chain, survey: &Survey) -> Assessment {
    Assessment::of(survey, |out| draft(out, chain, survey))
}
