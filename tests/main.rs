//! The one integration-test binary.

#[macro_use]
mod support;

mod agent;
mod ansible;
mod bmc;
mod checked_first;
mod cluster_api;
mod conventions;
mod data;
mod day;
mod discover;
mod edge;
mod hub;
mod installers;
mod interruptions;
mod inventory;
mod iso;
mod lost_quorum;
mod manifests;
mod offline;
mod onboard;
mod operations;
mod planned;
mod pools;
mod prompts;
mod real;
mod recovery;
mod refusals;
mod replace;
mod servers;
mod spares;
mod storage;
mod stored;
mod sushy;
mod topologies;
mod workers;
