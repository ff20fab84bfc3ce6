//! Tells UEFI firmware of the new disk, and what to boot next.

use std::path::Path;

use anyhow::{Context, Result};
use ironkeel_core::plan::install::disk::Disk;

use super::run;
use super::table::Partition;
use crate::os::process;

const LABEL: &str = "Ironkeel";
const LOADER: &str = if cfg!(target_arch = "aarch64") {
    r"\EFI\BOOT\BOOTAA64.EFI"
} else {
    r"\EFI\BOOT\BOOTX64.EFI"
};

const VARIABLES: &str = "/sys/firmware/efi/efivars";
const SECURE_BOOT: &str = "SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c";

fn can_tell() -> bool {
    Path::new(VARIABLES).exists() && process::find("efibootmgr").is_some()
}

pub fn has_secure_boot() -> bool {
    // Its attributes come first.
    std::fs::read(Path::new(VARIABLES).join(SECURE_BOOT))
        .is_ok_and(|bytes| bytes.get(4) == Some(&1))
}

/// Has the next boot alone start from one of these ports, whatever has put a disk first. Returns
/// whether the firmware has an entry for that.
pub fn boot_from_network(macs: &[String]) -> Result<bool> {
    let listing = if can_tell() { run("efibootmgr", &["--verbose"])? } else { String::new() };
    let Some(entry) = network_entry(&listing, macs) else { return Ok(false) };
    run("efibootmgr", &["--bootnext", entry]).map(|_| true)
}

/// The first port's before the others', and PXE before HTTP.
fn network_entry<'a>(listing: &'a str, macs: &[String]) -> Option<&'a str> {
    let ranked = listing.lines().filter_map(|line| {
        let path = line.to_lowercase();
        let port =
            macs.iter().position(|mac| path.contains(&format!("mac({}", mac.replace(':', ""))))?;
        let number = line.strip_prefix("Boot")?.get(..4).filter(|_| !path.contains("ipv6("))?;
        Some((port, path.contains("uri("), !path.contains("ipv4("), number))
    });
    ranked.min().map(|(.., number)| number)
}

/// Most firmware finds a disk by itself, and some does not.
pub fn make_bootable(disk: &Disk, partitions: &[Partition]) -> Result<()> {
    let Some(esp) = partitions.iter().find(|it| it.is_esp && can_tell()) else { return Ok(()) };
    let attempt = || {
        for old in ours(&run("efibootmgr", &[])?) {
            run("efibootmgr", &["--delete-bootnum", "--bootnum", old])?;
        }
        let part = esp.number.to_string();
        let listing = run(
            "efibootmgr",
            &[
                "--create", "--disk", &disk.path, "--part", &part, "--label", LABEL, "--loader",
                LOADER,
            ],
        )?;
        if let Some(order) = order(&listing) {
            run("efibootmgr", &["--bootorder", &order])?;
        }
        // That spares it a try of the network, and an old system on another disk.
        ours(&listing).try_for_each(|new| run("efibootmgr", &["--bootnext", new]).map(drop))
    };
    attempt().context("the disk is written, and the firmware took no boot entry for it; the next run goes on without one")
}

fn ours(listing: &str) -> impl Iterator<Item = &str> {
    let named = listing.lines().filter(|line| line.split_whitespace().nth(1) == Some(LABEL));
    named.filter_map(|line| line.strip_prefix("Boot")?.get(..4))
}

/// A new entry goes first. A machine that tried the network first goes on doing so, or it could not
/// be installed again without a visit.
fn order(listing: &str) -> Option<String> {
    let field =
        |name: &str| listing.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
    let mut order = Vec::from_iter(field("BootOrder:")?.split(','));
    (order.get(1) == Some(&field("BootCurrent:")?)).then(|| {
        order.swap(0, 1);
        order.join(",")
    })
}

#[test]
fn the_network_stays_first_only_where_it_was() {
    let listing = "BootCurrent: 0002\nBootOrder: 0005,0002,0001\nBoot0002* UEFI PXEv4\nBoot0005* Ironkeel\tHD(1)\n";
    assert_eq!(order(listing).unwrap(), "0002,0005,0001");
    assert_eq!(order(&listing.replace("0002,0001", "0001,0002")), None);
    assert_eq!(Vec::from_iter(ours(listing)), ["0005"]);
}

#[test]
fn the_entry_for_a_reinstall_is_pxe_over_ipv4_on_a_port_of_the_file() {
    let listing = "BootOrder: 0001\nBoot0001* debian\tHD(2)\nBoot0002* other\tPci(1)/MAC(02005e005309,1)/IPv4(0.0.0.0)\n\
        Boot0003* v6\tPci(2)/MAC(02005e005301,1)/IPv6([::])\nBoot0004* HTTP\tPci(2)/MAC(02005e005301,1)/IPv4(0.0.0.0)/Uri()\n\
        Boot000A* PXE\tPci(2)/MAC(02005E005301,1)/IPv4(0.0.0.0)\n";
    assert_eq!(network_entry(listing, &["02:00:5e:00:53:01".to_owned()]), Some("000A"));
    assert_eq!(network_entry(listing, &["02:00:5e:00:53:02".to_owned()]), None);
}
