//! Scenarios that share a lab, and each have a result of their own.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

thread_local! {
    static FAILED: RefCell<Vec<&'static str>> = const { RefCell::new(Vec::new()) };
}

/// Calls a function as a scenario. If it fails, the next one is still run, and the test fails when
/// its lab is dropped.
macro_rules! scenario {
    ($($name:ident)::+($($argument:expr),*)) => {
        $crate::support::scenario::run(stringify!($($name)::+), || $($name)::+($($argument),*))
    };
}

pub fn run(name: &'static str, scenario: impl FnOnce()) {
    let started = Instant::now();
    let has_passed = catch_unwind(AssertUnwindSafe(scenario)).is_ok();
    let result = if has_passed { "ok" } else { "FAILED" };
    eprintln!("scenario {name} ... {result} in {:.0?}", started.elapsed());
    if !has_passed {
        FAILED.with_borrow_mut(|failed| failed.push(name));
    }
}

/// The scenarios that have failed since the last call.
pub fn take_failed() -> Vec<&'static str> {
    FAILED.take()
}

#[test]
fn a_failed_scenario_is_named_and_the_next_still_runs() {
    fn fails() {
        panic!("as it should");
    }
    fn sets(has_run: &mut bool) {
        *has_run = true;
    }
    let mut has_run = false;
    scenario!(fails());
    scenario!(sets(&mut has_run));
    assert_eq!((take_failed(), has_run), (vec!["fails"], true));
}
