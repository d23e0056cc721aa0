//! Installing a node from a live ISO that the run makes, serves and boots, with no Metal3.

pub mod checks;
pub mod contents;
pub mod guards;
pub mod linking;
pub mod parse;
pub mod steps;
pub mod stored_server;
#[cfg(test)]
mod tests;
