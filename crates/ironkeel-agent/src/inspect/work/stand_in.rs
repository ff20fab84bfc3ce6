//! A network namespace that is wired up as a pod's is. It has no name, so it ends with the agent.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use ironkeel_core::model::layout;
use ironkeel_core::report::diagnosis::work::flows::STAND_IN_PORT;
use ironkeel_core::services::host_firewall::everywhere;
use ironkeel_core::services::network::STAND_IN_LINK;
use ironkeel_core::services::network::addresses::{from_the_end, gateway};
use nix::sched::{CloneFlags, setns, unshare};
use rtnetlink::packet_route::route::RouteScope;
use rtnetlink::{Handle, LinkUnspec, LinkVeth, RouteMessageBuilder};
use tokio::net::{TcpListener, UdpSocket};
use tokio::task::JoinSet;

use crate::os::net::leases;
use crate::os::net::netlink::{self, Link, host_prefix, plain};
use crate::os::{disk, process};

/// The sandbox of its lease, before the agent's process id.
const SANDBOX: &str = "ironkeel-stand-in-";
const INTERFACE: &str = "eth0";
const NAMESPACE: &str = "/proc/thread-self/ns/net";

pub struct StandIn {
    pub address: IpAddr,
    pub mtu: u32,
    namespace: File,
    link: String,
    servers: JoinSet<()>,
}

fn sandbox() -> String {
    format!("{SANDBOX}{}", std::process::id())
}

/// A namespace belongs to a thread, and a socket stays in the one that it was made in.
fn on_own_thread<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    let runtime = tokio::runtime::Handle::current();
    let inside = || {
        let _entered = runtime.enter();
        work()
    };
    std::thread::scope(|scope| scope.spawn(inside).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

impl StandIn {
    /// None if pods have every address of the range.
    pub async fn leased(range: IpNet) -> Result<Option<Self>> {
        let held = leases::read()?;
        held.values()
            .map(|it| &it.sandbox)
            .filter(|it| process::is_orphaned(it, SANDBOX))
            .try_for_each(|it| leases::release(it))?;
        let mtu = super::cni_config()?["plugins"][0]["mtu"]
            .as_u64()
            .context("the CNI config has no MTU")?;
        for address in from_the_end(range) {
            match leases::hold(address, &sandbox(), INTERFACE, "") {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => continue,
                taken => taken.context("cannot lease an address")?,
            }
            let made = Self::make(address, gateway(range), mtu.try_into()?, 0).await;
            if made.is_err() {
                leases::release(&sandbox())?;
            }
            return made.map(Some);
        }
        let results = disk::children(layout::CNI_RESULTS)?;
        let is_known = |sandbox: &str| {
            sandbox.starts_with(SANDBOX)
                || results.iter().any(|it| it.to_string_lossy().contains(sandbox))
        };
        let leaked = held.values().filter(|it| !is_known(&it.sandbox)).count();
        ensure!(
            2 * leaked <= held.len(),
            "{range} has no free address, and {leaked} of its leases in {} belong to no pod",
            ironkeel_core::services::network::cni::LEASE_FOLDER
        );
        Ok(None)
    }

    /// Agents that work at the same time are kept apart by their process ids.
    pub async fn unleased(subnet: IpNet, number: usize) -> Result<Self> {
        let addresses = Vec::from_iter(from_the_end(subnet).take(128));
        let place = (2 * std::process::id() as usize + number) % addresses.len();
        let made = Self::make(addresses[place], gateway(subnet), 1280, number).await?;
        if made.address.is_ipv4() {
            // The host itself does not forward yet.
            std::fs::write(format!("/proc/sys/net/ipv4/conf/{}/forwarding", made.link), "1")?;
        }
        Ok(made)
    }

    async fn make(address: IpAddr, gateway: IpAddr, mtu: u32, number: usize) -> Result<Self> {
        let namespace = on_own_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET)?;
            File::open(NAMESPACE)
        });
        let namespace = namespace.context("cannot make a network namespace")?;
        let link = format!("{STAND_IN_LINK}{number}{}", std::process::id());
        let mut made = Self { address, mtu, namespace, link, servers: JoinSet::new() };
        made.wire(gateway).await.context("cannot give a pod its link")?;
        made.serve()?;
        Ok(made)
    }

    pub fn inside<T: Send>(&self, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        on_own_thread(|| {
            setns(&self.namespace, CloneFlags::CLONE_NEWNET)?;
            work()
        })
    }

    async fn wire(&self, gateway: IpAddr) -> Result<()> {
        let (host, pod) =
            (netlink::connect()?, self.inside(|| netlink::connect().map_err(io::Error::other))?);
        let outside = File::open(NAMESPACE)?;
        // udev gives a link another MAC address unless it was made with one.
        let pair = LinkVeth::new(&self.link, INTERFACE).address(vec![0x0e, 0x6c, 0, 0, 0, 1]);
        pod.link()
            .add(pair.setns_by_fd(outside.as_raw_fd()).build())
            .execute()
            .await
            .map_err(plain)?;
        let near = netlink::link_named(&host, &self.link).await?.context("its link is gone")?;
        let far = netlink::link_named(&pod, INTERFACE).await?.context("its link is gone")?;
        self.join(&pod, &far, self.address, &near, gateway).await?;
        self.join(&host, &near, gateway, &far, self.address).await?;
        let route = RouteMessageBuilder::<IpAddr>::new()
            .destination_prefix(everywhere(gateway.into()).addr(), 0)?
            .gateway(gateway)?
            .output_interface(far.index);
        Ok(pod.route().add(route.build()).execute().await.map_err(plain)?)
    }

    /// Gives one end its address, and a way to the other's that needs no question.
    async fn join(
        &self,
        handle: &Handle,
        own: &Link,
        address: IpAddr,
        peer: &Link,
        other: IpAddr,
    ) -> Result<()> {
        let up = LinkUnspec::new_with_index(own.index).mtu(self.mtu).up();
        handle.link().set(up.build()).execute().await.map_err(plain)?;
        netlink::set_only_address(handle, own.index, address).await?;
        let route =
            RouteMessageBuilder::<IpAddr>::new().destination_prefix(other, host_prefix(other))?;
        handle
            .route()
            .add(route.output_interface(own.index).scope(RouteScope::Link).build())
            .execute()
            .await
            .map_err(plain)?;
        let entry = handle
            .neighbours()
            .add(own.index, other)
            .link_layer_address(&peer.mac.unwrap_or_default());
        Ok(entry.execute().await.map_err(plain)?)
    }

    fn serve(&mut self) -> Result<()> {
        let at = (self.address, STAND_IN_PORT);
        let (tcp, udp) =
            self.inside(|| Ok((std::net::TcpListener::bind(at)?, std::net::UdpSocket::bind(at)?)))?;
        tcp.set_nonblocking(true).and(udp.set_nonblocking(true))?;
        let (tcp, udp) = (TcpListener::from_std(tcp)?, UdpSocket::from_std(udp)?);
        self.servers.spawn(async move { while tcp.accept().await.is_ok() {} });
        self.servers.spawn(async move {
            let mut datagram = vec![0; 1 << 16];
            while let Ok((length, from)) = udp.recv_from(&mut datagram).await {
                // The sender sees a loss for itself.
                let _ = udp.send_to(&datagram[..length], from).await;
            }
        });
        Ok(())
    }

    pub async fn close(mut self) -> Result<()> {
        self.servers.shutdown().await;
        netlink::remove_link(&netlink::connect()?, &self.link).await?;
        leases::release(&sandbox())
    }
}
