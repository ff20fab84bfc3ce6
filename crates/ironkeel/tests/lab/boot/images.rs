//! The image writer, on loop devices.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use ironkeel_agent::install;
use ironkeel_core::model::boot::Os;
use ironkeel_core::plan::install::disk::{Disk, DiskContent};
use ironkeel_wire::hash::Hasher;
use ironkeel_wire::protocol::ImageWrite;
use ironkeel_wire::system::CHUNK;
use tempfile::TempDir;

use super::configs::seed;
use super::tool;
use crate::harness::Run;

const MIB: u64 = 1 << 20;

struct Loop {
    device: String,
    folder: TempDir,
}

impl Loop {
    fn new(mebibytes: u64) -> Self {
        let folder = TempDir::with_prefix_in("ironkeel-test-", "/var/tmp").expect("a directory");
        File::create(folder.path().join("disk"))
            .and_then(|it| it.set_len(mebibytes * MIB))
            .expect("a file");
        Self {
            device: Run::new("losetup")
                .words("--find --show")
                .arg(folder.path().join("disk"))
                .out(),
            folder,
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn disk(&self) -> Disk {
        let bytes = self.path("disk").metadata().expect("the file").len();
        Disk {
            path: self.device.clone(),
            bytes,
            sector: 512,
            content: install::content(&self.device),
            ..Disk::default()
        }
    }

    /// Sends the first `length` bytes.
    fn send(&self, order: &ImageWrite, image: &[u8], length: usize) -> Result<(), String> {
        let (sender, chunks) = std::sync::mpsc::channel();
        image[..length]
            .chunks(CHUNK)
            .for_each(|chunk| sender.send(chunk.to_vec()).expect("a channel"));
        drop(sender);
        install::write(order, chunks).map(drop).map_err(|error| format!("{error:#}"))
    }

    fn order(&self, os: Os, image: &[u8]) -> ImageWrite {
        let mut hasher = Hasher::default();
        hasher.update(image);
        ImageWrite { disk: self.disk(), digest: hasher.finish(), seed: seed(os, "{}", true).0 }
    }

    /// A file's mode and text, as another system would find them.
    fn read(&self, offset: u64, path: &str) -> String {
        fs::create_dir_all(self.path("mount")).expect("a mount point");
        let script = format!(
            "mount -o ro,loop,offset={offset} {} mount; stat -c %a mount/{path}; cat mount/{path}",
            self.device
        );
        Run::new("unshare").words("--mount sh -ec").arg(script).in_dir(self.folder.path()).out()
    }
}

impl Drop for Loop {
    fn drop(&mut self) {
        Run::new("losetup").arg("--detach").arg(&self.device).run();
    }
}

/// Each partition is a name, a size in MiB, a filesystem or none, and a folder in it. Returns the
/// image, and the offset of each.
fn image(
    folder: &Path,
    table: &str,
    partitions: &[(&str, u64, &str, &str)],
) -> (Vec<u8>, Vec<u64>) {
    let (path, mut offsets, mut script) =
        (folder.join("image"), vec![MIB], format!("label: {table}\n"));
    let file = File::create(&path).expect("a file");
    for (index, (name, size, filesystem, inside)) in partitions.iter().enumerate() {
        let (part, tree) =
            (folder.join(format!("part{index}")), folder.join(format!("tree{index}")));
        fs::create_dir_all(tree.join(inside)).expect("a directory");
        File::create(&part).and_then(|it| it.set_len(size * MIB)).expect("a file");
        match *filesystem {
            "ext4" => {
                drop(Run::new(tool("mke2fs")).words("-q -t ext4 -d").arg(&tree).arg(&part).ok())
            }
            "btrfs" => drop(
                Run::new(tool("mkfs.btrfs"))
                    .words("-q --mixed --rootdir")
                    .arg(&tree)
                    .arg(&part)
                    .ok(),
            ),
            _ => {}
        }
        file.write_all_at(&fs::read(&part).expect("the filesystem"), offsets[index]).expect("room");
        let name = if table == "gpt" { format!(", name={name}") } else { String::new() };
        script += &format!("start={}, size={size}MiB{name}\n", offsets[index] / 512);
        offsets.push(offsets[index] + size * MIB);
    }
    file.set_len(offsets[partitions.len()] + MIB).expect("room");
    Run::new(tool("sfdisk")).arg("-q").arg(&path).input(script).ok();
    (fs::read(&path).expect("the image"), offsets)
}

/// In two streams, as parallel compressors make it.
fn pack(folder: &Path, program: &Path, image: &[u8]) -> Vec<u8> {
    let half = |bytes: &[u8]| {
        Run::new("sh")
            .words("-ec")
            .arg(r#""$0" -1 >packed"#)
            .arg(program)
            .in_dir(folder)
            .input(bytes)
            .ok();
        fs::read(folder.join("packed")).expect("its output")
    };
    let (first, second) = image.split_at(image.len() / 2 + 77);
    [half(first), half(second)].concat()
}

const DEBIAN: &[(&str, u64, &str, &str)] = &[("esp", 2, "", ""), ("root", 8, "ext4", "etc/cloud")];

#[test]
fn each_layout_gets_its_config_from_each_compression() {
    let flatcar = [
        ("EFI-SYSTEM", 2, "", ""),
        ("USR-A", 4, "ext4", ""),
        ("OEM", 20, "btrfs", ""),
        ("ROOT", 4, "ext4", ""),
    ];
    let fcos = [
        ("BIOS-BOOT", 1, "", ""),
        ("EFI-SYSTEM", 2, "", ""),
        ("boot", 4, "ext4", "loader"),
        ("root", 8, "ext4", ""),
    ];
    let ubuntu = [("boot", 8, "ext4", "grub"), ("root", 6, "ext4", "etc/cloud/cloud.cfg.d")];
    let suse = [("p.UEFI", 2, "", ""), ("p.lxroot", 20, "btrfs", "etc/cloud")];
    let cloud = "etc/cloud/cloud.cfg.d/99_ironkeel_seed.cfg";
    for (os, table, layout, packer, place, path) in [
        (Os::Flatcar, "gpt", &flatcar[..], Some(tool("bzip2")), 2, "config.ign"),
        (Os::Fcos, "gpt", &fcos, Some(tool("xz")), 2, "ignition/config.ign"),
        (Os::CloudInit, "gpt", DEBIAN, Some("gzip".into()), 1, cloud),
        (Os::CloudInit, "dos", &ubuntu, None, 1, cloud),
        (Os::CloudInit, "gpt", &suse, Some(tool("zstd")), 1, cloud),
    ] {
        let target = Loop::new(64);
        let (raw, offsets) = image(target.folder.path(), table, layout);
        let sent = packer.map_or(raw.clone(), |program| pack(target.folder.path(), &program, &raw));
        let order = target.order(os, &sent);
        assert_eq!(order.disk.content, DiskContent::Empty);
        target.send(&order, &sent, sent.len()).unwrap();

        let (_, wanted) = order.seed.files.iter().find(|(name, _)| name == path).unwrap();
        assert_eq!(
            target.read(offsets[place], path),
            format!("600\n{}", wanted.expose().trim_end())
        );
        let (written, [from, to]) = (
            fs::read(target.path("disk")).unwrap(),
            [place, place + 1].map(|it| offsets[it] as usize),
        );
        assert!(
            written[..from] == raw[..from] && written[to..raw.len()] == raw[to..],
            "{os}: the rest differs"
        );
        assert_eq!(target.disk().content, DiskContent::Data);
        assert_eq!(install::marker_on(&target.disk()).unwrap().unwrap().ticket, "0123");
        assert!(
            fs::read(target.path("disk")).unwrap() == written,
            "looking for the marker wrote to the disk"
        );
    }
}

#[test]
fn a_disk_that_cannot_be_searched_is_not_one_without_a_marker() {
    let target = Loop::new(32);
    let layout = [("BIOS-BOOT", 1, "", ""), ("boot", 4, "ext4", "loader"), ("root", 8, "ext4", "")];
    let (raw, offsets) = image(target.folder.path(), "gpt", &layout);
    let device = File::options().write(true).open(&target.device).unwrap();
    let put = |bytes: &[u8], at| device.write_all_at(bytes, at).and_then(|()| device.sync_all());
    put(&raw, 0).unwrap();
    assert_eq!(install::marker_on(&target.disk()).unwrap(), None);

    let superblock = offsets[1] + 1024;
    for (damage, at, reason) in [
        // Features that this kernel lacks, a lost superblock, and a lost table.
        (&[0xff_u8; 2][..], superblock + 0x62, "partition 2"),
        (&[0; 1024], superblock, "partition 2"),
        (&[1; 1024], 0, "partition table"),
    ] {
        target.send(&target.order(Os::Fcos, &raw), &raw, raw.len()).unwrap();
        assert!(install::marker_on(&target.disk()).unwrap().is_some());
        put(damage, at).unwrap();
        let error = format!("{:#}", install::marker_on(&target.disk()).unwrap_err());
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
fn a_failed_write_leaves_a_disk_that_installs_again() {
    let target = Loop::new(32);
    let (raw, _) = image(target.folder.path(), "gpt", DEBIAN);
    let order = || target.order(Os::CloudInit, &raw);
    let mut damaged = raw.clone();
    damaged[3_000_000] ^= 1;
    let short = &raw[..5 * MIB as usize];
    for (order, image, length, reason) in [
        (&order as &dyn Fn() -> ImageWrite, &damaged[..], raw.len(), "wrong checksum"),
        (&order, &raw, raw.len() / 2, "wrong checksum"),
        (&|| target.order(Os::CloudInit, short), short, short.len(), "before its last partition"),
        (&|| target.order(Os::Flatcar, &raw), &raw, raw.len(), "no partition named OEM"),
    ] {
        let error = target.send(&order(), image, length).unwrap_err();
        assert!(error.contains(reason), "{error}");
        assert_eq!(target.disk().content, DiskContent::Unfinished);
        assert_eq!(install::marker_on(&target.disk()).unwrap(), None);
    }
    target.send(&order(), &raw, raw.len()).unwrap();
    assert!(install::marker_on(&target.disk()).unwrap().is_some());
}

#[test]
fn what_cannot_end_well_writes_nothing() {
    let target = Loop::new(8);
    let (raw, _) = image(target.folder.path(), "gpt", DEBIAN);
    let attempt = |order: &ImageWrite, image: &[u8], reason: &str| {
        let before = fs::read(&target.device).unwrap();
        let error = target.send(order, image, image.len()).unwrap_err();
        assert!(error.contains(reason), "{error}");
        assert!(fs::read(&target.device).unwrap() == before, "{reason}: the disk was written");
    };
    for (image, reason) in [
        (&raw[..], "the disk has 8388608"),
        (b"QFI\xfb\0\0\0\x03", "qcow2"),
        (b"<html>", "no partition table"),
        (b"", "no partition table"),
    ] {
        attempt(&target.order(Os::CloudInit, image), image, reason);
    }
    let mut order = target.order(Os::CloudInit, &raw);
    order.disk.sector = 4096;
    attempt(&order, &raw, "sectors of 512 bytes");

    // An array's mark is at the end alone.
    let order = target.order(Os::CloudInit, &raw);
    File::options()
        .write(true)
        .open(&target.device)
        .unwrap()
        .write_all_at(b"md", 8 * MIB - 8192)
        .unwrap();
    attempt(&order, &raw, "has changed since it was chosen");
    let claim = File::options().read(true).custom_flags(nix::libc::O_EXCL).open(&target.device);
    assert_eq!((claim.is_ok(), target.disk().content), (true, DiskContent::InUse));
    attempt(&target.order(Os::CloudInit, &raw), &raw, "to itself");
}

#[test]
fn a_claim_that_a_starting_child_inherited_is_waited_out() {
    let target = Loop::new(8);
    let claim = File::options().read(true).custom_flags(nix::libc::O_EXCL).open(&target.device);
    // As its standard input, to stretch the moment between a fork and an exec.
    let mut child =
        std::process::Command::new("sleep").arg("0.1").stdin(claim.unwrap()).spawn().unwrap();
    assert_eq!(target.disk().content, DiskContent::Empty);
    child.wait().unwrap();
}

#[test]
fn the_marks_of_old_partitions_are_wiped_beyond_the_image() {
    let target = Loop::new(48);
    let (mut old, offsets) =
        image(target.folder.path(), "gpt", &[("a", 20, "", ""), ("b", 26, "", "")]);
    for at in [offsets[1] - 8192, offsets[1] + 4096, offsets[2] - 8192] {
        old[at as usize] = 1;
    }
    fs::write(&target.device, &old).unwrap();
    let (raw, _) = image(target.folder.path(), "gpt", DEBIAN);
    target.send(&target.order(Os::CloudInit, &raw), &raw, raw.len()).unwrap();
    assert!(fs::read(&target.device).unwrap()[raw.len()..].iter().all(|byte| *byte == 0));
}
