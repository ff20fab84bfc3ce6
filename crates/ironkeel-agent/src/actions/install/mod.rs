//! Installs an OS on a disk, from a live or rescue system.

mod firmware;
pub mod hardware;
mod marker;
mod mounted;
mod table;
mod unpack;
mod volumes;
mod write;

use std::sync::mpsc::Receiver;

use anyhow::{Result, ensure};
use ironkeel_wire::protocol::ImageWrite;

use crate::os::process;
pub use firmware::boot_from_network;
pub use hardware::{content, hardware};
pub use marker::marker_on;
pub use write::write;

/// The operator has checked all this. It is checked again since a mistake would lose a disk.
pub fn install(order: &ImageWrite, chunks: Receiver<Vec<u8>>) -> Result<()> {
    let found = hardware()?;
    ensure!(found.live, "this system runs from a disk, and is never overwritten");
    ensure!(
        found.disks.contains(&order.disk),
        "{} has changed since it was chosen",
        order.disk.path
    );
    firmware::make_bootable(&order.disk, &write(order, chunks)?)
}

fn run(program: &str, args: &[&str]) -> Result<String> {
    process::checked(program, process::command(program, args).output())
}
