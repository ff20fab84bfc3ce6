//! Switching machines, and the whole site, off and on.

pub mod power;
pub mod shutdown;
pub mod start;
