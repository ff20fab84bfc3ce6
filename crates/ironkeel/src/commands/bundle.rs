//! `bundle create`: fetches all that the file needs from outside. It touches no host.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use ironkeel_core::base::text::{count, list, size};
use ironkeel_core::finding::{Finding, Id};
use ironkeel_core::model::Mirror;
use ironkeel_core::model::addons::{AddonSource, Chart};
use ironkeel_core::model::artifact::{Artifact, Program, Release};
use ironkeel_core::model::boot::BootFile;
use ironkeel_core::model::outbound::ImageReference;
use ironkeel_core::plan::addons::manifests;
use serde_json::json;

use crate::downloads::Downloads;
use crate::engine::{addons, snapshots};
use crate::failure::{Failure, Outcome};
use crate::files::{self, LocalFile};
use crate::output::Output;
use crate::project::{Project, air_gap, image_archives};

/// It goes on after a failure, so that one run names all that is missing.
struct Collector<'a> {
    output: &'a Output,
    files: BTreeMap<String, LocalFile>,
    missing: Vec<Finding>,
}

impl Collector<'_> {
    fn note(&mut self, what: &str, fetched: Result<LocalFile>) -> Option<LocalFile> {
        let lacks = |error| {
            Finding::error(Id::BundleIncomplete, format!("cannot get {what}"))
                .cause(format!("{error:#}"))
        };
        let local = fetched.map_err(|error| self.missing.push(lacks(error))).ok()?;
        self.output.note(&format!("{:>8}  {what}", size(local.size)));
        Some(local)
    }

    fn add(&mut self, name: String, what: &str, fetched: Result<LocalFile>) {
        let local = self.note(what, fetched);
        self.files.extend(local.map(|local| (name, local)));
    }
}

pub async fn create(
    project: &Project,
    output: &Output,
    path: Option<PathBuf>,
    from: Option<String>,
) -> Outcome {
    let path = path.unwrap_or_else(|| format!("{}-bundle.tar", project.cluster.name).into());
    files::require_absent(&path, "name another file")?;
    let project = &with_source(project, &path, from)?;
    let (cluster, downloads, file) =
        (&project.cluster, Downloads::new(project), files::beside(&path)?);
    let mut haul = Collector {
        output,
        files: BTreeMap::new(),
        missing: cluster.user_files.unreadable().chain(addons::unreadable(project)).collect(),
    };
    gather(project, &downloads, &mut haul).await;
    let mut pulled = Vec::new();
    for reference in &cluster.bundle.images {
        let fetched = downloads.image(reference, &cluster.bundle.architectures).await;
        pulled.extend(haul.note(&reference.to_string(), fetched).map(|local| (reference, local)));
    }
    if !haul.missing.is_empty() {
        return Err(Failure::from(haul.missing).closing("No bundle was written."));
    }

    let names = Vec::from_iter(haul.files.keys().cloned());
    let bytes = haul
        .files
        .values()
        .chain(pulled.iter().map(|(_, local)| local))
        .map(|local| local.size)
        .sum();
    let folder = file.path().parent().unwrap_or(&path);
    snapshots::no_room(&folder.display().to_string(), ironkeel_wire::system::room(folder)?, bytes)
        .map_or(Ok(()), Err)?;
    air_gap::write(&file, haul.files, pulled)?;
    files::keep_new(file, &path)?;
    let findings = Vec::from_iter(unlisted_images(project, &downloads).await);
    output.findings(&findings);
    let (architectures, images) = (
        &cluster.bundle.architectures,
        Vec::from_iter(cluster.bundle.images.iter().map(ImageReference::to_string)),
    );
    output.result(&json!({"file": path, "bytes": bytes, "architectures": architectures, "files": names, "images": images, "findings": findings}), || {
        let held = count(names.len() + images.len(), "file");
        format!("Wrote {} ({}): {held} for {}, read back and verified. Name it in `artifacts.mirror`.", path.display(), size(bytes), list(architectures))
    });
    Ok(ExitCode::SUCCESS)
}

/// The file may name the bundle as its mirror already, so that it is the same on both sides.
fn with_source(project: &Project, path: &Path, from: Option<String>) -> Outcome<Project> {
    let mut project = project.clone();
    let is_it = |written: &String| {
        project.path(written).file_name() == path.file_name() && !project.path(written).is_dir()
    };
    let named = from.map(|text| ironkeel_core::model::values::mirror(&text)).transpose();
    project.cluster.mirror = match named.map_err(|(message, hint)| {
        Failure::usage(Finding::error(Id::Failed, message).fix(hint.text))
    })? {
        Some(Mirror::Folder(folder)) if !Path::new(&folder).exists() => {
            return Err(Failure::usage(
                Finding::error(Id::Failed, format!("the mirror {folder} does not exist"))
                    .fix("correct `--from`"),
            ));
        }
        Some(Mirror::Folder(folder)) => Some(Mirror::Folder(
            std::path::absolute(folder).map_err(anyhow::Error::from)?.display().to_string(),
        )),
        None => project
            .cluster
            .mirror
            .clone()
            .filter(|mirror| !matches!(mirror, Mirror::Folder(written) if is_it(written))),
        url => url,
    };
    Ok(project)
}

