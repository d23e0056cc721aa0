//! The Secret from which the etcd operator makes the fence device of a new node.

use super::parse;
use crate::domain::host::replacement::marked;
use crate::model::{Login, New, Plan};
use serde_json::Value;

pub fn fencing_secret(plan: &Plan, new: &New, login: &Login) -> Value {
    marked(parse::secret(&new.name, &new.bmc, &new.trust, login), plan)
}
