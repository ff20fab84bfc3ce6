//! The addresses that Services of type LoadBalancer may get.

use std::fmt;
use std::net::IpAddr;

use ipnet::{IpAddrRange, IpNet, Ipv4AddrRange, Ipv6AddrRange};

use super::values::{self, Parsed, wrong};
use crate::base::text::list;

/// Kubernetes' own label for a node that gets no LoadBalancer's traffic.
pub const EXCLUDED_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

/// Consecutive addresses of one family, with both ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    pub first: IpAddr,
    pub last: IpAddr,
}

impl Span {
    /// From an address, `A-B` or a prefix.
    pub fn parse(text: &str) -> Parsed<Self> {
        const HINT: &str =
            "write it as in 203.0.113.50, 203.0.113.50-203.0.113.59 or 203.0.113.48/28";
        let ends = match (text.parse::<IpNet>(), text.split_once('-')) {
            (Ok(net), _) if net != net.trunc() => {
                let message = format!("{net} does not start its prefix");
                return wrong(message, format!("write {}, or the one address alone", net.trunc()));
            }
            (Ok(net), _) => Some((net.network(), net.broadcast())),
            (_, Some((first, last))) => first.trim().parse().ok().zip(last.trim().parse().ok()),
            (_, None) => text.parse().ok().map(|only| (only, only)),
        };
        let Some((first, last)) = ends else {
            return wrong(format!("`{text}` is not an address, a range or a CIDR"), HINT);
        };
        let span = Self { first, last };
        if first.is_ipv4() != last.is_ipv4() || first > last {
            return wrong(format!("`{text}` does not go up within one address family"), HINT);
        }
        for end in [first, last] {
            values::address(&end.to_string())?;
        }
        match span.addresses().next() {
            Some(_) => Ok(span),
            None => wrong(
                format!("`{text}` has no usable address"),
                "those that end in .0 or .255 are left out",
            ),
        }
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        (self.first..=self.last).contains(&address) && is_usable(address)
    }

    pub fn overlaps(&self, range: IpNet) -> bool {
        self.first <= range.broadcast() && range.network() <= self.last
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> + use<> {
        let all: Option<IpAddrRange> = match (self.first, self.last) {
            (IpAddr::V4(first), IpAddr::V4(last)) => Some(Ipv4AddrRange::new(first, last).into()),
            (IpAddr::V6(first), IpAddr::V6(last)) => Some(Ipv6AddrRange::new(first, last).into()),
            _ => None,
        };
        all.into_iter().flatten().filter(|address| is_usable(*address))
    }
}

/// Leaves out what are most often a network's own address, and its broadcast or anycast address.
fn is_usable(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => !matches!(address.octets()[3], 0 | 255),
        IpAddr::V6(address) => address.to_bits() as u64 != 0,
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { first, last } = self;
        if first == last { write!(f, "{first}") } else { write!(f, "{first}-{last}") }
    }
}

/// Empty if the cluster has no LoadBalancers.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pool(pub Vec<Span>);

impl Pool {
    /// From the text that it is displayed as.
    pub fn parse(text: &str) -> Parsed<Self> {
        text.split(',').map(|span| Span::parse(span.trim())).collect::<Parsed<_>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        self.0.iter().any(|span| span.contains(address))
    }

    pub fn addresses(&self, ipv4: bool) -> impl Iterator<Item = IpAddr> {
        self.0.iter().filter(move |span| span.first.is_ipv4() == ipv4).flat_map(Span::addresses)
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&list(&self.0))
    }
}
