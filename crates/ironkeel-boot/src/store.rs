//! The boot state on the operator's disk. `apply` and `boot serve` may use it at the same time.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use ironkeel_core::state::boot::{BootState, FORMAT};
use ironkeel_core::state::stored::read_versioned;

#[derive(Clone)]
pub struct Store {
    pub path: PathBuf,
}

impl Store {
    pub fn read(&self) -> Result<BootState> {
        let read = match fs::read_to_string(&self.path) {
            Ok(text) => read_versioned(&text, FORMAT),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(BootState::default()),
            Err(error) => Err(error.to_string()),
        };
        read.map_err(|why| anyhow!("cannot use {}: {why}", self.path.display()))
    }

    /// Returns once the change would survive a power cut.
    pub fn update<T>(&self, change: impl FnOnce(&mut BootState) -> T) -> Result<T> {
        let folder = self.path.parent().unwrap_or(Path::new("."));
        let failed = || format!("cannot write {}", self.path.display());
        let lock = File::open(folder).and_then(|it| it.lock().map(|()| it)).with_context(failed)?;
        let mut state = self.read()?;
        let (before, result) = (state.clone(), change(&mut state));
        let write = |state: BootState| -> std::io::Result<()> {
            let mut file = tempfile::Builder::new().prefix(".ironkeel-").tempfile_in(folder)?;
            writeln!(
                file,
                "{}",
                serde_json::to_string_pretty(&BootState { format: FORMAT, ..state })?
            )?;
            // It holds no secret, and a server under sudo shares it with the operator's own account.
            file.as_file().set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
            file.as_file().sync_all()?;
            file.persist(&self.path)?;
            lock.sync_all()
        };
        if state != before {
            write(state).with_context(failed)?;
        }
        Ok(result)
    }
}
