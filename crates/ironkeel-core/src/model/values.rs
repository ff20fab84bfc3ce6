//! Parsers for single values. Each failure says what is wrong and what to write instead.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;

use super::cert::San;
use super::outbound::ImageReference;
use super::{Mirror, Taint};
use crate::base::version::{KUBERNETES_MINORS, Version};

/// A message and a hint.
pub type Parsed<T> = Result<T, (String, Hint)>;

/// What to write instead of a wrong value.
#[derive(Clone, Debug, PartialEq)]
pub struct Hint {
    pub text: String,
    /// The value is a secret, so its line of the file must not be shown.
    pub is_secret: bool,
}

impl Hint {
    pub fn inline_secret(instead: &str) -> Self {
        Self { text: format!("secrets are never inline: {instead}"), is_secret: true }
    }
}

impl<T: AsRef<str>> From<T> for Hint {
    fn from(text: T) -> Self {
        Self { text: text.as_ref().to_owned(), is_secret: false }
    }
}

pub fn wrong<T>(message: String, hint: impl Into<Hint>) -> Parsed<T> {
    Err((message, hint.into()))
}

pub fn version(text: &str, oldest: Version) -> Parsed<Version> {
    match text.parse::<Version>() {
        Ok(version) if version < oldest => {
            wrong(format!("{version} is too old"), format!("use {oldest} or later"))
        }
        Ok(version) => Ok(version),
        Err(message) => match format!("{text}.0").parse::<Version>() {
            Ok(padded) => wrong(message, format!("add the patch number, as in {padded}")),
            Err(_) => wrong(message, format!("write three numbers, as in {oldest}")),
        },
    }
}

pub fn kubernetes_version(text: &str) -> Parsed<Version> {
    let (first, last) = KUBERNETES_MINORS.into_inner();
    let supported = format!("this Ironkeel installs 1.{first} to 1.{last}");
    match text.parse::<Version>() {
        Ok(version) if version.major == 1 && KUBERNETES_MINORS.contains(&version.minor) => {
            Ok(version)
        }
        Ok(version) => wrong(format!("Kubernetes {version} is not supported"), supported),
        Err(message) => wrong(message, format!("write three numbers, as in 1.34.3; {supported}")),
    }
}

fn is_dns_name(text: &str) -> bool {
    let label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
            && !label.starts_with('-')
            && !label.ends_with('-')
    };
    // All digits and dots is a mistyped address, not a name.
    let numeric = text.contains('.') && text.bytes().all(|b| b.is_ascii_digit() || b == b'.');
    text.len() <= 253 && text.split('.').all(label) && !numeric
}

/// The name of a cluster, node or domain. It must also fit a label's value and a common name.
pub fn name(text: &str) -> Parsed<String> {
    let mended = text.to_lowercase().replace(['_', ' '], "-").trim_matches(['.', '-']).to_owned();
    if text.len() > 63 {
        wrong(format!("`{text}` is too long"), "use at most 63 characters")
    } else if is_dns_name(text) {
        Ok(text.to_owned())
    } else if is_dns_name(&mended) {
        wrong(format!("`{text}` is not a lower-case DNS name"), format!("write `{mended}`"))
    } else {
        wrong(format!("`{text}` is not a DNS name"), "use lower-case letters, digits, `-` and `.`")
    }
}

/// Whether no host can be reached at it.
fn is_special(address: IpAddr) -> bool {
    address.is_loopback()
        || address.is_unspecified()
        || address.is_multicast()
        || match address {
            IpAddr::V4(v4) => v4.is_broadcast() || v4.is_link_local(),
            IpAddr::V6(v6) => v6.is_unicast_link_local() || v6.to_ipv4_mapped().is_some(),
        }
}

/// For the boot server and first-boot configs.
pub fn ipv4(text: &str) -> Parsed<IpAddr> {
    match address(text)? {
        IpAddr::V6(_) => wrong(
            format!("`{text}` is IPv6, and an OS is installed over IPv4"),
            "use an IPv4 address",
        ),
        address => Ok(address),
    }
}

/// A range, or one address.
pub fn callers(text: &str) -> Parsed<IpNet> {
    match (text.parse::<IpAddr>(), text.parse::<IpNet>()) {
        (Ok(address), _) => Ok(address.into()),
        (_, Ok(range)) => Ok(range.trunc()),
        _ => wrong(
            format!("`{text}` is neither an address nor a CIDR"),
            "write it as in 203.0.113.0/24",
        ),
    }
}

