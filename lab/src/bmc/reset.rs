//! A request to change a server's power.

use super::{profile::Profile, state::error};
use crate::{
    capi, delay,
    live::Live,
    options::Timings,
    power,
    server::{Os, Power, Server, Vendor},
    timings,
    world::Lab,
};
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use std::time::Duration;

fn cut(lab: Lab, server: &Server) {
    const CAUSE: &str = "a request to its BMC";
    capi::harm::judge_power_off(lab, server, CAUSE);
    power::off(lab, server, CAUSE);
}

pub fn reset(lab: Lab, server: &'static Server, kind: &str) -> Response {
    let state = server.state().power;
    if kind == "ForceOff" && server.state().bmc.take(Profile::StuckPoweringOff) {
        server.state().power = Power::On;
        return reset(lab, server, kind);
    }
    let kind = match kind {
        "PushPowerButton" if state == Power::Off => "On",
        "PushPowerButton" => "GracefulShutdown",
        other => other,
    };
    match (kind, state) {
        ("On", Power::Off) => power::on(lab, server),
        ("ForceOff" | "GracefulShutdown", Power::On) => {
            // A crashed or frozen system does not react to the power button.
            let reacts = {
                let state = server.state();
                state.os == Os::Running || state.live.as_ref().is_some_and(Live::runs)
            };
            if kind == "ForceOff" || reacts {
                cut(lab, server);
                server.state().power = Power::PoweringOff;
                tokio::spawn(async move {
                    let time = match lab.options.timings {
                        Timings::Quick => Duration::from_millis(600),
                        Timings::Hardware => timings::of(lab, "powering-off", 600),
                    };
                    delay::spend(lab, "powering-off", &server.name, time).await;
                    let mut state = server.state();
                    if state.power == Power::PoweringOff {
                        state.power = Power::Off;
                    }
                });
            }
        }
        ("ForceRestart", _) => {
            cut(lab, server);
            power::on(lab, server);
        }
        ("On" | "ForceOff" | "GracefulShutdown", Power::PoweringOff) => {}
        ("On" | "ForceOff" | "GracefulShutdown", _) => {
            return match server.vendor {
                Vendor::Dell => error(
                    409,
                    "IDRAC.2.8.PSU501",
                    &format!("Server is already powered {state:?}."),
                ),
                Vendor::Hpe => error(
                    400,
                    "iLO.2.15.InvalidOperationForSystemState",
                    &format!("Power is {state:?}."),
                ),
                Vendor::Supermicro | Vendor::Lenovo => StatusCode::NO_CONTENT.into_response(),
            };
        }
        _ => {
            return error(
                400,
                "Base.1.12.ActionParameterNotSupported",
                "The reset type is not supported.",
            );
        }
    }
    StatusCode::NO_CONTENT.into_response()
}
