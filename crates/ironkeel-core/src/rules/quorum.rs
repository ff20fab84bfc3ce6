//! The arithmetic of majorities.

pub fn majority(members: usize) -> usize {
    members / 2 + 1
}

/// How many of `members` may fail before the rest stop serving.
pub fn tolerated(members: usize) -> usize {
    members.saturating_sub(majority(members))
}