pub fn name_server(text: &str) -> Parsed<SocketAddr> {
    match text.parse().or(text.parse().map(|address| SocketAddr::new(address, 53))) {
        Ok(server) if is_special(server.ip()) => wrong(
            format!("no pod can reach a DNS server at {text}"),
            "use an address on the site's network",
        ),
        Ok(server) => Ok(server),
        Err(_) => wrong(
            format!("`{text}` is not a DNS server's address"),
            "write an IP address, or ADDRESS:PORT",
        ),
    }
}

/// A host, with its port if it has one.
pub fn registry(text: &str) -> Parsed<String> {
    match endpoint(text, 443).is_ok()
        || text
            .strip_prefix('[')
            .and_then(|it| it.strip_suffix(']'))
            .is_some_and(|it| it.parse::<std::net::Ipv6Addr>().is_ok())
    {
        true if !text.contains('/') => Ok(text.to_ascii_lowercase()),
        _ => wrong(
            format!("`{text}` is not a registry's host"),
            "write it as images name it, with no scheme or path; a URL goes in `mirrors`",
        ),
    }
}

pub fn image(text: &str) -> Parsed<ImageReference> {
    ImageReference::parse(text).map_or_else(
        || {
            wrong(
                format!("`{text}` is not an image's name"),
                "write it as in registry.example.test/app:1.2",
            )
        },
        Ok,
    )
}

/// A name for a namespace or an add-on.
pub fn label(text: &str) -> Parsed<String> {
    match name(text)? {
        name if name.contains('.') => {
            wrong(format!("`{text}` has a dot"), "use lower-case letters, digits and `-`")
        }
        name => Ok(name),
    }
}

/// A full path on a node, of characters that no unit file or shell reads as anything else.
pub fn node_path(text: &str) -> Parsed<String> {
    let path = text.trim_end_matches('/');
    let is_plain = |part: &str| {
        !["", ".", ".."].contains(&part)
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-@+".contains(c))
    };
    match path.strip_prefix('/') {
        Some(rest) if rest.split('/').all(is_plain) => Ok(path.to_owned()),
        _ => wrong(
            format!("`{text}` cannot be a path on the nodes"),
            "write a full path, of letters, digits and `._-@+`",
        ),
    }
}

/// A server's URL, of characters that no file that it goes into reads as anything else.
pub fn server(text: &str) -> Parsed<String> {
    let url = url(text)?;
    let (_, rest) = url.split_once("://").unwrap_or_default();
    let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
    if registry(host).is_ok()
        && path.chars().all(|c| c.is_ascii_alphanumeric() || "/._-~".contains(c))
    {
        return Ok(url);
    }
    wrong(
        format!("`{text}` is not a server's URL"),
        "write a scheme, a host, and at most a port and a plain path",
    )
}

pub fn address(text: &str) -> Parsed<IpAddr> {
    match (text.parse(), text.parse::<IpNet>()) {
        (Ok(address), _) if is_special(address) => wrong(
            format!("other machines cannot reach a host at {text}"),
            "use an address on the nodes' network",
        ),
        (Ok(address), _) => Ok(address),
        (_, Ok(net)) => {
            wrong(format!("`{text}` is a CIDR, not an address"), format!("write {}", net.addr()))
        }
        _ if is_dns_name(text) => wrong(
            format!("`{text}` is a name, not an IP address"),
            "write the address; a name to connect to goes in `ssh.host`, one for the API in `api.endpoint`",
        ),
        _ => wrong(
            format!("`{text}` is not an IP address"),
            "write four numbers up to 255 without leading zeros, as in 203.0.113.11",
        ),
    }
}

/// In any usual spelling. The result is in lower case, with colons.
pub fn mac(text: &str) -> Parsed<String> {
    let groups: Vec<&str> = text.trim().split([':', '-', '.', ' ']).collect();
    let width = 12 / groups.len();
    // Some systems leave out the leading zero of a byte.
    let digits: String =
        groups
            .iter()
            .map(|group| {
                if width == 2 && group.len() == 1 {
                    format!("0{group}")
                } else {
                    (*group).to_owned()
                }
            })
            .collect();
    let is_even = groups.iter().all(|group| group.len() == width || width == 2);
    match hex::decode(digits).ok().filter(|bytes| bytes.len() == 6 && is_even) {
        Some(bytes) if bytes[0] & 1 == 1 || bytes == [0; 6] => wrong(
            format!("no interface can have the MAC address {text}, which is multicast or zero"),
            "copy it from `ip link` on the machine",
        ),
        Some(bytes) => Ok(Vec::from_iter(bytes.iter().map(|byte| format!("{byte:02x}"))).join(":")),
        None => wrong(
            format!("`{text}` is not a MAC address"),
            "write six bytes, as in 02:00:5e:00:53:01; in a spreadsheet, as text",
        ),
    }
}

