//! The one policy for making a call again.

use std::fmt::Display;
use std::time::{Duration, Instant};

use backon::{ExponentialBuilder, Retryable};

/// Just after a master freezes, a third of all calls hang.
const FEWEST_TRIES: u32 = 3;

/// Repeats `call` while its error is `transient`: three times, and then until `limit` has passed.
pub async fn retry<T, E: Display>(
    limit: Duration,
    transient: fn(&E) -> bool,
    waiting: &dyn Fn(String),
    call: impl AsyncFn() -> Result<T, E>,
) -> Result<T, E> {
    let pauses = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(250))
        .with_max_delay(Duration::from_secs(1))
        .without_max_times();
    let (started, mut tries) = (Instant::now(), 0);
    let again = |error: &E| {
        tries += 1;
        transient(error) && (tries < FEWEST_TRIES || started.elapsed() < limit)
    };
    let call = &call;
    let retried = (|| call()).retry(pauses).when(again);
    retried.notify(|error, _| waiting(error.to_string())).await
}
