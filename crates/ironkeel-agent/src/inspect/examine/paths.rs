//! Both ends of the probes between nodes.
//!
//! A datagram is heard on a raw socket, which gets a copy of what the firewall has let in. So it
//! is probed on its real port, whether or not the cluster holds that, and needs no answer.

use std::collections::BTreeSet;
use std::io::{ErrorKind, Read};
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::join_all;
use ironkeel_core::model::cert::Leaf;
use ironkeel_core::report::diagnosis::evidence::{Path, Purpose, Reach};
use ironkeel_core::report::diagnosis::{Brief, PROBE_MARK};
use ironkeel_wire::https;
use ironkeel_wire::protocol::ReceivedProbe;
use reqwest::StatusCode;
use socket2::{Domain, Protocol, SockFilter, Socket, Type};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};

/// Leaves room for one lost SYN.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const COPIES: usize = 3;
const PAUSE: Duration = Duration::from_millis(80);

/// Listens until it is closed or dropped.
pub struct ProbeListeners {
    _stand_ins: JoinSet<()>,
    stop: oneshot::Sender<()>,
    heard: JoinHandle<BTreeSet<ReceivedProbe>>,
}

impl ProbeListeners {
    pub async fn open(brief: &Brief) -> Result<Self> {
        let mut stand_ins = JoinSet::new();
        for port in &brief.stand_in {
            // A port that is taken has its own finding.
            if let Ok(listener) = TcpListener::bind((brief.address, *port)).await {
                stand_ins.spawn(async move { while listener.accept().await.is_ok() {} });
            }
        }
        let ipv6 = brief.address.is_ipv6();
        let socket = raw_socket(ipv6).context("cannot listen for probes")?;
        let (stop, mut stopped) = oneshot::channel();
        let heard = tokio::spawn(async move {
            let (mut heard, mut packet) = (BTreeSet::new(), vec![0; 1 << 16]);
            loop {
                let is_last = timeout(PAUSE / 8, &mut stopped).await.is_ok();
                while let Ok(length) = (&socket).read(&mut packet) {
                    heard.extend(parse(&packet[..length], ipv6));
                }
                if is_last {
                    return heard;
                }
            }
        });
        Ok(Self { _stand_ins: stand_ins, stop, heard })
    }

    pub async fn close(self) -> Result<BTreeSet<ReceivedProbe>> {
        drop(self.stop);
        Ok(self.heard.await?)
    }
}