pub fn subnet(text: &str) -> Parsed<IpNet> {
    // `IpNet` takes leading zeros, which other programs read as octal.
    match text.parse::<IpNet>().ok().filter(|net| net.addr().is_ipv6() || net.to_string() == text) {
        Some(net) if net.trunc() != net => wrong(
            format!("`{text}` is an address inside a CIDR, not the CIDR"),
            format!("did you mean {}?", net.trunc()),
        ),
        Some(net)
            if is_special(net.addr())
                || matches!(net.addr(), IpAddr::V4(v4) if v4.octets()[0] == 0) =>
        {
            wrong(
                format!("{net} is reserved, and cannot be routed"),
                "use a private CIDR, as in 10.244.0.0/16",
            )
        }
        Some(net) => Ok(net),
        None => wrong(format!("`{text}` is not a CIDR"), "write it as in 10.244.0.0/16"),
    }
}

pub fn san(text: &str) -> Parsed<San> {
    let lower = text.to_ascii_lowercase();
    match text.parse() {
        Ok(address) => Ok(San::Ip(address)),
        Err(_) if is_dns_name(lower.strip_prefix("*.").unwrap_or(&lower)) => Ok(San::Dns(lower)),
        Err(_) => wrong(
            format!("`{text}` is neither a DNS name nor an IP address"),
            "leave out any scheme, port or path",
        ),
    }
}

/// `host`, `host:port`, or either as an https URL.
pub fn endpoint(text: &str, default_port: u16) -> Parsed<(San, u16)> {
    let url = text.strip_prefix("https://");
    let rest = url.unwrap_or(text).trim_end_matches('/');
    let parsed = match (rest.parse::<SocketAddr>(), san(rest), rest.rsplit_once(':')) {
        (Ok(socket), ..) => Some((San::Ip(socket.ip()), socket.port())),
        (_, Ok(host), _) => Some((host, if url.is_some() { 443 } else { default_port })),
        (_, _, Some((host, port))) => san(host).ok().zip(port.parse().ok()),
        _ => None,
    };
    match parsed {
        Some((host, port)) if port != 0 && !rest.starts_with('*') => Ok((host, port)),
        _ => wrong(
            format!("`{text}` is not an endpoint"),
            "write a host, or host:port; the API speaks only https",
        ),
    }
}

/// In seconds.
pub fn duration(text: &str) -> Parsed<i64> {
    let units = [('s', 1), ('m', 60), ('h', 3600), ('d', 86_400)];
    let read = |(suffix, scale): (char, i64)| {
        Some(i64::from(text.strip_suffix(suffix)?.parse::<u32>().ok()?) * scale)
    };
    match units.into_iter().find_map(read) {
        Some(seconds) if seconds > 0 => Ok(seconds),
        _ => wrong(
            format!("`{text}` is not a duration"),
            "write a whole number above 0 and one of s, m, h, d, as in 90m",
        ),
    }
}

pub fn mirror(text: &str) -> Parsed<Mirror> {
    match text.split_once("://") {
        Some(("http" | "https", rest))
            if rest.split('/').next().is_some_and(|host| host.contains('@')) =>
        {
            wrong(
                "the mirror's URL holds credentials".to_owned(),
                Hint::inline_secret("use a directory, or a mirror that needs none"),
            )
        }
        Some(("http" | "https", rest)) if !rest.is_empty() && !rest.contains(' ') => {
            Ok(Mirror::Url(text.trim_end_matches('/').to_owned()))
        }
        Some(("file", path)) if !path.is_empty() => Ok(Mirror::Folder(path.to_owned())),
        None if !text.is_empty() => Ok(Mirror::Folder(text.to_owned())),
        _ => {
            wrong(format!("`{text}` is not a mirror"), "write an http or https URL, or a directory")
        }
    }
}

