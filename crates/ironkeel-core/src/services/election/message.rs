//! What controllers tell each other, and the test that tells a live message from a replayed one.

use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// How old the receiver's token in a message may be.
pub(super) const FRESH: Duration = Duration::from_secs(5);

/// How suited a node is to hold the address, from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fitness {
    Unfit,
    /// It holds the address only while no peer is fit.
    Reluctant,
    Fit,
}

/// Where a node stands in the election.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stance {
    pub fitness: Fitness,
    /// Of two that are equally fit, the higher rank wins, and then the higher address.
    #[serde(default)]
    pub rank: u8,
    /// The node itself, or else a holder that it hears directly.
    pub holder: Option<IpAddr>,
    /// It has lately been out of touch with every peer.
    pub isolated: bool,
}

/// Names one message of one run of a service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    /// Random, and new at each start.
    pub run: u64,
    /// Microseconds since that start, never the same twice.
    pub stamp: u64,
}

/// One datagram. The caller authenticates it; the election checks that it is fresh.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    pub from: IpAddr,
    pub to: IpAddr,
    pub token: Token,
    /// The latest token seen from the receiver, who can date it by its own clock alone.
    pub echo: Option<Token>,
    /// It answers a message that was not fresh, and must not be answered in that way itself.
    pub answer: bool,
    pub stance: Stance,
}

impl Message {
    /// Whether it was written lately, for the run of the receiver whose present is `now`.
    pub(super) fn is_fresh(&self, now: Token) -> bool {
        self.echo.is_some_and(|echo| {
            echo.run == now.run
                && Duration::from_micros(now.stamp.saturating_sub(echo.stamp)) < FRESH
        })
    }

    /// Whether its sender wrote it after `other`. Stamps of different runs do not compare, so
    /// across a restart the receiver's own stamps decide.
    pub(super) fn follows(&self, other: &Self) -> bool {
        if self.token.run == other.token.run {
            self.token.stamp > other.token.stamp
        } else {
            self.echo.map(|echo| echo.stamp) > other.echo.map(|echo| echo.stamp)
        }
    }

    pub(super) fn holds(&self) -> bool {
        self.stance.holder == Some(self.from)
    }
}
