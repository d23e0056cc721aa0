//! The account that we log in with: its role, and changing its password.

use reqwest::Method;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::connection::Request;
use super::transport::Transport;
use super::walk::{Walk, or_absent, patiently};
use crate::adapter::bmc::error::BmcError;
use crate::model::{BmcAccount, text_of};

impl Walk<'_> {
    /// IDs differ between vendors, and Dell lists empty slots, so it is found by its name.
    pub async fn own_account(&self, root: &Value) -> Result<Option<BmcAccount>, BmcError> {
        let service = self.follow(&root["AccountService"]).await?;
        let limit = |key: &str| {
            usize::try_from(service[key].as_u64()?)
                .ok()
                .filter(|length| *length > 0)
        };
        for path in self.linked(&service["Accounts"]).await? {
            let account = match or_absent(self.get(&path).await) {
                Err(BmcError::Status { code: 403, .. }) => continue,
                account => account?,
            };
            if account["UserName"] == self.transport.username() {
                return Ok(Some(BmcAccount {
                    path,
                    read_only: account["RoleId"] == "ReadOnly",
                    shortest: limit("MinPasswordLength"),
                    longest: limit("MaxPasswordLength"),
                }));
            }
        }
        Ok(None)
    }
}

/// BMCs disagree on `If-Match`. A 412 or 428 has changed nothing, so the next form is tried.
pub async fn set_password(
    transport: &Transport,
    path: &str,
    password: &SecretString,
) -> Result<(), BmcError> {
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
    let (body, mut result) = (json!({"Password": password.expose_secret()}), Ok(()));
    for if_match in forms {
        result = transport
            .send(Request {
                if_match,
                ..Request::write(Method::PATCH, path, &body)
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
