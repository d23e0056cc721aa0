//! Changes the properties of a resource.

use reqwest::Method;
use serde_json::Value;

use super::connection::Request;
use super::transport::Transport;
use super::walk::patiently;
use crate::adapter::bmc::error::BmcError;
use crate::model::text_of;

/// BMCs disagree on `If-Match`. A 412 or 428 has changed nothing, so the next form is tried.
pub async fn patch(transport: &Transport, path: &str, body: &Value) -> Result<(), BmcError> {
    let current = patiently(|| transport.fetch(path)).await?;
    let etag = current.header("etag").map(String::from);
    let etag = etag.or(text_of(&current.body.object(path)?["@odata.etag"]));
    let mut forms = match etag.as_deref() {
        Some(etag) => vec![
            Some(etag),
            Some(etag.trim_start_matches("W/")),
            Some("*"),
            None,
        ],
        None => vec![None, Some("*")],
    };
    forms.dedup();
    let mut result = Ok(());
    for if_match in forms {
        result = transport
            .send(Request {
                if_match,
                ..Request::write(Method::PATCH, path, body)
            })
            .await
            .map(drop);
        if !matches!(
            result,
            Err(BmcError::Status {
                code: 412 | 428,
                ..
            })
        ) {
            break;
        }
    }
    result
}
