//! Reads the add-ons' files, and fetches their charts.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use ironkeel_core::base::yaml;
use ironkeel_core::finding::Finding;
use ironkeel_core::model::addons::{Addon, AddonSource, Chart};
use ironkeel_core::model::artifact::{Program, Release};
use ironkeel_core::plan::addons::{ChartPackage, Content, LoadedAddon, Object, broken, manifests};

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
        let fetched = match &addon.source {
            AddonSource::Chart { chart, .. } => Some(downloads.chart(chart).await),
            AddonSource::Manifests(_) => None,
        };
        all.push(one(project, addon, fetched, &all));
    }
    all.extend(project.cluster.security.oidc.as_ref().and_then(LoadedAddon::sign_in).map(Ok));
    all.iter().flatten().for_each(|addon| crate::run_log::hide(addon.redactor()));
    all
}

/// Those that need no download.
pub fn local(project: &Project) -> Vec<Loaded> {
    let mut all = Vec::new();
    for addon in &project.cluster.addons {
        match &addon.source {
            AddonSource::Manifests(_) => all.push(one(project, addon, None, &all)),
            AddonSource::Chart { chart: Chart::Local(path), .. } => {
                all.push(one(project, addon, Some(Ok(project.path(path))), &all))
            }
            AddonSource::Chart { .. } => {}
        }
    }
    all
}

fn one(
    project: &Project,
    addon: &Addon,
    fetched: Option<Result<PathBuf>>,
    earlier: &[Loaded],
) -> Loaded {
    let name = &addon.name;
    let content = match &addon.source {
        AddonSource::Manifests(paths) => {
            let each = paths.iter().map(|path| objects(project, name, path));
            Content::Objects(each.collect::<Result<Vec<_>, _>>()?.concat())
        }
        AddonSource::Chart { chart, values } => {
            let (origin, mut files) = (chart.to_string(), BTreeMap::new());
            let packed = fetched
                .context("it was not fetched")
                .flatten()
                .and_then(|path| pack(&path, ChartPackage::ROOT, &mut files));
            packed.map_err(|error| broken(name, &origin, &format!("{error:#}")))?;
            let read = |path: &String| {
                let checked =
                    project.text(path).and_then(|text| yaml::documents(&text).map(|_| text));
                checked.map_err(|why| broken(name, path, &why))
            };
            Content::Chart(ChartPackage {
                origin,
                helm: helm(project),
                files,
                values: values.iter().map(read).collect::<Result<_, _>>()?,
            })
        }
    };
    let order = LoadedAddon {
        name: name.clone(),
        namespace: addon.namespace.clone(),
        seconds: addon.seconds,
        content,
    };
    manifests::rivalry(&order, earlier.iter().flatten(), &project.cluster).map_or(Ok(order), Err)
}

fn names_in(folder: &Path) -> std::io::Result<Vec<String>> {
    let names =
        folder.read_dir()?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    let mut names = names.collect::<std::io::Result<Vec<_>>>()?;
    names.sort();
    Ok(names)
}

fn objects(project: &Project, name: &str, written: &str) -> Result<Vec<Object>, Finding> {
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
    // What a failed download leaves would otherwise prune everything.
    if all.is_empty() { Err(broken(name, written, "it holds no object")) } else { Ok(all) }
}

fn pack(path: &Path, name: &str, files: &mut BTreeMap<String, String>) -> Result<()> {
    let unreadable = || format!("cannot read {}", path.display());
    if path.is_dir() {
        ensure!(name.matches('/').count() < DEEPEST, "its folders go round in a circle");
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
