//! What changes in the plan for a node when its hub takes it away, or installs its successor.

use super::inputs::Inputs;
use crate::domain::hub::checks::OnHub;
use crate::domain::hub::records;
use crate::domain::survey::assessment::Assessment;
use crate::model::Step::*;
use crate::model::{Finding, Steps};

impl<'a> Inputs<'a> {
    /// Whether a hub was given, and nothing else has been asked to install the node.
    pub(super) fn uses_hub(&self) -> bool {
        let is_in_pair = self.survey.profile.is_pair() && self.chain.role.runs_etcd();
        let is_given = !matches!(self.survey.facts.hub.known(), Ok(None));
        is_given
            && self.request.new.iso.source.is_none()
            && self.named.spare.is_none()
            && !is_in_pair
    }

    fn hub_records(&self) -> Result<OnHub<'a>, Finding> {
        let (hub, name) = (
            self.survey.facts.hub.present("the hub")?,
            self.chain.name.as_str(),
        );
        Ok(OnHub {
            records: records::of(hub, name, self.former.node)?,
            role: self.chain.role,
            hub,
            name,
        })
    }

    /// `None` with a finding if the hub cannot be read.
    pub(super) fn on_hub(&self, out: &mut Assessment) -> Option<OnHub<'a>> {
        out.or_report(self.hub_records())
    }
}

/// Adds the hub's steps. Its old objects go after the etcd member, and before the cluster's own.
pub fn add_steps(steps: &mut Steps) {
    steps.put_after(ProtectNode, Some(Pause));
    steps.put_before(LeaveHub, DeleteOld);
    if steps.contains(Install) {
        steps.remove(CreateHost);
        steps.put_before(AddToHub, Install);
        steps.put_before(AwaitHub, Finish);
    }
}
