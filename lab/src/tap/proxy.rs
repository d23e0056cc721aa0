//! The endpoint of `tap.kubeconfig`: a TLS proxy in front of the API server.

use super::{Write, intercept};
use crate::{https, world::Lab};
use anyhow::Result;
use axum::{body::Body, extract::Request, response::Response};
use http::{Method, StatusCode, header};
use hyper_util::rt::TokioIo;
use serde_json::json;

pub const PORT: u16 = 6444;

pub async fn start(lab: Lab) -> Result<()> {
    https::serve(
        https::listen(lab.ip, PORT).await?,
        lab.serving.server(None)?,
        move |request| handle(lab, request),
    );
    Ok(())
}

fn is_write(method: &Method, uri: &http::Uri) -> bool {
    let review = [
        "/apis/authorization.k8s.io/",
        "/apis/authentication.k8s.io/",
    ]
    .iter()
    .any(|group| uri.path().starts_with(group));
    let dry_run = uri
        .query()
        .unwrap_or_default()
        .split('&')
        .any(|pair| pair == "dryRun=All");
    [Method::POST, Method::PUT, Method::PATCH, Method::DELETE].contains(method)
        && !review
        && !dry_run
}

fn failure(code: u16) -> Response {
    let (reason, message) = match code {
        401 => ("Unauthorized", "Unauthorized"),
        _ => ("InternalError", "etcdserver: request timed out"),
    };
    let status = json!({
        "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
        "reason": reason, "message": message, "code": code,
    });
    https::reply(code, status)
}

async fn handle(lab: Lab, mut request: Request) -> Result<Response> {
    if let Some(code) = lab.memory().settings.api_failure {
        return Ok(failure(code));
    }
    let upgrade = request
        .headers()
        .contains_key(header::UPGRADE)
        .then(|| hyper::upgrade::on(&mut request));
    let (mut parts, body) = request.into_parts();
    let bytes = axum::body::to_bytes(body, https::BODY_LIMIT).await?;
    parts.headers.remove(header::HOST);
    parts.headers.remove(header::TRANSFER_ENCODING);
    let target = parts
        .uri
        .path_and_query()
        .map_or("/", |target| target.as_str());
    let url = format!("{}{target}", lab.api.url);
    let forward = lab
        .api
        .http
        .request(parts.method.clone(), url)
        .headers(parts.headers)
        .body(bytes.clone());

    let body: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
    // A delete carries `dryRun` in its body.
    let dry_delete = parts.method == Method::DELETE && body["dryRun"][0] == "All";
    let answer = if is_write(&parts.method, &parts.uri) && upgrade.is_none() && !dry_delete {
        let write = Write {
            target: "api",
            method: parts.method.to_string(),
            path: parts.uri.path().into(),
            body,
            server: None,
        };
        let perform = async move {
            let answer = forward.send().await?;
            Ok((answer.status().as_u16(), answer))
        };
        intercept(lab, write, perform).await?
    } else {
        forward.send().await?
    };

    let mut response = Response::new(Body::empty());
    *response.status_mut() = answer.status();
    *response.headers_mut() = answer.headers().clone();
    response.headers_mut().remove(header::TRANSFER_ENCODING);
    let now = k8s_openapi::jiff::Timestamp::now().checked_add(lab.memory().settings.clock_ahead)?;
    let date = now.strftime("%a, %d %b %Y %H:%M:%S GMT").to_string();
    response.headers_mut().insert(header::DATE, date.parse()?);
    match upgrade {
        Some(client) if answer.status() == StatusCode::SWITCHING_PROTOCOLS => {
            tokio::spawn(async move {
                let (mut client, mut server) =
                    (TokioIo::new(client.await?), answer.upgrade().await?);
                anyhow::Ok(tokio::io::copy_bidirectional(&mut client, &mut server).await?)
            });
        }
        _ => *response.body_mut() = Body::new(reqwest::Body::from(answer)),
    }
    Ok(response)
}
