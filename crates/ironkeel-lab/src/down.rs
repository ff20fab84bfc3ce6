//! `lab down`: removes all that a lab made, however far it got, and nothing else.

use std::fs;
use std::io::ErrorKind;

use anyhow::{Context, Result};

use crate::host::Host;
use crate::lab::Lab;
use crate::network::Network;
use crate::vm::Vm;
use crate::{cgroups, system};

pub fn down(lab: &Lab) -> Result<()> {
    let dir = lab.dir.display();
    let prefix = format!("{}-", lab.name());
    let remove_cgroups = || cgroups::remove(|name| name.starts_with(&prefix));
    // Deleting the folder by hand takes the record, but not the mounted network or the hosts.
    if !lab.exists() && !Network::of(lab).is_up() {
        remove_cgroups()?;
        eprintln!("There is no lab in {dir}; no file was removed");
        return Ok(());
    }

    let _lock = system::lock(&lab.dir)?;
    // Without a readable record the hosts end with their cgroups.
    system::for_all(&Host::all(lab).unwrap_or_default(), |host| {
        let _lock = host.lock()?;
        host.power_off()
    })?;
    Vm::all(lab).unwrap_or_default().iter().try_for_each(Vm::power_off)?;
    remove_cgroups()?;
    Network::of(lab).destroy()?;

    // The disks take longest. The record outlasts them, so an interrupted run can be repeated.
    system::remove(&lab.state().join("hosts"))?;
    lab.entries().iter().try_for_each(|entry| system::remove(entry))?;
    match fs::remove_dir(&lab.dir) {
        Err(e) if matches!(e.kind(), ErrorKind::DirectoryNotEmpty | ErrorKind::ResourceBusy) => {
            eprintln!(
                "The lab is gone; {dir} stays, since it holds other files or is a mount point"
            );
        }
        removed => {
            removed.with_context(|| format!("cannot remove {dir}"))?;
            eprintln!("The lab is gone");
        }
    }
    Ok(())
}
