//! What the `spare` commands share: their survey, their permissions, and waiting for a host.

use std::time::Duration;

use crate::domain::objects::{HOSTS_NAMESPACE, metal3};
use crate::engine::Clock;
use crate::model::{Fact, Finding, Host, HostName, Job, Kind, Need, minutes};
use crate::service::context::Service;
use crate::service::failure::{Failure, not_openshift};
use crate::service::plan::{Planning, Purpose};
use crate::service::task::ledger_need;

const POLL: Duration = Duration::from_secs(2);

pub(super) fn needs() -> Vec<Need> {
    let verbs = &["get", "create", "patch", "delete"];
    vec![
        ledger_need(),
        Need::new(verbs, Kind::BareMetalHost, HOSTS_NAMESPACE),
        Need::new(verbs, Kind::Secret, HOSTS_NAMESPACE),
    ]
}

impl Service {
    pub(super) async fn survey_for_spares(&self) -> Result<Planning<'_>, Failure> {
        let planning = self
            .planning(Job::Replace, None, Purpose::default())
            .await?;
        match planning.survey.profile.identity.version.is_openshift() {
            true => Ok(planning),
            false => Err(not_openshift(&self.cluster)),
        }
    }

    /// Reads the host until `probe` gives a result. Its `Err` says what is being waited for.
    pub(super) async fn await_host<T>(
        &self,
        name: &HostName,
        title: &'static str,
        probe: impl Fn(Option<&Host>) -> Result<T, String>,
    ) -> Result<T, Finding> {
        let (mut clock, mut told) = (
            Clock::new(title, minutes(45), self.options.timeout),
            String::new(),
        );
        loop {
            let host: Fact<Host> = self
                .cluster
                .one(
                    Kind::BareMetalHost,
                    (HOSTS_NAMESPACE, name.as_str()),
                    metal3::host,
                )
                .await;
            let why = match host.known().map_err(|unknown| unknown.0).and_then(&probe) {
                Ok(result) => return Ok(result),
                Err(why) => why,
            };
            clock.check(&why, true, self.cluster.login_refused()).map_err(|stop| Finding {
                next: "If it is stuck, fix the cause, then give the same command again; --timeout allows longer.".into(),
                ..stop
            })?;
            if why != told {
                self.tell(format!("  {why}"));
                told = why;
            }
            tokio::time::sleep(POLL).await;
        }
    }

    pub(super) async fn await_deletion(&self, name: &HostName) -> Result<(), Finding> {
        let is_gone = |host: Option<&Host>| {
            host.map_or(Ok(()), |host| {
                Err(format!("waiting for the deletion; {}", host.condition()))
            })
        };
        self.await_host(name, "Delete the spare's host", is_gone)
            .await
    }
}
