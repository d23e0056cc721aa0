//! Files that a command reads or saves.

pub mod inventory_file;
pub mod new_file;
pub mod save;
pub mod text_file;
pub mod unpacked;
