//! The boot server, and the nodes whose OS Ironkeel installs.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;

use super::{bmc, profiles};
use crate::config::machines;
use crate::config::report::Report;
use crate::config::types::{self, Config};
use crate::model::Node;
use crate::model::boot::selector::{DiskSelector, Size};
use crate::model::boot::{Boot, Link, Machine, Os};
use crate::model::values::{self, Parsed, wrong};

pub fn boot(config: &Config, nodes: &[Node], report: &mut Report) -> Boot {
    let written = &config.boot;
    let mut boot = Boot {
        interface: report.optional("boot.interface", &written.interface, interface),
        dhcp: written.dhcp.unwrap_or_default(),
        http_port: written.http_port.unwrap_or(crate::model::boot::HTTP_PORT),
        timeout_seconds: report
            .optional("boot.timeout", &written.timeout, values::duration)
            .unwrap_or(7200),
        loaders: report.optional("boot.loaders", &written.loaders, values::local_path),
        keys: report.each("boot.keys", &written.keys, key_file),
        ntp: report.each("boot.ntp", &written.ntp, |text| Ok(values::san(text)?.url_host())),
        ca_certs: report.each("boot.caCerts", &written.ca_certs, values::local_path),
        profiles: profiles::profiles(&written.profiles, report),
        machines: BTreeMap::new(),
        bmcs: BTreeMap::new(),
    };
    let shared = link("boot.link", &written.link, &Link { prefix: 24, ..Link::default() }, report);
    if !written.link.mac.is_empty() {
        report.key_error(
            "boot.link.mac",
            "every node has MAC addresses of its own",
            "move this to a node's `link`",
        );
    }
    let mut taken: BTreeMap<IpAddr, &str> =
        nodes.iter().map(|it| (it.address, it.name.as_str())).collect();
    taken.extend(shared.gateway.map(|gateway| (gateway, "the gateway")));
    for (index, entry) in config.nodes.iter().enumerate() {
        let path = format!("nodes.{index}");
        let Some(node) = nodes.iter().find(|node| Some(&node.name) == entry.name.as_ref()) else {
            continue;
        };
        if let Some(bmc) = bmc::bmc(&format!("{path}.bmc"), &entry.bmc, report) {
            if let Some((other, _)) = boot.bmcs.iter().find(|(_, known)| bmc::is_same(known, &bmc))
            {
                report.error(
                    &format!("{path}.bmc"),
                    format!("{other} and {} have the same BMC", node.name),
                    "give each its own, or one would be switched for the other",
                );
            }
            boot.bmcs.insert(node.name.clone(), bmc);
        }

        let Some(machine) = machine(&path, config, entry, node, &shared, report) else { continue };
        let is_apart = machine.boot_address != node.address;
        if let Some(other) = taken.insert(machine.boot_address, &node.name).filter(|_| is_apart) {
            let message =
                format!("{other} and {} both have the address {}", node.name, machine.boot_address);
            report.error(&format!("{path}.bootAddress"), message, "give each its own address");
        }
        boot.machines.insert(node.name.clone(), machine);
    }
    let is_written = |machine: &Machine| {
        boot.profiles.get(&machine.profile).is_some_and(|it| it.os != Os::Custom)
    };
    if written.keys.is_empty() && boot.machines.values().any(is_written) {
        report.missing("boot.keys", "~/.ssh/id_ed25519.pub");
    }
    boot
}

fn machine(
    path: &str,
    config: &Config,
    written: &types::Node,
    node: &Node,
    shared: &Link,
    report: &mut Report,
) -> Option<Machine> {
    let key = |key: &str| format!("{path}.{key}");
    if !report.is_written(&key("disk")) && written.profile.is_none() {
        for name in ["bootAddress", "link"] {
            if report.is_written(&key(name)) {
                report.key_error(
                    &key(name),
                    format!("`{name}` is for a node whose OS Ironkeel installs"),
                    "add its `disk`, or remove this",
                );
            }
        }
        return None;
    }
    let all = &config.boot.profiles;
    let chosen = all.iter().find(|it| written.profile.is_none() || it.name == written.profile);
    let Some(profile) = chosen else {
        match &written.profile {
            Some(name) if !all.is_empty() => {
                let names = crate::base::text::list(all.iter().filter_map(|it| it.name.as_ref()));
                report.error(
                    &key("profile"),
                    format!("there is no profile `{name}`"),
                    format!("choose from {names}"),
                );
            }
            _ => report.missing("boot.profiles", "[{name: debian, os: debian}]"),
        }
        return None;
    };
    let is_custom = profile.os == Some(Os::Custom);
    let disk = selector(&key("disk"), &written.disk, report);
    if disk == DiskSelector::default() && !is_custom && !report.was_dropped(&key("disk")) {
        let message = format!("nothing says which disk of {} is for the OS", node.name);
        report.error(
            &key("disk"),
            message,
            "give its `disk` a `serial`, `wwn`, `id`, `size` or `model`",
        );
    }
    // Its rescue system tells its port, its gateway and its name servers.
    let is_hosted = ["bmc.hetzner", "bmc.ovh"].iter().any(|name| report.is_written(&key(name)));
    if written.mac.is_empty() && !is_hosted {
        report.missing(&key("mac"), "02:00:5e:00:53:01");
    }
    if is_hosted && is_custom {
        let message = "a hosted server cannot boot your own installer from the network";
        report.error(&key("bmc"), message, "give it a `profile` with an image");
    }
    if is_custom && config.boot.interface.is_none() {
        report.missing("boot.interface", "eth1");
    }
    let user = match &node.ssh.user {
        Some(user) => report.value(&key("ssh.user"), values::account(user)),
        None => {
            report.error(
                "ssh.user",
                "Ironkeel must know which account to make on the nodes that it installs",
                "add `ssh: {user: admin}`",
            );
            None
        }
    };
    let routed = Link { prefix: 32, resolvers: shared.resolvers.clone(), ..Link::default() };
    let mut link =
        link(&key("link"), &written.link, if is_hosted { &routed } else { shared }, report);
    if link.macs.is_empty() {
        let ports = if link.bond.is_some() { usize::MAX } else { 1 };
        link.macs = node.macs.iter().take(ports).cloned().collect();
    }
    judge_link(&key("link"), &link, node, !is_custom && !is_hosted, report);
    Some(Machine {
        profile: profile.name.clone()?,
        user: user?,
        disk,
        erase: written.disk.erase,
        boot_address: report
            .optional(&key("bootAddress"), &written.boot_address, values::ipv4)
            .unwrap_or(node.address),
        link,
    })
}

