//! Logins, lock-out, sessions and changing the password.

use super::{
    profile::Profile,
    state::{State, error},
};
use crate::{
    https::reply,
    object::*,
    pki,
    server::{Server, Vendor},
};
use anyhow::{Result, ensure};
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, StatusCode};
use serde_json::{Value, json};
use std::time::{Duration, Instant};

pub const SERVICE: &str = "/redfish/v1/AccountService";
pub const SESSIONS: &str = "/redfish/v1/SessionService/Sessions";
/// iDRAC blocks a client for a minute after three failed logins.
const LOCK_OUT: Duration = Duration::from_secs(60);
const SLOTS: usize = 8;
const REQUESTS_PER_TOKEN: u32 = 10;
const ETAG: &str = "\"7\"";

pub fn username(server: &Server) -> &'static str {
    match server.vendor {
        Vendor::Dell => "root",
        Vendor::Hpe => "Administrator",
        Vendor::Supermicro => "ADMIN",
        Vendor::Lenovo => "USERID",
    }
}

/// Dell's first slot is always empty.
pub fn own_path(server: &Server) -> String {
    format!(
        "{SERVICE}/Accounts/{}",
        if server.vendor == Vendor::Dell { 2 } else { 1 }
    )
}

fn lengths(server: &Server) -> (usize, usize) {
    if server.state().bmc.has(Profile::NarrowPasswordLength) {
        (18, 20)
    } else {
        (8, 39)
    }
}

pub fn resources(server: &Server) -> Vec<(String, Value)> {
    let slots: Vec<_> = (1..=if server.vendor == Vendor::Dell { 16 } else { 1 })
        .map(|n| format!("{SERVICE}/Accounts/{n}"))
        .collect();
    let members: Vec<_> = slots
        .iter()
        .map(|path| json!({"@odata.id": path}))
        .collect();
    let (shortest, longest) = lengths(server);
    let role = if server.state().bmc.has(Profile::ReadOnly) {
        "ReadOnly"
    } else {
        "Administrator"
    };
    let mut all = vec![
        (
            SERVICE.into(),
            json!({"MinPasswordLength": shortest, "MaxPasswordLength": longest, "Accounts": {"@odata.id": format!("{SERVICE}/Accounts")}}),
        ),
        (format!("{SERVICE}/Accounts"), json!({"Members": members})),
    ];
    all.extend(slots.into_iter().map(|path| {
        let mut account = match path == own_path(server) {
            true => json!({"UserName": username(server), "RoleId": role, "Enabled": true, "Password": null}),
            false => json!({"UserName": "", "RoleId": "None", "Enabled": false}),
        };
        if let Some(etag) = etag(&server.state().bmc) {
            account["@odata.etag"] = json!(etag);
        }
        (path, account)
    }));
    all
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// The ETag of a resource that takes a PATCH.
pub fn etag(bmc: &State) -> Option<String> {
    (!bmc.has(Profile::NeedsIfMatch)).then(|| format!("W/{ETAG}"))
}

/// The refusal of a PATCH whose If-Match does not suit this BMC.
pub fn unmet_condition(bmc: &State, headers: &HeaderMap) -> Option<Response> {
    let code = match header(headers, "if-match") {
        None if bmc.has(Profile::NeedsIfMatch) || bmc.has(Profile::StrongEtag) => 428,
        Some(given)
            if bmc.has(Profile::RefusesIfMatch)
                || (bmc.has(Profile::StrongEtag) && given != ETAG) =>
        {
            412
        }
        _ => return None,
    };
    Some(error(
        code,
        "Base.1.12.PreconditionFailed",
        "The ETag does not match.",
    ))
}

fn is_right(server: &Server, offered: &str) -> bool {
    let bmc = &mut server.state().bmc;
    let locked = bmc
        .locked_at
        .is_some_and(|since| since.elapsed() < LOCK_OUT);
    let right = !locked && offered == format!("{}:{}", username(server), bmc.password);
    bmc.refusals += u32::from(!right);
    bmc.failures = if right || locked { 0 } else { bmc.failures + 1 };
    if bmc.failures == 3 {
        (bmc.failures, bmc.locked_at) = (0, Some(Instant::now()));
    }
    right
}

pub fn logs_in(server: &Server, headers: &HeaderMap) -> bool {
    if let Some(token) = header(headers, "x-auth-token") {
        let sessions = &mut server.state().bmc.sessions;
        let left = sessions.remove(token);
        sessions.extend(
            left.filter(|left| *left > 1)
                .map(|left| (token.into(), left - 1)),
        );
        return left.is_some();
    }
    let basic = header(headers, "authorization").and_then(|value| value.strip_prefix("Basic "));
    let disabled = server.state().bmc.has(Profile::SessionsOnly);
    basic.is_some_and(|offered| !disabled && is_right(server, &decode(offered)))
}

pub fn unauthorised(server: &Server) -> Response {
    let mut response = error(
        401,
        "Base.1.12.NoValidSession",
        "The credentials are missing or invalid.",
    );
    let bmc = &server.state().bmc;
    if !bmc.has(Profile::SessionsOnly) && !bmc.has(Profile::BasicUnadvertised) {
        response.headers_mut().insert(
            "www-authenticate",
            http::HeaderValue::from_static("Basic realm=\"RedfishService\""),
        );
    }
    response
}

pub fn open_session(server: &Server, body: &Value) -> Response {
    if !is_right(
        server,
        &format!("{}:{}", body.text("UserName"), body.text("Password")),
    ) {
        return unauthorised(server);
    }
    let bmc = &mut server.state().bmc;
    if bmc.sessions.len() >= SLOTS || bmc.has(Profile::SessionsFull) {
        return error(
            503,
            "IDRAC.2.8.RAC0218",
            "The maximum number of user sessions is reached.",
        );
    }
    let token = format!("lab-secret-{}", pki::hex(16));
    bmc.sessions.insert(token.clone(), REQUESTS_PER_TOKEN);
    (
        [
            ("x-auth-token", token),
            ("location", format!("{SESSIONS}/{}", pki::hex(4))),
        ],
        reply(201, json!({})),
    )
        .into_response()
}

pub fn close_session(server: &Server, headers: &HeaderMap) -> Response {
    server
        .state()
        .bmc
        .sessions
        .remove(header(headers, "x-auth-token").unwrap_or_default());
    StatusCode::NO_CONTENT.into_response()
}

/// An error closes the connection with no reply.
pub fn set_password(
    server: &'static Server,
    headers: &HeaderMap,
    body: &Value,
) -> Result<Response> {
    let (password, (shortest, longest)) = (body.text("Password").to_owned(), lengths(server));
    let bmc = &mut server.state().bmc;
    if let Some(refusal) = unmet_condition(bmc, headers) {
        return Ok(refusal);
    }
    if bmc.has(Profile::RefusesPasswords) || !(shortest..=longest).contains(&password.len()) {
        return Ok(error(
            400,
            "Base.1.12.PropertyValueFormatError",
            &format!("The value {password} for the property Password is not accepted."),
        ));
    }
    if bmc.has(Profile::LatePassword) {
        tokio::spawn(async move {
            tokio::time::sleep(Duration::from_secs(10)).await;
            server.state().bmc.password = password;
        });
    } else if !bmc.has(Profile::IgnoresPasswords) {
        bmc.password = password;
        bmc.sessions.clear();
    }
    ensure!(!bmc.has(Profile::LosesPasswordReply), "the reply was lost");
    Ok(StatusCode::NO_CONTENT.into_response())
}
