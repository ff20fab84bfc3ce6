//! The boot server of a cluster's file: this process's own, or that of a `boot serve` beside it.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::time::Duration;

use ipnet::Ipv4Net;
use ironkeel_boot::site::{Discovery, Known, Lease, Site};
use ironkeel_boot::watch::{Seen, UnknownMachine};
use ironkeel_boot::{Server, handoff, loader};
use ironkeel_core::finding::{Finding, Id};
use ironkeel_core::model::boot::{Boot, Dhcp};
use ironkeel_core::model::{Cluster, Node};

use super::Assets;
use crate::downloads::Downloads;
use crate::output::Output;
use crate::project::Project;

pub fn failed(cause: impl std::fmt::Display) -> Finding {
    Finding::error(Id::BootServer, "cannot serve network boots").cause(format!("{cause:#}"))
}

fn interface(boot: &Boot) -> Result<(&String, Ipv4Net), Finding> {
    let unset = || {
        failed("the file has no `boot.interface`")
            .fix("name the interface that is on the machines' network")
    };
    let name = boot.interface.as_ref().ok_or_else(unset)?;
    Ok((
        name,
        ironkeel_boot::address_of(name)
            .map_err(|error| failed(error).fix("correct `boot.interface`"))?,
    ))
}

fn v4(address: IpAddr) -> Option<Ipv4Addr> {
    if let IpAddr::V4(address) = address { Some(address) } else { None }
}

fn lease(boot: &Boot, node: &Node, own: Ipv4Net) -> Option<Lease> {
    let machine = boot.machines.get(&node.name);
    let (address, link) =
        (v4(machine.map_or(node.address, |it| it.boot_address))?, machine.map(|it| &it.link));
    // One on another network comes through a relay.
    let prefix = if own.contains(&address) { own.prefix_len() } else { link?.prefix };
    let net = Ipv4Net::new(address, prefix).ok()?;
    let gateway = link.and_then(|link| v4(link.gateway?)).filter(|gateway| net.contains(gateway));
    let resolvers = link.iter().filter(|_| gateway.is_some()).flat_map(|link| &link.resolvers);
    Some(Lease { net, gateway, resolvers: resolvers.copied().filter_map(v4).collect() })
}

/// Only the nodes that are `wanted` can be led to a kernel, so that no other's files are fetched.
pub async fn start(
    project: &Project,
    output: &Output,
    assets: &Assets,
    downloads: &Downloads,
    wanted: impl Fn(&str) -> bool,
    discovery: Discovery,
) -> Result<Server, Finding> {
    let boot = &project.cluster.boot;
    let (name, net) = interface(boot)?;
    if let Discovery::On(Some(range)) = discovery {
        check_range(&project.cluster, net, range)?;
    }
    let folders = boot
        .loaders
        .as_ref()
        .map_or(loader::FOLDERS.map(PathBuf::from).into(), |it| vec![project.path(it)]);
    let mut loaders = loader::read(&folders);
    let served = || boot.machines.keys().filter(|name| wanted(name) && boot.serves(name));
    let is_signed = |name: &String| boot.machine(name).is_some_and(|(_, it)| it.is_signed());
    let needs_ipxe = discovery != Discovery::Off || !served().all(is_signed);
    if loaders.is_empty() && needs_ipxe {
        let places = ironkeel_core::base::text::list(folders.iter().map(|it| it.display()));
        return Err(failed(format!("there is no undionly.kpxe or snponly.efi in {places}"))
            .fix("install the package `ipxe`, or name a directory with them in `boot.loaders`"));
    }
    super::announce_builds(project, output, served());
    // A member that reboots meanwhile must get a loader that its firmware runs.
    let profiles = BTreeSet::from_iter(served().map(|name| &boot.machines[name].profile));
    let shares = |name: &String| is_signed(name) && profiles.contains(&boot.machines[name].profile);
    let mut machines = Vec::new();
    for node in project.cluster.nodes.iter().filter(|node| !node.macs.is_empty()) {
        let Some(lease) = lease(boot, node, net) else { continue };
        let mut payload = None;
        if boot.serves(&node.name) && (wanted(&node.name) || shares(&node.name)) {
            payload = assets.payload(project, downloads, node).await?;
            for (loader, bytes) in assets.loaders(project, downloads, &node.name).await? {
                loaders.entry(loader).or_insert(bytes);
            }
        }
        if payload.is_some() && boot.dhcp == Dhcp::Server && !net.contains(&lease.net.addr()) {
            let message = format!(
                "{} boots at {}, outside {} on {name}",
                node.name,
                lease.net.addr(),
                net.trunc()
            );
            output.findings(&[Finding::warning(Id::BootServer, message)
                .fix("unless a DHCP relay is between, give it a `bootAddress`")]);
        }
        machines.push(Known { name: node.name.clone(), macs: node.macs.clone(), lease, payload });
    }
    let site = Site {
        interface: name.clone(),
        net,
        dhcp: boot.dhcp,
        http_port: boot.http_port,
        loaders,
        machines,
        discovery,
    };
    Server::start(site, super::store(project)).map_err(failed)
}

