//! The cluster's secrets, which live on the controllers in one file, and what may be told of them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::adoption::{Adoption, Stage};
use super::rotation::{Rotation, RotationProgress};
use crate::base::secret::Secret;
use crate::model::cert::{Authority, CertInfo};
use crate::model::layout;

/// Format 1 has the same fields, and on a node no checksum.
pub const FORMAT: u32 = 2;

/// All of a cluster's CAs, keys and supplied secrets. Every controller stores it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Keyring {
    pub format: u32,
    pub cluster_id: String,
    /// The highest wins.
    pub generation: u64,
    pub authorities: BTreeMap<Authority, Signer>,
    pub service_account_key: Secret,
    /// PEM: every key whose tokens are accepted.
    pub service_account_public: String,
    /// The first one encrypts; all decrypt.
    pub encryption_keys: Vec<EncryptionKey>,
    pub vip_key: Secret,
    /// The user's own secrets that nodes need, by the path of the file that each becomes.
    #[serde(default)]
    pub supplied: BTreeMap<String, Secret>,
    #[serde(default)]
    pub rotation: Option<Box<Rotation>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adoption: Option<Adoption>,
    /// How an adopted cluster encrypts other resources than Secrets, as a list in JSON.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub other_encryption: Option<Secret>,
}

/// A CA, with its private key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Signer {
    pub cert: String,
    pub key: Secret,
    /// PEM: every CA that is accepted in this one's domain.
    pub trust: String,
}

/// A key that encrypts Secrets in etcd.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EncryptionKey {
    pub name: String,
    /// 32 bytes in base64.
    pub secret: Secret,
}

impl Keyring {
    pub fn secrets(&self) -> impl Iterator<Item = &Secret> {
        let signers = self.authorities.values().map(|signer| &signer.key);
        signers
            .chain(self.encryption_keys.iter().map(|key| &key.secret))
            .chain([&self.service_account_key, &self.vip_key])
            .chain(self.supplied.values())
            .chain(self.adoption.iter().map(|it| &it.providers).chain(&self.other_encryption))
            .chain(self.rotation.iter().flat_map(|rotation| rotation.secrets()))
    }

    /// The digest of all that it holds, whatever its format.
    pub fn digest(&self) -> String {
        crate::base::digest::of(json!(Self { format: FORMAT, ..self.clone() }).to_string())
    }

    fn encrypted_resources(&self) -> Vec<Value> {
        let list = |text: Option<&Secret>| -> Vec<Value> {
            text.and_then(|it| serde_json::from_str(it.expose()).ok()).unwrap_or_default()
        };
        let mut providers = list(self.adoption.as_ref().map(|it| &it.providers));
        // The first one writes.
        let is_last = self.adoption.as_ref().is_some_and(|it| it.stage.is_mixed());
        let own = json!({"secretbox": {"keys": self.encryption_keys}});
        providers.insert(if is_last { providers.len() } else { 0 }, own);
        let secrets = json!({"resources": ["secrets"], "providers": providers});
        [vec![secrets], list(self.other_encryption.as_ref())].concat()
    }

    /// The content of one of [`layout::SECRET_FILES`].
    pub fn file(&self, path: &str) -> Option<Secret> {
        match path {
            layout::SIGNER_KEY => Some(self.authorities.get(&Authority::ClusterCa)?.key.clone()),
            layout::SERVICE_ACCOUNT_KEY | layout::CONTROLLER_MANAGER_SA_KEY => {
                Some(self.service_account_key.clone())
            }
            layout::VIP_KEY => Some(self.vip_key.clone()),
            // Workers hold it, so it must not give away the controllers' key.
            layout::LOAD_BALANCER_KEY => {
                let named = format!("load balancers {}", self.vip_key.expose());
                Some(Secret::new(crate::base::digest::of(named)))
            }
            layout::ENCRYPTION_CONFIG => Some(Secret::new(crate::base::yaml::to_string(&json!({
                "apiVersion": "apiserver.config.k8s.io/v1",
                "kind": "EncryptionConfiguration",
                "resources": self.encrypted_resources(),
            })))),
            _ => self.supplied.get(path).cloned(),
        }
    }
}

/// The public side of a [`Keyring`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KeyringInfo {
    pub cluster_id: String,
    pub generation: u64,
    /// Of all that it holds, so that two keyrings which differ in a private key do not look equal.
    #[serde(default)]
    pub digest: String,
    pub authorities: BTreeMap<Authority, SignerInfo>,
    pub service_account_public: String,
    /// The digest of each of [`layout::SECRET_FILES`].
    pub digests: BTreeMap<String, String>,
    #[serde(default)]
    pub supplied: BTreeSet<String>,
    /// The user's own, for the API's public name.
    #[serde(default)]
    pub api_certificate: Option<CertInfo>,
    #[serde(default)]
    pub rotation: Option<RotationProgress>,
    #[serde(default)]
    pub adoption: Option<Stage>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SignerInfo {
    pub cert: String,
    pub trust: String,
    pub info: CertInfo,
}
