//! How an agent ends when its operator is gone.
//!
//! Whatever is under way is cut short, since every step is safe to repeat. Only writes to the API
//! are waited for: one that is cut can leave a Service's address or node port taken.

use std::sync::Mutex;
use std::time::Duration;

use ironkeel_wire::system::held;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::sync::{RwLock, RwLockReadGuard};

pub const GRACE: Duration = Duration::from_secs(5);

/// It is fair, so no write begins once the end is asked for.
static WRITES: RwLock<()> = RwLock::const_new(());

/// Puts off the end while the guard lives, by [`GRACE`] at most.
pub async fn hold() -> RwLockReadGuard<'static, ()> {
    WRITES.read().await
}

static PROCESS_GROUP: Mutex<Option<u32>> = Mutex::new(None);

/// Has this process group, or no longer any, end with the agent.
pub fn take_along(group: Option<u32>) {
    *held(&PROCESS_GROUP) = group;
}

/// Returns at once, since the caller's thread may be one that the writes need.
pub fn leave(code: i32) {
    let _ = held(&PROCESS_GROUP)
        .take()
        .map(|it| killpg(Pid::from_raw(it.cast_signed()), Signal::SIGTERM));
    std::thread::spawn(move || {
        let _quiet = WRITES.blocking_write();
        std::process::exit(code);
    });
    std::thread::spawn(move || {
        std::thread::sleep(GRACE);
        std::process::exit(code);
    });
}
