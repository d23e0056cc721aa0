//! The vocabulary that every other module shares. Pure.

#[macro_use]
mod text;

#[macro_use]
pub mod advice;
mod action;
mod bmc;
mod capacity;
mod ceph;
mod claim;
mod data;
mod disks;
mod entry;
mod facts;
mod finding;
mod follow_up;
mod group;
mod guard;
mod hardware;
mod health;
mod hold;
mod hub;
mod iso;
mod journal;
mod labels;
mod ledger;
mod lists;
mod masters;
mod names;
mod network;
mod new;
mod note;
mod objects;
mod old;
mod pacemaker;
mod plan;
mod progress;
mod recovery;
mod recovery_plan;
mod recovery_turn;
mod report;
mod request;
mod rights;
mod server;
mod situation;
mod step;
mod storage;
mod system;
mod taken_out;
mod target;
mod terms;
mod time;
mod timeline;
mod version;
mod virtual_machine;
mod waivers;
mod work;

pub use self::{
    action::*, advice::*, bmc::*, capacity::*, ceph::*, claim::*, data::*, disks::*, entry::*,
    facts::*, finding::*, follow_up::*, group::*, guard::*, hardware::*, health::*, hold::*,
    hub::*, iso::*, journal::*, labels::*, ledger::*, lists::*, masters::*, names::*, network::*,
    new::*, note::*, objects::*, old::*, pacemaker::*, plan::*, recovery::*, recovery_plan::*,
    recovery_turn::*, report::*, request::*, rights::*, server::*, situation::*, step::*,
    storage::*, system::*, taken_out::*, target::*, terms::*, text::*, time::*, version::*,
    virtual_machine::*, waivers::*, work::*,
};
