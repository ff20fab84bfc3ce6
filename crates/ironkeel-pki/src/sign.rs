//! Makes keys, CAs and leaves.

use ironkeel_core::base::secret::Secret;
use ironkeel_core::model::cert::{Authority, BACKDATE_SECONDS, CertSpec, San, Subject, Usage};
use ironkeel_core::state::keyring::{Keyring, Signer};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyIdMethod, KeyPair, KeyUsagePurpose, PublicKeyData, SanType, SerialNumber,
    SubjectPublicKeyInfo,
};
use time::OffsetDateTime;

use crate::{Error, Result, inspect, names, random};

const CA_LIFETIME_SECONDS: i64 = 3650 * 86_400;

/// A private key.
pub struct Key(KeyPair);

impl Key {
    /// ECDSA P-256, which every TLS stack takes and which is quick to make.
    pub fn generate() -> Result<Self> {
        Ok(Self(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?))
    }

    pub fn from_pem(pem: &str) -> Result<Self> {
        Ok(Self(KeyPair::from_pem(pem)?))
    }

    pub fn pem(&self) -> Secret {
        Secret::new(self.0.serialize_pem())
    }

    pub fn public_pem(&self) -> String {
        self.0.public_key_pem()
    }

    /// A certificate that only carries this key, for a peer that has it pinned.
    pub fn self_signed(&self, now: i64) -> Result<String> {
        Ok(params("ironkeel:node", now, now + BACKDATE_SECONDS)?.self_signed(&self.0)?.pem())
    }

    pub fn matches(&self, cert_pem: &str) -> bool {
        inspect::public_key(cert_pem).is_ok_and(|key| key == self.0.subject_public_key_info())
    }
}

fn params(common_name: &str, now: i64, not_after: i64) -> Result<CertificateParams> {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = OffsetDateTime::from_unix_timestamp(now - BACKDATE_SECONDS)?;
    params.not_after = OffsetDateTime::from_unix_timestamp(not_after)?;
    // The default derives from the key, and would repeat when a key is signed again.
    params.serial_number = Some(SerialNumber::from_slice(&random::<16>()?));
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    Ok(params)
}

pub(crate) fn new_authority(common_name: &str, now: i64) -> Result<Signer> {
    let key = Key::generate()?;
    let mut params = params(common_name, now, now + CA_LIFETIME_SECONDS)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages.push(KeyUsagePurpose::KeyCertSign);
    let cert = params.self_signed(&key.0)?.pem();
    Ok(Signer { trust: cert.clone(), cert, key: key.pem() })
}

/// A CA that is used once, and the server's certificate that it signed, with its key.
pub fn one_off_server(address: std::net::IpAddr, now: i64) -> Result<(String, Secret)> {
    let (signer, key) = (new_authority("ironkeel:one-off", now)?, Key::generate()?);
    let subject = Subject {
        common_name: "ironkeel:agent".to_owned(),
        sans: [San::Ip(address)].into(),
        ..Subject::default()
    };
    // Its key ends with the process that holds it.
    let (usage, lifetime_seconds) = (Usage::Server, CA_LIFETIME_SECONDS);
    let spec = CertSpec { authority: Authority::ClusterCa, usage, subject, lifetime_seconds };
    let cert = sign_with(&signer, &spec, &key.public_pem(), now)?;
    Ok((signer.cert, Secret::new(cert + key.pem().expose())))
}

/// Certifies `public_key_pem` as `spec` says. The leaf ends no later than its CA.
pub fn sign(keyring: &Keyring, spec: &CertSpec, public_key_pem: &str, now: i64) -> Result<String> {
    let signer = keyring
        .authorities
        .get(&spec.authority)
        .ok_or(Error::NoAuthority(spec.authority.name()))?;
    sign_with(signer, spec, public_key_pem, now)
}

