//! The bundle for an air gap: a tar file that begins with a list of all the rest and their digests.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use ironkeel_core::base::digest;
use ironkeel_core::base::version::Version;
use ironkeel_core::finding::{Finding, Id};
use ironkeel_core::model::addons::{Chart, RemoteManifest};
use ironkeel_core::model::artifact::{Arch, Program, Release};
use ironkeel_core::model::boot::BootFile;
use ironkeel_core::model::outbound::ImageReference;
use ironkeel_core::state::stored::read_versioned;
use ironkeel_wire::hash::Hasher;
use ironkeel_wire::protocol::VERSION;
use ironkeel_wire::system::CHUNK;
use serde::{Deserialize, Serialize};

use crate::files::{self, LocalFile};

const FORMAT: u32 = 1;
const INDEX: &str = "bundle.json";
const LARGEST_INDEX: u64 = 10_000_000;

#[derive(Serialize, Deserialize)]
struct Index {
    format: u32,
    /// The version that made it.
    ironkeel: String,
    /// SHA-256 by name.
    files: BTreeMap<String, String>,
    /// The file of each image that was pulled, by the image's name.
    images: BTreeMap<String, String>,
}

// These names are part of the format. A program has the name that it has in any mirror.

fn short(text: &str) -> String {
    digest::short(&digest::of(text)).to_owned()
}

pub fn agent_name(arch: Arch) -> String {
    format!("ironkeel/{VERSION}/ironkeel-linux-{arch}")
}

/// For a file that `cluster.yaml` names by this path.
pub fn local_name(written: &str) -> String {
    format!("local/{}", short(written))
}

pub fn source_name(source: &BootFile) -> String {
    match source {
        BootFile::File { path, .. } => local_name(path),
        BootFile::Url { sha256, .. } => format!("os/{sha256}"),
        BootFile::Vendor(release, part) => format!("os/{}.{}", release.index(*part), part.name()),
        BootFile::Debian(arch, part) => format!("os/debian/{arch}/{}", part.file()),
    }
}

pub fn manifest_name(remote: &RemoteManifest) -> String {
    format!("manifests/{}", remote.sha256)
}

pub fn chart_name(chart: &Chart) -> String {
    let parts = match chart {
        Chart::Local(path) => path.clone(),
        Chart::Repository { url, name, version } => format!("{url} {name} {version}"),
        Chart::Registry(reference) => reference.to_string(),
    };
    format!("charts/{}.tgz", short(&parts))
}

pub fn append(
    tar: &mut tar::Builder<impl Write>,
    name: &str,
    size: u64,
    content: impl Read,
) -> io::Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_size(size);
    header.set_mode(if name.starts_with("ironkeel/") { 0o755 } else { 0o644 });
    header.set_mtime(0);
    tar.append_data(&mut header, name, content.take(size))
}

/// Then reads it all back, as the other side will.
pub fn write(
    file: &tempfile::NamedTempFile,
    mut files: BTreeMap<String, LocalFile>,
    pulled: Vec<(&ImageReference, LocalFile)>,
) -> Result<()> {
    let mut images = BTreeMap::new();
    for (reference, local) in pulled {
        let name = format!("images/{}.tar", short(&reference.to_string()));
        images.insert(reference.to_string(), name.clone());
        files.insert(name, local);
    }
    let digests = files.iter().map(|(name, local)| (name.clone(), local.digest.clone())).collect();
    let index = serde_json::to_vec_pretty(&Index {
        format: FORMAT,
        ironkeel: VERSION.to_owned(),
        files: digests,
        images,
    })?;
    let mut tar = tar::Builder::new(BufWriter::with_capacity(CHUNK, file.as_file()));
    append(&mut tar, INDEX, index.len() as u64, &index[..])?;
    for (name, local) in &files {
        append(&mut tar, name, local.size, File::open(&local.path)?)
            .with_context(|| name.clone())?;
    }
    tar.into_inner()?.flush()?;
    read(file.path(), |_| Ok(Box::new(io::sink())))
}

