//! A running KubeVirt virtual machine.

use super::target::Target;

#[derive(Clone, Debug, PartialEq)]
pub struct VirtualMachine {
    pub target: Target,
    pub node: String,
    pub on_eviction: OnEviction,
    /// Its eviction has been asked for, and KubeVirt is moving it.
    pub leaving: bool,
    pub destination: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OnEviction {
    Migrates,
    ShutsDown,
    /// It has to migrate, and cannot.
    Blocks,
}

impl VirtualMachine {
    pub fn name(&self) -> String {
        format!("{}/{}", self.target.namespace, self.target.name)
    }
}
