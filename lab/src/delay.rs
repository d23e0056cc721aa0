//! The time that played things take, which `lab set pace` stretches and `delays.log` records.

use crate::{timings, world::Lab};
use k8s_openapi::jiff::Timestamp;
use std::time::Duration;

/// Spends the time that `what` takes for `subject`. An interrupted delay is not recorded.
pub async fn play(lab: Lab, what: &str, subject: &str, milliseconds: u64) {
    spend(lab, what, subject, timings::of(lab, what, milliseconds)).await;
}

/// The same, whatever the pace.
pub async fn spend(lab: Lab, what: &str, subject: &str, time: Duration) {
    let began = Timestamp::now();
    tokio::time::sleep(time).await;
    record(lab, what, subject, began);
}

/// Records something that has just ended.
pub fn record(lab: Lab, what: &str, subject: &str, began: Timestamp) {
    let (start, end) = (began.as_millisecond(), Timestamp::now().as_millisecond());
    let what = what.replace(' ', "-");
    lab.append("delays.log", &format!("{what} {subject} {start} {end}"));
}
