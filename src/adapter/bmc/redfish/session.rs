//! A Redfish session. A BMC has only a few, so each is deleted when it is dropped.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::Method;
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;
use tokio::task::JoinHandle;

use super::connection::{Auth, Connection, Request};
use crate::adapter::bmc::error::BmcError;
use crate::model::{Login, text_of};

/// Ctrl-C has to feel immediate.
const LOGOUT: Duration = Duration::from_secs(3);

static LOGOUTS: Mutex<Vec<JoinHandle<()>>> = Mutex::new(Vec::new());

pub struct Session {
    connection: Arc<Connection>,
    pub token: SecretString,
    path: Option<String>,
}

impl Session {
    pub async fn open(
        connection: &Arc<Connection>,
        sessions: &str,
        login: &Login,
    ) -> Result<Self, BmcError> {
        let body = json!({"UserName": login.username, "Password": login.password.expose_secret()});
        let request = Request::write(Method::POST, sessions, &body);
        let reply = connection
            .ask(&request, Auth::None)
            .await?
            .checked(&request)?;
        let token = reply
            .header("x-auth-token")
            .ok_or_else(|| BmcError::Reply("a new session has no token".into()))?
            .into();
        let location = reply.header("location").map(String::from);
        let path = location.or_else(|| text_of(&reply.body.object(sessions).ok()?["@odata.id"]));
        Ok(Self {
            connection: connection.clone(),
            token,
            path,
        })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let (Some(path), Ok(runtime)) = (self.path.take(), tokio::runtime::Handle::try_current())
        else {
            return;
        };
        let (connection, token) = (self.connection.clone(), self.token.clone());
        let mut logouts = LOGOUTS.lock();
        logouts.retain(|logout| !logout.is_finished());
        logouts.push(runtime.spawn(async move {
            // If this fails, the BMC ends the session once it has been idle.
            let _ = connection
                .ask(
                    &Request {
                        method: Method::DELETE,
                        ..Request::get(&path)
                    },
                    Auth::Token(&token),
                )
                .await;
        }));
    }
}

/// Waits briefly for the sessions that have been dropped to be deleted.
pub async fn log_out() {
    let logouts = std::mem::take(&mut *LOGOUTS.lock());
    let _ = tokio::time::timeout(LOGOUT, futures::future::join_all(logouts)).await;
}
