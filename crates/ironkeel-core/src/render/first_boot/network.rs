//! A node's static address, in the words of netplan, systemd-networkd and NetworkManager.

use std::net::IpAddr;

use serde_json::{Value, json};

use crate::model::boot::{Bond, Link};

const BOND: &str = "bond0";

/// One interface of the stack: ports, then a bond of them, then a VLAN on that.
enum Layer<'a> {
    Port(&'a str),
    Bond(&'static str),
    Vlan(u16),
}

/// Each with its name. The last carries the address.
fn layers(link: &Link) -> Vec<(String, Layer<'_>)> {
    let ports =
        link.macs.iter().enumerate().map(|(index, mac)| (format!("lan{index}"), Layer::Port(mac)));
    let mode = |bond| if bond == Bond::Lacp { "802.3ad" } else { "active-backup" };
    let bond = link.bond.map(|bond| (BOND.to_owned(), Layer::Bond(mode(bond))));
    ports.chain(bond).chain(link.vlan.map(|id| (format!("vlan{id}"), Layer::Vlan(id)))).collect()
}

fn under_vlan(link: &Link) -> &'static str {
    if link.bond.is_some() { BOND } else { "lan0" }
}

pub fn netplan(address: IpAddr, link: &Link) -> Value {
    let (mut config, layers) = (json!({"version": 2}), layers(link));
    for (index, (name, layer)) in layers.iter().enumerate() {
        let (kind, mut entry) = match layer {
            Layer::Port(mac) => {
                ("ethernets", json!({"match": {"macaddress": mac}, "set-name": name}))
            }
            Layer::Bond(mode) => {
                let ports = Vec::from_iter(layers[..index].iter().map(|(name, _)| name));
                (
                    "bonds",
                    json!({"interfaces": ports, "parameters": {"mode": mode, "mii-monitor-interval": "100"}}),
                )
            }
            Layer::Vlan(id) => ("vlans", json!({"id": id, "link": under_vlan(link)})),
        };
        link.mtu.inspect(|mtu| entry["mtu"] = json!(mtu));
        if index + 1 == layers.len() {
            entry["addresses"] = json!([format!("{address}/{}", link.prefix)]);
            if let Some(gateway) = link.gateway {
                // cloud-init's schema has no `on-link`. A route with no `via` has the same effect.
                let direct = (link.prefix == 32).then(|| json!({"to": format!("{gateway}/32")}));
                entry["routes"] = direct
                    .into_iter()
                    .chain([json!({"to": "0.0.0.0/0", "via": gateway})])
                    .collect();
            }
            if !link.resolvers.is_empty() {
                entry["nameservers"] = json!({"addresses": link.resolvers});
            }
        }
        config[kind][name] = entry;
    }
    config
}

/// By path.
pub fn networkd(address: IpAddr, link: &Link) -> Vec<(String, String)> {
    let (mut files, layers) = (Vec::new(), layers(link));
    for (index, (name, layer)) in layers.iter().enumerate() {
        let path = |kind: &str| format!("/etc/systemd/network/10-{name}.{kind}");
        let device = |kind, rest| {
            (path("netdev"), format!("[NetDev]\nName={name}\nKind={kind}\n\n{rest}\n"))
        };
        let mut text = format!("[Match]\nName={name}\n");
        match layer {
            // A bond or a VLAN takes its port's address, but never as its permanent one.
            Layer::Port(mac) => text = format!("[Match]\nPermanentMACAddress={mac}\n"),
            Layer::Bond(mode) => {
                files.push(device("bond", format!("[Bond]\nMode={mode}\nMIIMonitorSec=100ms")))
            }
            Layer::Vlan(id) => files.push(device("vlan", format!("[VLAN]\nId={id}"))),
        }
        text.extend(link.mtu.map(|mtu| format!("\n[Link]\nMTUBytes={mtu}\n")));
        text += "\n[Network]\n";
        match (layer, link.vlan) {
            _ if index + 1 == layers.len() => {
                text += &format!("Address={address}/{}\n", link.prefix);
                text.extend(link.resolvers.iter().map(|resolver| format!("DNS={resolver}\n")));
                text.extend(
                    link.gateway.map(|it| format!("\n[Route]\nGateway={it}\nGatewayOnLink=yes\n")),
                );
            }
            (Layer::Port(_), _) if link.bond.is_some() => text += &format!("Bond={BOND}\n"),
            (_, id) => text.extend(id.map(|id| format!("VLAN=vlan{id}\nLinkLocalAddressing=no\n"))),
        }
        files.push((path("network"), text));
    }
    // Flatcar would run DHCP on every other port, and take routes from it.
    let others = "/etc/systemd/network/zz-default.network.d/ironkeel.conf";
    files.push((others.to_owned(), "[Network]\nDHCP=no\nIPv6AcceptRA=no\n".to_owned()));
    files
}

/// By path.
pub fn network_manager(address: IpAddr, link: &Link) -> Vec<(String, String)> {
    let layers = layers(link);
    let file = |(index, (name, layer)): (usize, &(String, Layer))| {
        let is_bonded = link.bond.is_some() && matches!(layer, Layer::Port(_));
        let (mut text, mut ethernet) = (format!("[connection]\nid={name}\n"), String::new());
        match layer {
            Layer::Port(mac) => {
                text += "type=ethernet\n";
                text.extend(is_bonded.then(|| format!("master={BOND}\nslave-type=bond\n")));
                ethernet = format!("mac-address={mac}\n");
            }
            Layer::Bond(mode) => {
                text += &format!(
                    "type=bond\ninterface-name={name}\n\n[bond]\nmode={mode}\nmiimon=100\n"
                )
            }
            Layer::Vlan(id) => {
                text += &format!("type=vlan\ninterface-name={name}\n\n[vlan]\nid={id}\n");
                // A port keeps the name that udev gave it, so a VLAN finds it by its address.
                match link.bond {
                    Some(_) => text += &format!("parent={BOND}\n"),
                    None => {
                        ethernet.extend(link.macs.first().map(|mac| format!("mac-address={mac}\n")))
                    }
                }
            }
        }
        ethernet.extend(link.mtu.map(|mtu| format!("mtu={mtu}\n")));
        text += &format!("\n[ethernet]\n{ethernet}");
        if index + 1 == layers.len() {
            text += &format!("\n[ipv4]\nmethod=manual\naddress1={address}/{}\n", link.prefix);
            text.extend(link.gateway.map(|gateway| format!("gateway={gateway}\n")));
            text += &format!(
                "dns={}\n",
                String::from_iter(link.resolvers.iter().map(|it| format!("{it};")))
            );
        } else if !is_bonded {
            text += "\n[ipv4]\nmethod=disabled\n\n[ipv6]\nmethod=disabled\n";
        }
        (format!("/etc/NetworkManager/system-connections/{name}.nmconnection"), text)
    };
    // It would run DHCP on every other port, and take routes from it.
    let others = ["/etc/NetworkManager/conf.d/ironkeel.conf", "[main]\nno-auto-default=*\n"];
    layers.iter().enumerate().map(file).chain([others.map(str::to_owned).into()]).collect()
}
