//! This machine's clock and free disk space, this executable's path, and mutexes.

use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

/// What these locks guard stays sound if a holder panics, so the others go on.
pub fn held<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Unix seconds, by this machine's clock.
pub fn now() -> i64 {
    now_millis() / 1000
}

pub fn now_millis() -> i64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}

/// Kept free on a disk, since etcd or a person may need it.
const RESERVE_BYTES: u64 = 256_000_000;

/// How many bytes may be written into `folder`, which need not exist yet.
pub fn room(folder: &Path) -> anyhow::Result<u64> {
    let nearest = folder.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
    let stats = nix::sys::statvfs::statvfs(nearest)?;
    #[allow(clippy::useless_conversion, reason = "the counts are narrower on macOS")]
    let free = u64::from(stats.blocks_available()) * u64::from(stats.fragment_size());
    Ok(free.saturating_sub(RESERVE_BYTES))
}

pub const CHUNK: usize = 256 * 1024;

/// Where this executable was at the first call, which `main` makes. Once a file is replaced, the
/// kernel gives its running processes a path that leads nowhere.
pub fn own_path() -> anyhow::Result<&'static Path> {
    #[allow(clippy::disallowed_methods, reason = "this is the one call")]
    static PATH: LazyLock<std::io::Result<PathBuf>> = LazyLock::new(std::env::current_exe);
    PATH.as_deref().map_err(|error| anyhow::anyhow!("cannot find this executable: {error}"))
}
