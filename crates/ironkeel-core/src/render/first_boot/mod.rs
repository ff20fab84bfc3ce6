//! What an installed disk is given before its first boot, and where each OS looks for that.

mod cloud_init;
pub mod ignition;
mod network;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::secret::Secret;
use crate::model::Node;
use crate::model::boot::{Link, Os};
use crate::state::boot::{InstallMarker, MARKER};

pub struct Settings<'a> {
    pub node: &'a Node,
    pub link: &'a Link,
    pub user: &'a str,
    pub keys: &'a [String],
    pub ntp: &'a [String],
    /// In PEM.
    pub ca_certs: &'a [String],
    /// Whether its updater is kept from rebooting it.
    pub holds_reboots: bool,
    /// The private half of the marker's host key.
    pub host_key: &'a Secret,
    pub marker: &'a InstallMarker,
    /// From [`read_own`].
    pub own: Option<&'a Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FirstBootFiles {
    pub place: Place,
    /// By their paths inside that partition. They are for root alone.
    pub files: Vec<(String, Secret)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Place {
    /// The partition of this name.
    Named(String),
    /// The partition that has this folder.
    Holding(String),
}

pub fn seed(os: Os, settings: &Settings) -> FirstBootFiles {
    let ignition =
        |path: &str| vec![(path.to_owned(), ignition::installed(os, settings).to_string())];
    let (place, mut files) = match os {
        Os::Flatcar => (Place::Named("OEM".to_owned()), ignition("config.ign")),
        Os::Fcos => (Place::Named("boot".to_owned()), ignition("ignition/config.ign")),
        Os::Debian | Os::CloudInit | Os::Custom => {
            (Place::Holding("etc/cloud".to_owned()), cloud_init::files(settings))
        }
    };
    files.push((MARKER.to_owned(), serde_json::json!(settings.marker).to_string()));
    FirstBootFiles {
        place,
        files: files.into_iter().map(|(path, text)| (path, Secret::new(text))).collect(),
    }
}

/// Reads the user's own config. An error never quotes it, since it may hold secrets.
pub fn read_own(os: Os, text: &str) -> Result<Value, String> {
    match os {
        Os::Flatcar | Os::Fcos => ignition::read_own(text),
        Os::Debian | Os::CloudInit | Os::Custom => cloud_init::read_own(text),
    }
}

/// The keys in an `authorized_keys` or `.pub` file, without their comments.
pub fn read_keys(text: &str) -> Result<Vec<String>, String> {
    if text.contains("PRIVATE KEY") {
        return Err("it holds a private key; name the `.pub` file beside it".to_owned());
    }
    let key = |(index, line): (usize, &str)| match Vec::from_iter(line.split_whitespace())[..] {
        [kind, data, ..] if is_key(kind, data) => Ok(format!("{kind} {data}")),
        _ => Err(format!("line {} is not an SSH public key", index + 1)),
    };
    let lines = text.lines().map(str::trim).enumerate();
    let keys: Vec<String> = lines
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
        .map(key)
        .collect::<Result<_, _>>()?;
    if keys.is_empty() { Err("it holds no key".to_owned()) } else { Ok(keys) }
}

/// A key is a list of fields, each after its length, and the first repeats its kind.
fn is_key(kind: &str, data: &str) -> bool {
    use base64::Engine;
    let bytes = base64::prelude::BASE64_STANDARD.decode(data).unwrap_or_default();
    let (mut rest, mut fields) = (&bytes[..], Vec::new());
    while let Some((length, after)) = rest.split_first_chunk() {
        let Some((field, after)) = after.split_at_checked(u32::from_be_bytes(*length) as usize)
        else {
            return false;
        };
        fields.push(field);
        rest = after;
    }
    rest.is_empty() && fields.len() > 1 && fields[0] == kind.as_bytes()
}
