//! The scripts that iPXE and GRUB run.

use ironkeel_core::model::boot::placeholders::ANSWERS;

use crate::site::{Payload, Served, Site};

/// One URL for all machines, so that another DHCP server can name it too.
pub const ENTRY: &str = "boot.ipxe";

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Ipxe,
    Grub,
}

impl Dialect {
    pub fn fall_through(self) -> String {
        let notice = "echo Ironkeel has no install for this machine\n";
        // UEFI firmware goes on to its next device only after a failure.
        if self == Self::Ipxe { format!("#!ipxe\n{notice}exit 1\n") } else { notice.to_owned() }
    }
}

pub fn entry(site: &Site) -> String {
    // `netX` is the port that iPXE opened last, which is the one that it booted from.
    let query = "mac=${netX/mac}&arch=${buildarch}&vendor=${manufacturer:uristring}&serial=${serial:uristring}";
    format!("#!ipxe\nchain --replace --autofree {}\n", site.url(&format!("script?{query}")))
}

fn grub_root(site: &Site) -> String {
    format!("(http,{}:{})", site.net.addr(), site.http_port)
}

/// What GRUB gets for its config, in whichever folder it looks for that. If it comes to its end, an
/// exit would leave the machine in its firmware's menu.
pub fn grub_entry(site: &Site, path: &str) -> Option<String> {
    let root = grub_root(site);
    path.ends_with("/grub.cfg").then(|| {
        format!("source {root}/grub/${{net_default_mac}}/${{grub_cpu}}\nsleep 10\nreboot\n")
    })
}

/// `mac` is that of the port from which the machine boots.
pub fn install(
    site: &Site,
    dialect: Dialect,
    payload: &Payload,
    ticket: &str,
    mac: &str,
) -> String {
    let url = |name: &str| site.url(&format!("install/{ticket}/{name}"));
    let initrds = Vec::from_iter((0..payload.initrds.len()).map(|index| format!("initrd{index}")));
    let mut args = Vec::from_iter(payload.is_signed.then(|| format!("ironkeel.port={mac}")));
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
    if dialect == Dialect::Grub {
        let folder = format!("{}/install/{ticket}", grub_root(site));
        let args =
            String::from_iter(args.iter().map(|arg| format!(" '{}'", arg.replace('\'', r"'\''"))));
        let initrds = String::from_iter(initrds.iter().map(|name| format!(" {folder}/{name}")));
        // A kernel without its initrd would hang.
        return format!(
            "if linux {folder}/kernel{args}; then if initrd{initrds}; then boot; fi; fi\n"
        );
    }
    // Under UEFI, older kernels find an initrd only by this argument.
    let named = String::from_iter(initrds.iter().map(|name| format!("initrd={name} ")));
    let initrds = String::from_iter(
        initrds.iter().map(|name| format!("initrd --name {name} {}\n", url(name))),
    );
    format!("#!ipxe\nkernel {} {named}{}\n{initrds}boot\n", url("kernel"), args.join(" "))
}
