//! Helm charts, from a repository or a registry. A version never changes, so each is fetched once.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use ironkeel_core::base::json::items;
use ironkeel_core::base::yaml;
use ironkeel_core::model::addons::Chart;
use ironkeel_core::model::outbound::ImageReference;
use serde::Deserialize;

use super::{Downloads, Offer, persist, read};
use crate::files::{self, cache};
use crate::project::air_gap;

const LARGEST_INDEX: usize = 100_000_000;

#[derive(Deserialize)]
struct Index {
    entries: BTreeMap<String, Vec<Entry>>,
}

#[derive(Deserialize)]
struct Entry {
    version: String,
    #[serde(default)]
    urls: Vec<String>,
    digest: Option<String>,
}

impl Downloads {
    /// Its archive or its folder.
    pub async fn chart(&self, chart: &Chart) -> Result<PathBuf> {
        let name = air_gap::chart_name(chart);
        let local = match chart {
            Chart::Local(path) => return Ok(self.project.path(path)),
            _ if let Some(bundle) = self.project.bundle()? => {
                bundle.file(&name).with_context(|| chart.to_string())
            }
            Chart::Registry(reference) => {
                let path = cache()?.join(name);
                persist(|| self.keep(&path, None, self.in_registry(reference))).await
            }
            Chart::Repository { url, name: title, version } => {
                let path = cache()?.join(name);
                persist(|| self.keep(&path, None, self.in_repository(url, title, version))).await
            }
        };
        Ok(local?.path)
    }

    async fn in_registry(&self, reference: &ImageReference) -> Result<Offer> {
        let (source, manifest) = self.find(reference).await?;
        let is_chart = |layer: &&serde_json::Value| {
            layer["mediaType"] == "application/vnd.cncf.helm.chart.content.v1.tar+gzip"
        };
        let layer = items(&manifest.tree["layers"]).find(is_chart).context("it is not a chart")?;
        self.blob(&source, layer).await
    }

    async fn in_repository(&self, url: &str, name: &str, version: &str) -> Result<Offer> {
        let place = format!("{url}/index.yaml");
        let text = read(self.get(&place, "*/*").await?, LARGEST_INDEX).await?;
        let text = files::decode(&text).map_err(|why| anyhow!("{place}: {why}"))?;
        let parsed = yaml::parse::<Index>(&text).ok().and_then(|mut all| all.pop());
        let index =
            parsed.with_context(|| format!("{place} is not the index of a chart repository"))?;
        let entries = index
            .entries
            .get(name)
            .with_context(|| format!("{place} has no chart named {name}"))?;
        let is_meant = |entry: &&Entry| {
            entry.version.trim_start_matches('v') == version.trim_start_matches('v')
        };
        let newest =
            ironkeel_core::base::text::list(entries.iter().take(3).map(|entry| &entry.version));
        let entry = entries
            .iter()
            .find(is_meant)
            .ok_or_else(|| anyhow!("{place} has no version {version} of it; it has {newest}"))?;
        let address =
            entry.urls.first().with_context(|| format!("{place} does not say where it is"))?;
        if let Some(reference) = address.strip_prefix("oci://").and_then(ImageReference::parse) {
            return self.in_registry(&reference).await;
        }
        let response =
            self.get(reqwest::Url::parse(&place)?.join(address)?.as_str(), "*/*").await?;
        let digest = entry
            .digest
            .as_ref()
            .map(|it| it.trim_start_matches("sha256:").to_owned())
            .filter(|it| !it.is_empty());
        Ok(Offer { response, expected: digest.map(|digest| (digest, place)) })
    }
}
