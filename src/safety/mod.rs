//! The rules that decide whether an action is safe. Pure.

pub mod identity;
