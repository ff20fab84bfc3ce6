//! Puts images into containerd, pinned against the kubelet's garbage collection, and takes them out again.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ironkeel_core::base::version::Version;
use ironkeel_core::model::artifact::IMAGES_FILE;
use ironkeel_core::model::layout;
use ironkeel_core::render::spec::{Image, ImageSettings};
use ironkeel_core::services;
use ironkeel_core::state::stored;
use ironkeel_wire::protocol::PROBE_IMAGE;

use super::artifacts;
use crate::clients::containerd::{self, Containerd, NAMESPACE};
use crate::image::{self, Source};
use crate::os::{disk, process};

const PINNED: &str = "io.cri-containerd.pinned";
/// Begins one label for each [`Image`] that has brought a name, since archives may overlap.
const FROM: &str = "ironkeel/from/";
/// The value of that label which is set last, and so says that the import was finished.
const WHOLE: &str = "whole";
const PART: &str = "part";
/// Marks a finished import on nodes that an earlier release has set up.
const SOURCE: &str = "ironkeel/source";
const CALL_SECONDS: u64 = 30;
const IMPORT_SECONDS: u64 = 1800;
const KEEP_EVERY: Duration = Duration::from_secs(60);

fn ctr(args: &[&str]) -> Result<std::process::Command> {
    containerd_client(&[&["images"], args].concat())
}

/// The newest `ctr`, which works with older servers too.
pub fn containerd_client(args: &[&str]) -> Result<std::process::Command> {
    let prefix = format!("{}/containerd/", layout::OPT);
    let versions = artifacts::installed()?
        .into_iter()
        .filter_map(|dir| dir.strip_prefix(&prefix)?.parse::<Version>().ok());
    let version = versions.max().context("containerd is not installed")?;
    Ok(process::command(
        &format!("{prefix}{version}/ctr"),
        &[&["--namespace", NAMESPACE], args].concat(),
    ))
}

/// Each [`Image`] that has brought this name, and whether the name marks it as loaded whole.
fn sources(image: &containerd::Image) -> impl Iterator<Item = (&str, bool)> {
    image.labels.iter().filter_map(|(key, value)| match key.strip_prefix(FROM) {
        Some(source) => Some((source, value == WHOLE)),
        None => (key == SOURCE).then_some((value.as_str(), true)),
    })
}

/// The names of the [`Image`]s that are loaded.
pub async fn loaded() -> Result<BTreeSet<String>> {
    // An observation waits for this.
    let all = Containerd::connect(5).await?.images().await?;
    let whole = all.iter().flat_map(sources).filter(|(_, is_whole)| *is_whole);
    Ok(whole.map(|(source, _)| source.to_owned()).collect())
}

/// With its other names, such as the id that the runtime gives each image.
async fn remove(runtime: &Containerd, name: &str) -> Result<()> {
    let all = runtime.images().await?;
    let Some(image) = all.iter().find(|it| it.name == name) else { return Ok(()) };
    let others =
        Vec::from_iter(all.iter().filter(|it| it.target == image.target && it.name != name));
    if others.iter().all(|it| it.name.starts_with("sha256:")) {
        for alias in others {
            runtime.remove_image(&alias.name).await?;
        }
    }
    runtime.remove_image(name).await
}

/// Removes those of Ironkeel's own that no container has. The rest are only unpinned, and left
/// to the kubelet's garbage collection: a workload that does not run now may still name them.
pub async fn prune(names: &[String]) -> Result<()> {
    let runtime = Containerd::connect(CALL_SECONDS).await?;
    for name in names {
        let (is_archive, folder) = Image::origin(name).context("that is no image of Ironkeel's")?;
        // In any case, since `ctr images tag` copies its labels to other names.
        unpin(&runtime, name).await?;
        if is_archive {
            disk::optional(std::fs::remove_dir_all(&folder), Path::new(&folder))?;
        } else if runtime.containers(&format!("image=={name:?}")).await?.is_empty() {
            remove(&runtime, name).await?;
        }
    }
    Ok(())
}

async fn unpin(runtime: &Containerd, source: &str) -> Result<()> {
    let all = runtime.images().await?;
    let brought = Vec::from_iter(all.iter().filter(|it| sources(it).any(|(it, _)| it == source)));
    // This one may have given a shared name its own content, so the others are loaded again.
    let sharers = BTreeSet::from_iter(brought.iter().flat_map(|it| sources(it)).map(|(it, _)| it));
    for image in &all {
        for (other, _) in sources(image)
            .filter(|(it, is_whole)| *is_whole && *it != source && sharers.contains(it))
        {
            runtime.label(&image.name, &[(&format!("{FROM}{other}"), PART), (SOURCE, "")]).await?;
        }
    }
    let from = format!("{FROM}{source}");
    for image in brought {
        let mut labels = vec![(from.as_str(), "")];
        labels.extend(image.labels.get(SOURCE).filter(|it| *it == source).map(|_| (SOURCE, "")));
        labels.extend(sources(image).all(|(it, _)| it == source).then_some((PINNED, "")));
        runtime.label(&image.name, &labels).await?;
    }
    Ok(())
}

