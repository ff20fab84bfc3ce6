//! What is refused or reported before anything is changed.

pub(super) mod admission;
pub(crate) mod fitness;
