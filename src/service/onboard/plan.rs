//! From flags, an inventory or answers to a plan for each host. Reads BMCs and writes nothing.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::report::{Row, Status};
use crate::adapter::bmc::BmcError;
use crate::adapter::bmc::survey::{Answer, Question, survey};
use crate::model::{BmcAddress, Code, Finding, HostName, Login, Server, Trust, nearest};
use crate::service::context::Service;
use crate::service::failure::Failure;
use crate::workflow::onboard::{Access, Fleet, Subject, hazards};

pub struct OnboardRequest {
    pub hosts: Vec<HostName>,
    pub servers: Option<Vec<Server>>,
    /// The BMC of the one host.
    pub address: Option<BmcAddress>,
    /// BMCs to pair with whichever hosts they prove to be.
    pub matches: Vec<BmcAddress>,
    /// They are the inventory's, which lists spares too.
    pub matches_listed: bool,
    pub login: Option<Login>,
    pub trust: Option<Trust>,
    pub allow_ipmi: bool,
    /// Create the Provisioning if there is none, and a host for each node that has none.
    pub enable_metal3: bool,
    pub refresh: bool,
    pub parallel: usize,
    pub dry_run: bool,
}

/// Someone who can supply what is missing. It is asked in the middle of the work, so that no BMC
/// is logged in to twice.
pub trait Person {
    fn address(&self, host: &str) -> Result<Option<BmcAddress>, Failure>;
    fn login(&self, bmc: &str) -> Result<Login, Failure>;
    fn another_login(&self, refused_by: &str) -> Result<Option<Login>, Failure>;
    fn accepts_unverified(&self, bmcs: &[String]) -> Result<bool, Failure>;
}

pub struct Pairing<'a> {
    pub service: &'a Service,
    pub request: &'a OnboardRequest,
    pub fleet: &'a Fleet,
    /// For hosts whose inventory row has none.
    pub login: Option<Login>,
    pub person: Option<&'a dyn Person>,
}

fn no_login(whose: &str) -> Finding {
    Finding::blocker(
        Code::BmcLoginMissing,
        format!("no login is known for {whose}"),
        "set BMC_USERNAME and BMC_PASSWORD, or pass --bmc-username and --bmc-password-file",
    )
}

/// The hosts that the command line names.
pub fn named<'a>(fleet: &'a Fleet, hosts: &[HostName]) -> Result<Vec<&'a Subject>, Failure> {
    let find = |name: &str| {
        fleet.find(name).ok_or_else(|| {
            let near = nearest(name, fleet.subjects.iter().map(Subject::name));
            let failure = Failure::bad_input(format!("the cluster has no BareMetalHost {name}"));
            if [".csv", ".yaml", ".yml", ".ini", ".json"]
                .iter()
                .any(|ending| name.ends_with(ending))
            {
                failure.hint(format!("to read that file, write --inventory {name}"))
            } else if near.is_empty() {
                failure
            } else {
                failure.hint(format!("the nearest are {}", near.join(", ")))
            }
        })
    };
    hosts.iter().map(|name| find(name.as_str())).collect()
}
impl<'a> Pairing<'a> {
    fn insecure(&self) -> bool {
        self.request.trust == Some(Trust::Insecure)
    }