pub fn sign_with(
    signer: &Signer,
    spec: &CertSpec,
    public_key_pem: &str,
    now: i64,
) -> Result<String> {
    let ca = inspect(&signer.cert)?;
    let mut params = params("", now, (now + spec.lifetime_seconds).min(ca.not_after))?;
    for san in &spec.subject.sans {
        params.subject_alt_names.push(match san {
            San::Ip(address) => SanType::IpAddress(*address),
            San::Dns(name) => SanType::DnsName(name.as_str().try_into()?),
        });
    }
    params.extended_key_usages = match spec.usage {
        Usage::Server => vec![ExtendedKeyUsagePurpose::ServerAuth],
        Usage::Client => vec![ExtendedKeyUsagePurpose::ClientAuth],
        Usage::Both => {
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth]
        }
    };
    params.is_ca = IsCa::ExplicitNoCa;
    params.use_authority_key_identifier_extension = true;
    let key = Key::from_pem(signer.key.expose())?.0;
    let mut issuer = CertificateParams::default();
    issuer.key_identifier_method =
        KeyIdMethod::PreSpecified(hex::decode(&ca.key_id).unwrap_or_default());
    let draft = params
        .signed_by(&SubjectPublicKeyInfo::from_pem(public_key_pem)?, &Issuer::new(issuer, &key))?;
    let issuer_name = inspect::with_first(&signer.cert, |ca| ca.subject().as_raw().to_vec())?;
    let cert = names::rename(draft.der(), &issuer_name, &spec.subject, &key)?;
    Ok(inspect::encode(&[pem::Pem::new("CERTIFICATE", cert)]))
}

#[cfg(test)]
mod tests {
    use ironkeel_core::model::cert::HeldCert;

    use super::*;
    use crate::{describe, new_keyring};

    const NOW: i64 = 1_800_000_000;
    const DAY: i64 = 86_400;

    fn spec() -> CertSpec {
        let sans = [San::Dns("cp1.example.test".into()), San::Ip([203, 0, 113, 11].into())].into();
        let subject = Subject {
            more_groups: Vec::new(),
            common_name: "system:node:cp1".into(),
            organization: Some("system:nodes".into()),
            sans,
        };
        CertSpec {
            authority: Authority::EtcdCa,
            usage: Usage::Both,
            subject,
            lifetime_seconds: 90 * DAY,
        }
    }

    /// What the planner says at `later`, wanting `wanted`, of a leaf signed at `signed`.
    fn objection(wanted: &CertSpec, signed: i64, later: i64) -> Option<String> {
        let keyring = new_keyring(NOW).unwrap();
        let pem = sign(&keyring, &spec(), &Key::generate().unwrap().public_pem(), signed).unwrap();
        let held = HeldCert { info: inspect(&pem).unwrap(), digest: String::new(), fault: None };
        wanted.objection(
            Some(&held),
            Some(&describe(&keyring).unwrap().authorities[&wanted.authority].info),
            later,
        )
    }

    #[test]
    fn a_leaf_is_kept_until_its_requirement_or_its_age_says_otherwise() {
        assert_eq!(objection(&spec(), NOW, NOW + 59 * DAY), None);
        assert_eq!(
            objection(&spec(), NOW, NOW + 61 * DAY).unwrap(),
            "in the last third of its life"
        );
        assert_eq!(objection(&spec(), NOW, NOW + 91 * DAY).unwrap(), "expired");
        let mut more = spec();
        more.subject.sans.insert(San::Dns("api.example.test".into()));
        assert_eq!(objection(&more, NOW, NOW).unwrap(), "names change: +api.example.test");
        assert_eq!(
            objection(&CertSpec { authority: Authority::ClusterCa, ..spec() }, NOW, NOW).unwrap(),
            "not signed by cluster-ca"
        );
        assert_eq!(
            objection(&CertSpec { lifetime_seconds: DAY, ..spec() }, NOW, NOW).unwrap(),
            "pki.leafLifetime changed"
        );
    }

    #[test]
    fn a_leaf_that_ends_with_its_ca_is_not_issued_again_and_again() {
        assert_eq!(objection(&spec(), NOW + 3640 * DAY, NOW + 3649 * DAY), None);
    }

    #[test]
    fn a_key_matches_only_its_own_certificate() {
        let key = Key::generate().unwrap();
        let pem = sign(&new_keyring(NOW).unwrap(), &spec(), &key.public_pem(), NOW).unwrap();
        assert!(Key::from_pem(key.pem().expose()).unwrap().matches(&pem));
        assert!(!Key::generate().unwrap().matches(&pem));
    }
}
