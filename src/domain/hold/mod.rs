//! Holds, which are the temporary changes of a run, and the controllers that they keep from acting.

pub mod paused_hosts;
pub mod remediators;
pub mod steps;
