//! Ansible inventories, in INI and in YAML.

mod groups;
mod ini;
mod variables;

pub use groups::{warn_of_folders, yaml};
pub use ini::ini;
