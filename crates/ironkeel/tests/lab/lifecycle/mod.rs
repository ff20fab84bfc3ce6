//! Scenarios that change a running cluster: its members, versions and settings, and reboots.

mod adoption;
mod day_two;
pub mod failover;
mod kills;
mod membership;
pub mod reboots;
mod upgrade;
mod upkeep;
