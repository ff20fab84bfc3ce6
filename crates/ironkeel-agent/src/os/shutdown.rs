//! How an agent ends when its operator is gone.
//!
//! Whatever is under way is cut short, since every step is safe to repeat. Only writes to the API
//! are waited for: one that is cut can leave a Service's address or node port taken.

use std::time::Duration;

use tokio::sync::{RwLock, RwLockReadGuard};

pub const GRACE: Duration = Duration::from_secs(5);

/// It is fair, so no write begins once the end is asked for.
static WRITES: RwLock<()> = RwLock::const_new(());

/// Puts off the end while the guard lives, by [`GRACE`] at most.
pub async fn hold() -> RwLockReadGuard<'static, ()> {
    WRITES.read().await
}

/// Returns at once, since the caller's thread may be one that the writes need.
pub fn leave(code: i32) {
    std::thread::spawn(move || {
        let _quiet = WRITES.blocking_write();
        std::process::exit(code);
    });
    std::thread::spawn(move || {
        std::thread::sleep(GRACE);
        std::process::exit(code);
    });
}
