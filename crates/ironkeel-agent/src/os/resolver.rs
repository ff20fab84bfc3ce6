//! The host's name servers and search domains, and those that CoreDNS's pods were given.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::Path;

use anyhow::Result;
use ironkeel_core::base::yaml;
use ironkeel_core::model::layout;
use serde_json::Value;

use super::{disk, kernel};

/// The kubelet leaves out the rest.
const MOST_SERVERS: usize = 3;
const FILES: [&str; 3] = [
    "/etc/resolv.conf",
    "/run/systemd/resolve/resolv.conf",
    "/run/NetworkManager/no-stub-resolv.conf",
];

/// A file in the format of `resolv.conf`.
#[derive(Default)]
pub struct Resolver {
    pub path: String,
    pub servers: Vec<IpAddr>,
    pub search: Vec<String>,
}

impl Resolver {
    fn read(path: &str) -> Self {
        Self { path: path.to_owned(), ..Self::parse(&kernel::read(path)) }
    }

    fn parse(text: &str) -> Self {
        let mut found = Self::default();
        for mut words in text.lines().map(str::split_whitespace) {
            match words.next() {
                Some("nameserver") => {
                    found.servers.extend(words.next().and_then(|it| it.parse::<IpAddr>().ok()))
                }
                Some("search") => {
                    let domains = words.map(|it| it.trim_end_matches('.').to_owned());
                    found.search = domains.filter(|it| !it.is_empty()).collect();
                }
                _ => {}
            }
        }
        found
    }

    /// In a pod, a server on loopback is the pod itself, and CoreDNS would forward in a circle.
    fn suits_pods(&self) -> bool {
        !self.servers.is_empty() && !self.servers.iter().any(IpAddr::is_loopback)
    }

    fn given_to_pods(&self) -> BTreeSet<IpAddr> {
        let mut given = BTreeSet::new();
        for server in &self.servers {
            given.extend((given.len() < MOST_SERVERS).then_some(*server));
        }
        given
    }
}

/// The first of the usual files that names servers which pods can reach.
pub fn host_file() -> Result<Option<String>> {
    for path in FILES {
        if disk::read(path)?.is_some_and(|text| Resolver::parse(&text).suits_pods()) {
            return Ok(Some(path.to_owned()));
        }
    }
    Ok(None)
}

/// That of the host's own programs.
pub fn for_host() -> Resolver {
    Resolver::read(FILES[0])
}

/// The one that the kubelet gives to pods, or will.
pub fn for_pods() -> Result<Resolver> {
    let config = disk::read(layout::KUBELET_CONFIG)?
        .and_then(|text| yaml::parse::<Value>(&text).ok()?.pop());
    let path = match config.as_ref().and_then(|config| config["resolvConf"].as_str()) {
        Some(path) => Some(path.to_owned()),
        None => host_file()?,
    };
    Ok(path.map(|path| Resolver::read(&path)).unwrap_or_default())
}

/// Why the file that the kubelet was given no longer suits pods.
pub fn loss(given: &Resolver) -> Option<String> {
    if given.path.is_empty() || given.suits_pods() {
        return None;
    }
    let path = Path::new(&given.path);
    let state = match (path.read_link(), given.servers.iter().find(|it| it.is_loopback())) {
        (_, Some(server)) => format!("names {server}, which in a pod is the pod itself"),
        _ if path.exists() => "names no server".to_owned(),
        (Ok(target), _) => format!("is a link to {}, which is not there", target.display()),
        (Err(_), _) => "is not there".to_owned(),
    };
    Some(format!("{} {state}", given.path))
}

/// A pod keeps the name servers that its node had when it was made.
pub fn stale_dns_pods(host: &Resolver) -> Result<Vec<String>> {
    if !Path::new(layout::KUBELET_CONFIG).exists() {
        return Ok(Vec::new());
    }
    let written = |path: &str| Path::new(path).metadata().and_then(|it| it.modified()).ok();
    let changed = written(&host.path).max(written(layout::KUBELET_CONFIG));
    let stale = |process: &Path| {
        let pod = Resolver::read(process.join("root/etc/resolv.conf").to_str()?);
        // One that is younger than the change would get the same again.
        let differs = pod.given_to_pods() != host.given_to_pods() && written(&pod.path)? < changed?;
        (differs && host.suits_pods()).then(|| kernel::read(process.join("root/etc/hostname")))
    };
    let processes = disk::children("/proc")?;
    let named = processes.iter().filter(|process| kernel::read(process.join("comm")) == "coredns");
    Ok(named.filter_map(|process| stale(process)).collect())
}

#[test]
fn a_stub_resolver_does_not_suit_pods() {
    let site =
        Resolver::parse("search old.test\nsearch a.test. .\nnameserver 203.0.113.53 # site\n");
    assert!(site.suits_pods() && site.search == ["a.test"]);
    assert!(!Resolver::parse("nameserver 127.0.0.53\nnameserver 203.0.113.53\n").suits_pods());
    assert!(!Resolver::parse("# nameserver 203.0.113.53\n").suits_pods());
}
