//! How each machine's power is switched.

use super::nodes::required_secret;
use crate::config::machines;
use crate::config::report::Report;
use crate::model::boot::{Bmc, Endpoint, Ipmi, Login, Ovh};
use crate::model::values::{self, Parsed, wrong};

const HETZNER: &str = "https://robot-ws.your-server.de";
const OVH: [(&str, &str); 3] = [
    ("ovh-eu", "https://eu.api.ovh.com/1.0"),
    ("ovh-ca", "https://ca.api.ovh.com/1.0"),
    ("ovh-us", "https://api.us.ovhcloud.com/1.0"),
];

/// Keys that only some kinds of BMC have.
const ONLY_FOR: [(&str, &[&str]); 6] = [
    ("cipherSuite", &["ipmi"]),
    ("privilege", &["ipmi"]),
    ("endpoint", &["hetzner", "ovh"]),
    ("applicationKey", &["ovh"]),
    ("applicationSecret", &["ovh"]),
    ("consumerKey", &["ovh"]),
];

pub fn bmc(path: &str, written: &machines::Bmc, report: &mut Report) -> Option<Bmc> {
    if !report.is_written(path) || report.was_dropped(path) {
        return None;
    }
    let key = |key: &str| format!("{path}.{key}");
    let kinds = [
        ("redfish", written.redfish.is_some()),
        ("ipmi", written.ipmi.is_some()),
        ("command", !written.command.is_empty()),
        ("hetzner", written.hetzner.is_some() || report.was_dropped(&key("hetzner"))),
        ("ovh", written.ovh.is_some()),
    ];
    let [(kind, _)] = Vec::from_iter(kinds.into_iter().filter(|it| it.1))[..] else {
        let message =
            "a BMC takes exactly one of `redfish`, `ipmi`, `command`, `hetzner` and `ovh`";
        report.error(path, message, "keep or add one");
        return None;
    };
    for (name, kinds) in ONLY_FOR {
        if report.is_written(&key(name)) && !kinds.contains(&kind) {
            report.key_error(
                &key(name),
                format!("`{name}` means nothing for `{kind}`"),
                "remove it",
            );
        }
    }
    let fingerprint = report.optional(&key("fingerprint"), &written.fingerprint, values::sha256);
    let endpoint = |url| Endpoint { url, fingerprint };
    let login = |report: &mut Report| {
        let user = report.required(&key("user"), &written.user, "admin", values::filled);
        let password =
            required_secret(&key("password"), &written.password, "{env: BMC_PASSWORD}", report);
        Some(Login { user: user?, password: password? })
    };
    match (kind, &written.command[..]) {
        ("redfish", _) => {
            let url = report.optional(&key("redfish"), &written.redfish, https);
            Some(Bmc::Redfish { login: login(report)?, endpoint: endpoint(url?) })
        }
        ("ipmi", _) => {
            let place = report.optional(&key("ipmi"), &written.ipmi, ipmi);
            let (login, (host, port)) = (login(report)?, place?);
            let machines::Bmc { legacy_boot, cipher_suite, privilege, .. } = *written;
            Some(Bmc::Ipmi(Ipmi { host, port, legacy_boot, cipher_suite, privilege, login }))
        }
        ("hetzner", _) => {
            let url = report.optional(&key("endpoint"), &written.endpoint, https);
            let endpoint = endpoint(url.unwrap_or(HETZNER.to_owned()));
            Some(Bmc::Hetzner { login: login(report)?, server: written.hetzner?, endpoint })
        }
        ("ovh", _) => {
            let url = report.optional(&key("endpoint"), &written.endpoint, ovh_endpoint);
            let server = report.optional(&key("ovh"), &written.ovh, service_name);
            let application_key = report.required(
                &key("applicationKey"),
                &written.application_key,
                "KEY",
                values::filled,
            );
            let mut secret =
                |name, written, example| required_secret(&key(name), written, example, report);
            let application_secret = secret(
                "applicationSecret",
                &written.application_secret,
                "{env: OVH_APPLICATION_SECRET}",
            );
            let consumer_key =
                secret("consumerKey", &written.consumer_key, "{env: OVH_CONSUMER_KEY}");
            Some(Bmc::Ovh(Ovh {
                server: server?,
                endpoint: endpoint(url.unwrap_or(OVH[0].1.to_owned())),
                application_key: application_key?,
                application_secret: application_secret?,
                consumer_key: consumer_key?,
            }))
        }
        (_, [program]) if program.contains(' ') => {
            let hint = "write a list, as in [./pdu, outlet7]";
            report.error(&key("command"), "no shell splits this into words", hint);
            None
        }
        _ => Some(Bmc::Command(written.command.clone())),
    }
}

fn https(text: &str) -> Parsed<String> {
    match values::url(text)? {
        url if url.starts_with("https://") => Ok(url),
        _ => wrong("over http, the password would travel in the clear".to_owned(), "use https"),
    }
}

fn ovh_endpoint(text: &str) -> Parsed<String> {
    match OVH.iter().find(|(name, _)| *name == text) {
        Some((_, url)) => Ok((*url).to_owned()),
        None if text.contains("://") => https(text),
        None => wrong(
            format!("`{text}` is not a region of the API"),
            "choose from ovh-eu, ovh-ca, ovh-us",
        ),
    }
}

/// It goes into the path of a URL.
fn service_name(text: &str) -> Parsed<String> {
    let is_word = |word: &str| {
        !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    };
    if text.split('.').all(is_word) {
        return Ok(text.to_owned());
    }
    wrong(format!("`{text}` is not a service name"), "write it as in ns1234.ip-203-0-113.eu")
}

fn ipmi(text: &str) -> Parsed<(String, u16)> {
    match values::endpoint(text, 623) {
        Ok((host, port)) if !text.contains("//") => Ok((host.url_host(), port)),
        _ => wrong(format!("`{text}` is not the address of a BMC"), "write a host, or host:port"),
    }
}

/// A command may serve every node, since it is told which one is meant.
pub fn is_same(one: &Bmc, other: &Bmc) -> bool {
    match (one, other) {
        (Bmc::Redfish { endpoint, .. }, Bmc::Redfish { endpoint: its, .. }) => {
            endpoint.url == its.url
        }
        (Bmc::Ipmi(one), Bmc::Ipmi(other)) => (&one.host, one.port) == (&other.host, other.port),
        (Bmc::Hetzner { server, .. }, Bmc::Hetzner { server: its, .. }) => server == its,
        (Bmc::Ovh(one), Bmc::Ovh(other)) => one.server == other.server,
        _ => false,
    }
}
