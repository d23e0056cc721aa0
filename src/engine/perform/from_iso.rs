//! The actions of an installation from an ISO.

use super::Executor;
use crate::domain::iso::{linking, stored_server};
use crate::engine::fault::Fault;
use crate::journal::Store;
use crate::model::{Action, Kind, Situation, Target, lacks};

impl Executor<'_> {
    pub(super) async fn at_new_server(
        &self,
        action: &Action,
        s: Situation<'_>,
    ) -> Result<(), Fault> {
        self.iso_server
            .ok_or_else(|| lacks("iso"))?
            .perform(action, s)
            .await
    }

    pub(super) async fn describe_host(&self, s: Situation<'_>, host: &Target) -> Result<(), Fault> {
        let (new, (given, _)) = (
            s.successor()?,
            s.journal.go_ahead().ok_or_else(|| lacks("go-ahead"))?,
        );
        let written = self.cluster.edit(host, Some("status"), |raw| {
            Ok(linking::status(raw, new, given))
        });
        Ok(written.await.map(drop)?)
    }

    pub(super) async fn store_server(&self, s: Situation<'_>) -> Result<(), Fault> {
        let mut outdated = s.plan().old().and_then(|old| old.stored_server.as_ref());
        if let Some(new) = s.plan().successor().filter(|new| new.iso.is_some()) {
            let secret = stored_server::secret(&stored_server::of_new(
                new,
                self.credentials,
                s.journal.go_ahead().map(|(given, _)| &given.disk),
            ));
            let written = Store(self.cluster.clone())
                .put(Kind::Secret, &secret)
                .await?;
            outdated.take_if(|old| old.name == written.name);
        }
        match outdated {
            Some(secret) => Ok(self.cluster.delete(secret, None).await?),
            None => Ok(()),
        }
    }
}
