//! The versions that run, beside those that the file wants.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::base::version::Version;
use crate::finding::{Finding, Id};
use crate::model::artifact::Program;
use crate::model::layout;
use crate::model::unit::Unit;
use crate::observed::Observation;
use crate::plan::Survey;
use crate::render::objects;

/// Of each program, the oldest version on the members that answered. One that is unknown is absent.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Running {
    pub kubernetes: Option<Version>,
    /// It is newer than `kubernetes` while an upgrade is unfinished.
    pub newest_kubernetes: Option<Version>,
    pub etcd: Option<Version>,
    pub containerd: Option<Version>,
    pub runc: Option<Version>,
    pub cni: Option<Version>,
    pub coredns: Option<Version>,
}

/// The version in the first path of `program` that containerd's config, or a plugin's link, names.
fn named(found: &Observation, program: Program) -> Option<Version> {
    let folder = format!("{}/{}/", layout::OPT, program.name());
    let files = [layout::CONTAINERD_CONFIG.to_owned(), format!("{}/loopback", layout::CNI_BIN)];
    files.iter().find_map(|path| {
        let (_, rest) = found.files.get(path)?.text.as_ref()?.split_once(&folder)?;
        rest.split(['/', '"']).next()?.parse().ok()
    })
}

fn coredns(survey: &Survey) -> Option<Version> {
    let deployment = survey.world.api.as_ref().ok()?.objects.get(objects::dns::DEPLOYMENT)?;
    let image = deployment["spec"]["template"]["spec"]["containers"][0]["image"].as_str()?;
    image.rsplit_once(':')?.1.trim_start_matches('v').parse().ok()
}

/// Adds a warning for each program that differs from the file. Each kubelet has one of its own.
pub(super) fn assess(survey: &Survey, findings: &mut Vec<Finding>) -> Running {
    let members = || survey.with_departing.nodes.iter().filter_map(|node| survey.intact(node));
    let of = |units: &[Unit]| -> BTreeSet<Version> {
        members().flat_map(|found| units.iter().flat_map(|unit| found.versions(*unit))).collect()
    };
    let control_plane =
        of(&[Unit::KubeApiserver, Unit::KubeControllerManager, Unit::KubeScheduler]);
    let kubernetes = &control_plane | &of(&[Unit::Kubelet, Unit::KubeProxy]);
    let oldest = |program| members().filter_map(|found| named(found, program)).min();
    let running = Running {
        kubernetes: kubernetes.first().copied(),
        newest_kubernetes: kubernetes.last().copied(),
        etcd: of(&[Unit::Etcd]).first().copied(),
        containerd: of(&[Unit::Containerd]).first().copied(),
        runc: oldest(Program::Runc),
        cni: oldest(Program::Cni),
        coredns: coredns(survey),
    };
    let wanted = survey.versions;
    for (what, runs, wanted) in [
        ("the control plane", control_plane.first().copied(), wanted.kubernetes),
        ("etcd", running.etcd, wanted.etcd),
        ("containerd", running.containerd, wanted.containerd),
        ("runc", running.runc, wanted.runc),
    ] {
        findings.extend(runs.filter(|runs| *runs != wanted).map(|runs| {
            let message = format!("{what} is at {runs}, and the file says {wanted}");
            Finding::warning(Id::VersionDiffers, message).fix("see `ironkeel plan`")
        }));
    }
    running
}
