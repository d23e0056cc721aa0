//! A running KubeVirt virtual machine.

use super::labels::{Labels, Selector, Taint, includes};
use super::objects::Node;
use super::target::Target;

#[derive(Clone, Debug, PartialEq)]
pub struct VirtualMachine {
    pub target: Target,
    pub node: String,
    pub on_eviction: OnEviction,
    /// Its eviction has been asked for, and KubeVirt is moving it.
    pub leaving: bool,
    pub destination: Option<String>,
    pub placement: Placement,
}

/// Which nodes a machine may run on, if they have room.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Placement {
    pub labels: Labels,
    /// If there are any, one of them has to match.
    pub terms: Vec<Selector>,
    /// The keys of the taints that it tolerates. An empty key stands for all.
    pub tolerated: Vec<String>,
}

impl Placement {
    pub fn allows(&self, node: &Node) -> bool {
        let labels = &node.meta.labels;
        let tolerates = |taint: &Taint| {
            taint.effect == "PreferNoSchedule"
                || self
                    .tolerated
                    .iter()
                    .any(|key| key.is_empty() || *key == taint.key)
        };
        node.ready
            && !node.cordoned
            && labels
                .get("kubevirt.io/schedulable")
                .is_some_and(|own| own == "true")
            && includes(labels, &self.labels)
            && (self.terms.is_empty() || self.terms.iter().any(|term| term.matches(labels)))
            && node.taints.iter().all(tolerates)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OnEviction {
    Migrates,
    ShutsDown,
    /// It has to migrate, and cannot.
    Blocks,
    /// Another controller decides, and usually deletes it.
    External,
}

impl VirtualMachine {
    pub fn name(&self) -> String {
        format!("{}/{}", self.target.namespace, self.target.name)
    }
}
