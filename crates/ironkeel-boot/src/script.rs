//! The scripts that iPXE runs.

use ironkeel_core::model::boot::placeholders::ANSWERS;

use crate::site::{Payload, Served, Site};

/// One URL for all machines, so that another DHCP server can name it too.
pub const ENTRY: &str = "boot.ipxe";

/// UEFI firmware goes on to its next device only after a failure.
pub const FALL_THROUGH: &str = "#!ipxe\necho Ironkeel has no install for this machine\nexit 1\n";

pub fn entry(site: &Site) -> String {
    // `netX` is the port that iPXE opened last, which is the one that it booted from.
    let query = "mac=${netX/mac}&arch=${buildarch}&vendor=${manufacturer:uristring}&serial=${serial:uristring}";
    format!("#!ipxe\nchain --replace --autofree {}\n", site.url(&format!("script?{query}")))
}

pub fn install(site: &Site, payload: &Payload, ticket: &str) -> String {
    let url = |name: &str| site.url(&format!("install/{ticket}/{name}"));
    let initrds = Vec::from_iter((0..payload.initrds.len()).map(|index| format!("initrd{index}")));
    // Under UEFI, older kernels find an initrd only by this argument.
    let mut args = Vec::from_iter(initrds.iter().map(|name| format!("initrd={name}")));
    if let Served::Ignition(_) = payload.config {
        args.extend(
            ["ignition.firstboot", "flatcar.first_boot=1", "ignition.platform.id=metal"]
                .map(str::to_owned),
        );
        args.push(format!("ignition.config.url={}", url("ignition")));
    }
    args.extend(
        payload.rootfs.as_ref().map(|_| format!("coreos.live.rootfs_url={}", url("rootfs"))),
    );
    args.extend(payload.args.iter().map(|arg| arg.replace(ANSWERS, &url("answers"))));
    let initrds = String::from_iter(
        initrds.iter().map(|name| format!("initrd --name {name} {}\n", url(name))),
    );
    format!("#!ipxe\nkernel {} {}\n{initrds}boot\n", url("kernel"), args.join(" "))
}
