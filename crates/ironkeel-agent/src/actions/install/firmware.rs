//! Tells UEFI firmware of the new disk. Most find it by themselves, and some do not.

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

pub fn make_bootable(disk: &Disk, partitions: &[Partition]) -> Result<()> {
    let can =
        Path::new("/sys/firmware/efi/efivars").exists() && process::find("efibootmgr").is_some();
    let Some(esp) = partitions.iter().find(|it| it.is_esp && can) else { return Ok(()) };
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
        order(&listing)
            .map(|order| run("efibootmgr", &["--bootorder", &order]))
            .transpose()
            .map(drop)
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
