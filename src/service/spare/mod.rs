//! Spares: servers that are proved and inspected on a quiet day, and kept for a replacement.

mod add;
mod hosts;
mod list;
mod remove;

pub use self::add::SpareAddition;
pub use self::list::SpareRow;
pub use crate::workflow::spare::Preparation;
