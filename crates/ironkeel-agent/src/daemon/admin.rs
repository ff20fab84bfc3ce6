//! Lets a task of a controller call its own API server for as long as it runs.

use std::time::Duration;

use anyhow::Result;
use tokio::time::{sleep, timeout};

use crate::clients::kubernetes::Api;
use crate::os::service_files::log_change;

/// Half the life of the certificate with which it calls the API.
pub const SESSION: Duration = Duration::from_secs(300);
const RETRY: Duration = Duration::from_secs(2);

/// Runs `work` anew with each certificate. It never returns.
pub async fn in_sessions(subject: &str, work: impl AsyncFn(&Api)) {
    let mut last = None;
    loop {
        let api = Api::local();
        log_change(subject, &mut last, api.as_ref().err().map(|error| format!("{error:#}")));
        match api {
            Ok(api) => drop(timeout(SESSION, work(&api)).await),
            Err(_) => sleep(RETRY).await,
        }
    }
}

/// Runs `step` now, whenever `changed` resolves, and soon after it has failed. It never returns.
pub async fn reconcile(
    subject: &str,
    mut changed: impl AsyncFnMut(),
    step: impl AsyncFn() -> Result<()>,
) {
    let mut last = None;
    loop {
        log_change(subject, &mut last, step().await.err().map(|error| format!("{error:#}")));
        tokio::select! {
            () = changed() => {}
            () = sleep(RETRY), if last.is_some() => {}
        }
    }
}
