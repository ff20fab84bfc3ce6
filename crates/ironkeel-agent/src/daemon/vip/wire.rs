//! The socket of the floating address's election.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result};
use ironkeel_core::services::VipSettings;
use ironkeel_core::services::election::Message;
use tokio::net::UdpSocket;
use tokio::time::Instant;

use crate::daemon::datagrams::{Key, LONGEST_DATAGRAM};

/// For how long a peer's datagram with a wrong tag stays in the status.
const COMPLAIN: Duration = Duration::from_secs(5);

pub struct Wire {
    socket: UdpSocket,
    port: u16,
    key: Key,
    peers: Vec<IpAddr>,
    rejected: Option<(Instant, IpAddr)>,
}

impl Wire {
    pub async fn open(address: IpAddr, settings: &VipSettings) -> Result<Self> {
        let VipSettings { key_file, port, peers, .. } = settings;
        let key = Key::read(key_file, &settings.address.to_string())?;
        let local = SocketAddr::new(address, *port);
        let socket = UdpSocket::bind(local)
            .await
            .with_context(|| format!("cannot listen on UDP {local}"))?;
        socket.writable().await?;
        Ok(Self { socket, port: *port, key, peers: peers.clone(), rejected: None })
    }

    /// Never waits and never fails: to the election, a datagram that cannot be sent is a lost one.
    pub fn send(&self, message: &Message) {
        if let Some(datagram) = self.key.seal(message) {
            let _ = self.socket.try_send_to(&datagram, SocketAddr::new(message.to, self.port));
        }
    }

    /// The next datagram, if it is authentic.
    pub async fn receive(&mut self) -> Option<Message> {
        let mut buffer = [0; LONGEST_DATAGRAM];
        let (length, from) = self.socket.recv_from(&mut buffer).await.ok()?;
        let message = self.key.open(&buffer[..length]);
        if message.is_none()
            && !buffer.starts_with(ironkeel_core::report::diagnosis::PROBE_MARK)
            && self.peers.contains(&from.ip())
        {
            // With several such peers, the status keeps naming the same one.
            let named = self.rejected.filter(|(at, _)| at.elapsed() < COMPLAIN);
            if named.is_none_or(|(_, peer)| peer == from.ip()) {
                self.rejected = Some((Instant::now(), from.ip()));
            }
        }
        message
    }

    /// Names a peer that cannot be understood. Both sides would otherwise hold, with no sign of it.
    pub fn rival(&self) -> Option<IpAddr> {
        self.rejected.filter(|(at, _)| at.elapsed() < COMPLAIN).map(|(_, peer)| peer)
    }
}
