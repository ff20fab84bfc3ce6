//! Reads the add-ons' files, and fetches their charts.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use ironkeel_core::base::json::overlaid;
use ironkeel_core::base::yaml;
use ironkeel_core::finding::Finding;
use ironkeel_core::model::SecretSource;
use ironkeel_core::model::addons::{Addon, AddonSource, Chart, RemoteManifest, Values};
use ironkeel_core::model::artifact::{Program, Release};
use ironkeel_core::plan::addons::{ChartPackage, Content, LoadedAddon, Object, broken, manifests};
use serde_json::{Value, json};

use crate::downloads::Downloads;
use crate::files;
use crate::project::Project;

/// Of one file of manifests, and of one chart.
const LARGEST: usize = 50_000_000;
const DEEPEST: usize = 20;

pub type Loaded = Result<LoadedAddon, Finding>;

pub fn helm(project: &Project) -> Release {
    Release { program: Program::Helm, version: project.cluster.helm }
}

/// In the file's order, and the provider's role bindings last, since their namespaces may come before.
pub async fn all(project: &Project, downloads: &Downloads) -> Vec<Loaded> {
    let mut all: Vec<Loaded> = Vec::new();
    for addon in &project.cluster.addons {
        let content = match &addon.source {
            AddonSource::Chart { chart, values, secrets } => {
                package(project, &addon.name, chart, downloads.chart(chart).await, values, secrets)
            }
            AddonSource::Manifests { remote, paths } => {
                fetched(project, downloads, &addon.name, remote, paths).await
            }
        };
        all.push(one(project, addon, content, &all));
    }
    all.extend(project.cluster.security.oidc.as_ref().and_then(LoadedAddon::sign_in).map(Ok));
    all.iter().flatten().for_each(|addon| crate::run_log::hide(addon.redactor()));
    all
}

/// As much of them as needs no download and no secret.
pub fn local(project: &Project) -> Vec<Loaded> {
    let mut all = Vec::new();
    for addon in &project.cluster.addons {
        let content = match &addon.source {
            AddonSource::Manifests { paths, .. } => {
                let plain = paths.iter().filter(|it| !is_kustomization(&project.path(it)));
                let each = plain
                    .map(|path| objects(project, &addon.name, path))
                    .collect::<Result<Vec<_>, _>>();
                each.map(|it| Content::Objects(it.concat()))
            }
            AddonSource::Chart { chart: chart @ Chart::Local(path), values, .. } => {
                package(project, &addon.name, chart, Ok(project.path(path)), values, &[])
            }
            AddonSource::Chart { .. } => continue,
        };
        all.push(one(project, addon, content, &all));
    }
    all
}

/// The objects of all those that are not charts, and that can be read.
pub async fn manifests(project: &Project, downloads: &Downloads) -> Vec<Object> {
    let mut all = Vec::new();
    for addon in &project.cluster.addons {
        if let AddonSource::Manifests { remote, paths } = &addon.source
            && let Ok(Content::Objects(objects)) =
                fetched(project, downloads, &addon.name, remote, paths).await
        {
            all.extend(objects);
        }
    }
    all
}

fn one(
    project: &Project,
    addon: &Addon,
    content: Result<Content, Finding>,
    earlier: &[Loaded],
) -> Loaded {
    let order = LoadedAddon {
        name: addon.name.clone(),
        namespace: addon.namespace.clone(),
        seconds: addon.seconds,
        content: content?,
    };
    manifests::rivalry(&order, earlier.iter().flatten(), &project.cluster).map_or(Ok(order), Err)
}

pub fn is_kustomization(folder: &Path) -> bool {
    ["kustomization.yaml", "kustomization.yml", "Kustomization"]
        .iter()
        .any(|it| folder.join(it).is_file())
}

async fn fetched(
    project: &Project,
    downloads: &Downloads,
    name: &str,
    remote: &Option<RemoteManifest>,
    paths: &[String],
) -> Result<Content, Finding> {
    let read = |origin: &str, text: Result<String>| {
        let objects = text
            .map_err(|error| format!("{error:#}"))
            .and_then(|text| manifests::read(origin, &text));
        filled(name, origin, objects.map_err(|why| broken(name, origin, &why))?)
    };
    let mut all = Vec::new();
    if let Some(remote) = remote {
        let text = downloads
            .remote_manifest(remote)
            .await
            .and_then(|it| files::read_long_text(&it.path, LARGEST).map_err(anyhow::Error::msg));
        all.extend(read(&remote.url, text)?);
    }
    for path in paths {
        all.extend(match is_kustomization(&project.path(path)) {
            true => read(path, downloads.kustomize(&project.path(path)).await)?,
            false => objects(project, name, path)?,
        });
    }
    Ok(Content::Objects(all))
}

