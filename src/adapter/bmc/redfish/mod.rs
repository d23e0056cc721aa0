//! A Redfish client that is gentle with BMCs: no reused connection, at most two requests in
//! flight, and no second try of a login that has never worked.

mod account;
mod connection;
mod discover;
mod disks;
mod health;
mod licence;
pub mod media;
mod reply;
mod session;
mod tls;
mod transport;
mod walk;
mod write;

pub use self::{
    account::set_password,
    connection::Request,
    discover::{status, systems},
    session::log_out,
    transport::Transport,
    walk::{Walk, patiently},
};
