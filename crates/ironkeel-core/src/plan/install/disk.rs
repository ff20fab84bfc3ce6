//! A machine's disks, and the choice of the one that may be written.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::finding::{Finding, Id};
use crate::model::artifact::Arch;
use crate::model::boot::Machine;
use crate::model::boot::selector::DiskSelector;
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
}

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

    /// Fails unless `disk` may be written. `ordered` says that it holds what is to be reinstalled.
    pub fn permit(
        &self,
        node: &str,
        machine: &Machine,
        disk: &Disk,
        ordered: bool,
    ) -> Result<(), Finding> {
        let refuse = |id, what: &str| {
            self.refusal(node, id, format!("the disk {} of {node} {what}", disk.path))
        };
        match disk.content {
            DiskContent::Empty | DiskContent::Unfinished => Ok(()),
            DiskContent::Data if machine.erase || ordered => Ok(()),
            // The system that uses it is the one that makes way.
            DiskContent::InUse if !self.live && (machine.erase || ordered) => Ok(()),
            DiskContent::InUse if self.live => Err(refuse(Id::DiskInUse, "is in use")
                .fix("unmount it, or stop the array or volume group on it, with `mdadm --stop` or `vgchange -an`")),
            DiskContent::Unreadable => Err(refuse(Id::DiskInUse, "cannot be read").fix("see the machine's `dmesg`")),
            DiskContent::Data | DiskContent::InUse => Err(refuse(Id::DiskNotEmpty, "holds data")
                .fix("choose another; or, if all that is on it may go, add `erase: true` to its `disk`")),
        }
    }
}
