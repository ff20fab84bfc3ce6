//! How far the takeover of a kubeadm cluster has come. The keyring holds that, since each stage
//! decides how Secrets are encrypted.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::base::json::items;
use crate::base::secret::Secret;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    /// Static pods become units. Secrets are written as kubeadm's API servers can read them.
    TakingOver,
    /// Every API server has Ironkeel's key, and Secrets are written with that.
    Encrypting,
    /// It is done, and can still be undone.
    Adopted,
    /// The three stages of an undo: Secrets go back, units become static pods, Ironkeel leaves.
    Decrypting,
    Returning,
    Returned,
}

impl Stage {
    /// Whether kubeadm's API servers and kubelets may run.
    pub fn is_mixed(self) -> bool {
        !matches!(self, Self::Encrypting | Self::Adopted)
    }
}

/// It lasts until the first change that kubeadm could not go on from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Adoption {
    pub stage: Stage,
    /// The providers of kubeadm's API servers for Secrets, as a list in JSON.
    pub providers: Secret,
}

/// An EncryptionConfiguration, split into what is about Secrets and the rest.
#[derive(Debug, PartialEq)]
pub struct Encryption {
    pub providers: Vec<Value>,
    /// The entries of `resources`, without Secrets.
    pub others: Vec<Value>,
}

impl Encryption {
    /// Null stands for an API server that has none.
    pub fn of(config: &Value) -> Self {
        let lists = |entry: &Value, names: &[&str]| {
            items(&entry["resources"]).any(|it| names.iter().any(|name| it == name))
        };
        let entries = || items(&config["resources"]);
        // The API server joins the entries that name a resource, and only else goes by a wildcard.
        let mut chosen = Vec::from_iter(entries().filter(|it| lists(it, &["secrets"])));
        if chosen.is_empty() {
            chosen.extend(entries().find(|it| lists(it, &["*.", "*.*"])));
        }
        let mut providers =
            Vec::from_iter(chosen.iter().flat_map(|it| items(&it["providers"])).cloned());
        if providers.is_empty() {
            providers.push(json!({"identity": {}}));
        }
        let rest = |entry: &Value| {
            let resources =
                Vec::from_iter(items(&entry["resources"]).filter(|it| *it != "secrets"));
            (!resources.is_empty())
                .then(|| json!({"resources": resources, "providers": entry["providers"]}))
        };
        Self { providers, others: entries().filter_map(rest).collect() }
    }
}

#[test]
fn secrets_are_split_from_what_else_is_encrypted() {
    let (aes, plain) = (json!({"aescbc": {"keys": []}}), json!({"identity": {}}));
    let entry = |resources: &[&str]| json!({"resources": resources, "providers": [aes, plain]});
    let of = |resources| Encryption::of(&json!({"resources": [entry(resources)]}));
    let split = |providers: &[&Value], others: &[Value]| Encryption {
        providers: providers.iter().copied().cloned().collect(),
        others: others.to_vec(),
    };
    assert_eq!(Encryption::of(&Value::Null), split(&[&plain], &[]));
    assert_eq!(of(&["secrets"]), split(&[&aes, &plain], &[]));
    assert_eq!(of(&["secrets", "configmaps"]), split(&[&aes, &plain], &[entry(&["configmaps"])]));
    assert_eq!(of(&["*.*"]), split(&[&aes, &plain], &[entry(&["*.*"])]));
    assert_eq!(of(&["configmaps"]), split(&[&plain], &[entry(&["configmaps"])]));
}
