//! Sends the packets of one flow, and says what came back.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use ironkeel_core::report::diagnosis::PROBE_MARK;
use ironkeel_core::report::diagnosis::work::flows::{Flow, Knock, Outcome, Target};
use ironkeel_core::services::host_firewall::everywhere;
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpSocket, UdpSocket};
use tokio::time::timeout;

use super::stand_in::StandIn;

const TRIES: u32 = 3;
const FIRST_LOOK: Duration = Duration::from_millis(1200);
/// A flow counts as failed only after this too.
const SECOND_LOOK: Duration = Duration::from_millis(2400);
/// For a path that is known to fail, and is only to be traced.
const GLANCE: Duration = Duration::from_millis(500);
const NO_SUCH_NAME: u8 = 3;

/// The host from any port, unless it says otherwise.
#[derive(Clone, Copy, Default)]
pub struct Sender<'a> {
    pub pod: Option<&'a StandIn>,
    pub port: Option<u16>,
}

impl Sender<'_> {
    fn patience(self) -> Duration {
        if self.port.is_some() { SECOND_LOOK } else { FIRST_LOOK }
    }

    fn socket(self, to: SocketAddr, kind: Type) -> io::Result<Socket> {
        let make = || Socket::new(Domain::for_address(to), kind.nonblocking(), None);
        let socket = self.pod.map_or_else(make, |pod| pod.inside(make))?;
        if let Some(port) = self.port {
            socket.set_reuse_address(true)?;
            socket.bind(&SocketAddr::new(everywhere(to.ip().into()).addr(), port).into())?;
        }
        Ok(socket)
    }

    async fn datagrams(self, to: SocketAddr) -> io::Result<UdpSocket> {
        let socket = UdpSocket::from_std(self.socket(to, Type::DGRAM)?.into())?;
        socket.connect(to).await.map(|()| socket)
    }

    /// Sends `datagram` until one comes back that `is_answer`.
    async fn exchange(
        self,
        to: SocketAddr,
        datagram: &[u8],
        is_answer: impl Fn(&[u8]) -> bool,
    ) -> io::Result<Vec<u8>> {
        let (socket, mut answer) = (self.datagrams(to).await?, vec![0; 1 << 16]);
        for _ in 0..TRIES {
            socket.send(datagram).await?;
            while let Ok(length) = timeout(self.patience() / TRIES, socket.recv(&mut answer)).await
            {
                let received = &answer[..length?];
                if is_answer(received) {
                    return Ok(received.to_vec());
                }
            }
        }
        Err(ErrorKind::TimedOut.into())
    }
}

pub struct Answer {
    code: u8,
    pub has_address: bool,
}

impl Answer {
    /// Whether the server knows: with the name's records, or that there is no such name.
    pub fn is_final(&self) -> bool {
        [0, NO_SUCH_NAME].contains(&self.code)
    }
}

/// Asks a name server for the address of `name`, in the server's own family.
pub async fn query(sender: Sender<'_>, server: SocketAddr, name: &str) -> io::Result<Answer> {
    let labels =
        name.split('.').flat_map(|label| [&[label.len() as u8], label.as_bytes()].concat());
    let kind = if server.is_ipv6() { 28 } else { 1 };
    // An id, "recursion desired" and one question; the name; then its end, type A or AAAA, and class IN.
    let query =
        [vec![0x1b, 0x1d, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0], labels.collect(), vec![0, 0, kind, 0, 1]]
            .concat();
    let answer = sender.exchange(server, &query, |it| it.len() >= 12).await?;
    let code = answer[3] & 0xf;
    Ok(Answer { code, has_address: code == 0 && answer[6..8] != [0, 0] })
}

pub async fn knock(sender: Sender<'_>, flow: &Flow) -> Outcome {
    attempt(sender, flow).await.unwrap_or_else(|error| match error.kind() {
        ErrorKind::TimedOut => Outcome::Lost("no answer".to_owned()),
        ErrorKind::ConnectionRefused => Outcome::Refused("connection refused".to_owned()),
        _ => Outcome::Lost(error.to_string()),
    })
}

async fn attempt(sender: Sender<'_>, flow: &Flow) -> io::Result<Outcome> {
    let to = flow.to;
    match &flow.knock {
        Knock::Connect => {
            let socket = TcpSocket::from_std_stream(sender.socket(to, Type::STREAM)?.into());
            let patience = if flow.target == Target::Node { GLANCE } else { sender.patience() };
            timeout(patience, socket.connect(to)).await??;
        }
        Knock::Datagram => {
            sender.datagrams(to).await?.send(PROBE_MARK).await?;
            tokio::time::sleep(GLANCE).await;
        }
        Knock::Echo => {
            let echo = async |length: usize| {
                sender.exchange(to, &vec![0; length], |it| it.len() == length).await
            };
            let mtu = sender.pod.map_or(0, |pod| pod.mtu);
            // Those of IP and UDP.
            let headers = if matches!(to.ip(), IpAddr::V6(_)) { 48 } else { 28 };
            echo(1).await?;
            if echo(mtu.saturating_sub(headers) as usize).await.is_err() {
                return Ok(Outcome::SmallOnly(mtu));
            }
        }
        Knock::Resolve(name) | Knock::Ask(name) => {
            let answer = query(sender, to, name).await?;
            if !answer.has_address
                && (!answer.is_final() || matches!(flow.knock, Knock::Resolve(_)))
            {
                let code = ["no address", "FORMERR", "SERVFAIL", "NXDOMAIN", "NOTIMP", "REFUSED"]
                    .get(usize::from(answer.code));
                return Ok(Outcome::Refused(format!(
                    "the answer for {name} is {}",
                    code.unwrap_or(&"an error")
                )));
            }
        }
    }
    Ok(Outcome::Answered)
}
