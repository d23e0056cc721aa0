//! Asks BMCs which servers they control. Nothing here writes.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::adapter::bmc::{Bmc, BmcError};
use crate::domain::bmc::sources::{Endpoint, Probe};
use crate::model::{BmcAddress, Code, Finding, System};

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
    systems.await.map_err(|error| match error {
        BmcError::LoginRefused => endpoint.login_source.explain(error.finding(address)),
        _ => error.finding(address),
    })
}

/// A BMC forgets a failed login after some minutes, and its password may have been corrected by then.
const REFUSAL_KEPT: Duration = Duration::from_secs(30 * 60);

/// The logins that BMCs have refused to this process. The agent plans again and again.
static REFUSED: Mutex<Vec<(Probe, Instant)>> = Mutex::new(Vec::new());

fn refused_before(endpoint: &Endpoint) -> Option<Probe> {
    let mut all = REFUSED.lock().ok()?;
    all.retain(|(_, when)| when.elapsed() < REFUSAL_KEPT);
    let is_same = |known: &Endpoint| {
        known.address.endpoint() == endpoint.address.endpoint() && known.login == endpoint.login
    };
    Some(
        all.iter()
            .find(|(known, _)| is_same(&known.endpoint))?
            .0
            .clone(),
    )
}

/// What one BMC has answered. It is locked while the BMC is asked, so that the servers of an
/// enclosure take turns.
type Answers = Rc<tokio::sync::Mutex<Vec<Probe>>>;

/// A BMC is asked once: it is slow, and a second wrong login counts towards a lock-out.
#[derive(Default)]
pub struct BmcProbes(RefCell<Vec<(BmcAddress, Answers)>>);

impl BmcProbes {
    fn answers(&self, address: &BmcAddress) -> Answers {
        let mut all = self.0.borrow_mut();
        if let Some((_, known)) = all
            .iter()
            .find(|(own, _)| own.endpoint() == address.endpoint())
        {
            return known.clone();
        }
        let answers = Answers::default();
        all.push((address.clone(), answers.clone()));
        answers
    }

    pub async fn one(&self, endpoint: Option<Endpoint>) -> Option<Probe> {
        let endpoint = endpoint?;
        let answers = self.answers(&endpoint.address);
        let mut answers = answers.lock().await;
        let is_same = |known: &&Probe| {
            same_endpoint(&known.endpoint, &endpoint)
                && known.endpoint.address.system_path() == endpoint.address.system_path()
        };
        if let Some(known) = answers
            .iter()
            .find(is_same)
            .cloned()
            .or_else(|| refused_before(&endpoint))
        {
            return Some(Probe { endpoint, ..known });
        }
        let probe = Probe {
            systems: ask(&endpoint).await,
            endpoint,
        };
        if probe
            .systems
            .as_ref()
            .is_err_and(|finding| finding.code == Code::BmcLoginRefused)
            && let Ok(mut refused) = REFUSED.lock()
        {
            refused.push((probe.clone(), Instant::now()));
        }
        answers.push(probe.clone());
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
        tokio::join!(self.one(old), self.one(new))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Login, Trust};

    #[tokio::test]
    async fn a_bmc_with_no_login_is_not_dialled() {
        let endpoint = Endpoint {
            address: "127.0.0.1:1".parse().unwrap(),
            login: None,
            login_source: Default::default(),
            trust: Trust::Verify,
        };
        let probe = BmcProbes::default().one(Some(endpoint)).await.unwrap();
        assert_eq!(probe.systems.unwrap_err().code, Code::BmcLoginMissing);
    }

    #[tokio::test]
    async fn a_later_plan_does_not_send_a_refused_login_again() {
        let with = |password| Endpoint {
            address: "127.0.0.1:2".parse().unwrap(),
            login: Login::new("root", password).ok(),
            login_source: Default::default(),
            trust: Trust::Verify,
        };
        let refusal = BmcError::LoginRefused.finding(&with("wrong").address);
        REFUSED.lock().unwrap().push((
            Probe {
                endpoint: with("wrong"),
                systems: Err(refusal),
            },
            Instant::now(),
        ));
        for (password, code) in [
            ("wrong", Code::BmcLoginRefused),
            ("corrected", Code::BmcUnreachable),
        ] {
            let probe = BmcProbes::default()
                .one(Some(with(password)))
                .await
                .unwrap();
            assert_eq!(probe.systems.unwrap_err().code, code);
        }
    }
}
