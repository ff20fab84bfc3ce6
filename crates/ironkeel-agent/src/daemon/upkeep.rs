//! The node service's slow work: renewal, signing, backups, metrics and the firewall.

use std::path::Path;

use anyhow::Result;
use ironkeel_core::model::layout;
use ironkeel_core::services::NodeSettings;

use super::{metrics, renewal};
use crate::actions::{backups, firewall};
use crate::os::service_files::read_settings;

/// On threads of their own, so that a slow disk never holds up the floating address's election,
/// nor a long backup a renewal, nor a share that hangs the local backups.
pub fn start() -> Result<()> {
    let NodeSettings { address, .. } = read_settings(Path::new(layout::NODE_SETTINGS))?;
    apart(async move || {
        tokio::join!(
            renewal::keep(),
            renewal::serve(address),
            metrics::serve(address),
            firewall::keep()
        );
    })?;
    apart(backups::keep_local)?;
    apart(backups::keep_scheduled)
}

fn apart(work: impl AsyncFnOnce() + Send + 'static) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    std::thread::spawn(move || {
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| runtime.block_on(work())));
        // It never returns, and must not be missed for months. systemd starts the service again.
        std::process::exit(1);
    });
    Ok(())
}
