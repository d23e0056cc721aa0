//! The time that played things take, which `lab set pace` stretches and `delays.log` records.

use crate::world::Lab;
use k8s_openapi::jiff::Timestamp;
use std::time::Duration;

/// Spends the time that `what` takes for `subject`. An interrupted delay is not recorded.
pub async fn play(lab: Lab, what: &str, subject: &str, milliseconds: u64) {
    let pace = lab.memory().settings.pace.unwrap_or(1.0);
    spend(
        lab,
        what,
        subject,
        Duration::from_millis(milliseconds).mul_f64(pace),
    )
    .await;
}

/// The same, whatever the pace.
pub async fn spend(lab: Lab, what: &str, subject: &str, time: Duration) {
    let start = Timestamp::now().as_millisecond();
    tokio::time::sleep(time).await;
    let end = Timestamp::now().as_millisecond();
    let what = what.replace(' ', "-");
    lab.append("delays.log", &format!("{what} {subject} {start} {end}"));
}
