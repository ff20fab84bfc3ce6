//! The parts of a scenario: named checks, and waits.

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

/// `checks!(lab, first, second)` calls each function with the lab, in order. The first failure
/// ends the list, since the state of the lab is then unknown. `IRONKEEL_TEST_CHECKS` chooses some,
/// by parts of their names with commas between them.
macro_rules! checks {
    ($lab:expr, $($check:path),+ $(,)?) => {
        $crate::harness::run_checks(&$lab, &[$((stringify!($check), &$check)),+])
    };
}
pub(crate) use checks;

type Check<'a> = (&'a str, &'a dyn Fn(&Lab));

#[track_caller]
pub fn run_checks(lab: &Lab, checks: &[Check]) {
    let only = std::env::var("IRONKEEL_TEST_CHECKS").unwrap_or_default();
    for (name, check) in
        checks.iter().filter(|(name, _)| only.split(',').any(|it| name.contains(it)))
    {
        eprintln!("{name}");
        let started = Instant::now();
        check(lab);
        eprintln!("    ok {:>5.1} s", started.elapsed().as_secs_f64());
    }
}
