//! What the node services are told, what they report, and the rules that they follow.

pub mod announcement;
pub mod balancer;
pub mod default_class;
pub mod election;
pub mod firewall;
pub mod host_firewall;
pub mod load_balancer;
pub mod metrics;
pub mod network;
mod settings;
pub mod volumes;

pub use settings::*;
