//! The log that every command on a cluster writes, and that `-v` shows as it goes.
//!
//! Events name requests and steps, and never carry their content. Each line is redacted too, since
//! an error may quote a secret.

mod store;
pub mod transcript;

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex};

use anyhow::Result;
use ironkeel_core::base::redact::Redactor;
use ironkeel_wire::system::held;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use store::LogFile;
pub use store::newest;

static SECRETS: LazyLock<Mutex<Redactor>> = LazyLock::new(Mutex::default);

/// Keeps what `redactor` knows out of every later line.
pub fn hide(redactor: Redactor) {
    held(&SECRETS).extend(redactor);
}

pub fn redacted(text: &str) -> String {
    crate::files::inert(&held(&SECRETS).text(text))
}

/// The folder with the logs of one cluster.
pub fn folder(cluster: &str) -> Result<PathBuf> {
    Ok(crate::files::state()?.join("logs").join(cluster))
}

/// Starts the log, and gives its path. If no file can be made the command goes on without one.
pub fn start(cluster: &str, command: &str, verbose: bool) -> Result<PathBuf> {
    let file = folder(cluster).and_then(|folder| LogFile::create(&folder, command));
    let path =
        file.as_ref().map(|file| file.path().to_owned()).map_err(|it| anyhow::anyhow!("{it:#}"));
    let lines = tracing_subscriber::fmt::layer()
        .with_target(false)
        .log_internal_errors(false)
        .with_writer(Mutex::new(Sink { file: file.ok(), verbose }));
    // Libraries are left out, since their events may quote a request's body.
    let ours = Targets::new().with_target("ironkeel", Level::DEBUG);
    tracing_subscriber::registry().with(ours).with(lines).init();
    let usual = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        usual(panic);
        tracing::error!("{panic}");
    }));
    path
}

struct Sink {
    file: Option<LogFile>,
    verbose: bool,
}

impl Write for Sink {
    /// It is given one whole event at a time.
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = redacted(String::from_utf8_lossy(event).trim_end()) + "\n";
        // A line begins with its time and its level.
        if line.split_whitespace().nth(1) != Some(Level::DEBUG.as_str()) {
            transcript::add_line(&line);
        }
        if self.verbose {
            let _ = io::stderr().write_all(line.as_bytes());
        }
        self.file.iter_mut().try_for_each(|file| file.append(&line))?;
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
