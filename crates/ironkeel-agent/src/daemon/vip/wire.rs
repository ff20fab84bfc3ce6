//! The election's datagrams: an HMAC-SHA256 tag, then the message as JSON.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use aws_lc_rs::hmac;
use ironkeel_core::services::VipSettings;
use ironkeel_core::services::election::Message;
use tokio::net::UdpSocket;
use tokio::time::Instant;

const TAG: usize = 32;
const LONGEST_DATAGRAM: usize = 1024;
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
        let secret = std::fs::read(key_file).with_context(|| format!("cannot read {key_file}"))?;
        ensure!(!secret.is_empty(), "{key_file} is empty");
        let local = SocketAddr::new(address, *port);
        let socket = UdpSocket::bind(local)
            .await
            .with_context(|| format!("cannot listen on UDP {local}"))?;
        socket.writable().await?;
        let key = Key::new(&secret, settings.address);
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

struct Key(hmac::Key);

impl Key {
    /// Derived for one floating address, so that no message counts in another election.
    fn new(secret: &[u8], address: IpAddr) -> Self {
        let purpose = format!("ironkeel election 1 {address}");
        let derived = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret), purpose.as_bytes());
        Self(hmac::Key::new(hmac::HMAC_SHA256, derived.as_ref()))
    }

    fn seal(&self, message: &Message) -> Option<Vec<u8>> {
        let body = serde_json::to_vec(message).ok()?;
        Some([hmac::sign(&self.0, &body).as_ref(), &body].concat())
    }

    fn open(&self, datagram: &[u8]) -> Option<Message> {
        let (tag, body) = datagram.split_at_checked(TAG)?;
        hmac::verify(&self.0, body, tag).ok()?;
        serde_json::from_slice(body).ok()
    }
}

#[cfg(test)]
mod tests {
    use ironkeel_core::services::election::{Election, Fitness};

    use super::*;

    #[test]
    fn only_an_untouched_message_of_the_same_election_opens() {
        let [one, two, floating] = [1, 2, 10].map(|host| IpAddr::from([203, 0, 113, host]));
        let sent = Election::new(one, &[two], u64::MAX).step(Duration::ZERO, Fitness::Fit, None);
        let key = Key::new(b"secret", floating);
        let datagram = key.seal(&sent.send[0]).unwrap();
        assert_eq!(key.open(&datagram).as_ref(), sent.send.first());
        assert_eq!(Key::new(b"other", floating).open(&datagram), None);
        assert_eq!(Key::new(b"secret", two).open(&datagram), None);
        for index in 0..datagram.len() {
            let mut changed = datagram.clone();
            changed[index] ^= 1;
            assert_eq!(key.open(&changed).or(key.open(&datagram[..index])), None);
        }
    }
}
