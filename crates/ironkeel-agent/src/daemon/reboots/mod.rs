//! Unattended reboots. Every node asks for its own, and every controller hands out turns.

mod coordinator;
mod departure;
mod fleet_lock;

mod probes;
mod requester;

use anyhow::{Result, anyhow};
use ironkeel_core::model::layout;
use ironkeel_core::model::rollout::reboots::{FORMAT, RebootSettings};
use ironkeel_core::state::stored;

use crate::os::disk;
pub use coordinator::grant_turns;

/// Asks for this node's reboots, whether a file or Zincati says that it needs one.
pub async fn request_turns() {
    let (calls, inbox) = tokio::sync::mpsc::channel(1);
    tokio::join!(requester::run(inbox), fleet_lock::serve(calls));
}

/// `None` while reboots are off.
fn settings() -> Result<Option<RebootSettings>> {
    let path = layout::REBOOT_SETTINGS;
    let parse = |text: String| {
        stored::read_versioned(&text, FORMAT).map_err(|why| anyhow!("cannot use {path}: {why}"))
    };
    disk::read(path)?.map(parse).transpose()
}

/// Logs a lasting state once, however often it is seen.
#[derive(Default)]
struct Log(Option<String>);

impl Log {
    fn state(&mut self, text: Option<String>) {
        if let Some(text) = text.as_ref().filter(|_| text != self.0) {
            tracing::info!("reboots: {text}");
        }
        self.0 = text;
    }

    /// Is silent while reboots are off, or every install would log that the API is not up yet.
    fn outcome<T>(&mut self, result: &Result<T>) {
        let error = result.as_ref().err().filter(|_| !matches!(settings(), Ok(None)));
        self.state(error.map(|error| format!("{error:#}")));
    }
}
