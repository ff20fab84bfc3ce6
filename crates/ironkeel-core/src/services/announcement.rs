//! The Ethernet frames that tell a network where the floating address now is, and when they go.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

const ICMPV6: u8 = 58;

/// The pause after `sent` announcements. The first ones outlast the lifetime of a copy of the
/// address that a killed holder left behind.
pub fn pause(sent: u32) -> Duration {
    Duration::from_millis(match sent {
        0 => 0,
        1 => 200,
        2..=5 => 1000,
        _ => 30_000,
    })
}

/// A gratuitous ARP request, or an unsolicited neighbour advertisement.
pub fn frame(address: IpAddr, mac: [u8; 6]) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => arp(address, address, mac),
        IpAddr::V6(address) => advertisement(address, mac),
    }
}

/// An ARP probe, which asks who has `address` and teaches nobody anything.
pub fn question(address: IpAddr, mac: [u8; 6]) -> Option<Vec<u8>> {
    let IpAddr::V4(address) = address else { return None };
    Some(arp(Ipv4Addr::UNSPECIFIED, address, mac))
}

/// Who claims which address, if the frame is an ARP reply.
pub fn answer(frame: &[u8]) -> Option<(IpAddr, [u8; 6])> {
    let (mac, rest) = frame.get(20..)?.strip_prefix(&[0, 2])?.split_first_chunk()?;
    Some((IpAddr::from(*rest.first_chunk::<4>()?), *mac))
}

fn arp(sender: Ipv4Addr, address: Ipv4Addr, mac: [u8; 6]) -> Vec<u8> {
    let ethernet = [&[0xff; 6][..], &mac, &[0x08, 0x06]].concat();
    // Ethernet, IPv4, the lengths of their addresses, "request".
    let header = [0, 1, 0x08, 0x00, 6, 4, 0, 1];
    [&ethernet[..], &header, &mac, &sender.octets(), &[0; 6], &address.octets()].concat()
}

fn advertisement(address: Ipv6Addr, mac: [u8; 6]) -> Vec<u8> {
    let all_nodes = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);
    let ends = [address.octets(), all_nodes.octets()].concat();
    // Type 136 with the "override" flag, the target, and the option that holds its MAC.
    let mut body = [&[136, 0, 0, 0, 0x20, 0, 0, 0][..], &address.octets(), &[2, 1], &mac].concat();
    let length = body.len() as u8;
    let sum = checksum(&[&ends[..], &[0, length, 0, ICMPV6], &body].concat());
    body[2..4].copy_from_slice(&sum.to_be_bytes());

    let ethernet = [&[0x33, 0x33, 0, 0, 0, 1][..], &mac, &[0x86, 0xdd]].concat();
    [&ethernet[..], &[0x60, 0, 0, 0, 0, length, ICMPV6, 255], &ends, &body].concat()
}

fn checksum(bytes: &[u8]) -> u16 {
    let words = bytes.as_chunks().0.iter().map(|word| u16::from_be_bytes(*word));
    !words.fold(0, |sum: u16, word| {
        let (sum, carry) = sum.overflowing_add(word);
        sum + u16::from(carry)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAC: [u8; 6] = [2, 0, 0, 0, 0, 9];

    #[test]
    fn arp_names_the_address_as_sender_and_target() {
        assert_eq!(
            hex::encode(frame([203, 0, 113, 10].into(), MAC)),
            "ffffffffffff02000000000908060001080006040001020000000009cb00710a000000000000cb00710a"
        );
    }

    #[test]
    fn an_advertisement_sums_to_zero() {
        let frame = frame("2001:db8::10".parse().unwrap(), MAC);
        assert_eq!(frame.len(), 14 + 40 + 32);
        assert_eq!(checksum(&[&frame[22..], &[0, 32, 0, ICMPV6]].concat()), 0);
    }
}
