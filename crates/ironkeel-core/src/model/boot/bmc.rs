//! How a machine's power is switched: by its BMC, a program, or the provider that it is rented from.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::model::SecretSource;

#[derive(Clone, Debug, PartialEq)]
pub enum Bmc {
    Redfish { endpoint: Endpoint, login: Login },
    Ipmi(Ipmi),
    Command(Vec<String>),
    Hetzner { server: u32, endpoint: Endpoint, login: Login },
    Ovh(Ovh),
}

impl Bmc {
    pub fn secrets(&self) -> Vec<&SecretSource> {
        match self {
            Self::Redfish { login, .. }
            | Self::Ipmi(Ipmi { login, .. })
            | Self::Hetzner { login, .. } => vec![&login.password],
            Self::Ovh(ovh) => vec![&ovh.application_secret, &ovh.consumer_key],
            Self::Command(_) => Vec::new(),
        }
    }

    pub fn is_provider(&self) -> bool {
        matches!(self, Self::Hetzner { .. } | Self::Ovh(_))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    pub url: String,
    pub fingerprint: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Login {
    pub user: String,
    pub password: SecretSource,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Ipmi {
    pub host: String,
    pub port: u16,
    pub legacy_boot: bool,
    pub cipher_suite: Option<u8>,
    pub privilege: Option<Privilege>,
    pub login: Login,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Privilege {
    Operator,
    Administrator,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Ovh {
    pub server: String,
    pub endpoint: Endpoint,
    pub application_key: String,
    pub application_secret: SecretSource,
    pub consumer_key: SecretSource,
}
