//! The part of Ironkeel that runs on a node. `session` answers an operator, and `daemon` and `balancer`
//! run unattended. It knows neither the config file nor the terminal.

#![cfg(target_os = "linux")]

mod actions;
mod balancer;
mod clients;
mod command;
mod daemon;
pub mod image;
mod inspect;
pub mod ipam;
mod os;
mod probe_pod;
mod session;
mod state;

pub use actions::install;
pub use command::{Command, run};
pub use session::read_only::relay as read_only_shell;
