//! How the balancer judges its backends, and which of them gets the next connection.

use std::time::Duration;

/// Longer than the API server's own 2 s limit for etcd, so that slow storage is not silence.
pub const CHECK_TIMEOUT: Duration = Duration::from_millis(2500);

/// A stopping API server answers 503 in the instant between its last request and its GOAWAY. So
/// HTTP/2 clients' bytes are held back for this long, which outlasts its "not ready" time. The
/// GOAWAY then says that it never took those requests, and the clients move them.
pub const HOLD: Duration = Duration::from_secs(5);

/// What one request for `/readyz` found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Check {
    Ready,
    /// It has been told to stop, and still serves.
    Stopping,
    /// The machine answered, but not with "ready". That includes a closed port, behind which a
    /// stopping API server still finishes its requests, and a certificate that is not trusted.
    NotReady(String),
    Silent(String),
}

impl Check {
    /// Why the server is not ready.
    pub fn error(&self) -> Option<&str> {
        match self {
            Self::Ready => None,
            Self::Stopping => Some(STOPPING),
            Self::NotReady(why) | Self::Silent(why) => Some(why),
        }
    }
}

const STOPPING: &str = "not ready: it is stopping";

/// What the checks so far say about a backend.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Health {
    #[default]
    Unknown,
    Ready,
    /// It was ready, and has missed one check.
    Slow,
    Stopping,
    NotReady(String),
    /// It was not known to be ready, and has missed one check.
    Fading(String),
    /// It has missed two checks or more in a row.
    Silent(String),
}

impl Health {
    /// The health that follows from one more check.
    pub fn after(&self, check: Check) -> Self {
        match (self, check) {
            (_, Check::Ready) => Self::Ready,
            (_, Check::Stopping) => Self::Stopping,
            (_, Check::NotReady(why)) => Self::NotReady(why),
            (Self::Ready, Check::Silent(_)) => Self::Slow,
            (Self::Unknown | Self::Stopping | Self::NotReady(_), Check::Silent(why)) => {
                Self::Fading(why)
            }
            (_, Check::Silent(why)) => Self::Silent(why),
        }
    }

    /// Why the backend is not healthy.
    pub fn error(&self) -> Option<&str> {
        match self {
            Self::Ready | Self::Slow => None,
            Self::Unknown => Some("not checked yet"),
            Self::Stopping => Some(STOPPING),
            Self::NotReady(why) | Self::Fading(why) | Self::Silent(why) => Some(why),
        }
    }

    /// Whether to close the connections of a backend that has just gone from `before` to this.
    /// Those opened to a silent backend as a last resort stay until there is a better one.
    pub fn cuts(&self, before: &Self, any_healthy: bool) -> bool {
        matches!(self, Self::Silent(_)) && (any_healthy || !matches!(before, Self::Silent(_)))
    }

    /// Whether to begin a [`HOLD`]. With nowhere else to go, requests are better served here.
    pub fn holds(&self, before: &Self, any_healthy: bool) -> bool {
        *self == Self::Stopping && *before != Self::Stopping && any_healthy
    }

    /// The pause before the next check.
    pub fn pause(&self, any_healthy: bool) -> Duration {
        match self {
            Self::Slow => Duration::ZERO,
            _ if any_healthy => Duration::from_secs(1),
            _ => Duration::from_millis(200),
        }
    }

    fn rank(&self) -> u8 {
        match self {
            Self::Ready => 0,
            Self::Slow => 1,
            Self::Unknown => 2,
            Self::Stopping | Self::NotReady(_) => 3,
            Self::Fading(_) | Self::Silent(_) => 4,
        }
    }
}

/// The order in which to try `backends`, each given with its number of connections: the
/// healthiest first, then the least used. `turn` rotates ties. None is left out, since a backend
/// that is thought unwell is better than a certain failure.
pub fn order(backends: &[(Health, usize)], turn: usize) -> Vec<usize> {
    let mut order: Vec<usize> = (0..backends.len()).collect();
    order.rotate_left(turn.checked_rem(backends.len()).unwrap_or(0));
    order.sort_by_key(|&index| (backends[index].0.rank(), backends[index].1));
    order
}

#[cfg(test)]
mod tests {
    use super::*;

    fn miss() -> Check {
        Check::Silent("no answer in time".into())
    }

    #[test]
    fn one_missed_check_condemns_nothing_and_two_cut() {
        let slow = Health::Ready.after(miss());
        assert_eq!(slow.error(), None);
        assert!(!slow.cuts(&Health::Ready, true));
        assert_eq!(slow.after(Check::Ready), Health::Ready);

        let silent = slow.after(miss());
        assert!(silent.error().is_some() && silent.cuts(&slow, false));
        assert!(!silent.after(miss()).cuts(&silent, false));
        assert!(silent.after(miss()).cuts(&silent, true));
    }

    #[test]
    fn a_stopping_backend_keeps_its_connections_and_holds_them_once() {
        let stopping = Health::Ready.after(Check::Stopping);
        assert!(stopping.error().is_some());
        assert!(stopping.holds(&Health::Ready, true));
        assert!(!stopping.holds(&Health::Ready, false));
        assert!(!stopping.after(Check::Stopping).holds(&stopping, true));
        assert!(!stopping.cuts(&Health::Ready, true));
        assert!(!stopping.after(miss()).cuts(&stopping, true));
    }

    #[test]
    fn health_comes_before_load_and_ties_rotate() {
        let silent = Health::Silent(String::new());
        let mixed = [(silent, 0), (Health::Ready, 9), (Health::Slow, 0), (Health::Ready, 2)];
        assert_eq!(order(&mixed, 0), [3, 1, 2, 0]);
        assert_eq!(order(&[(Health::Ready, 1), (Health::Ready, 1)], 3), [1, 0]);
        assert!(order(&[], 1).is_empty());
    }
}
