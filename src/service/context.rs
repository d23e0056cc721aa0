//! The cluster and the settings that every request works with.

use std::time::Duration;

use super::failure::{Failure, not_managed, not_openshift, unreadable};
use crate::adapter::{Cluster, access};
use crate::domain::objects::openshift::Profile;
use crate::domain::pool::guards::obstacle;
use crate::engine::{Options, Surveyor, openshift_profile};
use crate::journal::{Records, Store, StoreError};
use crate::model::Unknown;
use crate::model::{
    ClusterIdentity, Code, Facts, Finding, Job, Journal, Kind, Need, Object, Server,
};

/// Something to tell the user on the way, which is no part of the result.
pub enum Notice {
    Text(String),
    Findings(Vec<Finding>),
}

pub struct Service {
    pub cluster: Cluster,
    pub options: Options,
    /// How long a run's holder must be silent before another may take over.
    pub lease: Duration,
    pub notify: Box<dyn Fn(Notice)>,
}

impl Service {
    pub fn store(&self) -> Store {
        Store(self.cluster.clone())
    }

    pub(super) fn tell(&self, text: impl Into<String>) {
        (self.notify)(Notice::Text(text.into()));
    }

    /// A failed read, before anything has been changed.
    pub(super) fn unreadable(&self, error: impl Into<StoreError>) -> Failure {
        unreadable(&self.cluster, &error.into())
    }

    /// What this login may not do, of `needs`.
    pub(super) async fn lacks(&self, mut needs: Vec<Need>) -> Option<Finding> {
        needs.retain(|need| !(self.options.etcd_direct && need.subresource == "portforward"));
        access::check(&self.cluster, &needs).await
    }

    /// The rows that were `given`, and the hub's for every other server.
    pub async fn with_hub_inventory(&self, mut given: Vec<Server>) -> Result<Vec<Server>, Failure> {
        let mut rows = self.cluster.hub_inventory().await?;
        rows.retain(|row| given.iter().all(|own| own.name != row.name));
        given.extend(rows);
        Ok(given)
    }

    /// Of an OpenShift cluster that answers and accepts the login.
    pub async fn profile(&self) -> Result<Profile, Failure> {
        let profile = openshift_profile(&self.cluster).await;
        profile
            .map_err(|error| self.unreadable(error))?
            .ok_or_else(|| not_openshift(&self.cluster))
    }

    /// For a cluster that is OpenShift, or that Cluster API has made.
    pub(super) async fn managed(&self) -> Result<Surveyor, Failure> {
        let found = Surveyor::find(&self.cluster, self.options.etcd_direct).await;
        let surveyor = found.map_err(|error| self.unreadable(error))?;
        match surveyor.serves(Job::Replace) {
            true => Ok(surveyor),
            false => Err(not_managed(&self.cluster)),
        }
    }

    /// Refuses a cluster on Cluster API whose servers are not Metal3's hosts, or must not be changed
    /// now. `clusterctl move` pauses a cluster, and could leave a change behind.
    pub(super) async fn require_metal3(&self, facts: &Facts) -> Result<(), Failure> {
        facts
            .pools
            .all()?
            .iter()
            .find_map(obstacle)
            .map_or(Ok(()), Err)?;
        let has_hardware = facts
            .hosts
            .all()?
            .iter()
            .any(|host| host.kind() == Kind::Hardware);
        let has_metal3 = self
            .cluster
            .management()
            .serves(Kind::BareMetalHost, "")
            .await;
        if has_metal3.map_err(|error| Unknown(self.cluster.of_management(error).to_string()))?
            && !has_hardware
        {
            return Ok(());
        }
        let (evidence, next) = match has_hardware {
            true => (
                "Tinkerbell has this cluster's servers, and this command needs Metal3's hosts.",
                "Change the Hardware or its BMC's Secret where they come from, such as hardware.csv. Any free Hardware is a spare.",
            ),
            false => (
                "The management cluster has no BareMetalHost kind, so Metal3 is not installed.",
                "This command works only with Metal3.",
            ),
        };
        Err(Finding::blocker(Code::Metal3Unavailable, evidence, next).into())
    }

    pub async fn identity(&self) -> Result<ClusterIdentity, Failure> {
        Ok(self.managed().await?.profile.identity)
    }

    /// The runs that can be read, with a warning for each that cannot.
    pub(super) fn readable<T>(
        &self,
        read: Result<Records<T>, StoreError>,
    ) -> Result<Vec<T>, Failure> {
        let Records { runs, damaged } = read.map_err(|error| self.unreadable(error))?;
        for record in damaged {
            (self.notify)(Notice::Findings(vec![record.finding(false)]));
        }
        Ok(runs)
    }

    pub(super) async fn finished_runs(
        &self,
        wanted: impl Fn(&Journal) -> bool,
    ) -> Result<Vec<Journal>, Failure> {
        self.readable(
            self.store()
                .finished_runs(|run| Some(run).filter(&wanted))
                .await,
        )
    }
}
