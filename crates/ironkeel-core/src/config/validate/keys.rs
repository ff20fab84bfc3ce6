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