/// The filter keeps a busy node's pod traffic from crowding the probes out.
fn raw_socket(ipv6: bool) -> std::io::Result<Socket> {
    let socket = Socket::new(
        if ipv6 { Domain::IPV6 } else { Domain::IPV4 },
        Type::RAW,
        Some(Protocol::UDP),
    )?;
    let [a, b, c, d, ..] = *PROBE_MARK;
    socket.attach_filter(&[
        // Take the IP header's length, load the first word after the UDP header, and keep the packet if that is the mark.
        // With IPv6 the kernel has taken that header off.
        SockFilter::new(if ipv6 { 0x01 } else { 0xb1 }, 0, 0, 0),
        SockFilter::new(0x40, 0, 0, 8),
        SockFilter::new(0x15, 0, 1, u32::from_be_bytes([a, b, c, d])),
        SockFilter::new(0x06, 0, 0, u32::MAX),
        SockFilter::new(0x06, 0, 0, 0),
    ])?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

/// The mark, whether it is the large one, the sender's name, and zeros up to `length`.
fn datagram(from: &str, large: bool, length: usize) -> Vec<u8> {
    let mut bytes = [PROBE_MARK, &[u8::from(large)][..], from.as_bytes()].concat();
    bytes.resize(bytes.len().max(length), 0);
    bytes
}

fn parse(packet: &[u8], ipv6: bool) -> Option<ReceivedProbe> {
    let header = if ipv6 { 0 } else { usize::from(packet.first()? & 0xf) * 4 };
    let (&[_, _, high, low, ..], payload) = packet.get(header..)?.split_first_chunk::<8>()?;
    let (large, name) = payload.strip_prefix(PROBE_MARK)?.split_first()?;
    let name = name.split(|byte| *byte == 0).next().filter(|name| name.len() < 64)?;
    Some(ReceivedProbe {
        from: String::from_utf8_lossy(name).into_owned(),
        port: u16::from_be_bytes([high, low]),
        large: *large == 1,
    })
}

/// One result for each path of the brief. A datagram that was sent is [`Reach::Unknown`] here.
pub async fn try_all(brief: &Brief) -> Result<Vec<Reach>> {
    let mtu =
        super::network::link(brief.address)?.map_or(0, |link| link.mtu.min(usize::from(u16::MAX)));
    let attempt = async |path: &Path| {
        let outcome = match path.purpose.ends() {
            Some((_, client)) => connect(path, client).await,
            None => send(brief, path, mtu).await,
        };
        outcome.unwrap_or_else(|error| match error.kind() {
            ErrorKind::ConnectionRefused | ErrorKind::ConnectionReset => Reach::Refused,
            ErrorKind::HostUnreachable => Reach::Rejected,
            _ => Reach::Unsent(error.to_string()),
        })
    };
    // Connections go first. A kernel sends a peer about one ICMP error a second, and those that
    // datagrams draw would use up the one that tells a rejection from a drop.
    let mut reaches = vec![Reach::Unknown; brief.paths.len()];
    for is_tcp in [true, false] {
        let paths = brief.paths.iter().zip(&mut reaches);
        let chosen = paths.filter(|(path, _)| path.purpose.ends().is_some() == is_tcp);
        join_all(chosen.map(async |(path, reach)| *reach = attempt(path).await)).await;
    }
    Ok(reaches)
}

async fn send(brief: &Brief, path: &Path, mtu: usize) -> std::io::Result<Reach> {
    let socket = UdpSocket::bind(SocketAddr::new(brief.address, 0)).await?;
    // Those of IP and UDP.
    let headers = if brief.address.is_ipv6() { 48 } else { 28 };
    for _ in 0..COPIES {
        socket.send_to(&datagram(&brief.name, false, 0), path.address).await?;
        // A link that cannot take it says so by its not arriving.
        let _ = socket
            .send_to(&datagram(&brief.name, true, mtu.saturating_sub(headers)), path.address)
            .await;
        sleep(PAUSE).await;
    }
    Ok(Reach::Unknown)
}

/// From the address that the kernel picks, as the real client does.
async fn connect(path: &Path, client: Option<Leaf>) -> std::io::Result<Reach> {
    let Ok(connected) = timeout(CONNECT_TIMEOUT, TcpStream::connect(path.address)).await else {
        return Ok(Reach::Dropped);
    };
    drop(connected?);
    let shaken = match client.filter(|_| path.with_tls) {
        Some(leaf) => handshake(path, leaf).await,
        None => None,
    };
    Ok(shaken.unwrap_or(Reach::Open))
}

/// What is wrong with TLS, if anything. Unreadable files and a slow server have their own findings.
async fn handshake(path: &Path, leaf: Leaf) -> Option<Reach> {
    let identity = https::identity(leaf.cert_path(), leaf.key_path()).ok()?;
    let client = https::client(leaf.profile().authority.trust_path(), Some(&identity)).ok()?;
    let page = if path.purpose == Purpose::Kubelet { "healthz" } else { "version" };
    match client
        .get(format!("https://{}/{page}", path.address))
        .timeout(CONNECT_TIMEOUT)
        .send()
        .await
    {
        Ok(response) => (response.status() == StatusCode::UNAUTHORIZED)
            .then(|| Reach::Unwelcome(response.status().to_string())),
        Err(error) => match https::tls_error(&error)? {
            rustls::Error::InvalidCertificate(_) => Some(Reach::Untrusted(https::cause(&error))),
            rustls::Error::AlertReceived(_) => Some(Reach::Unwelcome(https::cause(&error))),
            _ => None,
        },
    }
}

#[test]
fn a_probe_reads_back_from_its_packet() {
    let headers = [[0x45].as_slice(), &[0; 19], &[0, 1, 0x12, 0xb5, 0, 0, 0, 0]].concat();
    let packet = [headers.clone(), datagram("w1", true, 1472)].concat();
    assert_eq!(
        (packet.len(), parse(&packet, false)),
        (1500, Some(ReceivedProbe { from: "w1".to_owned(), port: 4789, large: true }))
    );
    assert_eq!(parse(&[headers, vec![8; 40]].concat(), false), None);
}
