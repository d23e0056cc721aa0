//! The disk that a node is installed on.

pub mod hints;
pub mod lsblk;
pub mod old_root;
pub mod root_disk;
#[cfg(test)]
pub mod tests;