    /// How to reach a host's BMC, or the row that says why it is left out.
    fn access(
        &self,
        subject: &Subject,
        server: Option<&Server>,
    ) -> Result<Result<Access, Row>, Failure> {
        let name = subject.name();
        let mut given = server
            .map(|server| &server.bmc)
            .or(self.request.address.as_ref())
            .cloned();
        if given.is_none()
            && subject.address.is_none()
            && let Some(person) = self.person
        {
            given = person.address(name)?;
            if given.is_none() {
                return Ok(Err(Row::new(name, Status::Skipped, "no address was given")));
            }
        }
        let bmc = match self.fleet.address(subject, given.as_ref()) {
            Ok(bmc) => bmc,
            Err(finding) => return Ok(Err(refusal(subject, finding))),
        };
        let listed = server.and_then(|server| server.login.as_ref());
        let login = match listed
            .or(self.login.as_ref())
            .or(self.fleet.stored_login(subject))
        {
            Some(login) => login.clone(),
            None if let Some(person) = self.person => person.login(&bmc.authority())?,
            None => {
                return Ok(Err(refusal(
                    subject,
                    no_login(&format!("the BMC of {name}")),
                )));
            }
        };
        let said = server.and_then(|server| server.insecure);
        let insecure = self.insecure() || said.unwrap_or(subject.host().bmc_insecure);
        Ok(Ok(Access {
            bmc,
            login,
            insecure,
        }))
    }

    async fn survey(&self, accesses: &[&Access]) -> Vec<Answer> {
        let questions = accesses.iter().map(|access| Question {
            address: &access.bmc,
            login: &access.login,
            trust: match &self.request.trust {
                Some(trust) => trust.clone(),
                None if access.insecure => Trust::Insecure,
                None => Trust::Verify,
            },
        });
        survey(&questions.collect::<Vec<_>>(), self.request.parallel).await
    }

    /// Asks every BMC who it is. A person is offered a way past a certificate or a wrong password.
    async fn identify(&self, accesses: &mut [Access]) -> Result<Vec<Answer>, Failure> {
        match accesses.len() {
            0 => return Ok(Vec::new()),
            1 => self
                .service
                .tell("Asking the BMC which server it controls..."),
            count => self
                .service
                .tell(format!("Asking {count} BMCs which servers they control...")),
        }
        let mut answers = self.survey(&accesses.iter().collect::<Vec<_>>()).await;
        let Some(person) = self.person else {
            return Ok(answers);
        };
        let unverified = |answer: &Answer| matches!(answer, Err(BmcError::Certificate(_)));
        let doubtful = answers.iter().positions(unverified).collect_vec();
        if !doubtful.is_empty() && self.request.trust.is_none() {
            let names: Vec<_> = doubtful
                .iter()
                .map(|index| accesses[*index].bmc.authority())
                .collect();
            if person.accepts_unverified(&names)? {
                doubtful
                    .iter()
                    .for_each(|index| accesses[*index].insecure = true);
                let again: Vec<_> = doubtful.iter().map(|index| &accesses[*index]).collect();
                for (index, answer) in doubtful.iter().zip(self.survey(&again).await) {
                    answers[*index] = answer;
                }
            }
        }
        for (access, answer) in accesses.iter_mut().zip(&mut answers) {
            let bmc = access.bmc.authority();
            // Once only: a third failure can lock the account.
            if *answer == Err(BmcError::LoginRefused)
                && let Some(login) = person.another_login(&bmc)?
            {
                access.login = login;
                *answer = self.survey(&[access]).await.remove(0);
            }
        }
        Ok(answers)
    }

    fn plan(&self, subject: &Subject, access: &Access, answer: &Answer) -> Row {
        let systems = match answer {
            Ok(systems) => systems.as_slice(),
            Err(BmcError::Unsupported) => &[],
            Err(error)
                if !access.bmc.is_redfish() && self.request.allow_ipmi && !error.is_refusal() =>
            {
                &[]
            }
            Err(error) => return refusal(subject, error.finding(&access.bmc)),
        };
        let mut servers = self.request.servers.iter().flatten();
        let listed = servers.find(|server| server.bmc.same_system(&access.bmc));
        let mut row =
            match self
                .fleet
                .plan(subject, access, systems, listed, self.request.allow_ipmi)
            {
                Ok(change) => Row::planned(subject.name(), change),
                Err(findings) => Row::refused(subject.name(), findings),
            };
        if matches!(self.request.trust, Some(Trust::Ca(_)))
            && !access.insecure
            && !self.fleet.stores
            && row.status == Status::Planned
        {
            row.findings.push(Finding::warning(
                Code::BmcCertificate,
                "--bmc-ca is not passed on: Metal3 checks the certificate against the cluster's own authorities",
                "if it fails to register, run this again with --bmc-insecure",
            ));
        }
        row
    }

