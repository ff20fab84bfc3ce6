//! Reads what a certificate says.

use std::net::IpAddr;

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ironkeel_core::model::cert::{CertInfo, San, Subject, Usage};
use x509_parser::prelude::{GeneralName, ParsedExtension, X509Certificate};
use x509_parser::x509::AttributeTypeAndValue;

use crate::{Error, Result};

pub(crate) fn with_first<T>(pem: &str, read: impl FnOnce(&X509Certificate) -> T) -> Result<T> {
    let block = pem::parse(pem).map_err(|error| Error::Unreadable(error.to_string()))?;
    let (_, cert) = x509_parser::parse_x509_certificate(block.contents())
        .map_err(|error| Error::Unreadable(error.to_string()))?;
    Ok(read(&cert))
}

/// Of the first certificate in `pem`.
pub fn inspect(pem: &str) -> Result<CertInfo> {
    with_first(pem, |cert| {
        let text = |value: Option<&AttributeTypeAndValue>| Some(value?.as_str().ok()?.to_owned());
        let mut info = CertInfo {
            subject: Subject {
                common_name: text(cert.subject().iter_common_name().next()).unwrap_or_default(),
                organization: text(cert.subject().iter_organization().next()),
                ..Subject::default()
            },
            not_before: cert.validity().not_before.timestamp(),
            not_after: cert.validity().not_after.timestamp(),
            ..CertInfo::default()
        };
        for extension in cert.extensions() {
            match extension.parsed_extension() {
                ParsedExtension::SubjectKeyIdentifier(id) => info.key_id = hex::encode(id.0),
                ParsedExtension::AuthorityKeyIdentifier(id) => {
                    info.issuer_key_id =
                        id.key_identifier.as_ref().map(|id| hex::encode(id.0)).unwrap_or_default();
                }
                ParsedExtension::SubjectAlternativeName(names) => {
                    info.subject.sans.extend(names.general_names.iter().filter_map(san))
                }
                ParsedExtension::ExtendedKeyUsage(usage) => {
                    info.usage = match (usage.server_auth, usage.client_auth) {
                        (true, true) => Some(Usage::Both),
                        (true, false) => Some(Usage::Server),
                        (false, true) => Some(Usage::Client),
                        (false, false) => None,
                    };
                }
                _ => {}
            }
        }
        // A CA need not state an id. Its leaves then name it by this one.
        if info.key_id.is_empty() && cert.is_ca() {
            info.key_id = hex::encode(&digest(&SHA256, cert.public_key().raw).as_ref()[..20]);
        }
        info
    })
}

pub fn inspect_der(der: &[u8]) -> Result<CertInfo> {
    inspect(&pem::encode(&pem::Pem::new("CERTIFICATE", der)))
}

/// The certificates of a PEM text, and nothing else of it.
pub fn certificates_in(text: &str) -> String {
    let mut blocks = pem::parse_many(text).unwrap_or_default();
    blocks.retain(|block| block.tag() == "CERTIFICATE");
    encode(&blocks)
}

pub(crate) fn encode(blocks: &[pem::Pem]) -> String {
    pem::encode_many_config(blocks, pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF))
}

/// Of each readable certificate in a bundle.
pub fn inspect_all(bundle: &str) -> Vec<CertInfo> {
    let blocks = pem::parse_many(bundle).unwrap_or_default();
    blocks.iter().filter_map(|block| inspect_der(block.contents()).ok()).collect()
}

/// A certificate's public key, as [`crate::Key::public_pem`] gives it.
pub fn public_key_pem(cert_der: &[u8]) -> Result<String> {
    let key = public_key(&encode(&[pem::Pem::new("CERTIFICATE", cert_der)]))?;
    Ok(encode(&[pem::Pem::new("PUBLIC KEY", key)]))
}

/// The ids by which Kubernetes' tokens name these public keys.
pub fn token_key_ids(public_pem: &str) -> Vec<String> {
    let blocks = pem::parse_many(public_pem).unwrap_or_default();
    blocks
        .iter()
        .map(|key| BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, key.contents())))
        .collect()
}

pub(crate) fn public_key(pem: &str) -> Result<Vec<u8>> {
    with_first(pem, |cert| cert.public_key().raw.to_vec())
}

fn san(name: &GeneralName) -> Option<San> {
    match *name {
        GeneralName::DNSName(name) => Some(San::Dns(name.to_owned())),
        GeneralName::IPAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            v4.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok().map(San::Ip)
        }
        _ => None,
    }
}
