//! The ways out of the cluster: a proxy with its exceptions, and registries.

use std::collections::BTreeSet;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use super::artifact::Arch;
use super::boot::Login;
use super::{Cluster, Node};
use crate::base::secret::Secret;

/// The HTTP proxy through which nodes reach the outside.
#[derive(Clone, Debug, PartialEq)]
pub struct Proxy {
    pub http: Option<String>,
    pub https: String,
    pub no_proxy: Vec<String>,
    pub login: Option<Login>,
}

impl Proxy {
    /// Each variable with its URL.
    pub fn variables(&self) -> impl Iterator<Item = (&'static str, &String)> {
        self.http.iter().map(|url| ("HTTP_PROXY", url)).chain([("HTTPS_PROXY", &self.https)])
    }

    /// Its variables with the login in them, as a file for systemd.
    pub fn with_login(&self, user: &str, password: &Secret) -> Secret {
        let escaped = |text: &str| -> String {
            text.bytes()
                .map(|byte| {
                    if byte.is_ascii_alphanumeric() {
                        char::from(byte).to_string()
                    } else {
                        format!("%{byte:02X}")
                    }
                })
                .collect()
        };
        let login = format!("://{}:{}@", escaped(user), escaped(password.expose()));
        Secret::new(
            self.variables()
                .map(|(name, url)| format!("{name}={}\n", url.replacen("://", &login, 1)))
                .collect::<String>(),
        )
    }

    /// The value of `NO_PROXY` on `node`. Its network stands for the nodes in it, so that most new
    /// nodes change nothing on the others. Only a program that `calls_nodes` is told of the rest.
    /// `networks` are the host's addresses, each with its prefix length.
    pub fn exceptions(
        &self,
        cluster: &Cluster,
        node: &Node,
        networks: &[IpNet],
        calls_nodes: bool,
    ) -> Vec<String> {
        let mut all = ["localhost", ".svc"].map(str::to_owned).to_vec();
        all.push(format!(".{}", cluster.network.dns_domain));
        let loopback = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
        all.extend(loopback.iter().map(IpAddr::to_string));
        let ranges = cluster.network.stacks().flat_map(|it| [it.pod_subnet, it.service_subnet]);
        let network_of = |address| networks.iter().find(|network| network.addr() == address);
        let own = node.addresses().filter_map(network_of).map(IpNet::trunc);
        all.extend(ranges.chain(own).map(|range| range.to_string()));
        all.extend(self.no_proxy.iter().cloned());
        let nodes = cluster.nodes.iter().filter(|_| calls_nodes).flat_map(Node::addresses);
        let hosts = cluster.api.vip.into_iter().chain(nodes).map(|address| address.to_string());
        let hosts = hosts.chain(cluster.api.endpoint.iter().map(|(host, _)| host.to_string()));
        let uncovered = Vec::from_iter(hosts.filter(|host| !is_excepted(host, &all)));
        [all, uncovered].concat()
    }

    /// The variable and the proxy that a request for `url` goes through, if any.
    pub fn route(&self, url: &str, exceptions: &[String]) -> Option<(&'static str, &String)> {
        let wanted = if url.starts_with("https:") { "HTTPS_PROXY" } else { "HTTP_PROXY" };
        self.variables().find(|(name, _)| *name == wanted && !is_excepted(host_of(url), exceptions))
    }
}

/// Without its port and brackets.
pub fn host_of(url: &str) -> &str {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    let authority = rest.split('/').next().unwrap_or(rest);
    match authority.strip_prefix('[') {
        Some(inner) => inner.split(']').next().unwrap_or(inner),
        None => authority.split(':').next().unwrap_or(authority),
    }
}

/// As Go's programs read `NO_PROXY`: a name covers those below it, and with a leading dot only those.
fn is_excepted(host: &str, exceptions: &[String]) -> bool {
    exceptions.iter().any(|exception| match (exception.parse::<IpNet>(), host.parse::<IpAddr>()) {
        (Ok(range), Ok(address)) => range.contains(&address),
        (_, Ok(address)) => exception.parse() == Ok(address),
        _ => {
            host == exception || host.ends_with(&format!(".{}", exception.trim_start_matches('.')))
        }
    })
}

pub const DOCKER_HUB: &str = "docker.io";

/// An image registry, with its mirrors, CA and login.
#[derive(Clone, Debug, PartialEq)]
pub struct Registry {
    pub host: String,
    pub mirrors: Vec<String>,
    pub ca: Option<String>,
    pub login: Option<Login>,
}

