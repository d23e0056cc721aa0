//! What an amendment changes in a plan that installs from an ISO.

use crate::domain::bmc::servers::Chosen;
use crate::domain::iso::checks::{self, IsoSurvey};
use crate::domain::iso::{contents, linking, steps};
use crate::domain::survey::assessment::Assessment;
use crate::model::{ABORT, Code, IsoPlan, IsoRequest, New, Request, Situation};

/// Points the plan at the server that has been chosen now.
pub fn server(out: &mut Assessment, new: &mut New, chosen: &Chosen, s: Situation) {
    let Some(planned) = &mut new.iso else { return };
    // The run's own ISO may be in its drive.
    if let Some(system) = chosen
        .system
        .filter(|own| own.status.uuid.is_some_and(|uuid| uuid.same(&planned.uuid)))
    {
        planned.system.clone_from(&system.path);
    } else if steps::is_inserted(s) {
        let evidence = format!(
            "The ISO is still inserted at {}, and that server may be running it.",
            new.bmc.authority()
        );
        out.block(
            Code::AmendRefused,
            evidence,
            advice![
                "Run ",
                ABORT,
                " first, which powers it off and ejects the ISO."
            ],
        );
    } else if let Some(other) = checks::server(out, chosen) {
        *planned = IsoPlan {
            system: other.system,
            uuid: other.uuid,
            ..planned.clone()
        };
    }
}

/// Takes the ISO and the address that are given, and makes the rest fit `new` as it now is.
pub fn finish(
    out: &mut Assessment,
    (new, before): (&mut New, &New),
    (request, found): (&Request, &IsoSurvey),
    s: Situation,
) {
    let mut refuse = |evidence: &str, next: &str| out.block(Code::AmendRefused, evidence, next);
    let (given, is_renamed) = (&request.new.iso, new.name != before.name);
    let Some(plan) = &mut new.iso else {
        if *given != IsoRequest::default() {
            refuse(
                "Metal3 installs this run's node, so it has no ISO.",
                "Leave out --iso and --serve.",
            );
        }
        return;
    };
    if new.spare.is_some() {
        refuse(
            "Metal3 controls that host's server, so it cannot boot this run's ISO.",
            "Name a row of an inventory.",
        );
    }
    if is_renamed && s.installing() {
        refuse(
            "The node's name is in the ISO, and the installation has started.",
            "Leave out --new-name.",
        );
    }
    plan.serving.address = given.serving.address.or(plan.serving.address);
    plan.serving.web = given.serving.web.clone().or(plan.serving.web.take());
    if new.root != before.root {
        plan.device = contents::device(&new.root, None);
    }
    let planned = plan.base.as_ref().map(|base| base.architecture.clone());
    let architecture = new
        .extras
        .architecture
        .clone()
        .or(planned)
        .unwrap_or_default();
    checks::image(out, new, found, &architecture);
    new.host_manifest = before
        .host_manifest
        .as_ref()
        .map(|_| linking::host(new, &s.plan().run));
}
