//! What the `spare` commands share: their survey, their permissions, and waiting for a host.

use std::time::Duration;

use crate::domain::objects::metal3;
use crate::engine::Clock;
use crate::model::{Fact, Finding, Host, HostName, Job, Kind, Need, minutes};
use crate::service::context::Service;
use crate::service::failure::Failure;
use crate::service::plan::{Planning, Purpose};

const POLL: Duration = Duration::from_secs(2);

impl Service {
    /// What this login may not do to the hosts in `namespace`.
    pub(super) async fn lacks_for_spares(&self, namespace: &str) -> Option<Finding> {
        let verbs = &["get", "create", "patch", "delete"];
        let beside_hosts = |kind| Need::new(verbs, kind, namespace);
        self.lacks(vec![
            self.ledger_need().await,
            beside_hosts(Kind::BareMetalHost),
            beside_hosts(Kind::Secret),
        ])
        .await
    }

    pub(super) async fn survey_for_spares(&self) -> Result<Planning<'_>, Failure> {
        self.planning(Job::Replace, None, Purpose::default()).await
    }

    /// Reads the host until `probe` gives a result. Its `Err` says what is being waited for.
    pub(super) async fn await_host<T>(
        &self,
        (namespace, name): (&str, &HostName),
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
                    (namespace, name.as_str()),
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

    pub(super) async fn await_deletion(&self, host: (&str, &HostName)) -> Result<(), Finding> {
        let is_gone = |host: Option<&Host>| {
            host.map_or(Ok(()), |host| {
                Err(format!("waiting for the deletion; {}", host.condition()))
            })
        };
        self.await_host(host, "Delete the spare's host", is_gone)
            .await
    }
}