fn package(
    project: &Project,
    name: &str,
    chart: &Chart,
    fetched: Result<PathBuf>,
    values: &[Values],
    secrets: &[(Vec<String>, SecretSource)],
) -> Result<Content, Finding> {
    let (origin, mut files) = (chart.to_string(), BTreeMap::new());
    let packed = fetched.and_then(|path| pack(&path, ChartPackage::ROOT, &mut files));
    packed.map_err(|error| broken(name, &origin, &format!("{error:#}")))?;
    let read = |values: &Values| match values {
        Values::Inline(tree) => Ok(tree.to_string()),
        Values::File(path) => {
            let checked = project.text(path).and_then(|text| yaml::documents(&text).map(|_| text));
            checked.map_err(|why| broken(name, path, &why))
        }
    };
    let (mut values, mut hidden) =
        (values.iter().map(read).collect::<Result<Vec<_>, _>>()?, Value::Null);
    for (keys, source) in secrets {
        let unusable =
            |why: &str| broken(name, &format!("`secretValues`, {}", keys.join(".")), why);
        let secret = project.long_secret(source).map_err(|why| unusable(&why))?;
        // An editor ends a password's file with a line break, and a key in PEM has its own.
        let text = Some(secret.expose().trim_end_matches(['\r', '\n']))
            .filter(|it| !it.contains('\n'))
            .unwrap_or(secret.expose());
        if text.is_empty() {
            return Err(unusable("it is empty"));
        }
        hidden = overlaid(
            &hidden,
            &keys.iter().rev().fold(json!(text), |inner, key| json!({key: inner})),
        );
    }
    values.extend((!secrets.is_empty()).then(|| hidden.to_string()));
    Ok(Content::Chart(ChartPackage {
        origin,
        helm: helm(project),
        files,
        values,
        has_secrets: !secrets.is_empty(),
    }))
}

fn names_in(folder: &Path) -> std::io::Result<Vec<String>> {
    let names =
        folder.read_dir()?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    let mut names = names.collect::<std::io::Result<Vec<_>>>()?;
    names.sort();
    Ok(names)
}

fn objects(project: &Project, name: &str, written: &str) -> Result<Vec<Object>, Finding> {
    if written.rsplit('/').next() == Some("kustomization.yaml") {
        return Err(broken(
            name,
            written,
            "it is a kustomization: name its directory in `manifests`",
        ));
    }
    let mut origins = vec![written.to_owned()];
    if project.path(written).is_dir() {
        let names = names_in(&project.path(written))
            .map_err(|error| broken(name, written, &error.to_string()))?;
        let is_manifest = |file: &String| {
            !file.starts_with('.')
                && [".yaml", ".yml", ".json"]
                    .iter()
                    .any(|end| file.to_ascii_lowercase().ends_with(end))
        };
        origins = names
            .into_iter()
            .filter(is_manifest)
            .map(|file| format!("{}/{file}", written.trim_end_matches('/')))
            .collect();
    }
    let mut all = Vec::new();
    for origin in origins {
        let read = files::read_long_text(&project.path(&origin), LARGEST)
            .and_then(|text| manifests::read(&origin, &text));
        all.extend(read.map_err(|why| broken(name, &origin, &why))?);
    }
    filled(name, written, all)
}

/// What a failed download leaves would otherwise prune everything.
fn filled(name: &str, origin: &str, all: Vec<Object>) -> Result<Vec<Object>, Finding> {
    if all.is_empty() { Err(broken(name, origin, "it holds no object")) } else { Ok(all) }
}

fn pack(path: &Path, name: &str, files: &mut BTreeMap<String, String>) -> Result<()> {
    let unreadable = || format!("cannot read {}", path.display());
    if path.is_dir() {
        ensure!(name.matches('/').count() < DEEPEST, "its directories go round in a circle");
        ensure!(
            name != ChartPackage::ROOT || path.join("Chart.yaml").exists(),
            "it has no Chart.yaml"
        );
        let inner = names_in(path).with_context(unreadable)?;
        return inner
            .iter()
            .filter(|it| *it != ".git")
            .try_for_each(|it| pack(&path.join(it), &format!("{name}/{it}"), files));
    }
    let bytes = path.metadata().with_context(unreadable)?.len()
        + files.values().map(|it| it.len() as u64).sum::<u64>();
    ensure!(bytes <= LARGEST as u64, "it is larger than any chart");
    files.insert(
        name.to_owned(),
        BASE64_STANDARD.encode(std::fs::read(path).with_context(unreadable)?),
    );
    Ok(())
}
