//! Lets a task of a controller call its own API server for as long as it runs.

use std::time::Duration;

use anyhow::Result;
use tokio::time::{sleep, timeout};

use crate::clients::kubernetes::Api;
use crate::os::service_files::log_change;

/// Half the life of the certificate with which it calls the API.
pub const SESSION: Duration = Duration::from_secs(300);
const RETRY: Duration = Duration::from_secs(2);

/// Takes each outcome of a loop: its error, or none.
pub trait Report: FnMut(Option<String>) {}
impl<F: FnMut(Option<String>)> Report for F {}

/// For a task that has no line in the status file.
pub fn log(subject: &str) -> impl Report {
    let mut last = None;
    move |error| log_change(subject, &mut last, error)
}

/// Runs `work` anew with each certificate. It never returns.
pub async fn in_sessions(mut report: impl Report, work: impl AsyncFn(&Api)) {
    loop {
        match Api::local() {
            Ok(api) => drop(timeout(SESSION, work(&api)).await),
            Err(error) => {
                report(Some(format!("{error:#}")));
                sleep(RETRY).await
            }
        }
    }
}

/// Runs `step` now, whenever `changed` resolves, and soon after it has failed. It never returns.
pub async fn reconcile(
    mut report: impl Report,
    mut changed: impl AsyncFnMut(),
    step: impl AsyncFn() -> Result<()>,
) {
    loop {
        let error = step().await.err().map(|error| format!("{error:#}"));
        let has_failed = error.is_some();
        report(error);
        tokio::select! {
            () = changed() => {}
            () = sleep(RETRY), if has_failed => {}
        }
    }
}
