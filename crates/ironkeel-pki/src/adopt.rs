//! Takes in CAs and certificates that the user brings, and says why one will not do.

use std::collections::BTreeMap;

use ironkeel_core::base::secret::Secret;
use ironkeel_core::base::text::{date, list};
use ironkeel_core::model::cert::{Authority, San};
use ironkeel_core::state::keyring::Signer;

use crate::inspect::{encode, with_first};
use crate::{Key, certificates_in, inspect};

type Verdict<T> = Result<T, String>;

/// The key alone, in the form that it came in: PKCS #1 (kubeadm), SEC 1 (cfssl) or PKCS #8 (openssl).
fn private_key(text: &Secret) -> Verdict<(Key, Secret)> {
    let blocks = pem::parse_many(text.expose()).unwrap_or_default();
    let block = blocks.into_iter().find(|block| block.tag().ends_with("PRIVATE KEY"));
    let block = block.ok_or("its key is not a private key in PEM")?;
    if block.tag().starts_with("ENCRYPTED") || block.headers().get("DEK-Info").is_some() {
        return Err("its key has a passphrase: take that off with `openssl pkey`".to_owned());
    }
    let pem = encode(&[block]);
    let kinds = "its key is not RSA of 2048 bits or more, ECDSA on a NIST curve, or Ed25519";
    Ok((Key::from_pem(&pem).map_err(|_| kinds)?, Secret::new(pem)))
}

fn each_certificate(text: &str) -> Verdict<Vec<String>> {
    let blocks = pem::parse_many(certificates_in(text)).unwrap_or_default();
    if blocks.is_empty() {
        return Err("its `cert` holds no certificate in PEM".to_owned());
    }
    Ok(blocks.into_iter().map(|block| encode(&[block])).collect())
}

/// Of a chain, only the key's own certificate is trusted. With a company's root in a trust file,
/// anything else under that root would be accepted too, the other two domains included.
pub fn adopt_authority(certs: &str, key: &Secret, now: i64) -> Verdict<Signer> {
    let (parsed, key) = private_key(key)?;
    let cert = each_certificate(certs)?.into_iter().find(|cert| parsed.matches(cert));
    let cert = cert.ok_or("its key does not belong to its certificate")?;
    let flaw = with_first(&cert, |ca| {
        let validity = ca.validity();
        let signs = ca.key_usage().ok().flatten().is_none_or(|usage| usage.value.key_cert_sign());
        let extended = ca.extended_key_usage().ok().flatten().map(|usage| usage.value);
        if !ca.is_ca() || !signs {
            Some("its certificate is not that of a CA".to_owned())
        } else if extended.is_some_and(|it| !(it.any || (it.server_auth && it.client_auth))) {
            Some("its extended key usage does not allow both servers and clients".to_owned())
        } else if validity.not_after.timestamp() < now {
            Some(format!("it expired at {}", date(validity.not_after.timestamp())))
        } else {
            let start = validity.not_before.timestamp();
            (start > now).then(|| format!("it is not valid until {}", date(start)))
        }
    });
    flaw.map_err(|error| error.to_string())?
        .map_or(Ok(Signer { trust: cert.clone(), cert, key }), Err)
}

/// Fails if what one of these signs would be accepted in another's domain.
pub fn keep_apart(certs: &BTreeMap<Authority, String>) -> Verdict<()> {
    for (ca, cert) in certs {
        for (other, above) in certs.iter().filter(|(other, _)| *other != ca) {
            let related = with_first(cert, |cert| {
                with_first(above, |above| {
                    cert.public_key().raw == above.public_key().raw
                        || cert.verify_signature(Some(above.public_key())).is_ok()
                })
            });
            if related.flatten().map_err(|error| error.to_string())? {
                return Err(format!(
                    "{} is {} or is signed by it, so a certificate for one would open the other",
                    ca.name(),
                    other.name()
                ));
            }
        }
    }
    Ok(())
}

/// The chain and the key in one text, if the first certificate is the key's.
pub fn adopt_pair(certs: &str, key: &Secret) -> Verdict<Secret> {
    let ((parsed, key), chain) = (private_key(key)?, each_certificate(certs)?.concat());
    if !parsed.matches(&chain) {
        return Err("its key does not belong to its first certificate".to_owned());
    }
    Ok(Secret::new(chain + key.expose()))
}

/// The same, if that certificate is for `name`.
pub fn adopt_certificate(certs: &str, key: &Secret, name: &str) -> Verdict<Secret> {
    let pair = adopt_pair(certs, key)?;
    let sans = inspect(pair.expose()).map_err(|error| error.to_string())?.subject.sans;
    let wildcard = name.split_once('.').map(|(_, domain)| format!("*.{domain}"));
    let covers = |san: &San| {
        let san = san.to_string().to_ascii_lowercase();
        san == name || Some(san) == wildcard
    };
    if !sans.iter().any(covers) {
        return Err(format!("it is not valid for {name}; its names are [{}]", list(&sans)));
    }
    Ok(pair)
}