impl Registry {
    /// One that the file says nothing of.
    pub fn plain(host: &str) -> Self {
        Self { host: host.to_owned(), mirrors: Vec::new(), ca: None, login: None }
    }

    /// The roots of the API at which its images are sought, in order. The runtime shows the login to
    /// each of them, so one that is for mirrors rules out the registry itself.
    pub fn sources(&self) -> Vec<String> {
        let host = if self.host == DOCKER_HUB { "registry-1.docker.io" } else { &self.host };
        let itself =
            (self.mirrors.is_empty() || self.login.is_none()).then(|| format!("https://{host}"));
        let root = |url: String| if format!("{url}/").contains("/v2/") { url } else { url + "/v2" };
        self.mirrors.iter().cloned().chain(itself).map(root).collect()
    }
}

/// An image, or a chart in a registry.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ImageReference {
    pub host: String,
    pub repository: String,
    pub tag: Option<String>,
    pub digest: Option<String>,
}

impl ImageReference {
    /// With the defaults that a runtime fills in.
    pub fn parse(text: &str) -> Option<Self> {
        let (rest, digest) =
            text.split_once('@').map_or((text, None), |(rest, it)| (rest, Some(it)));
        let (name, tag) = match rest.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')) {
            Some((name, tag)) => (name, Some(tag)),
            None => (rest, digest.is_none().then_some("latest")),
        };
        let (host, repository) = name
            .split_once('/')
            .filter(|(first, _)| first.contains(['.', ':']) || *first == "localhost")
            .unwrap_or((DOCKER_HUB, name));
        let is_word = |word: &str| {
            word.starts_with(|c: char| c.is_ascii_alphanumeric())
                && word.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        };
        let is_digest = |it: &str| {
            it.strip_prefix("sha256:").is_some_and(|hex| hex.len() == 64 && is_word(hex))
        };
        let is_sound = repository.split('/').chain(tag).all(is_word)
            && super::values::registry(host).is_ok()
            && digest.is_none_or(is_digest);
        let library = if host == DOCKER_HUB && !repository.contains('/') { "library/" } else { "" };
        is_sound.then(|| Self {
            host: host.to_owned(),
            repository: format!("{library}{repository}"),
            tag: tag.map(str::to_owned),
            digest: digest.map(str::to_owned),
        })
    }

    /// What a registry is asked for.
    pub fn version(&self) -> &str {
        self.digest.as_deref().or(self.tag.as_deref()).unwrap_or_default()
    }
}

/// As a runtime looks it up: a digest takes the tag's place.
impl fmt::Display for ImageReference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mark = if self.digest.is_some() { '@' } else { ':' };
        write!(f, "{}/{}{mark}{}", self.host, self.repository, self.version())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Bundle {
    pub images: Vec<ImageReference>,
    pub architectures: BTreeSet<Arch>,
}

/// How nodes reach what is outside the cluster.
#[derive(Clone, Debug, PartialEq)]
pub struct Outbound {
    pub proxy: Option<Proxy>,
    pub registries: Vec<Registry>,
    /// Paths of PEM files, as written.
    pub trusted_cas: Vec<String>,
}

#[test]
fn a_reference_gets_the_defaults_of_a_runtime() {
    let digest = format!("sha256:{}", "a".repeat(64));
    let full = |text: &str| ImageReference::parse(text).map(|it| it.to_string());
    for (short, long) in [
        ("nginx", "docker.io/library/nginx:latest".to_owned()),
        ("team/app:1.2", "docker.io/team/app:1.2".to_owned()),
        ("[2001:db8::1]:5000/app", "[2001:db8::1]:5000/app:latest".to_owned()),
        (&format!("r.test:5000/a/b:1@{digest}"), format!("r.test:5000/a/b@{digest}")),
    ] {
        assert_eq!(full(short), Some(long));
    }
    assert_eq!(
        ["", "a b", "r.test/../x", "x@sha256:1", "https://r.test/x"].map(full),
        [const { None }; 5]
    );
}

#[test]
fn an_exception_covers_what_it_does_for_go() {
    let exceptions = ["corp.test", ".svc", "203.0.113.0/24", "::1"].map(str::to_owned);
    let excepted = |url| is_excepted(host_of(url), &exceptions);
    assert_eq!(
        ["https://corp.test", "https://a.corp.test:5/x", "http://203.0.113.9:80", "http://[::1]:1"]
            .map(excepted),
        [true; 4]
    );
    assert_eq!(
        ["https://notcorp.test", "https://svc", "http://203.0.114.9"].map(excepted),
        [false; 3]
    );
}
