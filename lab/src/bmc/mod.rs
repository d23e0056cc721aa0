//! One Redfish BMC per server: logins, lock-out and power.

mod tree;

use crate::{
    delay,
    https::{self, reply},
    object::{Object, decode},
    pki, power,
    server::{Power, Server, Vendor},
    tap,
    world::Lab,
};
use anyhow::Result;
use axum::{
    extract::Request,
    response::{IntoResponse, Response},
};
use http::{Method, StatusCode};
use serde_json::json;
use std::{
    sync::Arc,
    time::{Duration, Instant},
};

pub const PORT: u16 = 8443;
/// iDRAC blocks a client for a minute after three failed logins.
const LOCK_OUT: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct State {
    pub password: String,
    pub down: bool,
    /// The most requests that were in hand at once.
    pub peak: u32,
    in_hand: u32,
    failures: u8,
    locked_at: Option<Instant>,
}

impl State {
    pub fn new(server: &str) -> Self {
        Self {
            password: format!("lab-secret-{server}-{}", pki::hex(6)),
            ..Self::default()
        }
    }
}

pub fn username(server: &Server) -> &'static str {
    match server.vendor {
        Vendor::Dell => "root",
        Vendor::Hpe => "Administrator",
    }
}

pub fn system_path(server: &Server) -> &'static str {
    match server.vendor {
        Vendor::Dell => "/redfish/v1/Systems/System.Embedded.1",
        Vendor::Hpe => "/redfish/v1/Systems/1",
    }
}

/// The address as a BareMetalHost spells it.
pub fn address(server: &Server) -> String {
    let driver = if server.vendor == Vendor::Dell {
        "idrac"
    } else {
        "redfish"
    };
    format!(
        "{driver}-virtualmedia://{}:{PORT}{}",
        server.bmc_ip,
        system_path(server)
    )
}

pub async fn start(lab: Lab) -> Result<()> {
    for server in &lab.servers {
        let listener = https::listen(server.bmc_ip, PORT).await?;
        let pair = pki::self_signed(
            &format!("bmc-{}", server.board().serial),
            &[server.bmc_ip.to_string()],
        )?;
        std::fs::write(
            lab.dir.join(format!("pki/bmc-{}.crt", server.name)),
            &pair.cert,
        )?;
        let tls = Arc::new(pair.server(None)?);
        tokio::spawn(async move {
            loop {
                let (stream, tls) = (https::accept(&listener).await, tls.clone());
                tokio::spawn(async move {
                    if server.state().bmc.down {
                        // Silent until the client gives up.
                        let _ = tokio::io::copy(&mut { stream }, &mut tokio::io::sink()).await;
                    } else {
                        https::connection(stream, tls, move |request| handle(lab, server, request))
                            .await;
                    }
                });
            }
        });
    }
    Ok(())
}

/// Counts a request for as long as it is in hand.
struct InHand(&'static Server);

impl InHand {
    fn new(server: &'static Server) -> Self {
        let bmc = &mut server.state().bmc;
        bmc.in_hand += 1;
        bmc.peak = bmc.peak.max(bmc.in_hand);
        Self(server)
    }
}

impl Drop for InHand {
    fn drop(&mut self) {
        self.0.state().bmc.in_hand -= 1;
    }
}

fn error(code: u16, id: &str, message: &str) -> Response {
    let info = json!([{"MessageId": id, "Message": message}]);
    reply(
        code,
        json!({"error": {"code": id, "message": message, "@Message.ExtendedInfo": info}}),
    )
}

fn logs_in(server: &Server, request: &Request) -> bool {
    let header = request
        .headers()
        .get("authorization")
        .and_then(|value| value.to_str().ok());
    let Some(offered) = header.and_then(|value| value.strip_prefix("Basic ")) else {
        return false;
    };
    let bmc = &mut server.state().bmc;
    if bmc
        .locked_at
        .is_some_and(|since| since.elapsed() < LOCK_OUT)
    {
        return false;
    }
    let right = decode(offered) == format!("{}:{}", username(server), bmc.password);
    bmc.failures = if right { 0 } else { bmc.failures + 1 };
    if bmc.failures == 3 {
        (bmc.failures, bmc.locked_at) = (0, Some(Instant::now()));
    }
    right
}

async fn handle(lab: Lab, server: &'static Server, request: Request) -> Result<Response> {
    if server.state().bmc.down {
        return std::future::pending().await;
    }
    let _in_hand = InHand::new(server);
    let (method, path) = (request.method().clone(), request.uri().path().to_owned());
    let log = {
        let line = format!("{} {method} {path}", server.name);
        move || lab.append("bmc.log", &line)
    };
    let delay = lab.memory().settings.bmc_delay;
    tokio::time::sleep(delay).await;
    let path = path.trim_end_matches('/').to_owned();
    let allowed = matches!(path.as_str(), "/redfish" | "/redfish/v1") || logs_in(server, &request);
    let unauthorised = || {
        error(
            401,
            "Base.1.12.NoValidSession",
            "The credentials are missing or invalid.",
        )
    };
    let missing = || {
        error(
            404,
            "Base.1.12.ResourceMissingAtURI",
            "The resource was not found.",
        )
    };
    if method != Method::POST {
        log();
        return Ok(match tree::resource(server, &path) {
            _ if !allowed => unauthorised(),
            Some(resource) if method == Method::GET => reply(200, resource),
            Some(_) => error(
                405,
                "Base.1.12.OperationNotAllowed",
                "The method is not allowed.",
            ),
            None => missing(),
        });
    }
    let body = https::json_body(request).await?;
    let write = tap::Write {
        target: "bmc",
        method: method.to_string(),
        path: path.clone(),
        body: body.clone(),
        server: Some(server.name.clone()),
    };
    let perform = async move {
        log();
        let response = if !allowed {
            unauthorised()
        } else if path == tree::reset_target(server) {
            reset(lab, server, body.text("ResetType"))
        } else {
            missing()
        };
        Ok((response.status().as_u16(), response))
    };
    tap::intercept(lab, write, perform).await
}

fn reset(lab: Lab, server: &'static Server, kind: &str) -> Response {
    let state = server.state().power;
    let kind = match kind {
        "PushPowerButton" if state == Power::Off => "On",
        "PushPowerButton" => "GracefulShutdown",
        other => other,
    };
    match (kind, state) {
        ("On", Power::Off) => power::on(lab, server),
        ("ForceOff" | "GracefulShutdown", Power::On) => {
            // A crashed or frozen system does not react to the power button.
            if kind == "ForceOff" || server.state().os == crate::server::Os::Running {
                power::off(lab, server, "a Redfish request");
                server.state().power = Power::PoweringOff;
                tokio::spawn(async move {
                    let time = Duration::from_millis(600);
                    delay::spend(lab, "powering-off", &server.name, time).await;
                    let mut state = server.state();
                    if state.power == Power::PoweringOff {
                        state.power = Power::Off;
                    }
                });
            }
        }
        ("ForceRestart", _) => {
            power::off(lab, server, "a Redfish request");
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
