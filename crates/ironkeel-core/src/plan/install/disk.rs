//! A machine's disks, and the choice of the one that may be written.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::finding::{Finding, Id};
use crate::model::artifact::Arch;
use crate::model::boot::selector::DiskSelector;
use crate::model::boot::{BootFile, Link, Machine, Profile};
use crate::state::boot::InstallMarker;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hardware {
    /// It runs from memory or the network, and from none of its disks.
    pub live: bool,
    pub arch: Arch,
    pub macs: Vec<String>,
    pub disks: Vec<Disk>,
    /// That of the running system, if Ironkeel installed it.
    pub marker: Option<InstallMarker>,
    pub secure_boot: bool,
    pub volumes: Vec<Volume>,
    pub uplink: Option<Uplink>,
}

/// A filesystem, or a member of an array, a volume group or a pool.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Volume {
    /// The path of the [`Disk`] that it is on.
    pub disk: String,
    pub label: String,
    /// What it is part of, such as `the volume group data`, and an id that all its parts share.
    pub whole: Option<(String, String)>,
}

/// The way by which the running system reaches other networks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Uplink {
    pub mac: String,
    pub gateway: IpAddr,
    pub resolvers: Vec<IpAddr>,
}

pub const OTHER_SECTORS: &str = "use `os: debian` or `os: fcos`, which have images for 512 and for 4096; choose another disk; or change its sectors, as `nvme format --lbaf` does";

/// By these, the images' loaders and initrds look for their own filesystems, on any disk.
const BOOT_LABELS: [&str; 6] =
    ["boot", "root", "oem", "efi-system", "cloudimg-rootfs", "ironkeel-root"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Disk {
    /// Good for this boot only.
    pub path: String,
    pub bytes: u64,
    pub sector: u64,
    pub serial: String,
    pub wwn: String,
    pub model: String,
    pub ids: Vec<String>,
    pub content: DiskContent,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum DiskContent {
    /// Its first and last MiB are zero, where partition tables, filesystems and arrays have their marks.
    Empty,
    /// Ironkeel began to write it.
    Unfinished,
    #[default]
    Data,
    /// It is mounted, or part of an active array or volume group.
    InUse,
    Unreadable,
}

impl DiskSelector {
    fn matches(&self, disk: &Disk) -> bool {
        // Tools differ in case, in `_` for a space, and in the prefix of a WWN.
        let fold = |text: &str| {
            let text = text.trim().to_lowercase().replace('_', " ");
            ["0x", "naa.", "eui."]
                .iter()
                .fold(text, |text, it| text.trim_start_matches(it).to_owned())
        };
        let same = |wanted: &Option<String>, found: &str| {
            wanted.as_ref().is_none_or(|wanted| !found.is_empty() && fold(wanted) == fold(found))
        };
        same(&self.serial, &disk.serial)
            && same(&self.wwn, &disk.wwn)
            && same(&self.model, &disk.model)
            && self.id.as_ref().is_none_or(|id| disk.ids.contains(id))
            && self.size.as_ref().is_none_or(|size| size.bytes.contains(&disk.bytes))
    }
}

impl fmt::Display for Disk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scale, unit) = if self.bytes < 1_000_000_000 { (1e6, "MB") } else { (1e9, "GB") };
        write!(f, "{}: {:.1}{unit}", self.path, self.bytes as f64 / scale)?;
        let id = self.ids.first().cloned().unwrap_or_default();
        for (key, value) in
            [("serial", &self.serial), ("wwn", &self.wwn), ("model", &self.model), ("id", &id)]
        {
            if !value.is_empty() {
                write!(f, ", {key} {value}")?;
            }
        }
        f.write_str(match self.content {
            DiskContent::Empty => ", empty",
            DiskContent::Unfinished => ", an unfinished install",
            DiskContent::Data => ", holds data",
            DiskContent::InUse => ", in use",
            DiskContent::Unreadable => ", unreadable",
        })
    }
}

impl Hardware {
    fn refusal(&self, node: &str, id: Id, message: String) -> Finding {
        let disks = Vec::from_iter(self.disks.iter().map(Disk::to_string)).join("\n");
        let cause =
            if disks.is_empty() { "its system sees no disk at all".to_owned() } else { disks };
        Finding::error(id, message).on(node).cause(cause)
    }

