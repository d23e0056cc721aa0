//! Requests with a login: Basic or a session, and how often a refused one may be tried.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{Instant, sleep_until};

use super::connection::{Auth, Connection, ROOT, Reply, Request};
use super::session::Session;
use crate::adapter::bmc::error::BmcError;
use crate::model::{BmcAddress, Login, Trust, text_of};

const MAX_IN_FLIGHT: usize = 2;
/// HPE BMCs sometimes refuse a login that is right.
const SECOND_TRY_AFTER: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Untried,
    Accepted,
    /// It has worked, and has since been refused once.
    Doubted {
        until: Instant,
    },
    Refused,
}

#[derive(Clone)]
enum Way {
    Basic,
    /// Basic, because no session could be opened for this reason.
    InPlaceOfSession(BmcError),
    Session(Arc<Session>),
}

struct State {
    standing: Standing,
    way: Option<Way>,
    basic_is_off: bool,
    /// Where a session has been opened before.
    sessions: Option<String>,
}

/// Whether a BMC that would not open a session has none left. Some answer 400 to a wrong login too.
fn is_full(error: &BmcError) -> bool {
    match error {
        BmcError::Status {
            code: 400, reason, ..
        } => ["limit", "maximum", "rac0218"]
            .iter()
            .any(|word| reason.to_lowercase().contains(word)),
        BmcError::Status { code, .. } => matches!(code, 429 | 503),
        _ => false,
    }
}

pub struct Transport {
    connection: Arc<Connection>,
    login: Login,
    slots: Semaphore,
    /// Locked during a request unless the login is known to work, so that a wrong password is
    /// never on the wire twice.
    state: Mutex<State>,
}

impl State {
    /// Notes the refusal of a request that began with the login standing as `before`.
    fn refused(&mut self, before: Standing) -> BmcError {
        self.standing = match (before, self.standing) {
            (Standing::Accepted, Standing::Accepted) => Standing::Doubted {
                until: Instant::now() + SECOND_TRY_AFTER,
            },
            (Standing::Accepted, now) => now,
            _ => Standing::Refused,
        };
        if self.standing == Standing::Refused {
            BmcError::LoginRefused
        } else {
            BmcError::LoginDoubted
        }
    }
}

impl Transport {
    /// `has_worked` is for a login that an earlier client has proved.
    pub fn new(
        address: &BmcAddress,
        login: Login,
        trust: &Trust,
        has_worked: bool,
    ) -> Result<Self, BmcError> {
        let standing = if has_worked {
            Standing::Accepted
        } else {
            Standing::Untried
        };
        Ok(Self {
            connection: Arc::new(Connection::new(address, trust)?),
            login,
            slots: Semaphore::new(MAX_IN_FLIGHT),
            state: Mutex::new(State {
                standing,
                way: None,
                basic_is_off: false,
                sessions: None,
            }),
        })
    }

    pub fn username(&self) -> &str {
        &self.login.username
    }

    async fn public(&self, path: &str) -> Result<Value, BmcError> {
        let request = Request::get(path);
        self.connection
            .ask(&request, Auth::None)
            .await?
            .checked(&request)?
            .body
            .object(path)
    }

    /// Reads the service root, which needs no login. So the password goes only to a server that
    /// has answered as a BMC, or asked for it.
    pub async fn root(&self) -> Result<Value, BmcError> {
        match self.public(ROOT).await {
            Err(BmcError::Status { code: 401, .. }) => self.get(ROOT).await,
            root => root,
        }
    }

    pub async fn get(&self, path: &str) -> Result<Value, BmcError> {
        self.fetch(path).await?.body.object(path)
    }

    pub async fn fetch(&self, path: &str) -> Result<Reply, BmcError> {
        self.send(Request::get(path)).await
    }

    /// Where to open a session, if the BMC does not offer Basic for `path`.
    async fn sessions(&self, path: &str) -> Result<Option<String>, BmcError> {
        let request = Request::get(path);
        let reply = self.connection.ask(&request, Auth::None).await?;
        if reply.status != 401 || reply.offers_basic() {
            return match reply.checked(&request) {
                Err(error) if error.is_transient() => Err(error),
                _ => Ok(None),
            };
        }
        match self.public(ROOT).await {
            Err(error) if error.is_transient() => Err(error),
            root => Ok(text_of(
                &root.unwrap_or_default()["Links"]["Sessions"]["@odata.id"],
            )),
        }
    }

    /// Prefers Basic, which leaves nothing behind if this process is killed.
    async fn choose(&self, path: &str, state: &mut State) -> Result<Way, BmcError> {
        let sessions = match state.sessions.clone() {
            None => self.sessions(path).await?,
            known => known,
        };
        let Some(sessions) = sessions else {
            return Ok(Way::Basic);
        };
        match Session::open(&self.connection, &sessions, &self.login).await {
            Ok(session) => {
                state.sessions = Some(sessions);
                Ok(Way::Session(Arc::new(session)))
            }
            Err(BmcError::Status {
                code: 404 | 405 | 501,
                ..
            }) => Ok(Way::Basic),
            Err(full) if is_full(&full) && !state.basic_is_off => Ok(Way::InPlaceOfSession(full)),
            Err(error) => Err(error),
        }
    }

    /// A write is never repeated after a pause: by then its caller has to look again.
    pub async fn send(&self, request: Request<'_>) -> Result<Reply, BmcError> {
        let _slot = self.slots.acquire().await;
        loop {
            let mut state = self.state.lock().await;
            let before = state.standing;
            match before {
                Standing::Refused => return Err(BmcError::LoginRefused),
                Standing::Doubted { until } => sleep_until(until).await,
                Standing::Untried | Standing::Accepted => {}
            }
            let is_new = state.way.is_none();
            let way = match state.way.clone() {
                Some(way) => way,
                None => match self.choose(request.path, &mut state).await {
                    Err(
                        error @ BmcError::Status {
                            code: 400 | 401, ..
                        },
                    ) if !is_full(&error) => return Err(state.refused(before)),
                    chosen => state.way.insert(chosen?).clone(),
                },
            };
            let held = Some(state).filter(|_| is_new || before != Standing::Accepted);
            let auth = match &way {
                Way::Basic | Way::InPlaceOfSession(_) => Auth::Basic(&self.login),
                Way::Session(session) => Auth::Token(&session.token),
            };
            let reply = self.connection.ask(&request, auth).await?;
            if reply.status != 401 {
                let reply = reply.checked(&request)?;
                if let Some(mut state) = held {
                    state.standing = Standing::Accepted;
                }
                return Ok(reply);
            }
            let mut state = match held {
                Some(state) => state,
                None => self.state.lock().await,
            };
            match way {
                // Its token has expired. Another request may have renewed it already.
                Way::Session(expired) if !is_new => {
                    state.way.take_if(
                        |way| matches!(way, Way::Session(own) if Arc::ptr_eq(own, &expired)),
                    );
                }
                Way::InPlaceOfSession(why) => {
                    (state.way, state.basic_is_off) = (None, true);
                    return Err(why);
                }
                Way::Basic | Way::Session(_) => return Err(state.refused(before)),
            }
        }
    }
}
