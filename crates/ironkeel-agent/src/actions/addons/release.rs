//! Helm's own record of a release, so that a look at one needs no `helm`.

use std::io::Read;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use ironkeel_core::base::json::items;
use ironkeel_core::plan::addons::manifests;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::api::ListParams;
use serde_json::Value;

use super::ObjectClient;

/// One revision, as Helm stores it or as a dry run prints it.
pub struct Revision(pub Value);

/// What Helm acts on.
pub struct History {
    pub newest: Revision,
    /// The name of the Secret that holds the newest.
    pub secret: String,
    /// The last that was deployed, if the newest was not.
    deployed: Option<Revision>,
}

impl History {
    /// `None` if there is no such release.
    pub async fn read(cluster: &ObjectClient, name: &str, namespace: &str) -> Result<Option<Self>> {
        let revisions = ListParams::default().labels(&format!("owner=helm,name={name}"));
        let numbered =
            |secret: Secret| Some((secret.labels().get("version")?.parse::<u64>().ok()?, secret));
        let mut all = cluster.api.within(namespace).list(revisions, numbered).await?;
        all.sort_by_key(|(number, _)| *number);
        let Some((_, secret)) = all.pop() else { return Ok(None) };
        let newest = Revision::stored(&secret)?;
        let deployed = all
            .iter()
            .rfind(|(_, it)| it.labels().get("status").is_some_and(|it| it == "deployed"));
        let deployed = deployed.filter(|_| !newest.is_deployed());
        Ok(Some(Self {
            deployed: deployed.map(|(_, secret)| Revision::stored(secret)).transpose()?,
            secret: secret.name_any(),
            newest,
        }))
    }

    /// The one that an upgrade starts from, and whose objects it deletes if they have left the chart.
    pub fn base(&self) -> &Revision {
        self.deployed.as_ref().unwrap_or(&self.newest)
    }
}

/// Each document's objects, or the document itself if it cannot be read: Helm is more lenient than
/// the API.
fn documents(manifest: &Value) -> impl Iterator<Item = Result<Vec<Value>, &str>> {
    manifest.as_str().unwrap_or_default().split("\n---\n").map(|text| {
        let objects = manifests::read("", text).map_err(|_| text)?;
        Ok(objects.into_iter().map(|object| object.body).collect())
    })
}

/// Whether it asks Helm not to delete it.
pub fn is_kept(object: &Value) -> bool {
    object["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep"
}

impl Revision {
    fn stored(secret: &Secret) -> Result<Self> {
        let encoded = secret.data.as_ref().and_then(|data| data.get("release"));
        let packed = BASE64_STANDARD.decode(&encoded.context("Helm's record is empty")?.0)?;
        let mut text = String::new();
        flate2::read::GzDecoder::new(&packed[..])
            .read_to_string(&mut text)
            .context("Helm's record is damaged")?;
        Ok(Self(serde_json::from_str(&text)?))
    }

    pub fn is_deployed(&self) -> bool {
        self.0["info"]["status"] == "deployed"
    }

    pub fn is_pending(&self) -> bool {
        self.0["info"]["status"].as_str().is_some_and(|status| status.starts_with("pending-"))
    }

    pub fn objects(&self) -> Vec<Value> {
        documents(&self.0["manifest"]).flatten().flatten().collect()
    }

    /// The templates that gave a document which cannot be read here.
    pub fn unreadable(&self) -> Vec<(String, String)> {
        let named = |text: &str| {
            let source = text.lines().find_map(|line| line.strip_prefix("# Source: "));
            (
                source.unwrap_or("a template").to_owned(),
                text.trim_start_matches('-').trim().to_owned(),
            )
        };
        documents(&self.0["manifest"]).filter_map(Result::err).map(named).collect()
    }

    /// The objects of the hooks that run before or after `verb`: install, upgrade or delete.
    pub fn hooks(&self, verb: &str) -> Vec<Value> {
        let is_due = |event: &Value| event.as_str().is_some_and(|event| event.ends_with(verb));
        let due = items(&self.0["hooks"]).filter(|hook| items(&hook["events"]).any(is_due));
        due.flat_map(|hook| documents(&hook["manifest"])).flatten().flatten().collect()
    }
}
