//! A name server on the lab's network, which knows one name and one wildcard.

use std::net::{Ipv4Addr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use super::Lab;

/// Its address is that of the server which is asked.
pub const OUTSIDE_NAME: &str = "outside.example.test";
pub const WILD_DOMAIN: &str = "wild.test";

/// It serves until it is dropped.
pub struct NameServer {
    _socket: Arc<UdpSocket>,
}

impl Lab {
    pub fn name_server(&self, address: &str) -> NameServer {
        self.on_network(&format!("ip address replace {address}/24 dev ironkeel-lab")).ok();
        let own: Ipv4Addr = address.parse().expect("an address");
        let socket = Arc::new(self.network().run(|| UdpSocket::bind((own, 53))).expect("port 53"));
        socket.set_read_timeout(Some(Duration::from_millis(200))).expect("a timeout");
        let weak = Arc::downgrade(&socket);
        std::thread::spawn(move || {
            let mut query = [0; 512];
            while let Some(socket) = weak.upgrade() {
                if let Ok((_, from)) = socket.recv_from(&mut query) {
                    let _ = socket.send_to(&answer(&query, own), from);
                }
            }
        });
        NameServer { _socket: socket }
    }
}

fn answer(query: &[u8], own: Ipv4Addr) -> Vec<u8> {
    let (mut labels, mut at) = (Vec::new(), 12);
    while let length @ 1.. = usize::from(query[at]) {
        labels.push(String::from_utf8_lossy(&query[at + 1..][..length]).to_lowercase());
        at += length + 1;
    }
    let name = labels.join(".");
    let exists = name == OUTSIDE_NAME || name.ends_with(WILD_DOMAIN);
    let has_record = exists && query[at + 2] == 1;
    let code = if exists { 0x80 } else { 0x83 };
    let head = [query[0], query[1], 0x81, code, 0, 1, 0, u8::from(has_record), 0, 0, 0, 0];
    // The question's name, type A, class IN, one second to live, and four bytes.
    let record = [&[0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 1, 0, 4][..], &own.octets()].concat();
    [&head[..], &query[12..at + 5], if has_record { &record } else { &[] }].concat()
}
