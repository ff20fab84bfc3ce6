//! The rules of a run: what the operator confirmed, how long to wait, and who sends artifacts to whom.

pub mod approval;
pub mod deadlines;
pub mod spread;
