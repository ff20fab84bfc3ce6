//! Container images, as OCI archives with one layer: `lab.test/busybox:1`, and those of kubeadm.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::{Builder, EntryType};

use super::archive::{append, append_link};
use crate::system;

pub const FILE: &str = "busybox.tar";
const NAME: &str = "lab.test/busybox:1";
const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";

pub fn build(base: &Path, out: &Path) -> Result<()> {
    write(NAME, &["/bin/busybox"], &busybox(base)?, &out.join(FILE))
}

/// An image for pods' sandboxes.
pub fn sandbox(name: &str, base: &Path, archive: &Path) -> Result<()> {
    // kubeadm's health check runs it with `-v`, and waits for its end.
    let script = "test $0 = -v || exec /bin/busybox sleep inf";
    write(name, &["/bin/busybox", "sh", "-c", script], &busybox(base)?, archive)
}

/// An image of these files, each by its place in it. The first is the entry point. They get the
/// libraries that they would have on a host.
pub fn of(name: &str, files: &[(String, PathBuf)], base: &Path, archive: &Path) -> Result<()> {
    let (loader, libraries) = (loader(base)?, libraries(base));
    let mut all = BTreeMap::from_iter(files.iter().cloned());
    for (_, file) in files {
        let mut list = Command::new(&loader);
        list.args(["--inhibit-cache", "--library-path"]).arg(&libraries).arg("--list").arg(file);
        // It fails for a static program.
        for word in system::text(&mut list).unwrap_or_default().split_whitespace() {
            let inside = Path::new(word).strip_prefix(base).ok();
            all.extend(inside.map(|place| (place.display().to_string(), word.into())));
        }
    }
    // Some have no library, and still ask for the loader.
    let own_name = loader.file_name().unwrap_or_default().display();
    all.extend(["lib", "lib64"].map(|folder| (format!("{folder}/{own_name}"), loader.clone())));
    let mut tar = Builder::new(Vec::new());
    for (place, file) in &all {
        let bytes = std::fs::read(file).with_context(|| format!("cannot read {file:?}"))?;
        append(&mut tar, place, EntryType::Regular, 0o755, &bytes)?;
    }
    let program = files.first().map(|(place, _)| format!("/{place}")).unwrap_or_default();
    write(name, &[&program], &tar.into_inner()?, archive)
}

/// The folder of the libraries in an unpacked Debian.
pub fn libraries(root: &Path) -> PathBuf {
    root.join(format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH))
}

pub fn loader(base: &Path) -> Result<PathBuf> {
    let is_it = |path: &PathBuf| {
        path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("ld-linux"))
    };
    system::list(&libraries(base))?.into_iter().find(is_it).context("the hosts' OS has no loader")
}

fn write(name: &str, entrypoint: &[&str], layer: &[u8], archive: &Path) -> Result<()> {
    let mut tar = Builder::new(Vec::new());
    let layer = add_blob(&mut tar, "application/vnd.oci.image.layer.v1.tar", layer)?;
    let config = json!({
        "architecture": super::architecture()?,
        "os": "linux",
        "config": {"Entrypoint": entrypoint, "Env": ["PATH=/bin:/usr/sbin:/usr/local/bin"]},
        "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
    });
    let config = serde_json::to_vec(&config)?;
    let config = add_blob(&mut tar, "application/vnd.oci.image.config.v1+json", &config)?;
    let manifest = json!({"schemaVersion": 2, "mediaType": MANIFEST_TYPE, "config": config, "layers": [layer]});
    let mut manifest = add_blob(&mut tar, MANIFEST_TYPE, &serde_json::to_vec(&manifest)?)?;
    let tag = name.rsplit(':').next();
    manifest["annotations"] =
        json!({"io.containerd.image.name": name, "org.opencontainers.image.ref.name": tag});
    for (name, value) in [
        ("index.json", json!({"schemaVersion": 2, "manifests": [manifest]})),
        ("oci-layout", json!({"imageLayoutVersion": "1.0.0"})),
    ] {
        append(&mut tar, name, EntryType::Regular, 0o644, &serde_json::to_vec(&value)?)?;
    }
    system::write(archive, tar.into_inner()?, 0o644)
}

fn busybox(base: &Path) -> Result<Vec<u8>> {
    let busybox = &base.join("usr/bin/busybox");
    let mut tar = Builder::new(Vec::new());
    for (dir, mode) in [("bin/", 0o755), ("etc/", 0o755), ("tmp/", 0o1777)] {
        append(&mut tar, dir, EntryType::Directory, mode, &[])?;
    }
    let program = std::fs::read(busybox).context("cannot read busybox")?;
    append(&mut tar, "bin/busybox", EntryType::Regular, 0o755, &program)?;
    let applets = system::text(Command::new(busybox).arg("--list"))?;
    for applet in applets.lines().filter(|applet| *applet != "busybox") {
        append_link(&mut tar, &format!("bin/{applet}"), "busybox")?;
    }
    append(&mut tar, "etc/passwd", EntryType::Regular, 0o644, b"root:x:0:0::/:/bin/sh\n")?;
    append(&mut tar, "etc/group", EntryType::Regular, 0o644, b"root:x:0:\n")?;
    Ok(tar.into_inner()?)
}

/// Returns the blob's descriptor.
fn add_blob(tar: &mut Builder<Vec<u8>>, media_type: &str, blob: &[u8]) -> Result<Value> {
    let digest = hex::encode(Sha256::digest(blob));
    append(tar, &format!("blobs/sha256/{digest}"), EntryType::Regular, 0o644, blob)?;
    Ok(json!({"mediaType": media_type, "digest": format!("sha256:{digest}"), "size": blob.len()}))
}
