//! One SSH connection to a node, through the system's `ssh`, with an agent at its far end.

mod agent_copies;
mod command;
mod descriptors;
mod diagnose;
mod handshake;
mod link;
mod pin;

pub use agent_copies::share;
pub use command::arguments;
pub use descriptors::make_room;
pub use handshake::Dialer;
pub use link::Link;
pub use pin::{newcomer_keys, repin};