    /// Plans the named hosts; or else the inventory's; or else all that need it.
    pub async fn by_name(self, servers: Option<&[Server]>) -> Result<Vec<Row>, Failure> {
        let (fleet, named) = (self.fleet, named(self.fleet, &self.request.hosts)?);
        let (mut rows, mut listed) = (Vec::new(), BTreeMap::new());
        for server in servers.unwrap_or_default() {
            let name = server.name.as_str();
            match fleet.find(name) {
                Some(subject) if listed.insert(subject.name(), server).is_some() => {
                    let host = subject.name();
                    return Err(Failure::bad_input(format!(
                        "the inventory lists {host} under its own name and its node's; keep one"
                    )));
                }
                None if named.is_empty() => rows.push(Row::new(
                    name,
                    Status::Skipped,
                    "not a host of this cluster",
                )),
                Some(_) | None => {}
            }
        }
        if servers.is_some() && listed.is_empty() && named.is_empty() {
            let failure =
                Failure::bad_input("no name in the inventory is a host or node of this cluster");
            return Err(failure.hint("compare it with `oc get bmh -A`, and check the context; --enable-metal3 gives a host to each node that has none"));
        }

        let (mut subjects, mut accesses) = (Vec::new(), Vec::new());
        for subject in &fleet.subjects {
            let server = listed.get(subject.name()).copied();
            let needy = subject.is_new() || subject.registration.rejected;
            let wanted = match servers {
                _ if !named.is_empty() => named.iter().any(|own| own.name() == subject.name()),
                Some(_) => server.is_some(),
                None => needy || self.login.is_some(),
            };
            if subject.registration.is_in_pair && named.is_empty() {
                rows.push(Row::new(
                    subject.name(),
                    Status::Skipped,
                    "Pacemaker controls its power",
                ));
            } else if wanted {
                match self.access(subject, server)? {
                    Ok(access) => {
                        subjects.push(subject);
                        accesses.push(access);
                    }
                    Err(row) => rows.push(row),
                }
            } else if needy && named.is_empty() {
                rows.push(Row::new(
                    subject.name(),
                    Status::Skipped,
                    "not in the inventory",
                ));
            }
        }
        let answers = self.identify(&mut accesses).await?;
        let all = subjects.into_iter().zip(&accesses).zip(&answers);
        rows.extend(all.map(|((subject, access), answer)| self.plan(subject, access, answer)));
        Ok(rows)
    }

