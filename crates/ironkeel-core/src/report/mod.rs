//! What is said about a cluster: status, diagnosis, metrics and timings.

pub mod alerts;
pub mod diagnosis;
pub mod lifetime;
pub mod metrics;
pub mod overview;
pub mod status;
pub mod timings;
pub mod versions;
