//! Answers one Redfish request.

use super::{
    accounts, boot, dell, health, media, profile::Profile, reset::reset, state::error, tree,
};
use crate::{
    https::{self, reply},
    object::*,
    server::{Server, Vendor},
    tap,
    world::Lab,
};
use anyhow::Result;
use axum::{
    extract::Request,
    response::{IntoResponse, Response},
};
use http::Method;
use serde_json::Value;
use std::time::Duration;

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

fn missing() -> Response {
    error(
        404,
        "Base.1.12.ResourceMissingAtURI",
        "The resource was not found.",
    )
}

fn not_allowed() -> Response {
    error(
        405,
        "Base.1.12.OperationNotAllowed",
        "The method is not allowed.",
    )
}

/// How long a profile keeps a request waiting.
fn stall(server: &Server, path: &str) -> Duration {
    let (bmc, is_drive) = (&server.state().bmc, path.contains("/Drives/"));
    match () {
        () if bmc.has(Profile::SilentDrive) && is_drive && path.ends_with('0') => {
            Duration::from_secs(3600)
        }
        () if bmc.has(Profile::SlowDrives) && is_drive => Duration::from_secs(11),
        () => bmc.left(Profile::SlowStart, 15).unwrap_or_default(),
    }
}

/// The reply to a request that goes no further.
fn refusal(server: &Server, request: &Request, path: &str) -> Option<Response> {
    let has = |profile| server.state().bmc.has(profile);
    if server.state().bmc.left(Profile::Busy, 20).is_some() {
        return Some(
            (
                [("retry-after", "5")],
                error(
                    503,
                    "Base.1.12.ServiceTemporarilyUnavailable",
                    "The service is busy.",
                ),
            )
                .into_response(),
        );
    }
    if server.state().bmc.left(Profile::NotReady, 20).is_some() {
        return Some(error(
            400,
            "iLO.2.15.ResourceNotReadyRetry",
            "The resource is not ready.",
        ));
    }
    if matches!(path, "/redfish" | "/redfish/v1")
        || (path == accounts::SESSIONS && request.method() == Method::POST)
    {
        return None;
    }
    let is_reset = path == tree::reset_target(server);
    let controls = request.method() != Method::GET
        && !path.starts_with(accounts::SERVICE)
        && !path.starts_with(accounts::SESSIONS);
    if (is_reset && server.state().bmc.take(Profile::StrayRefusal))
        || !accounts::logs_in(server, request.headers())
    {
        Some(accounts::unauthorised(server))
    } else if has(Profile::ExpiredPassword) {
        Some(error(
            403,
            "Base.1.12.PasswordChangeRequired",
            "The password of this account must be changed.",
        ))
    } else if controls && has(Profile::ReadOnly) {
        Some(error(
            403,
            "Base.1.12.InsufficientPrivilege",
            "The account may not do this.",
        ))
    } else if is_reset && has(Profile::NoPowerControl) {
        Some(not_allowed())
    } else {
        media::unlicensed(server, request.method(), path)
    }
}

/// A task answers 202 for as long as it runs.
fn show(resource: Value) -> Response {
    let etag = resource["@odata.etag"]
        .as_str()
        .and_then(|own| own.parse().ok());
    let mut response = reply(
        if resource["TaskState"] == "Running" {
            202
        } else {
            200
        },
        resource,
    );
    response
        .headers_mut()
        .extend(etag.map(|own| (http::header::ETAG, own)));
    response
}

pub async fn handle(lab: Lab, server: &'static Server, request: Request) -> Result<Response> {
    if server.state().bmc.down {
        return std::future::pending().await;
    }
    let _in_hand = InHand::new(server);
    let (method, headers, path) = (
        request.method().clone(),
        request.headers().clone(),
        request.uri().path().to_owned(),
    );
    let log = {
        let has_login = ["authorization", "x-auth-token"]
            .iter()
            .any(|name| headers.contains_key(*name));
        let anonymous = if has_login { "" } else { "anonymous " };
        let line = format!("{} {anonymous}{method} {path}", server.name);
        move || lab.append("bmc.log", &line)
    };
    let path = path.trim_end_matches('/').to_owned();
    let delay = lab.memory().settings.bmc_delay;
    tokio::time::sleep(delay + stall(server, &path)).await;
    let refusal = refusal(server, &request, &path);
    // A login or a logout is no write.
    if path.starts_with(accounts::SESSIONS) {
        return Ok(match (refusal, method) {
            (Some(refusal), _) => refusal,
            (None, Method::POST) => {
                accounts::open_session(server, &https::json_body(request).await?)
            }
            (None, Method::DELETE) => accounts::close_session(server, &headers),
            (None, _) => not_allowed(),
        });
    }
    if method == Method::GET {
        log();
        return Ok(
            refusal.unwrap_or_else(|| match tree::resource(server, &path) {
                Some(resource) => show(resource),
                None if path.ends_with("/Entries") => reply(
                    200,
                    health::entries(server, &path, request.uri().query().unwrap_or_default()),
                ),
                None => missing(),
            }),
        );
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
        let response = match (refusal, method) {
            (Some(refusal), _) => refusal,
            (None, Method::POST) if path == tree::reset_target(server) => {
                reset(lab, server, body.text("ResetType"))
            }
            (None, Method::PATCH) if path == accounts::own_path(server) => {
                accounts::set_password(server, &headers, &body)?
            }
            (None, Method::PATCH)
                if path == tree::system_path(server) || path == boot::settings_path(server) =>
            {
                boot::patch(server, &path, &headers, &body)
            }
            (None, Method::POST) if path == dell::IMPORT && server.vendor == Vendor::Dell => {
                dell::import(lab, server, &body)
            }
            (None, method) => match media::write(server, (&method, &path), &headers, &body).await {
                Some(response) => response,
                None if tree::resource(server, &path).is_some() => not_allowed(),
                None => missing(),
            },
        };
        Ok((response.status().as_u16(), response))
    };
    tap::intercept(lab, write, perform).await
}