/// A host, user or jump host. `ssh` would read a leading dash as an option.
pub fn ssh_word(text: &str) -> Parsed<String> {
    let allowed = |c: char| c.is_alphanumeric() || "._-@:[]%,\\".contains(c);
    if text.is_empty() || text.starts_with('-') || !text.chars().all(allowed) {
        return wrong(
            format!("`{text}` is not an SSH host or user"),
            "write it with no options and no spaces",
        );
    }
    Ok(text.to_owned())
}

pub fn ssh_host(text: &str) -> Parsed<String> {
    match text.split_once(':') {
        // More than one colon is an IPv6 address.
        Some((host, port)) if port.parse::<u16>().is_ok() => wrong(
            format!("`{text}` holds a port"),
            format!("write `host: {host}` and `port: {port}`"),
        ),
        _ => ssh_word(text),
    }
}

/// An account that Ironkeel makes or logs in to.
pub fn account(text: &str) -> Parsed<String> {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "_-".contains(c);
    if text.len() <= 32
        && text.starts_with(|c: char| c.is_ascii_lowercase())
        && text.chars().all(allowed)
    {
        return Ok(text.to_owned());
    }
    wrong(
        format!("`{text}` cannot be the name of an account"),
        "use lower-case letters, digits, `_` and `-`",
    )
}

/// With or without colons. The result is in lower case, without them.
pub fn sha256(text: &str) -> Parsed<String> {
    let digits = text.to_ascii_lowercase().replace("sha256:", "").replace(':', "");
    match hex::decode(&digits) {
        Ok(bytes) if bytes.len() == 32 => Ok(digits),
        _ => wrong(format!("`{text}` is not a SHA-256 digest"), "write its 64 hexadecimal digits"),
    }
}

pub fn url(text: &str) -> Parsed<String> {
    match mirror(text) {
        Ok(Mirror::Url(url)) => Ok(url),
        Err((_, hint)) if hint.is_secret => {
            wrong("this URL holds credentials".to_owned(), Hint::inline_secret("take them out"))
        }
        _ => wrong(format!("`{text}` is not a URL"), "begin it with https://"),
    }
}

/// A file or folder on the operator's machine.
pub fn local_path(text: &str) -> Parsed<String> {
    let is_scheme =
        |it: &str| !it.is_empty() && it.chars().all(|c| c.is_ascii_alphanumeric() || c == '+');
    if text.trim().split_once("://").is_some_and(|(scheme, _)| is_scheme(scheme)) {
        // It is not quoted, since it may hold a login.
        let message = "this is a URL, where a file on your machine is meant".to_owned();
        return wrong(message, "download it, keep it beside cluster.yaml, and write its path");
    }
    filled(text)
}

/// A name or a variable. An empty one is what an unset variable leaves in a generated file.
pub fn filled(text: &str) -> Parsed<String> {
    if text.trim().is_empty() {
        return wrong("this value is empty".to_owned(), "fill it in, or remove it");
    }
    Ok(text.to_owned())
}

fn is_label_word(text: &str) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(edge)
        && text.ends_with(edge)
        && text.chars().all(|c| edge(c) || "-_.".contains(c))
}

const LABEL_HINT: &str =
    "use up to 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end";

pub fn label_key(text: &str) -> Parsed<String> {
    let valid = text
        .split_once('/')
        .map_or(is_label_word(text), |(prefix, name)| is_dns_name(prefix) && is_label_word(name));
    if ["kubernetes.io/hostname", "kubernetes.io/os", "kubernetes.io/arch"].contains(&text) {
        wrong(format!("the kubelet sets `{text}`"), "remove it")
    } else if valid {
        Ok(text.to_owned())
    } else {
        wrong(
            format!("`{text}` is not a valid key"),
            format!("{LABEL_HINT}, after an optional `domain/`"),
        )
    }
}

pub fn label_value(text: &str) -> Parsed<String> {
    if text.is_empty() || is_label_word(text) {
        return Ok(text.to_owned());
    }
    wrong(format!("`{text}` is not a valid value"), LABEL_HINT)
}

pub fn taint(text: &str) -> Parsed<Taint> {
    let Some((pair, effect @ ("NoSchedule" | "PreferNoSchedule" | "NoExecute"))) =
        text.rsplit_once(':')
    else {
        return wrong(
            format!("`{text}` is not a taint"),
            "write key=value:Effect, where Effect is NoSchedule, PreferNoSchedule or NoExecute",
        );
    };
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    Ok(Taint { key: label_key(key)?, value: label_value(value)?, effect: effect.to_owned() })
}
