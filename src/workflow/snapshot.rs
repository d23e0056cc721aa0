//! What is read for one node before it is planned, or before its plan is amended.

use super::inputs::Inputs;
use crate::domain::bmc::sources::{HostSecrets, Probe};
use crate::domain::iso::checks::IsoSurvey;
use crate::domain::network::naming;
use crate::domain::storage::stateful;
use crate::domain::survey::assessment::{Assessment, NodeSurvey, Survey};
use crate::domain::survey::chain::Chain;
use crate::model::{Fact, Finding, Host, NodeReport, Plan, Rebuild, Request, Server};

/// What is read for one node, beyond the survey of the cluster.
#[derive(Default)]
pub struct Snapshot {
    /// The server that a pair's fencing Secret, the hub or Tinkerbell names, or that `onboard` has stored with no Metal3.
    pub stored_row: Option<Server>,
    /// Why the Secrets below could not be read, if they could not.
    pub unreadable: Option<Finding>,
    pub old_secrets: HostSecrets,
    pub spare_secrets: HostSecrets,
    pub old_bmc: Option<Probe>,
    pub new_bmc: Option<Probe>,
    pub node: NodeSurvey,
    /// What a plan would have to go by if the node were dead. It is read for `check`.
    pub sibling_reports: Option<Vec<NodeReport>>,
    pub for_plan: ForPlan,
    pub iso: IsoSurvey,
    /// The hosts of all the hub's clusters. They are read only if another server is named.
    pub hub_hosts: Fact<Vec<Host>>,
}

impl Snapshot {
    pub(super) fn inputs<'a>(
        &'a self,
        request: &'a Request,
        survey: &'a Survey,
        chain: &'a Chain<'a>,
    ) -> Inputs<'a> {
        Inputs {
            request,
            survey,
            chain,
            former: chain,
            named: Default::default(),
            node: &self.node,
            old_secrets: &self.old_secrets,
            spare_secrets: &self.spare_secrets,
            old_bmc: self.old_bmc.as_ref(),
            new_bmc: self.new_bmc.as_ref(),
            iso: &self.iso,
            hub_hosts: &self.hub_hosts,
        }
    }
}

/// What is read only once a first plan has shown that it matters.
#[derive(Default)]
pub struct ForPlan {
    pub rebuild: Fact<Rebuild>,
    /// The objects that select the node by a name that it gives up.
    pub selectors: Fact<Vec<String>>,
}

/// What a plan needs to have read. `before` is the plan that it amends, whose findings the operator
/// has seen already.
pub struct Wanted<'a> {
    /// The namespace in which the plan makes OSDs again.
    pub rebuild: Option<&'a str>,
    /// The names that the node gives up.
    pub names: Option<Vec<&'a str>>,
}

impl<'a> Wanted<'a> {
    pub fn of(plan: &'a Plan, before: Option<&Plan>) -> Self {
        let starts_rebuild = plan.rebuilds_storage() && !before.is_some_and(Plan::rebuilds_storage);
        let is_renamed = before.is_none_or(|before| before.new_name() != plan.new_name());
        Self {
            rebuild: plan.storage_namespace().filter(|_| starts_rebuild),
            names: naming::given_up(plan).filter(|_| is_renamed),
        }
    }
}

impl ForPlan {
    pub fn check(&self, out: &mut Assessment, before: Option<&Plan>) {
        let Some(wanted) = out.plan.as_ref().map(|plan| Wanted::of(plan, before)) else {
            return;
        };
        let (rebuilds, is_renamed) = (wanted.rebuild.is_some(), wanted.names.is_some());
        if rebuilds {
            stateful::check_rebuild(out, &self.rebuild);
        }
        if is_renamed {
            naming::warn_of_selectors(out, &self.selectors);
        }
    }
}
