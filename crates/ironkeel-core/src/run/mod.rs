//! The rules of a run: the round loop, what the operator confirmed, how long to wait, and who sends artifacts to whom.

pub mod approval;
pub mod deadlines;
pub mod rounds;
pub mod saved;
pub mod spread;