fn link(path: &str, written: &machines::Link, base: &Link, report: &mut Report) -> Link {
    let key = |key: &str| format!("{path}.{key}");
    let resolvers = report.each(&key("resolvers"), &written.resolvers, values::ipv4);
    Link {
        prefix: written.prefix.unwrap_or(base.prefix),
        gateway: report.optional(&key("gateway"), &written.gateway, values::ipv4).or(base.gateway),
        resolvers: if report.is_written(&key("resolvers")) {
            resolvers
        } else {
            base.resolvers.clone()
        },
        macs: report.each(&key("mac"), &written.mac, values::mac),
        bond: written.bond.or(base.bond),
        vlan: written.vlan.or(base.vlan),
        mtu: written.mtu.or(base.mtu),
    }
}

fn judge_link(path: &str, link: &Link, node: &Node, needs_gateway: bool, report: &mut Report) {
    let name = &node.name;
    if let Some(mac) = link.macs.iter().find(|mac| !node.macs.contains(mac)) {
        report.error(
            &format!("{path}.mac"),
            format!("{mac} is not among the MAC addresses of {name}"),
            "list it in the node's `mac` too",
        );
    } else if link.macs.len() > 1 && link.bond.is_none() {
        report.error(
            &format!("{path}.mac"),
            "one address can be on several ports only in a bond",
            "add `bond: 802.3ad`, or keep one",
        );
    }
    let Ok(net) = IpNet::new(node.address, link.prefix) else { return };
    if link.prefix < 31 && [net.network(), net.broadcast()].contains(&node.address) {
        report.error(
            &path.replace(".link", ".address"),
            format!("no host can have the first or last address of {}", net.trunc()),
            "correct the address, or `prefix`",
        );
    }
    let own = format!("{path}.gateway");
    let place = if report.is_written(&own) { &own } else { "boot.link.gateway" };
    match link.gateway {
        None if needs_gateway && !report.is_written(place) => report.missing(place, "203.0.113.1"),
        // A hosting provider gives out single addresses, whose gateway is reached on the link.
        Some(gateway)
            if gateway == node.address || (link.prefix < 32 && !net.contains(&gateway)) =>
        {
            report.error(
                place,
                format!("{name} at {net} cannot have the gateway {gateway}"),
                "correct the gateway or `prefix`, for all nodes or in this one's `link`",
            );
        }
        _ => {}
    }
}

fn selector(path: &str, written: &machines::Disk, report: &mut Report) -> DiskSelector {
    let key = |key: &str| format!("{path}.{key}");
    let size = |text: &str| {
        Size::parse(text).map_or_else(
            || {
                wrong(
                    format!("`{text}` is not a size"),
                    "write it as in 480GB, \"<1TB\" or \">=200GiB\"",
                )
            },
            Ok,
        )
    };
    let selector = DiskSelector {
        serial: report.optional(&key("serial"), &written.serial, values::filled),
        wwn: report.optional(&key("wwn"), &written.wwn, values::filled),
        id: report.optional(&key("id"), &written.id, disk_id),
        size: report.optional(&key("size"), &written.size, size),
        model: report.optional(&key("model"), &written.model, values::filled),
    };
    if selector.id.is_none() && written.id.is_some()
        || selector.size.is_none() && written.size.is_some()
    {
        report.drop_path(path);
    }
    selector
}

fn disk_id(text: &str) -> Parsed<String> {
    let name =
        ["/dev/disk/by-id/", "/dev/disk/by-path/"].iter().find_map(|it| text.strip_prefix(it));
    match name.unwrap_or(text) {
        name if name.contains('-') && !name.contains(['/', ' ']) => Ok(name.to_owned()),
        _ => wrong(
            format!("`{text}` may be another disk at the next boot"),
            "use its name in /dev/disk/by-id, or its `serial`",
        ),
    }
}

fn interface(text: &str) -> Parsed<String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    if (1..16).contains(&text.len()) && text.chars().all(allowed) {
        return Ok(text.to_owned());
    }
    wrong(
        format!("`{text}` is not the name of an interface"),
        "copy it from `ip link` on your machine",
    )
}

fn key_file(text: &str) -> Parsed<String> {
    if text.contains(" AAAA") {
        return wrong(
            "this is a key, not the name of a file".to_owned(),
            "put it in a file, and name that",
        );
    }
    values::local_path(text)
}
