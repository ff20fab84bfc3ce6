//! Gives Ironkeel's files the labels of SELinux's policy, which a rename or a new folder lacks.

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use anyhow::Result;
use ironkeel_core::model::layout;
use ironkeel_core::model::unit::Unit;

use super::{kernel, process};

const ENFORCE: &str = "/sys/fs/selinux/enforce";

thread_local! {
    /// The paths that are owed their labels, inside [`in_one_go`].
    static OWED: RefCell<Option<Vec<PathBuf>>> = const { RefCell::new(None) };
}

pub fn is_on() -> bool {
    Path::new(ENFORCE).exists()
}

/// Labels a file, a link, or a folder with all that it holds.
pub fn relabel(path: &Path) -> Result<()> {
    let is_noted = OWED.with_borrow_mut(|owed| owed.as_mut().map(|all| all.push(path.to_owned())));
    is_noted.map_or_else(|| restore(&[path.to_owned()]), Ok)
}

/// Labels all that `work` writes at its end, since each `restorecon` first loads the whole policy.
pub fn in_one_go(work: impl FnOnce() -> Result<()>) -> Result<()> {
    OWED.set(Some(Vec::new()));
    let worked = work();
    worked.and(restore(&OWED.take().unwrap_or_default()))
}

fn restore(paths: &[PathBuf]) -> Result<()> {
    if !paths.is_empty() && is_on() && process::find("restorecon").is_some() {
        process::checked(
            "restorecon",
            process::command("restorecon", &["-R"]).args(paths).output(),
        )?;
    }
    Ok(())
}

/// What `restorecon` would change of Ironkeel's own files, if SELinux enforces.
pub async fn mislabelled() -> Result<Vec<String>> {
    if kernel::read(ENFORCE) != "1" {
        return Ok(Vec::new());
    }
    let mut command = process::command("restorecon", &["-Rinv"]);
    command.args(layout::LABELLED).args(Unit::ALL.map(Unit::path));
    Ok(process::finish(command, 30).await?.lines().map(str::to_owned).collect())
}
