//! What the archives of `artifacts.images` hold. A bad one is refused here, before any node gets it.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use ironkeel_core::base::json::items;
use ironkeel_core::finding::{Finding, Id};
use ironkeel_core::model::outbound::ImageReference;
use serde_json::Value;

/// The file in which an archive names its images. It may have both, and their digests differ.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum List {
    /// With the digest of a manifest.
    Oci,
    /// With the digest of a config.
    Docker,
}

impl List {
    fn file(self) -> &'static str {
        match self {
            Self::Oci => "index.json",
            Self::Docker => "manifest.json",
        }
    }
}

pub struct Named {
    pub name: ImageReference,
    list: List,
    digest: String,
}

/// Of an archive in OCI's format or Docker's.
pub fn images_in(path: &Path) -> Result<Vec<Named>> {
    let file = File::open(path)?;
    let (size, mut archive, mut all) =
        (file.metadata()?.len(), tar::Archive::new(file), Vec::new());
    for entry in archive.entries_with_seek()? {
        let entry = entry.map_err(|_| anyhow!("it is not a plain tar file, or it is cut short"))?;
        ensure!(entry.raw_file_position() + entry.size() <= size, "it is cut short");
        let is_it = |list: &List| entry.path().is_ok_and(|path| path.ends_with(list.file()));
        let Some(list) = [List::Oci, List::Docker].into_iter().find(is_it) else { continue };
        let text: Value = serde_json::from_reader(entry)
            .with_context(|| format!("its {} is damaged", list.file()))?;
        let oci = items(&text["manifests"]).map(|it| {
            let keys = ["io.containerd.image.name", "org.opencontainers.image.ref.name"];
            (keys.iter().find_map(|key| it["annotations"][key].as_str()), &it["digest"])
        });
        let docker = items(&text)
            .flat_map(|it| items(&it["RepoTags"]).map(move |tag| (tag.as_str(), &it["Config"])));
        all.extend(oci.chain(docker).filter_map(|(name, digest)| {
            let digest = digest.as_str()?.trim_end_matches(".json").rsplit(['/', ':']).next()?;
            Some(Named { name: ImageReference::parse(name?)?, list, digest: digest.to_owned() })
        }));
    }
    ensure!(!all.is_empty(), "it names no image");
    Ok(all)
}

pub fn check(paths: &[PathBuf]) -> Result<(), Finding> {
    let mut seen = BTreeMap::new();
    for path in paths {
        let images = images_in(path).map_err(|why| {
            Finding::error(Id::NoImageArchive, format!("{} is no image archive", path.display()))
                .cause(format!("{why:#}"))
                .fix("make it with `docker save NAME:TAG -o FILE`, `podman save` or `ctr images export`, and do not compress it")
        })?;
        // Two lists of manifests may differ for one image, as by their compression.
        let has_config = |name: &ImageReference| {
            images.iter().any(|it| it.list == List::Docker && it.name == *name)
        };
        for Named { name, list, digest } in
            images.iter().filter(|it| it.list == List::Docker || !has_config(&it.name))
        {
            let (other, known) =
                seen.entry((name.to_string(), *list)).or_insert((path, digest.clone()));
            if *other != path && known != digest {
                let message = format!(
                    "{} and {} hold different images as {name}",
                    other.display(),
                    path.display()
                );
                let fix =
                    "keep one of them in `artifacts.images`, or give each build a tag of its own";
                return Err(Finding::error(Id::NoImageArchive, message).fix(fix));
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn archive(list: &str, text: Value) -> Vec<u8> {
        let mut tar = tar::Builder::new(Vec::new());
        for (name, content) in [(list, text.to_string().into_bytes()), ("layer", vec![7; 9000])] {
            let mut header = tar::Header::new_gnu();
            header.set_size(content.len() as u64);
            tar.append_data(&mut header, name, &content[..]).unwrap();
        }
        tar.into_inner().unwrap()
    }

    fn docker(tag: &str, config: &str) -> Vec<u8> {
        archive("manifest.json", json!([{"Config": config, "RepoTags": [tag]}]))
    }

    fn verdict(archives: &[Vec<u8>]) -> String {
        let folder = tempfile::tempdir().unwrap();
        let save = |(index, bytes): (usize, &Vec<u8>)| {
            let path = folder.path().join(format!("{index}.tar"));
            std::fs::write(&path, bytes).unwrap();
            path
        };
        let checked = check(&Vec::from_iter(archives.iter().enumerate().map(save)));
        checked.map_or_else(|it| it.cause.unwrap_or(it.message), |()| "sound".to_owned())
    }

    #[test]
    fn a_bad_archive_or_a_tag_with_two_meanings_is_refused() {
        let app = docker("app:1", "aa.json");
        let oci = |key: &str, digest: &str| {
            archive(
                "index.json",
                json!({"manifests": [{"digest": digest, "annotations": {key: "docker.io/library/app:1"}}]}),
            )
        };
        let podman = oci("org.opencontainers.image.ref.name", "sha256:cc");
        let mut gzipped = Vec::new();
        std::io::copy(
            &mut flate2::read::GzEncoder::new(&app[..], Default::default()),
            &mut gzipped,
        )
        .unwrap();
        for (archives, sign) in [
            (
                vec![
                    app.clone(),
                    docker("app:1", "blobs/sha256/aa"),
                    docker("app:2", "bb.json"),
                    podman.clone(),
                ],
                "sound",
            ),
            (
                vec![app.clone(), docker("docker.io/library/app:1", "bb.json")],
                "different images as docker.io/library/app:1",
            ),
            (vec![podman, oci("io.containerd.image.name", "sha256:dd")], "different images"),
            (vec![gzipped], "not a plain tar"),
            (vec![app[..4096].to_vec()], "cut short"),
            (
                vec![archive("manifest.json", json!([{"Config": "aa.json", "RepoTags": null}]))],
                "names no image",
            ),
            (vec![Vec::new()], "names no image"),
        ] {
            let said = verdict(&archives);
            assert!(said.contains(sign), "{said}, not {sign}");
        }
    }
}
