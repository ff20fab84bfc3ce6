//! `lab hosts`.

use std::io::Write;

use anyhow::Result;

use crate::host::Host;
use crate::lab::Lab;
use crate::vm;

pub fn print_hosts(lab: &Lab, json: bool) -> Result<()> {
    let hosts =
        Host::all(lab)?.into_iter().map(|it| (it.is_on(), it.is_cut(), it.name, it.address));
    let all = hosts.chain(
        vm::Vm::all(lab)?.into_iter().map(|it| (it.is_on(), it.is_cut(), it.name, it.address)),
    );
    let mut out = std::io::stdout().lock();
    if json {
        let describe = |(on, cut, name, address)| serde_json::json!({"name": name, "address": address, "on": on, "cut": cut});
        writeln!(out, "{:#}", all.map(describe).collect::<serde_json::Value>())?;
        return Ok(());
    }
    writeln!(out, "{:<9}{:<16}STATE", "NAME", "ADDRESS")?;
    for (on, cut, name, address) in all {
        let (power, cut) = (if on { "on" } else { "off" }, if cut { ", cut" } else { "" });
        writeln!(out, "{name:<9}{address:<16}{power}{cut}")?;
    }
    Ok(())
}