async fn gather(project: &Project, downloads: &Downloads, haul: &mut Collector<'_>) {
    let cluster = &project.cluster;
    let charts = cluster.addons.iter().filter_map(|addon| match &addon.source {
        AddonSource::Chart { chart, .. } => Some(chart),
        AddonSource::Manifests { .. } => None,
    });
    let mut is_kustomized = false;
    for addon in &cluster.addons {
        let AddonSource::Manifests { remote, paths } = &addon.source else { continue };
        is_kustomized |= paths.iter().any(|it| addons::is_kustomization(&project.path(it)));
        if let Some(remote) = remote {
            haul.add(
                air_gap::manifest_name(remote),
                &remote.url,
                downloads.remote_manifest(remote).await,
            );
        }
    }
    let versions = cluster.pins.resolve(None);
    let release = |program: Program| match program {
        Program::Helm => charts.clone().next().map(|_| Release { program, version: cluster.helm }),
        Program::Kustomize => {
            is_kustomized.then_some(Release { program, version: cluster.kustomize })
        }
        Program::Traefik => versions.traefik.map(|version| Release { program, version }),
        _ => Some(program.of(&versions)),
    };
    for arch in cluster.bundle.architectures.iter().copied() {
        let agent = downloads.agent(&format!("a node with {arch}"), arch, None).await;
        let agent =
            agent.map_err(|finding| anyhow::anyhow!("{}", finding.fix.unwrap_or(finding.message)));
        haul.add(air_gap::agent_name(arch), &format!("Ironkeel for {arch}"), agent);
        for release in Program::ALL.into_iter().filter_map(release) {
            let artifact = Artifact::Release(release);
            haul.add(
                release.download(arch).file,
                &format!("{artifact} for {arch}"),
                downloads.artifact(&artifact, arch).await,
            );
        }
        let crictl = Program::Crictl.of(&versions);
        if let Ok(local) = downloads.artifact(&Artifact::Release(crictl), arch).await {
            haul.add(
                crictl.download(arch).file,
                &format!("crictl {} for {arch}", crictl.version),
                Ok(local),
            );
        }
    }
    for (name, profile) in &cluster.boot.profiles {
        for source in &profile.files() {
            let what = match source {
                BootFile::File { path, .. } => path,
                BootFile::Url { url, .. } => url,
                BootFile::Vendor(_, part) => part.name(),
                BootFile::Debian(_, part) => part.file(),
            };
            haul.add(
                air_gap::source_name(source),
                &format!("{what} of the profile {name}"),
                downloads.source(source).await,
            );
        }
    }
    // A local chart travels with the file, as manifests do.
    for chart in charts.clone().filter(|chart| !matches!(chart, Chart::Local(_))) {
        haul.add(
            air_gap::chart_name(chart),
            &format!("the chart {chart}"),
            downloads.chart(chart).await.and_then(LocalFile::hashed),
        );
    }
    for written in &cluster.images {
        haul.add(
            air_gap::local_name(written),
            written,
            LocalFile::hashed(project.carried(written)),
        );
    }
}

/// A warning, since the site may have a registry of its own.
async fn unlisted_images(project: &Project, downloads: &Downloads) -> Option<Finding> {
    let (cluster, mut named) = (&project.cluster, BTreeSet::new());
    for object in addons::manifests(project, downloads).await {
        manifests::images(&object.body, &mut named);
    }
    named.extend(cluster.dns.image.iter().filter_map(|image| ImageReference::parse(image)));
    let archived = cluster
        .images
        .iter()
        .flat_map(|written| {
            image_archives::images_in(&project.carried(written)).unwrap_or_default()
        })
        .map(|it| it.name);
    let held = BTreeSet::from_iter(
        cluster.bundle.images.iter().cloned().chain(archived).map(|it| it.to_string()),
    );
    let lacking = list(named.iter().filter(|image| !held.contains(&image.to_string())));
    (!lacking.is_empty()).then(|| {
        Finding::warning(
            Id::BundleLacksImages,
            format!("the manifests name images that are not in the bundle: {lacking}"),
        )
        .fix("list them in `bundle.images`, unless the site has a registry with them")
    })
}