    /// The one disk that matches.
    pub fn choose(&self, node: &str, selector: &DiskSelector) -> Result<&Disk, Finding> {
        match Vec::from_iter(self.disks.iter().filter(|disk| selector.matches(disk)))[..] {
            [disk] => Ok(disk),
            [] => Err(self
                .refusal(node, Id::DiskNotFound, format!("no disk of {node} has {selector}"))
                .fix("correct its `disk`")),
            ref many => {
                let message = format!("{} disks of {node} have {selector}", many.len());
                Err(self
                    .refusal(node, Id::DiskAmbiguous, message)
                    .fix("add the `serial` of the right one to its `disk`"))
            }
        }
    }

    /// How an install on `disk` bears on the others, which are never written.
    pub fn neighbours(&self, node: &str, disk: &Disk) -> Vec<Finding> {
        let (own, others): (Vec<_>, Vec<_>) =
            self.volumes.iter().partition(|it| it.disk == disk.path);
        let warn = |message, fix: &str| Finding::warning(Id::DiskShared, message).on(node).fix(fix);
        let mut found = Vec::new();
        for Volume { disk: other, label, whole } in others {
            if let Some((name, _)) =
                whole.as_ref().filter(|_| own.iter().any(|it| it.whole == *whole))
            {
                found.push(warn(
                    format!("{other} of {node} shares {name} with {}, and is left as it is", disk.path),
                    "what spans both loses a member. If that was an OS, wipe the other disk, or the firmware may boot it",
                ));
            } else if BOOT_LABELS.contains(&label.to_lowercase().as_str()) {
                found.push(warn(
                    format!("{other} of {node} has a filesystem with the label `{label}`, and is left as it is"),
                    "the new system may take it for its own; change that label, or wipe that disk",
                ));
            }
        }
        found.dedup();
        found
    }

    /// Fails if the profile is known to have no image for the disk's sectors. One of the user's
    /// own says so only when it is written.
    pub fn suit(&self, node: &str, profile: &Profile, disk: &Disk) -> Result<(), Finding> {
        let is_known = !matches!(profile.image, Some(BootFile::File { .. } | BootFile::Url { .. }));
        if disk.sector == 512 || !is_known || (disk.sector == 4096 && profile.image_4k.is_some()) {
            return Ok(());
        }
        let message = format!(
            "{} of {node} has sectors of {} bytes, and `os: {}` has no image for those",
            disk.path, disk.sector, profile.os
        );
        Err(self.refusal(node, Id::DiskSectors, message).fix(OTHER_SECTORS))
    }

    /// The link for the installed system: as in the file, and else as the rescue system has it.
    pub fn complete(&self, node: &str, link: &Link) -> Result<Link, Finding> {
        let (mut link, unknown) = (link.clone(), || {
            Finding::error(
                Id::InstallFailed,
                format!("the rescue system of {node} has no default route to go by"),
            )
            .on(node)
            .fix("give the node its `mac` and `link.gateway`")
        });
        if link.macs.is_empty() || link.gateway.is_none() {
            let uplink = self.uplink.as_ref().ok_or_else(unknown)?;
            link.macs.extend(link.macs.is_empty().then(|| uplink.mac.clone()));
            link.gateway.get_or_insert(uplink.gateway);
            if link.resolvers.is_empty() {
                link.resolvers.clone_from(&uplink.resolvers);
            }
        }
        Ok(link)
    }

    /// Fails unless `disk` may be written. `ordered` says that it holds what is to be reinstalled.
    pub fn permit(
        &self,
        node: &str,
        machine: &Machine,
        disk: &Disk,
        ordered: bool,
    ) -> Result<(), Finding> {
        let refuse = |id, what: &str| {
            let mut finding =
                self.refusal(node, id, format!("the disk {} of {node} {what}", disk.path));
            let shared = self.neighbours(node, disk).into_iter().map(|it| it.message);
            finding.cause =
                finding.cause.into_iter().chain(shared).reduce(|all, it| all + "\n" + &it);
            finding
        };
        match disk.content {
            DiskContent::Empty | DiskContent::Unfinished => Ok(()),
            DiskContent::Data | DiskContent::InUse if machine.erase || ordered => Ok(()),
            DiskContent::Unreadable => Err(refuse(Id::DiskInUse, "cannot be read").fix("see the machine's `dmesg`")),
            DiskContent::Data | DiskContent::InUse => Err(refuse(Id::DiskNotEmpty, "holds data")
                .fix("choose another; or, if all that is on it may go, add `erase: true` to its `disk`")),
        }
    }
}

/// Judges an image by its first bytes.
pub fn require_raw(start: &[u8]) -> Result<(), &'static str> {
    if start.starts_with(b"QFI\xfb") {
        return Err("the image is a qcow2 file; make it raw with `qemu-img convert -O raw`");
    }
    Ok(())
}
