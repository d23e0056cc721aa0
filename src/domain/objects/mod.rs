//! The objects that most subjects need: where each kind is served, how it is read, and how it is
//! changed.

mod json;
mod kind;
pub mod kubernetes;
pub mod machine_api;
pub mod metal3;
pub mod openshift;
pub mod patch;
pub mod provisioning;
pub mod remediation;
pub mod render;
pub mod schema;

pub use self::json::*;
pub use self::kind::*;