pub fn announce(output: &Output, site: &Site) {
    output.note(&format!("Serving network boots on {}, at {}", site.interface, site.net.addr()));
}

/// Fails unless the range is on the server's network, and holds no address that the file uses.
fn check_range(cluster: &Cluster, own: Ipv4Net, range: Ipv4Net) -> Result<(), Finding> {
    let machines = cluster
        .boot
        .machines
        .values()
        .flat_map(|it| it.link.gateway.into_iter().chain([it.boot_address]));
    let used = cluster.nodes.iter().map(|node| node.address).chain(machines).chain(cluster.api.vip);
    let cause =
        match used.filter_map(v4).chain([own.addr()]).find(|address| range.contains(address)) {
            Some(address) => format!("{range} holds {address}, which is in use"),
            None if !own.contains(&range) => {
                format!("{range} is outside {}, the network of `boot.interface`", own.trunc())
            }
            None => return Ok(()),
        };
    Err(failed(cause).fix("give `--discover` a free range of that network"))
}

/// For the site's own DHCP server.
pub fn settings(site: &Site) -> String {
    format!(
        "# For dnsmasq:\n{}\n# For Kea, inside Dhcp4:\n{:#}",
        handoff::dnsmasq(site),
        handoff::kea(site)
    )
}

/// A line to paste under `nodes`.
pub fn entry(stranger: &UnknownMachine) -> String {
    let facts = [
        ("", &stranger.architecture),
        ("", &stranger.vendor),
        ("machine serial ", &stranger.serial),
        ("UUID ", &stranger.uuid),
    ];
    let facts = facts
        .iter()
        .filter(|(_, fact)| !fact.is_empty())
        .map(|(label, fact)| format!("{label}{fact}"));
    format!(
        "  - {{name: NAME, address: ADDRESS, roles: [worker], mac: \"{}\", disk: {{serial: DISK}}}}  # {}",
        stranger.mac,
        ironkeel_core::base::text::list(facts)
    )
}

pub enum BootMonitor {
    /// No machine boots from the network.
    Shut,
    Own(RefCell<Server>),
    Other(reqwest::Client, String),
}

impl BootMonitor {
    pub async fn open(
        project: &Project,
        output: &Output,
        assets: &Assets,
        downloads: &Downloads,
        names: &[&str],
    ) -> Result<Self, Finding> {
        if names.is_empty() {
            return Ok(Self::Shut);
        }
        let boot = &project.cluster.boot;
        let other = Self::other(interface(boot)?.1.addr(), boot.http_port)?;
        if let Ok(seen) = other.seen().await {
            if seen.store != super::store(project).path.display().to_string() {
                return Err(
                    failed(format!("another is running, for {}", seen.store)).fix("stop it")
                );
            } else if let Some(name) =
                names.iter().find(|name| seen.serves.iter().all(|it| it != *name))
            {
                return Err(failed(format!("the one that is running does not know {name}"))
                    .fix("stop it, or start it again"));
            }
            return Ok(other);
        }
        let server =
            start(project, output, assets, downloads, |name| names.contains(&name), Discovery::Off)
                .await?;

        Ok(Self::Own(RefCell::new(server)))
    }

    /// Of a `boot serve`, which may not be running.
    pub fn other(address: Ipv4Addr, port: u16) -> Result<Self, Finding> {
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .timeout(Duration::from_secs(10));
        Ok(Self::Other(client.build().map_err(failed)?, format!("http://{address}:{port}/status")))
    }

    /// Says where its own server listens, and what the site's DHCP server must be told.
    pub fn announce(&self, output: &Output) {
        let Self::Own(server) = self else { return };
        let server = server.borrow();
        announce(output, server.site());
        if server.site().dhcp == Dhcp::Off {
            output.note(&settings(server.site()));
        }
    }

    /// Returns once its ports are free.
    pub async fn close(self) {
        if let Self::Own(server) = self {
            server.into_inner().stop().await;
        }
    }

    pub async fn seen(&self) -> Result<Seen, Finding> {
        match self {
            Self::Shut => Ok(Seen::default()),
            Self::Own(server) => server.borrow_mut().seen().map_err(failed),
            Self::Other(client, url) => {
                let seen = async { client.get(url).send().await?.json().await };
                seen.await.map_err(|error| failed(format!("`boot serve` has stopped: {error}")))
            }
        }
    }
}
