//! The guard that a BMC still answers for the server that was proved to be the node's.

use crate::model::{
    Check, Code, Decision, FORGET, Fence, Guard, Job, Situation, blocked, resume_with, wait,
};

pub const RIGHT_SERVER: Check = Check(Guard::RightServer, right_server);

fn right_server(s: Situation) -> Decision {
    let Fence::Bmc(server) = &s.old()?.fence else {
        return wait("no BMC has been proved to be the old server's");
    };
    let now = s.facts.server.present("the old server")?;
    // For each proved value: whether it is the same, or `None` if the BMC has left it out.
    let same = [
        server.uuid.map(|uuid| now.uuid.map(|now| now.same(&uuid))),
        server
            .serial
            .as_ref()
            .map(|serial| now.serial.as_ref().map(|now| now == serial)),
    ];
    if !same.contains(&Some(Some(false))) {
        if same.contains(&Some(None)) {
            return wait(format!(
                "the BMC at {} does not report the UUID or serial number that proved it",
                server.bmc.authority()
            ));
        }
        return Ok(format!(
            "{} is the node's BMC, by {}",
            server.bmc.authority(),
            server.proof
        ));
    }
    blocked(
        Code::BmcWrongServer,
        format!(
            "The BMC at {} now reports another UUID or serial number.",
            server.bmc.authority()
        ),
        match s.plan().job() {
            Job::Maintain if !s.plan().cluster.version.is_openshift() => {
                advice![
                    "If its motherboard was changed, run ",
                    FORGET,
                    ", and power the server on yourself."
                ]
            }
            Job::Maintain => {
                advice![
                    "If its motherboard was changed, run ",
                    FORGET,
                    ", then replace the node with --new-board. If the BMC has another address, run ",
                    resume_with("--amend --old-bmc-address ADDRESS"),
                    "."
                ]
            }
            _ => {
                advice![
                    "If the old server has been taken away, run ",
                    resume_with("--assume-off"),
                    ". Otherwise run ",
                    resume_with("--amend --old-bmc-address ADDRESS"),
                    "."
                ]
            }
        },
    )
}
