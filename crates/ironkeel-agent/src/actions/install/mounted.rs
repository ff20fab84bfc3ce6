//! Work inside one partition. It is mounted by its offset, since the disk's table comes last.

use std::fs::{DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ironkeel_core::plan::install::disk::Disk;
use ironkeel_core::render::first_boot::{FirstBootFiles, Place};
use nix::mount::{MsFlags, mount, umount};
use nix::sched::{CloneFlags, unshare};

use super::run;
use super::table::Partition;

/// Mounts it where only one thread sees it, so that no mount outlives a cut connection.
fn inside<T: Send>(
    disk: &Disk,
    partition: &Partition,
    options: &str,
    work: impl FnOnce(&Path) -> Result<T> + Send,
) -> Result<T> {
    let point = tempfile::tempdir().context("cannot make a mount point")?;
    let task = || {
        unshare(CloneFlags::CLONE_NEWNS)?;
        mount(
            None::<&str>,
            "/",
            None::<&str>,
            MsFlags::MS_REC | MsFlags::MS_PRIVATE,
            None::<&str>,
        )?;
        // `mount -o loop` would take over a read-only device that udev still has open.
        let place =
            [format!("--offset={}", partition.offset), format!("--sizelimit={}", partition.bytes)];
        let mut args = vec!["--find", "--show", &place[0], &place[1], &disk.path];
        args.extend(options.starts_with("ro").then_some("--read-only"));
        let device = run("losetup", &args)?;
        let options = format!("{options},nodev,nosuid,noexec");
        let mounted =
            run("mount", &["-o", &options, device.trim(), &point.path().to_string_lossy()]);
        // While it is mounted, this only has it go with the mount.
        run("losetup", &["--detach", device.trim()]).and(mounted)?;
        let result = work(&point.path().canonicalize()?);
        umount(point.path()).context("cannot unmount it")?;
        result
    };
    std::thread::scope(|scope| scope.spawn(task).join())
        .unwrap_or_else(|_| Err(anyhow!("the mount failed")))
}

/// Not even a journal is replayed.
pub fn look<T: Send>(
    disk: &Disk,
    partition: &Partition,
    work: impl Fn(&Path) -> Result<T> + Sync,
) -> Result<T> {
    inside(disk, partition, "ro,norecovery", |root| Ok(work(root)))
        .or_else(|_| inside(disk, partition, "ro", |root| Ok(work(root))))?
}

pub fn plant(disk: &Disk, partitions: &[Partition], seed: &FirstBootFiles) -> Result<()> {
    let partition = find(disk, partitions, &seed.place)?;
    let write = |root: &Path| {
        seed.files.iter().try_for_each(|(path, text)| {
            place(root, &root.join(path), text.expose())
                .with_context(|| format!("cannot write {path}"))
        })
    };
    inside(disk, partition, "rw", write)
        .with_context(|| format!("in partition {}", partition.number))
}

fn find<'p>(disk: &Disk, partitions: &'p [Partition], place: &Place) -> Result<&'p Partition> {
    let mut largest_first = Vec::from_iter(partitions);
    largest_first.sort_by_key(|partition| std::cmp::Reverse(partition.bytes));
    let mut trouble = None;
    for partition in largest_first {
        let fits = match place {
            Place::Named(name) => Ok(partition.name == *name),
            Place::Holding(folder) => look(disk, partition, |root| Ok(root.join(folder).is_dir())),
        };
        match fits {
            Ok(true) => return Ok(partition),
            Ok(false) => {}
            Err(error) => {
                trouble = trouble.or(Some(format!("; partition {}: {error:#}", partition.number)));
            }
        }
    }
    match place {
        Place::Named(name) => {
            bail!("the image has no partition named {name}; check the profile's `os`")
        }
        Place::Holding(folder) => bail!(
            "no partition of the image has /{folder}; check the profile's `os`{}",
            trouble.unwrap_or_default()
        ),
    }
}

fn place(root: &Path, path: &Path, text: &str) -> Result<()> {
    // A link in the image means a place in the installed system, not in this one.
    let nearest = path.ancestors().find(|it| it.symlink_metadata().is_ok()).unwrap_or(root);
    ensure!(nearest.canonicalize()?.starts_with(root), "a link leads out of the image");
    DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(root))?;
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
    file.write_all(text.as_bytes())?;
    Ok(file.sync_all()?)
}
