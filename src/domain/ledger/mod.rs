//! Which operations may be open together.

pub mod claims;
