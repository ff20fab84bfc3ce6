//! Under default settings nothing is lost, and nothing that is reported is untrue.

mod addons;
mod backups;
mod consent;
mod hosts;
mod recovery;
mod reports;
mod scenarios;
mod sources;
pub mod state;
mod workloads;
