//! The Ethernet frames that tell a network where an address now is, and when they go.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

const ICMPV6: u8 = 58;
/// A receiver's IPv6 address and its MAC.
type Receiver = (Ipv6Addr, [u8; 6]);
const ALL_NODES: Receiver = (Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1), [0x33, 0x33, 0, 0, 0, 1]);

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
        IpAddr::V6(address) => advertisement(address, mac, ALL_NODES),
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

/// The multicast group to which solicitations for `address` are sent.
pub fn solicited_group(address: Ipv6Addr) -> Ipv6Addr {
    let prefix = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xff00, 0);
    (prefix.to_bits() | address.to_bits() & 0xff_ffff).into()
}

/// If the frame asks who has an address: that address, and the answer of its holder at `mac`.
pub fn reply(frame: &[u8], mac: [u8; 6]) -> Option<(IpAddr, Vec<u8>)> {
    let from = *frame.get(6..)?.first_chunk::<6>()?;
    if let Some(request) = frame.get(12..)?.strip_prefix(&[8, 6, 0, 1, 8, 0, 6, 4, 0, 1]) {
        let (asker, target) = (request.get(..10)?, *request.get(16..)?.first_chunk::<4>()?);
        let reply =
            [&from[..], &mac, &[8, 6, 0, 1, 8, 0, 6, 4, 0, 2], &mac, &target, asker].concat();
        // Another holder's announcement is for the election to settle.
        return (asker[6..] != target).then_some((target.into(), reply));
    }
    let address = |at: usize| Some(Ipv6Addr::from(*frame.get(at..)?.first_chunk::<16>()?));
    let is_solicitation = frame.get(12..14)? == [0x86, 0xdd]
        && frame.get(20..22)? == [ICMPV6, 255]
        && *frame.get(54)? == 135;
    let (asker, target) = (address(22)?, address(62)?);
    let to = if asker.is_unspecified() { ALL_NODES } else { (asker, from) };
    is_solicitation.then(|| (target.into(), advertisement(target, mac, to)))
}

fn arp(sender: Ipv4Addr, address: Ipv4Addr, mac: [u8; 6]) -> Vec<u8> {
    let ethernet = [&[0xff; 6][..], &mac, &[0x08, 0x06]].concat();
    // Ethernet, IPv4, the lengths of their addresses, "request".
    let header = [0, 1, 0x08, 0x00, 6, 4, 0, 1];
    [&ethernet[..], &header, &mac, &sender.octets(), &[0; 6], &address.octets()].concat()
}

fn advertisement(address: Ipv6Addr, mac: [u8; 6], (to, to_mac): Receiver) -> Vec<u8> {
    let ends = [address.octets(), to.octets()].concat();
    // "Override", and in an answer to one asker "solicited".
    let flags = if to.is_multicast() { 0x20 } else { 0x60 };
    // Type 136, the target, and the option that holds its MAC.
    let mut body = [&[136, 0, 0, 0, flags, 0, 0, 0][..], &address.octets(), &[2, 1], &mac].concat();
    let length = body.len() as u8;
    let sum = checksum(&[&ends[..], &[0, length, 0, ICMPV6], &body].concat());
    body[2..4].copy_from_slice(&sum.to_be_bytes());

    let ethernet = [&to_mac[..], &mac, &[0x86, 0xdd]].concat();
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
    fn a_question_is_answered_and_an_announcement_or_a_cut_frame_is_not() {
        let address = IpAddr::from([203, 0, 113, 50]);
        let asked = question(address, [2, 0, 0, 0, 0, 1]).unwrap();
        let (about, replied) = reply(&asked, MAC).unwrap();
        assert_eq!((about, answer(&replied)), (address, Some((address, MAC))));
        assert_eq!(reply(&frame(address, MAC), MAC), None);
        assert!((0..asked.len()).all(|length| reply(&asked[..length], MAC).is_none()));
    }

    #[test]
    fn an_advertisement_sums_to_zero() {
        let frame = frame("2001:db8::10".parse().unwrap(), MAC);
        assert_eq!(frame.len(), 14 + 40 + 32);
        assert_eq!(checksum(&[&frame[22..], &[0, 32, 0, ICMPV6]].concat()), 0);
    }
}