    /// Plans whichever hosts these BMCs turn out to be. An inventory lends only its logins.
    pub async fn by_identity(
        mut self,
        addresses: &[BmcAddress],
        servers: &[Server],
    ) -> Result<Vec<Row>, Failure> {
        let named = named(self.fleet, &self.request.hosts)?;
        if let Some(other) = addresses.iter().find(|address| !address.can_be_asked()) {
            let failure = Failure::bad_input(format!(
                "--match cannot use {other}: only Redfish and IPMI say which server it is"
            ));
            return Err(failure.hint("give the BMC's host alone, or pair it yourself with HOST --bmc-address and --allow-ipmi"));
        }
        let (mut rows, mut accesses) = (Vec::new(), Vec::<Access>::new());
        for bmc in addresses {
            if accesses.iter().any(|access| access.bmc.same_system(bmc)) {
                continue;
            }
            let server = servers.iter().find(|server| server.bmc.same_system(bmc));
            let listed = server.and_then(|server| server.login.as_ref());
            let login = match listed.or(self.login.as_ref()) {
                Some(login) => login.clone(),
                None if let Some(person) = self.person => {
                    self.login.insert(person.login("the BMCs")?).clone()
                }
                None => {
                    rows.push(Row::refused(&bmc.authority(), vec![no_login("this BMC")]));
                    continue;
                }
            };
            let insecure =
                self.insecure() || server.is_some_and(|server| server.insecure == Some(true));
            accesses.push(Access {
                bmc: bmc.clone(),
                login,
                insecure,
            });
        }
        let answers = self.identify(&mut accesses).await?;

        let mut paired = BTreeMap::<_, Vec<_>>::new();
        for (access, answer) in accesses.iter().zip(&answers) {
            let bmc = access.bmc.authority();
            let mut hosts = self
                .fleet
                .resembling(answer.as_deref().unwrap_or_default())
                .peekable();
            match (answer, hosts.peek()) {
                (Err(error), _) => rows.push(Row::refused(&bmc, vec![error.finding(&access.bmc)])),
                (Ok(_), None) if self.request.matches_listed => {
                    rows.push(Row::new(
                        &bmc,
                        Status::Skipped,
                        "not a host of this cluster",
                    ));
                }
                (Ok(_), None) => {
                    let evidence = format!(
                        "no host of this cluster has the UUID, serial number or a MAC of a server at {bmc}"
                    );
                    let next = format!(
                        "leave it out, or see what it is with `replace-node discover {bmc}`"
                    );
                    rows.push(Row::refused(
                        &bmc,
                        vec![Finding::blocker(Code::BmcUnproven, evidence, next)],
                    ));
                }
                (Ok(_), Some(_)) => hosts.for_each(|host| {
                    paired
                        .entry(host.name())
                        .or_default()
                        .push((access, answer))
                }),
            }
        }
        for subject in &self.fleet.subjects {
            let is_named = named.iter().any(|own| own.name() == subject.name());
            let found = paired.remove(subject.name()).unwrap_or_default();
            if !found.is_empty() && (is_named || named.is_empty()) {
                rows.push(self.pair(subject, &found));
            } else if is_named {
                let evidence = format!("none of the BMCs is {}'s", subject.name());
                rows.push(refusal(
                    subject,
                    Finding::blocker(Code::BmcMissing, evidence, "add its BMC to --match"),
                ));
            } else if subject.is_new() && named.is_empty() {
                rows.push(Row::new(
                    subject.name(),
                    Status::Skipped,
                    "no BMC matched it",
                ));
            }
        }
        Ok(rows)
    }

    /// Plans a host with the one BMC, of those that resemble it, that proves to be its own.
    fn pair(&self, subject: &Subject, found: &[(&Access, &Answer)]) -> Row {
        let plan = |(access, answer): &(&Access, &Answer)| match self
            .fleet
            .address(subject, Some(&access.bmc))
        {
            Ok(_) => {
                let insecure = access.insecure || subject.host().bmc_insecure;
                self.plan(
                    subject,
                    &Access {
                        insecure,
                        ..(*access).clone()
                    },
                    answer,
                )
            }
            Err(finding) => refusal(subject, finding),
        };
        let (mut proved, refused): (Vec<_>, Vec<_>) = found
            .iter()
            .map(plan)
            .partition(|row| row.status != Status::Refused);
        if proved.len() > 1 {
            let addresses = proved.iter().filter_map(|row| row.address.as_ref());
            let addresses = addresses.map(BmcAddress::authority).join(" and ");
            let evidence = format!("{addresses} answer as {}", subject.name());
            return refusal(
                subject,
                Finding::blocker(Code::BmcAmbiguous, evidence, "leave out all but one"),
            );
        }
        let findings = || refused.into_iter().flat_map(|row| row.findings).collect();
        proved
            .pop()
            .unwrap_or_else(|| Row::refused(subject.name(), findings()))
    }
}

/// A refusal, with whatever else would have to be put right.
fn refusal(subject: &Subject, finding: Finding) -> Row {
    let more = hazards(&subject.registration, subject.node.is_some());
    Row::refused(subject.name(), [vec![finding], more].concat())
}