pub async fn load(wanted: &Image) -> Result<()> {
    let built = |program: &str, source| image::Image {
        name: wanted.name(),
        entrypoint: vec![program.to_owned()],
        user: Some(format!("{0}:{0}", image::USER)),
        files: vec![(program.to_owned(), source)],
    };
    let names = match wanted {
        Image::Sandbox => {
            import_built(built(image::PAUSE, Source::Bytes(image::pause_program())), None).await?
        }
        Image::Coredns(release) | Image::Traefik(release) => {
            let program = format!("/{}", release.program.name());
            let mut image = built(&program, Source::File(release.executable().into()));
            // A mirror's own build may use no library, and still need the loader.
            let loader = image::loader_of(&release.executable())?;
            image.files.extend(loader.map(|path| (path.clone(), Source::File(path.into()))));
            import_built(image, None).await?
        }
        Image::Archive(artifact) => {
            let path = format!("{}/{IMAGES_FILE}", artifact.dir());
            imported(&process::finish(ctr(&["import", "--local", &path])?, IMPORT_SECONDS).await?)
        }
    };
    ensure!(!names.is_empty(), "{wanted} names no image");
    let runtime = Containerd::connect(CALL_SECONDS).await?;
    let from = format!("{FROM}{}", wanted.name());
    for (index, name) in names.iter().enumerate().rev() {
        let part = if index == 0 { WHOLE } else { PART };
        runtime.label(name, &[(PINNED, "pinned"), (&from, part)]).await?;
    }
    Ok(())
}

/// For the runtime at `socket`, or else Ironkeel's. CRI-O has no way in of its own, and shares its
/// store with podman.
fn client(
    socket: Option<&str>,
    for_ctr: &[&str],
    for_podman: &[&str],
) -> Result<std::process::Command> {
    match socket {
        None => ctr(for_ctr),
        Some(socket) if socket.contains("crio") => Ok(process::command("podman", for_podman)),
        Some(socket) => Ok(process::command(
            "ctr",
            &[&["--address", socket, "--namespace", NAMESPACE, "images"], for_ctr].concat(),
        )),
    }
}

async fn import_built(image: image::Image, socket: Option<&str>) -> Result<Vec<String>> {
    let (reader, writer) = std::io::pipe()?;
    let mut command = client(socket, &["import", "--local", "-"], &["load"])?;
    command.stdin(reader);
    let writing = tokio::task::spawn_blocking(move || {
        image::write_archive(&image, std::io::BufWriter::new(writer))
    });
    let output = process::finish(command, IMPORT_SECONDS).await;
    // ctr may stop reading at the archive's end mark, so the writer's error matters only if ctr failed.
    match (output, writing.await?) {
        (Ok(output), _) => Ok(imported(&output)),
        (Err(error), Err(cause)) => Err(error.context(cause.to_string())),
        (Err(error), Ok(())) => Err(error),
    }
}

fn imported(output: &str) -> Vec<String> {
    output
        .lines()
        .filter_map(|line| line.strip_prefix("unpacking ")?.split(' ').next())
        .map(str::to_owned)
        .collect()
}

/// Makes an image of this executable, with the libraries that it has loaded if it is not static.
pub async fn load_probe(socket: Option<&str>) -> Result<()> {
    let maps = std::fs::read_to_string("/proc/self/maps")?;
    let libraries: BTreeSet<&str> = maps
        .lines()
        .filter_map(|line| line.split_whitespace().nth(5))
        .filter(|path| path.contains(".so"))
        .collect();
    let mut files =
        vec![("/ironkeel".to_owned(), Source::File(ironkeel_wire::system::own_path()?.into()))];
    for library in libraries {
        // The loader asks for a library by a shorter name, which is a link beside it.
        let folder = Path::new(library).parent().unwrap_or(Path::new("/"));
        let is_alias =
            |path: &PathBuf| path.canonicalize().is_ok_and(|real| real == Path::new(library));
        for alias in disk::children(folder)?.into_iter().filter(is_alias) {
            let name = alias.file_name().unwrap_or_default().to_string_lossy();
            // Each architecture has its loader in one of the two.
            let folders: &[&str] =
                if name.starts_with("ld-") { &["/lib", "/lib64"] } else { &["/lib"] };
            files.extend(
                folders
                    .iter()
                    .map(|folder| (format!("{folder}/{name}"), Source::File(library.into()))),
            );
        }
    }
    let entrypoint = ["/ironkeel", "agent"].map(str::to_owned).to_vec();
    import_built(
        image::Image { name: PROBE_IMAGE.to_owned(), entrypoint, user: None, files },
        socket,
    )
    .await
    .map(drop)
}

pub async fn remove_probe(socket: Option<&str>) -> Result<()> {
    if socket.is_some() {
        let command = client(socket, &["remove", PROBE_IMAGE], &["rmi", "--ignore", PROBE_IMAGE])?;
        return process::finish(command, 30).await.map(drop);
    }
    remove(&Containerd::connect(CALL_SECONDS).await?, PROBE_IMAGE).await
}

/// Loads images again that somebody removed, since no registry has them.
pub async fn keep_loaded() {
    let mut last_error = None;
    loop {
        tokio::time::sleep(KEEP_EVERY).await;
        let error = restore().await.err().map(|error| format!("{error:#}"));
        if let Some(error) = error.as_ref().filter(|_| error != last_error) {
            tracing::info!("images: {error}");
        }
        last_error = error;
    }
}

async fn restore() -> Result<()> {
    let Some(text) = disk::read(layout::IMAGE_SETTINGS)? else { return Ok(()) };
    let settings: ImageSettings =
        stored::read_versioned(&text, services::FORMAT).map_err(anyhow::Error::msg)?;
    let present = loaded().await?;
    for image in settings.images.iter().filter(|image| !present.contains(&image.name())) {
        load(image).await?;
        tracing::info!("images: loaded {image} again");
    }
    Ok(())
}