fn archive(path: &Path) -> Result<tar::Archive<impl Read>> {
    Ok(tar::Archive::new(BufReader::with_capacity(CHUNK, File::open(path)?)))
}

fn first_entry(entries: &mut tar::Entries<impl Read>) -> Result<String> {
    let first = entries
        .next()
        .and_then(Result::ok)
        .filter(|entry| *entry.path_bytes() == *INDEX.as_bytes());
    Ok(io::read_to_string(first.context("it is no bundle of Ironkeel's")?.take(LARGEST_INDEX))?)
}

fn parse(text: &str) -> Result<Index> {
    let index: Index = read_versioned(text, FORMAT).map_err(|why| anyhow!("{INDEX}: {why}"))?;
    let stays_inside = |name: &String| {
        Path::new(name).components().all(|part| matches!(part, Component::Normal(_)))
    };
    ensure!(index.files.keys().all(stays_inside), "{INDEX} names a file outside the bundle");
    Ok(index)
}

/// Copies each listed file to its `sink`, and fails unless all are there and have their digests.
fn read(path: &Path, mut sink: impl FnMut(&str) -> Result<Box<dyn Write>>) -> Result<()> {
    let mut archive = archive(path)?;
    let mut entries = archive.entries()?;
    let (mut owed, mut buffer) = (parse(&first_entry(&mut entries)?)?.files, vec![0; CHUNK]);
    for entry in entries {
        let mut entry = entry.context("it is cut short or altered")?;
        let name = entry.path()?.to_string_lossy().into_owned();
        let Some(expected) = owed.remove(&name) else { continue };
        let (mut hasher, mut sink) = (Hasher::default(), sink(&name)?);
        while let length @ 1.. = entry.read(&mut buffer)? {
            hasher.update(&buffer[..length]);
            sink.write_all(&buffer[..length]).with_context(|| format!("cannot unpack {name}"))?;
        }
        ensure!(
            hasher.finish() == expected,
            "{name} in it has the wrong checksum, so it is cut short or altered"
        );
    }
    owed.keys().next().map_or(Ok(()), |name| Err(anyhow!("it is cut short: it lacks {name}")))
}

pub struct Unpacked {
    folder: PathBuf,
    index: Index,
}

impl Unpacked {
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn file(&self, name: &str) -> Result<LocalFile> {
        let digest = self.index.files.get(name).with_context(|| {
            format!("the bundle lacks {name}: make it again with this cluster.yaml")
        })?;
        LocalFile::new(self.folder.join(name), digest.clone())
    }

    /// Each with the image's name.
    pub fn images(&self) -> impl Iterator<Item = (String, LocalFile)> {
        self.index
            .images
            .iter()
            .filter_map(|(image, name)| Some((image.clone(), self.file(name).ok()?)))
    }

    fn at(folder: &Path) -> Result<Self> {
        let unpacked = Self {
            index: parse(&std::fs::read_to_string(folder.join(INDEX))?)?,
            folder: folder.to_owned(),
        };
        unpacked.index.files.keys().try_for_each(|name| unpacked.file(name).map(drop))?;
        Ok(unpacked)
    }
}

/// `None` for a folder that is an ordinary mirror. A packed bundle is unpacked into the cache, once.
pub fn open(path: &Path) -> Result<Option<Unpacked>, Finding> {
    let opened = match path.is_file() {
        true => unpack(path),
        false if path.join(INDEX).exists() => Unpacked::at(path),
        false => return Ok(None),
    };
    opened.map(Some).map_err(|error| {
        let finding =
            Finding::error(Id::BundleUnusable, format!("cannot use the bundle {}", path.display()));
        finding
            .cause(format!("{error:#}"))
            .fix("copy it again, or make a new one with `ironkeel bundle create`")
    })
}

