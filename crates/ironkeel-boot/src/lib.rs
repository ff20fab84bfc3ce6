//! Gets a blank machine as far as a kernel: DHCP, TFTP and HTTP, and its power switch. It knows
//! nothing of Kubernetes, and serves no secret of its own.

pub mod dhcp;
pub mod handoff;
mod http;
pub mod loader;
pub mod power;
mod script;
mod server;
mod shared;
pub mod site;
mod store;
mod tftp;
pub mod watch;

pub use server::{Server, address_of};
pub use store::Store;
