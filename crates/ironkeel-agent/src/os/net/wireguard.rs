//! The WireGuard device, its key and its peers.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, anyhow, bail};
use aws_lc_rs::agreement::{self, X25519};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use ipnet::IpNet;
use ironkeel_core::model::layout::port;
use ironkeel_core::services::network::WIREGUARD_DEVICE;
use ironkeel_core::services::network::routes::{Peer, Plan};
use nix::errno::Errno;
use nl_wireguard::{
    WireguardIpAddress, WireguardParsed, WireguardParsedPeerFlags, WireguardPeerParsed,
};
use rtnetlink::{Handle, LinkUnspec, LinkWireguard};

use super::netlink::{self, plain};

/// It also has a new peer shake hands at once, which shows that the path works before it is needed.
const KEEPALIVE_SECONDS: u16 = 25;
/// A label's value must start with a letter or a digit.
const LABEL_START: &str = "k";

pub struct PrivateKey {
    base64: String,
    /// As in a label.
    pub public: String,
}

impl PrivateKey {
    pub fn generate() -> Result<Self> {
        let mut bytes = [0; 32];
        aws_lc_rs::rand::fill(&mut bytes).map_err(|_| anyhow!("there is no randomness"))?;
        Self::parse(&BASE64_STANDARD.encode(bytes)).context("cannot make a WireGuard key")
    }

    pub fn parse(text: &str) -> Option<Self> {
        let bytes = BASE64_STANDARD.decode(text.trim()).ok()?;
        let key = agreement::PrivateKey::from_private_key(&X25519, &bytes).ok()?;
        let public = BASE64_URL_SAFE_NO_PAD.encode(key.compute_public_key().ok()?);
        Some(Self { base64: text.trim().to_owned(), public: format!("{LABEL_START}{public}") })
    }

    pub fn expose(&self) -> &str {
        &self.base64
    }
}

/// A public key as WireGuard's own tools write it.
fn from_label(label: &str) -> Option<String> {
    let bytes = BASE64_URL_SAFE_NO_PAD.decode(label.strip_prefix(LABEL_START)?).ok()?;
    (bytes.len() == 32).then(|| BASE64_STANDARD.encode(bytes))
}

/// Makes the device, gives it this node's addresses, and returns its index.
pub async fn device(handle: &Handle, mtu: u32, plans: &[&Plan]) -> Result<u32> {
    let configure = async {
        if netlink::link_named(handle, WIREGUARD_DEVICE).await?.is_none() {
            let new = LinkWireguard::new(WIREGUARD_DEVICE).mtu(mtu).build();
            match handle.link().add(new).execute().await.map_err(plain) {
                Err(error) if error.raw_os_error() == Some(Errno::EOPNOTSUPP as i32) => {
                    bail!("this kernel has no WireGuard")
                }
                made => made?,
            }
            tracing::info!("pod network: made {WIREGUARD_DEVICE}");
        }
        let link = netlink::link_named(handle, WIREGUARD_DEVICE).await?.context("it vanished")?;
        if !link.up || link.mtu != mtu {
            let change = LinkUnspec::new_with_index(link.index).mtu(mtu).up();
            handle.link().set(change.build()).execute().await.map_err(plain)?;
        }
        for range in plans.iter().filter_map(|plan| plan.own_range) {
            netlink::set_only_address(handle, link.index, range.network()).await?;
        }
        Ok(link.index)
    };
    configure.await.with_context(|| format!("cannot set up {WIREGUARD_DEVICE}"))
}

/// Sets the key and the peers, or with no key removes the peers. Returns the nodes that have never
/// answered a handshake.
pub async fn configure<'p>(
    key: Option<&PrivateKey>,
    plans: &[&'p Plan],
) -> Result<BTreeSet<&'p str>> {
    let mut wanted = BTreeMap::<String, (&Peer, BTreeSet<IpNet>)>::new();
    for peer in plans.iter().flat_map(|plan| &plan.peers).filter(|_| key.is_some()) {
        if let Some(public) = peer.wireguard_key.as_deref().and_then(from_label) {
            wanted.entry(public).or_insert((peer, BTreeSet::new())).1.insert(peer.range);
        }
    }
    let (connection, mut kernel, _) =
        nl_wireguard::new_connection().context("cannot open netlink")?;
    tokio::spawn(connection);
    let failed = || format!("cannot set the keys of {WIREGUARD_DEVICE}");
    let device = kernel.get_by_name(WIREGUARD_DEVICE).await.with_context(failed)?;
    let found = device.peers.iter().flatten().filter_map(|it| Some((it.public_key.as_ref()?, it)));
    let found = BTreeMap::from_iter(found);

    let mut change = WireguardParsed::default();
    change.iface_name = Some(WIREGUARD_DEVICE.to_owned());
    change.listen_port = Some(port::WIREGUARD).filter(|it| device.listen_port != Some(*it));
    change.private_key =
        key.filter(|key| from_label(&key.public) != device.public_key).map(|it| it.base64.clone());
    // Under a new key each peer is added afresh, so that it shakes hands now.
    let stays = |public: &String| change.private_key.is_none() && wanted.contains_key(public);
    let gone = found.keys().filter(|it| !stays(it)).map(|it| WireguardPeerParsed::remove(it));
    let differing = wanted.iter().filter(|(public, (_, ranges))| {
        !stays(public) || found.get(public).is_none_or(|it| allowed(it) != *ranges)
    });
    let set = differing.map(|(public, (peer, ranges))| entry(public, peer, ranges));
    let peers = Vec::from_iter(gone.chain(set));
    if !peers.is_empty() || change.listen_port.is_some() || change.private_key.is_some() {
        change.peers = Some(peers);
        kernel.set(change).await.with_context(failed)?;
    }
    let is_silent =
        |public: &String| found.get(public).is_none_or(|it| it.last_handshake.is_none());
    let silent = wanted.iter().filter(|(public, _)| is_silent(public));
    Ok(silent.map(|(_, (peer, _))| peer.name.as_str()).collect())
}

fn allowed(peer: &WireguardPeerParsed) -> BTreeSet<IpNet> {
    let all = peer.allowed_ips.iter().flatten();
    all.filter_map(|it| IpNet::new(it.ip_addr, it.prefix_length).ok()).collect()
}

fn entry(public: &str, peer: &Peer, ranges: &BTreeSet<IpNet>) -> WireguardPeerParsed {
    let range = |it: &IpNet| WireguardIpAddress {
        prefix_length: it.prefix_len(),
        ip_addr: it.network(),
        flags: None,
    };
    let mut entry = WireguardPeerParsed::default();
    entry.public_key = Some(public.to_owned());
    entry.endpoint = Some((peer.address, port::WIREGUARD).into());
    entry.persistent_keepalive = Some(KEEPALIVE_SECONDS);
    entry.allowed_ips = Some(ranges.iter().map(range).collect());
    entry.flags = Some(vec![WireguardParsedPeerFlags::ReplaceAllowedIps]);
    entry
}

#[test]
fn a_key_reads_back_and_its_public_half_fits_a_label() {
    for _ in 0..50 {
        let key = PrivateKey::generate().unwrap();
        assert_eq!(PrivateKey::parse(key.expose()).unwrap().public, key.public);
        assert!(
            key.public.len() <= 63 && key.public.ends_with(|c: char| c.is_ascii_alphanumeric())
        );
        assert_eq!(from_label(&key.public).unwrap().len(), 44);
    }
    assert!(PrivateKey::parse("c2hvcnQ=").is_none() && from_label("kc2hvcnQ").is_none());
}
