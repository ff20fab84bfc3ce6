//! The work that commands share: locking, planning, asking, the rounds, add-ons, OS installs and snapshots.

pub mod addons;
pub mod approval;
pub mod connect;
pub mod converge;
pub mod examination;
pub mod health;
pub mod history;
pub mod preview;
pub mod provision;
pub mod rounds;
pub mod snapshots;
mod tools;
pub mod work;
