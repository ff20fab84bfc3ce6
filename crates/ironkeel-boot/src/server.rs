//! The sockets, all on the one interface, and the tasks that serve them.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use ipnet::Ipv4Net;
use ironkeel_core::base::text::list;
use ironkeel_core::model::boot::Dhcp;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, UdpSocket};
use tokio::task::JoinSet;

use crate::shared::Shared;
use crate::site::Site;
use crate::watch::{Seen, Watch};
use crate::{Store, dhcp, http, tftp};

/// It stops when it is dropped.
pub struct Server {
    shared: Arc<Shared>,
    tasks: JoinSet<Result<()>>,
}

/// The first IPv4 address of one of this machine's interfaces.
pub fn address_of(interface: &str) -> Result<Ipv4Net> {
    let net = |entry: nix::ifaddrs::InterfaceAddress| {
        let [address, mask] =
            [entry.address?, entry.netmask?].map(|it| it.as_sockaddr_in().map(|it| it.ip()));
        Some((entry.interface_name, Ipv4Net::with_netmask(address?, mask?).ok()?))
    };
    let all = Vec::from_iter(
        nix::ifaddrs::getifaddrs().context("cannot list the interfaces")?.filter_map(net),
    );
    match all.iter().find(|(name, _)| name == interface) {
        Some((_, net)) => Ok(*net),
        None => bail!(
            "this machine has no interface {interface} with an IPv4 address; it has {}",
            list(all.iter().map(|(name, net)| format!("{name} ({net})")))
        ),
    }
}

impl Server {
    /// Nothing is served unless every port could be opened.
    pub fn start(site: Site, store: Store) -> Result<Self> {
        // A rack that boots at once needs more descriptors than a shell's usual 1024.
        let _ = getrlimit(Resource::RLIMIT_NOFILE).and_then(|(soft, hard)| {
            setrlimit(Resource::RLIMIT_NOFILE, soft.max(hard.min(8192)), hard)
        });
        let own = |port| SocketAddr::from((site.net.addr(), port));
        let listener = open(&site, Type::STREAM, own(site.http_port))?;
        listener.listen(1024)?;
        let loaders = open(&site, Type::DGRAM, own(tftp::PORT))?;
        let ports =
            if site.dhcp == Dhcp::Off { &[][..] } else { &[dhcp::SERVER_PORT, dhcp::PROXY_PORT] };
        // Only a socket with no address of its own hears broadcasts.
        let listen = |port: &u16| {
            Ok(UdpSocket::from_std(
                open(&site, Type::DGRAM, (Ipv4Addr::UNSPECIFIED, *port).into())?.into(),
            )?)
        };
        let sockets: Vec<UdpSocket> = ports.iter().map(listen).collect::<Result<_>>()?;

        let shared = Arc::new(Shared { site, watch: Watch::default(), store });
        shared.watch.seen().store = shared.store.path.display().to_string();
        let served = shared.site.machines.iter().filter(|known| known.payload.is_some());
        shared.watch.seen().serves = served.map(|known| known.name.clone()).collect();
        let mut tasks = JoinSet::new();
        tasks.spawn(http::serve(shared.clone(), TcpListener::from_std(listener.into())?));
        tasks.spawn(tftp::serve(shared.clone(), loaders.into()));
        sockets
            .into_iter()
            .for_each(|socket| drop(tasks.spawn(serve_dhcp(shared.clone(), socket))));
        Ok(Self { shared, tasks })
    }

    pub async fn stop(mut self) {
        self.tasks.shutdown().await;
    }

    pub fn site(&self) -> &Site {
        &self.shared.site
    }

    /// Fails if a part of the server has ended.
    pub fn seen(&mut self) -> Result<Seen> {
        match self.tasks.try_join_next() {
            Some(ended) => Err(ended?.err().unwrap_or(anyhow!("it has stopped"))),
            None => Ok(self.shared.watch.seen().clone()),
        }
    }
}

fn open(site: &Site, kind: Type, address: SocketAddr) -> Result<Socket> {
    let attempt = || {
        let socket = Socket::new(Domain::IPV4, kind, None)?;
        socket.set_nonblocking(true)?;
        if kind == Type::STREAM {
            socket.set_reuse_address(true)?;
        } else {
            socket.set_broadcast(true)?;
            socket.set_recv_buffer_size(1 << 20)?;
            #[cfg(target_os = "linux")]
            socket.bind_device(Some(site.interface.as_bytes()))?;
            #[cfg(not(target_os = "linux"))]
            socket.bind_device_by_index_v4(std::num::NonZero::new(
                nix::net::if_::if_nametoindex(site.interface.as_str())?,
            ))?;
        }
        socket.bind(&address.into()).map(|()| socket)
    };
    attempt().map_err(|error: std::io::Error| {
        let port =
            format!("{} port {}", if kind == Type::STREAM { "TCP" } else { "UDP" }, address.port());
        match error.kind() {
            ErrorKind::AddrInUse => anyhow!("another program has {port}; `ss -tulpn` names it"),
            ErrorKind::PermissionDenied => anyhow!(
                "{port} needs root, or `setcap cap_net_bind_service,cap_net_raw=ep` on Ironkeel"
            ),
            _ => anyhow!("cannot open {port} on {}: {error}", site.interface),
        }
    })
}

async fn serve_dhcp(shared: Arc<Shared>, socket: UdpSocket) -> Result<()> {
    let (mut buffer, port) = ([0; 1500], socket.local_addr()?.port());
    loop {
        let (length, peer) = socket.recv_from(&mut buffer).await?;
        if let Some((reply, to)) =
            dhcp::answer(&shared.site, &shared.watch, &buffer[..length], peer, port)
        {
            // The client chose that address, and asks again if it hears nothing.
            let _ = socket.try_send_to(&reply.encode(), to);
        }
    }
}
