//! Sends the agent's events to standard error: the journal in a unit, the run log behind SSH.

use std::any::Any;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Libraries are left out, since their events may quote a request's body.
pub fn start(level: Level) {
    // Both readers add the time themselves, and may be gone.
    let lines = tracing_subscriber::fmt::layer()
        .without_time()
        .with_level(false)
        .with_target(false)
        .log_internal_errors(false)
        .with_writer(std::io::stderr);
    tracing_subscriber::registry()
        .with(Targets::new().with_target("ironkeel", level))
        .with(lines)
        .init();
}

pub fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let owned = panic.downcast_ref::<String>().map(String::as_str);
    owned.or(panic.downcast_ref().copied()).unwrap_or_default()
}