/// The version of `program` that the bundle at `path` holds. It reads only the index.
pub fn version_in(path: &Path, program: Program) -> Option<Version> {
    let text = match path.is_file() {
        true => first_entry(&mut archive(path).ok()?.entries().ok()?).ok()?,
        false => std::fs::read_to_string(path.join(INDEX)).ok()?,
    };
    parse(&text).ok()?.files.keys().find_map(|name| {
        let versions = name.split(['/', '-']).filter_map(|word| word.parse().ok());
        let is_named = |version: &Version| {
            let release = Release { program, version: *version };
            [Arch::Amd64, Arch::Arm64].iter().any(|arch| release.download(*arch).file == *name)
        };
        versions.into_iter().find(is_named)
    })
}

fn unpack(path: &Path) -> Result<Unpacked> {
    let index = first_entry(&mut archive(path)?.entries()?)?;
    let bundles = files::cache()?.join("bundles");
    let folder = bundles.join(short(&index));
    if let Ok(unpacked) = Unpacked::at(&folder) {
        return Ok(unpacked);
    }
    std::fs::create_dir_all(&bundles)
        .with_context(|| format!("cannot make {}", bundles.display()))?;
    let draft = tempfile::tempdir_in(&bundles)?;
    read(path, |name| {
        let target = draft.path().join(name);
        target.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        Ok(Box::new(File::create(target)?))
    })?;
    std::fs::write(draft.path().join(INDEX), index)?;
    // What is left of an earlier one.
    let _ = std::fs::remove_dir_all(&folder);
    std::fs::rename(draft.path(), &folder)?;
    Unpacked::at(&folder)
}

#[test]
fn format_1_keeps_its_names_and_no_damage_goes_unnoticed() {
    let chart = Chart::Repository {
        url: "https://charts.test".into(),
        name: "app".into(),
        version: "1.0.0".into(),
    };
    assert_eq!(
        [local_name("images/app.tar"), chart_name(&chart)],
        ["local/57985be44d60f3fa", "charts/d38a4ae6e0dbdc08.tgz"]
    );

    let [content, bundle, copy] = [(); 3].map(|()| tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&content, [7; 3000]).unwrap();
    let local = LocalFile::hashed(content.path().to_owned()).unwrap();
    let forged = LocalFile { digest: "0".repeat(64), ..local.clone() };
    assert!(write(&copy, [("a".to_owned(), forged)].into(), Vec::new()).is_err());
    write(&bundle, ["a/b", "c"].map(|name| (name.to_owned(), local.clone())).into(), Vec::new())
        .unwrap();
    let whole = std::fs::read(&bundle).unwrap();
    let opens = |bytes: &[u8]| {
        std::fs::write(&copy, bytes).is_ok()
            && read(copy.path(), |_| Ok(Box::new(io::sink()))).is_ok()
    };
    let mut altered = whole.clone();
    altered[2000] ^= 1;
    assert!(
        opens(&whole)
            && !opens(&altered)
            && (0..whole.len() - 1100).step_by(256).all(|end| !opens(&whole[..end]))
    );
    assert!(
        parse(r#"{"format": 1, "ironkeel": "", "images": {}, "files": {"../x": ""}}"#).is_err()
    );
}

#[test]
fn a_bundle_tells_the_versions_that_it_was_made_with() {
    let [content, bundle] = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
    let local = LocalFile::hashed(content.path().to_owned()).unwrap();
    let held =
        [(Program::Containerd, "2.1.9"), (Program::Runc, "1.3.6"), (Program::Helm, "3.19.0")];
    let held =
        held.map(|(program, version)| Release { program, version: version.parse().unwrap() });
    write(
        &bundle,
        held.map(|it| (it.download(Arch::Arm64).file, local.clone())).into(),
        Vec::new(),
    )
    .unwrap();
    assert!(held.iter().all(|it| version_in(bundle.path(), it.program) == Some(it.version)));
    assert_eq!(version_in(bundle.path(), Program::Etcd), None);
}
