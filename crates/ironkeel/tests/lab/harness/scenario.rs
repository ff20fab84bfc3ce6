//! The parts of a scenario: named checks, and waits.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use super::Lab;

/// A deadline that only a fault can reach, even on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// Waits for a state that is reached in the background. It is not for repeating what must work
/// the first time.
#[track_caller]
pub fn eventually<T>(
    what: &str,
    deadline: Duration,
    mut look: impl FnMut() -> Result<T, String>,
) -> T {
    let started = Instant::now();
    loop {
        match look() {
            Ok(found) => return found,
            Err(last) if started.elapsed() > deadline => {
                panic!("gave up after {deadline:?} waiting until {what}\n{last}")
            }
            Err(_) => std::thread::sleep(Duration::from_millis(400)),
        }
    }
}

/// Whether this is `scripts/test --all`, in which a scenario leaves nothing out.
pub fn is_thorough() -> bool {
    std::env::var_os("IRONKEEL_TEST_ALL").is_some()
}

/// A condition for [`eventually`], with what was seen.
pub fn require(holds: bool, seen: impl std::fmt::Display) -> Result<(), String> {
    if holds { Ok(()) } else { Err(seen.to_string()) }
}

/// `checks!(lab, first, second)` calls each function with the lab, in order. A failure does not hide
/// the later checks, unless so many fail in a row that the lab itself must be broken.
/// One that is marked `#[slow]` runs only with `--all`. `IRONKEEL_TEST_CHECKS` chooses some, by parts
/// of their names with commas between them.
macro_rules! checks {
    (@is_due) => { true };
    (@is_due slow) => { $crate::harness::is_thorough() };
    ($lab:expr, $($(#[$mark:ident])? $check:path),+ $(,)?) => {
        $crate::harness::run_checks(
            &$lab,
            &[$((stringify!($check), checks!(@is_due $($mark)?), &$check)),+],
        )
    };
}
pub(crate) use checks;

pub fn is_chosen(name: &str) -> bool {
    let only = std::env::var("IRONKEEL_TEST_CHECKS").unwrap_or_default();
    only.split(',').any(|part| name.contains(part))
}

const FAILURES_IN_A_ROW: u32 = 3;

/// Its name, whether this run includes it, and the check itself.
type Check<'a> = (&'a str, bool, &'a dyn Fn(&Lab));

#[track_caller]
pub fn run_checks(lab: &Lab, checks: &[Check]) {
    let (mut failed, mut in_a_row) = (Vec::new(), 0);
    for (name, _, check) in checks.iter().filter(|(name, is_due, _)| *is_due && is_chosen(name)) {
        eprintln!("{name}");
        let started = Instant::now();
        let passed = catch_unwind(AssertUnwindSafe(|| check(lab))).is_ok();
        eprintln!(
            "    {} {:>5.1} s",
            if passed { "ok" } else { "FAILED" },
            started.elapsed().as_secs_f64()
        );
        failed.extend((!passed).then_some(*name));
        in_a_row = if passed { 0 } else { in_a_row + 1 };
        assert!(
            in_a_row < FAILURES_IN_A_ROW,
            "these failed, and the rest did not run: {failed:#?}"
        );
    }
    assert!(
        failed.is_empty(),
        "these failed, and the first may have caused the others: {failed:#?}"
    );
}
