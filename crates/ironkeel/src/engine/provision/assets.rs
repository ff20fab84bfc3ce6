//! The files that `boot` names, read and checked before any machine is touched.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::PathBuf;

use bytes::Bytes;
use ironkeel_boot::loader::Loader;
use ironkeel_boot::site::{Payload, Served};
use ironkeel_core::finding::{Finding, Id};
use ironkeel_core::model::Node;
use ironkeel_core::model::boot::debian::Part;
use ironkeel_core::model::boot::{BootFile, Os, placeholders};
use ironkeel_core::plan::install::disk::require_raw;
use ironkeel_core::render::first_boot::{self, ignition};
use serde_json::Value;

use crate::downloads::Downloads;
use crate::files::{self, LocalFile};
use crate::project::Project;
use crate::project::site_files::certificates;

pub struct Assets {
    pub keys: Vec<String>,
    pub ca_certs: Vec<String>,
    /// By profile.
    pub own: BTreeMap<String, Value>,
    answers: BTreeMap<String, String>,
}

fn unusable(key: &str, cause: String) -> Finding {
    Finding::error(Id::BootFile, format!("cannot use {key}"))
        .cause(cause)
        .fix("correct that file, or its path or digest in cluster.yaml")
}

fn read<T>(
    project: &Project,
    key: &str,
    written: &str,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<T, Finding> {
    let path = project.path(written);
    let parsed = files::read_text(&path).and_then(|text| parse(&text));
    parsed.map_err(|why| unusable(key, format!("{}: {why}", path.display())))
}

async fn fetch(
    downloads: &Downloads,
    what: &str,
    profile: &str,
    source: &BootFile,
) -> Result<LocalFile, Finding> {
    let key = format!("the {what} of the profile {profile}");
    downloads.source(source).await.map_err(|error| unusable(&key, format!("{error:#}")))
}

/// The files of the profiles that are not there.
pub fn absent(project: &Project) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (name, profile) in &project.cluster.boot.profiles {
        let path = |file| match file {
            BootFile::File { path, .. } => Some(project.carried(&path)),
            BootFile::Vendor(release, _) => Some(project.path(&release.signing_key?)),
            _ => None,
        };
        let paths = BTreeSet::from_iter(profile.files().into_iter().filter_map(path));
        let finding = |path: &PathBuf| {
            unusable(&format!("the profile {name}"), format!("{} is not there", path.display()))
        };
        findings.extend(paths.iter().filter(|path| !path.exists()).map(finding));
    }
    findings
}

impl Assets {
    pub fn read(project: &Project) -> Result<Self, Finding> {
        let boot = &project.cluster.boot;
        let mut assets = Self {
            keys: Vec::new(),
            ca_certs: Vec::new(),
            own: BTreeMap::new(),
            answers: BTreeMap::new(),
        };
        for path in &boot.keys {
            for key in read(project, "`boot.keys`", path, first_boot::read_keys)? {
                // Ignition refuses a key that is listed twice.
                assets.keys.extend((!assets.keys.contains(&key)).then_some(key));
            }
        }
        for path in &boot.ca_certs {
            assets.ca_certs.extend(read(project, "`boot.caCerts`", path, certificates)?);
        }
        for (name, profile) in &boot.profiles {
            let key = |key| format!("the `{key}` of the profile {name}");
            if let Some(path) = &profile.merge {
                let own = read(project, &key("merge"), path, |text| {
                    first_boot::read_own(profile.os, text)
                })?;
                assets.own.insert(name.clone(), own);
            }
            if let Some(path) = &profile.answers {
                let text =
                    read(project, &key("answers"), path, |text| Ok(text.replace("\r\n", "\n")))?;
                assets.answers.insert(name.clone(), text);
            }
        }
        Ok(assets)
    }

    /// A node's image for a disk with sectors of this size, unless its own installer fetches what it needs.
    pub async fn image(
        &self,
        project: &Project,
        downloads: &Downloads,
        name: &str,
        sector: u64,
    ) -> Result<Option<LocalFile>, Finding> {
        let Some((machine, profile)) = project.cluster.boot.machine(name) else { return Ok(None) };
        let Some(image) = profile.image_for(sector) else { return Ok(None) };
        let (local, mut start) =
            (fetch(downloads, "image", &machine.profile, image).await?, [0; 4]);
        // Before any machine is restarted for it.
        let _ = std::fs::File::open(&local.path).and_then(|mut file| file.read_exact(&mut start));
        let key = format!("the image of the profile {}", machine.profile);
        require_raw(&start).map(|()| Some(local)).map_err(|why| unusable(&key, why.to_owned()))
    }

    /// The loaders that come with a node's live system.
    pub async fn loaders(
        &self,
        project: &Project,
        downloads: &Downloads,
        name: &str,
    ) -> Result<Vec<(Loader, Bytes)>, Finding> {
        let signed = project.cluster.boot.machine(name).filter(|(_, it)| it.is_signed());
        let Some((machine, profile)) = signed else { return Ok(Vec::new()) };
        let ([shim, grub], mut all) = (Loader::signed_chain(profile.arch), Vec::new());
        for (loader, part) in
            [(shim, Part::Shim), (grub, Part::Grub), (Loader::Bios, Part::BiosLoader)]
        {
            let file =
                fetch(downloads, "loader", &machine.profile, &BootFile::Debian(profile.arch, part))
                    .await?;
            let bytes = std::fs::read(&file.path)
                .map_err(|error| unusable(part.file(), error.to_string()))?;
            all.push((loader, bytes.into()));
        }
        Ok(all)
    }

    /// What a node is served, if it can boot from the network.
    pub async fn payload(
        &self,
        project: &Project,
        downloads: &Downloads,
        node: &Node,
    ) -> Result<Option<Payload>, Finding> {
        let boot = &project.cluster.boot;
        let Some((machine, profile)) = boot.machine(&node.name) else { return Ok(None) };
        let Some(kernel) = &profile.kernel else { return Ok(None) };
        let path = async |what, source| {
            Ok::<_, Finding>(fetch(downloads, what, &machine.profile, source).await?.path)
        };
        let (kernel, mut initrds, mut rootfs) = (path("kernel", kernel).await?, Vec::new(), None);
        for source in &profile.initrds {
            initrds.push(path("initrd", source).await?);
        }
        if let Some(source) = &profile.rootfs {
            rootfs = Some(path("root file system", source).await?);
        }
        let values = placeholders::values(boot, node, machine, &self.keys);
        let fill = |text: &String| {
            let lacks = |blank| format!("it uses {blank}, and {} has no value for that", node.name);
            placeholders::fill(text, &values).map_err(|blank| {
                unusable(&format!("the profile {}", machine.profile), lacks(blank))
            })
        };
        let config = match profile.os {
            Os::Custom => {
                Served::Answers(self.answers.get(&machine.profile).map(fill).transpose()?)
            }
            _ => Served::Ignition(ignition::live(&profile.live_user, &self.keys).to_string()),
        };
        let args = profile.args.iter().map(fill).collect::<Result<_, _>>()?;
        Ok(Some(Payload {
            arch: profile.arch,
            is_signed: profile.is_signed(),
            kernel,
            initrds,
            rootfs,
            args,
            config,
        }))
    }
}
