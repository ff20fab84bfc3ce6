//! What this run has done so far, as it goes into the cluster's history.

use std::sync::Mutex;

use ironkeel_wire::system::held;
use tokio::sync::Notify;

/// Past this, the middle of the log goes.
const MOST_BYTES: usize = 2_000_000;

#[derive(Clone)]
pub struct Transcript {
    /// Without the lines for debugging.
    pub log: String,
    pub plan: String,
    pub subject: String,
    pub has_changed: bool,
    /// The run makes the cluster follow the file.
    pub applies_file: bool,
}

static TRANSCRIPT: Mutex<Transcript> = Mutex::new(Transcript {
    log: String::new(),
    plan: String::new(),
    subject: String::new(),
    has_changed: false,
    applies_file: false,
});
static FIRST_CHANGE: Notify = Notify::const_new();
static NO_STEPS: Notify = Notify::const_new();

pub fn get() -> Transcript {
    held(&TRANSCRIPT).clone()
}

pub(super) fn add_line(line: &str) {
    let log = &mut held(&TRANSCRIPT).log;
    *log += line;
    if log.len() > MOST_BYTES {
        let middle =
            log.floor_char_boundary(MOST_BYTES / 4)..log.floor_char_boundary(3 * MOST_BYTES / 4);
        log.replace_range(middle, "");
    }
}

pub fn add_plan(text: &str) {
    held(&TRANSCRIPT).plan += &(super::redacted(text) + "\n");
}

pub fn is_about(subject: String) {
    held(&TRANSCRIPT).subject = subject;
}

pub fn applies_file() {
    held(&TRANSCRIPT).applies_file = true;
}

pub fn plans_no_steps() {
    NO_STEPS.notify_one();
}

pub async fn until_no_steps() {
    NO_STEPS.notified().await;
}

/// Call it before anything is changed.
pub fn changes() {
    if !std::mem::replace(&mut held(&TRANSCRIPT).has_changed, true) {
        FIRST_CHANGE.notify_one();
    }
}

pub async fn first_change() {
    FIRST_CHANGE.notified().await;
}
