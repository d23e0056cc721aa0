//! The one integration-test binary.

mod agent;
mod bmc;
mod conventions;
mod day;
mod discover;
mod installers;
mod interruptions;
mod inventory;
mod lost_quorum;
mod manifests;
mod offline;
mod onboard;
mod planned;
mod pools;
mod prompts;
mod real;
mod recovery;
mod refusals;
mod replace;
mod servers;
mod storage;
mod stored;
mod support;
mod sushy;
mod topologies;
mod workers;
