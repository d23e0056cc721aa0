//! Asks BMCs which servers they control. Nothing here writes.

use std::cell::RefCell;

use crate::adapter::bmc::Bmc;
use crate::model::{Code, Finding, System};
use crate::workflow::shared::sources::{Endpoint, Probe};

fn same_endpoint(a: &Endpoint, b: &Endpoint) -> bool {
    a.address.endpoint() == b.address.endpoint() && a.trust == b.trust && a.login == b.login
}

async fn ask(endpoint: &Endpoint) -> Result<Vec<System>, Finding> {
    let address = &endpoint.address;
    let Some(login) = endpoint.login.clone() else {
        return Err(Finding::blocker(
            Code::BmcLoginMissing,
            format!("No login is known for the BMC at {}", address.authority()),
            "Give --bmc-username with --bmc-password-file or BMC_PASSWORD; for an old server that is not reinstalled, their --old- forms",
        ));
    };
    let systems = async { Bmc::new(address, login, &endpoint.trust)?.discover().await };
    systems.await.map_err(|error| error.finding(address))
}

/// A BMC is asked once: it is slow, and a second wrong login counts towards a lock-out.
#[derive(Default)]
pub struct BmcProbes(RefCell<Vec<Probe>>);

impl BmcProbes {
    pub async fn one(&self, endpoint: Option<Endpoint>) -> Option<Probe> {
        let endpoint = endpoint?;
        let reusable = |known: &&Probe| {
            let same_path = known.endpoint.address.system_path() == endpoint.address.system_path();
            let refused = known
                .systems
                .as_ref()
                .is_err_and(|f| f.code == Code::BmcLoginRefused);
            same_endpoint(&known.endpoint, &endpoint) && (same_path || refused)
        };
        let known = self
            .0
            .borrow()
            .iter()
            .find(reusable)
            .map(|known| known.systems.clone());
        let systems = match known {
            Some(systems) => systems,
            None => ask(&endpoint).await,
        };
        let probe = Probe { endpoint, systems };
        self.0.borrow_mut().push(probe.clone());
        Some(probe)
    }

    /// An address that names one system hides the others, and a new board is told from a
    /// neighbour only where there is none.
    pub async fn with_neighbours(&self, mut probe: Probe) -> Probe {
        if probe.systems.is_ok() && probe.endpoint.address.system_path().is_some() {
            let address = probe.endpoint.address.without_system();
            let all = self
                .one(Some(Endpoint {
                    address,
                    ..probe.endpoint.clone()
                }))
                .await;
            probe.systems = all.map_or(probe.systems, |all| all.systems);
        }
        probe
    }
    pub async fn both(
        &self,
        (old, new): (Option<Endpoint>, Option<Endpoint>),
    ) -> (Option<Probe>, Option<Probe>) {
        if old
            .as_ref()
            .zip(new.as_ref())
            .is_some_and(|(old, new)| same_endpoint(old, new))
        {
            return (self.one(old).await, self.one(new).await);
        }
        tokio::join!(self.one(old), self.one(new))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Trust;

    #[tokio::test]
    async fn a_bmc_with_no_login_is_not_dialled() {
        let endpoint = Endpoint {
            address: "127.0.0.1:1".parse().unwrap(),
            login: None,
            trust: Trust::Verify,
        };
        let probe = BmcProbes::default().one(Some(endpoint)).await.unwrap();
        assert_eq!(probe.systems.unwrap_err().code, Code::BmcLoginMissing);
    }
}
