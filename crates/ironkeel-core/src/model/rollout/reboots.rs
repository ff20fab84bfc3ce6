//! Unattended reboots as the file asks for them.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The version of [`RebootSettings`].
pub const FORMAT: u32 = 1;

/// The settings of unattended reboots. Every node has the same, and only while reboots are
/// automatic.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RebootSettings {
    pub format: u32,
    pub window: Option<Window>,
    pub allow_empty_dir_loss: bool,
    pub allow_bare_pods: bool,
    pub allow_downtime: bool,
    pub drain_seconds: i64,
}

impl RebootSettings {
    pub fn is_open(&self, now: i64) -> bool {
        self.window.as_ref().is_none_or(|window| window.contains(now))
    }
}

const DAY: i64 = 86_400;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Day {
    Mon,
    Tue,
    Wed,
    Thu,
    Fri,
    Sat,
    Sun,
}

impl Day {
    pub const ALL: [Self; 7] =
        [Self::Mon, Self::Tue, Self::Wed, Self::Thu, Self::Fri, Self::Sat, Self::Sun];
}

/// The weekly times, in UTC, at which a reboot may start.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Window {
    /// The days on which it opens. It may close on a later one.
    pub days: BTreeSet<Day>,
    /// After midnight.
    pub start_seconds: i64,
    pub length_seconds: i64,
}

impl Window {
    pub const WEEK: i64 = 7 * DAY;

    pub fn contains(&self, now: i64) -> bool {
        self.days.iter().any(|day| {
            // Unix time began on a Thursday.
            let opens = (*day as i64 - Day::Thu as i64) * DAY + self.start_seconds;
            (now - opens).rem_euclid(Self::WEEK) < self.length_seconds
        })
    }
}
