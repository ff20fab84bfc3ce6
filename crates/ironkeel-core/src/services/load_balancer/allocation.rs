//! Gives Services their addresses. A Service keeps what it has, then requests are met, and the
//! rest get the lowest free address. Older Services go first.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::Service;
use crate::model::pool::Pool;

/// The UID of the Service that has each address. Controllers write it before any Service's status,
/// and only if it has not changed since they read it, so no two give out one address.
pub type Ledger = BTreeMap<IpAddr, String>;

/// What a Service gets. A request that cannot be met takes away nothing that it has.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Assignment {
    pub addresses: Vec<IpAddr>,
    pub pending: Option<Pending>,
}

/// Why a Service does not have the addresses that it should.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Pending {
    #[error("every {0} address of `loadBalancer.addresses` is in use")]
    PoolFull(&'static str),
    #[error("`loadBalancer.addresses` has no {0} address")]
    NoSuchFamily(&'static str),
    #[error("it asks for `{0}`, which is not an IP address")]
    NoAddress(String),
    #[error("it asks for two addresses of one family, and can have one")]
    TwoOfAFamily,
    #[error("it asks for {0}, whose family is not among its `ipFamilies`")]
    WrongFamily(IpAddr),
    #[error("it asks for {0}, which is not in `loadBalancer.addresses`")]
    OutsidePool(IpAddr),
    #[error("it asks for {0}, which the Service {1} has")]
    Taken(IpAddr, String),
}

impl Pending {
    /// The `reason` of its condition and its Event.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::PoolFull(_) | Self::NoSuchFamily(_) => "PoolFull",
            _ => "AddressUnavailable",
        }
    }
}

/// What each Service without a class should have, by its UID.
pub fn allocate(
    pool: &Pool,
    services: &[Service],
    ledger: &Ledger,
) -> BTreeMap<String, Assignment> {
    let (foreign, mut own): (Vec<_>, Vec<_>) = services.iter().partition(|it| it.is_foreign);
    own.sort_by_key(|it| (it.requested.is_empty(), it.created, &it.uid));
    let mut holders = BTreeMap::new();
    for service in foreign {
        holders.extend(service.addresses.iter().map(|address| (*address, service)));
    }
    // A status counts too, so that a lost ledger or a change of controller moves no address.
    let by_uid = BTreeMap::from_iter(own.iter().map(|it| (&it.uid, *it)));
    let recorded = ledger.iter().filter_map(|(address, uid)| Some((*address, *by_uid.get(uid)?)));
    let shown = own.iter().flat_map(|it| it.addresses.iter().map(move |address| (*address, *it)));
    let mut kept = BTreeSet::new();
    for (address, service) in recorded.chain(shown) {
        if pool.contains(address)
            && service.families.contains(&address.is_ipv4())
            && !holders.contains_key(&address)
            && kept.insert((&service.uid, address.is_ipv4()))
        {
            holders.insert(address, service);
        }
    }
    let mut assignments = BTreeMap::new();
    for service in own {
        let assignment = assign(service, pool, &holders);
        holders.extend(assignment.addresses.iter().map(|address| (*address, service)));
        assignments.insert(service.uid.clone(), assignment);
    }
    assignments
}

/// The address that it asks for in each family, by whether that is IPv4.
fn requests(service: &Service, pool: &Pool) -> Result<BTreeMap<bool, IpAddr>, Pending> {
    let mut requests = BTreeMap::new();
    for text in &service.requested {
        let address: IpAddr = text.parse().map_err(|_| Pending::NoAddress(text.clone()))?;
        if requests.insert(address.is_ipv4(), address).is_some_and(|it| it != address) {
            return Err(Pending::TwoOfAFamily);
        }
        if !service.families.contains(&address.is_ipv4()) {
            return Err(Pending::WrongFamily(address));
        }
        if !pool.contains(address) {
            return Err(Pending::OutsidePool(address));
        }
    }
    Ok(requests)
}

fn assign(service: &Service, pool: &Pool, holders: &BTreeMap<IpAddr, &Service>) -> Assignment {
    let held = |ipv4: &bool| {
        let own = holders.iter().find(|(at, it)| at.is_ipv4() == *ipv4 && it.uid == service.uid);
        own.map(|(address, _)| *address)
    };
    let choose = |requests: BTreeMap<bool, IpAddr>| {
        let (mut addresses, mut lacking) = (Vec::new(), None);
        for ipv4 in &service.families {
            let name = if *ipv4 { "IPv4" } else { "IPv6" };
            let free = || pool.addresses(*ipv4).find(|address| !holders.contains_key(address));
            let Some(address) = requests.get(ipv4).copied().or(held(ipv4)).or_else(free) else {
                let is_full = pool.addresses(*ipv4).next().is_some();
                lacking = if is_full {
                    Some(Pending::PoolFull(name))
                } else {
                    lacking.or(Some(Pending::NoSuchFamily(name)))
                };
                continue;
            };
            if let Some(other) = holders.get(&address).filter(|it| it.uid != service.uid) {
                return Err(Pending::Taken(address, other.title.clone()));
            }
            addresses.push(address);
        }
        match lacking {
            Some(why) if addresses.is_empty() || service.needs_all_families => Err(why),
            _ => Ok(addresses),
        }
    };
    match requests(service, pool).and_then(choose) {
        Ok(addresses) => Assignment { addresses, pending: None },
        Err(why) => Assignment {
            addresses: service.families.iter().filter_map(held).collect(),
            pending: Some(why),
        },
    }
}
