//! The account that we log in with: its role, and changing its password.

use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::transport::Transport;
use super::walk::{Walk, or_absent};
use super::write::patch;
use crate::adapter::bmc::error::BmcError;
use crate::model::BmcAccount;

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

pub async fn set_password(
    transport: &Transport,
    path: &str,
    password: &SecretString,
) -> Result<(), BmcError> {
    patch(
        transport,
        path,
        &json!({"Password": password.expose_secret()}),
    )
    .await
}
