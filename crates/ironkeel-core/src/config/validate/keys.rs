//! CAs and certificates of the user's own. Their files are read elsewhere.

use std::collections::BTreeMap;

use super::nodes::required_secret;
use crate::config::report::Report;
use crate::config::types;
use crate::model::cert::{Authority, San};
use crate::model::{KeyFiles, PublicCertificate, values};

pub fn files(
    path: &str,
    cert: &Option<String>,
    key: &types::Secret,
    report: &mut Report,
) -> Option<KeyFiles> {
    if !report.has(path) {
        return None;
    }
    let cert = report.required(&format!("{path}.cert"), cert, "tls.crt", values::local_path);
    let key = required_secret(&format!("{path}.key"), key, "{file: tls.key}", report);
    Some(KeyFiles { cert: cert?, key: key? })
}

pub fn authorities(pki: &types::Pki, report: &mut Report) -> BTreeMap<Authority, KeyFiles> {
    let written =
        Authority::ALL.into_iter().zip([&pki.cluster_ca, &pki.etcd_ca, &pki.front_proxy_ca]);
    written
        .filter_map(|(ca, own)| Some((ca, files(ca.config_key(), &own.cert, &own.key, report)?)))
        .collect()
}

pub fn certificate(
    written: &types::Certificate,
    endpoint: Option<&(San, u16)>,
    report: &mut Report,
) -> Option<PublicCertificate> {
    const PATH: &str = "api.certificate";
    let ca = report.optional("api.certificate.ca", &written.ca, values::local_path);
    let files = files(PATH, &written.cert, &written.key, report)?;
    match endpoint {
        Some((San::Dns(name), _))
            if !name.starts_with("kubernetes.default")
                && !["kubernetes", "localhost"].contains(&name.as_str()) =>
        {
            Some(PublicCertificate { name: name.clone(), files, ca })
        }
        _ => {
            report.key_error(
                PATH,
                "a certificate of your own needs a public name in `api.endpoint`",
                "set that to a DNS name: the API server picks a certificate by the name that a client asks for",
            );
            None
        }
    }
}

/// Its type and its data alone, so that no option gets into `authorized_keys`.
pub fn public_ssh_key(text: &str) -> values::Parsed<String> {
    let made_of = |word: &str, more: &str| {
        word.chars().all(|it| it.is_ascii_alphanumeric() || more.contains(it))
    };
    let is_type = |word: &str| {
        ["ssh-", "ecdsa-", "sk-"].iter().any(|it| word.starts_with(it)) && made_of(word, "-@.")
    };
    match Vec::from_iter(text.split_whitespace())[..] {
        _ if text.contains("PRIVATE KEY") => values::wrong(
            "this is a private key".to_owned(),
            values::Hint::inline_secret("write the line of its `.pub` file"),
        ),
        [kind, data, ..]
            if is_type(kind)
                && data.len() >= 64
                && data.starts_with("AAAA")
                && made_of(data, "+/=") =>
        {
            Ok(format!("{kind} {data}"))
        }
        _ => values::wrong(
            "this is not one public SSH key".to_owned(),
            "paste the line of its `.pub` file, which begins with a type such as ssh-ed25519",
        ),
    }
}
