//! What must be downloaded to carry out a plan.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::step::Action;
use super::{Intent, Plan, Survey};
use crate::model::artifact::{Arch, Artifact, Program, Release};
use crate::model::boot::BootFile;
use crate::model::{Cluster, Role};
use crate::observed::{Facts, World};
use crate::render::{self, Join};

#[derive(Debug, PartialEq)]
pub enum NeededDownload<'a> {
    Program(Release, Arch),
    Os { profile: &'a str, source: &'a BootFile },
}

impl fmt::Display for NeededDownload<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Program(release, _) => Artifact::Release(*release).fmt(f),
            Self::Os { profile, .. } => write!(f, "the OS `{profile}`"),
        }
    }
}

pub fn of<'a>(cluster: &'a Cluster, world: &World, plan: &Plan) -> Vec<NeededDownload<'a>> {
    let arch = |name: &str| {
        let blank = || Some(cluster.boot.machine(name)?.1.arch);
        world.seen(name).map(|found| found.facts.arch).or_else(blank)
    };
    // Each installed profile, with whether a machine boots it from the network.
    let (mut programs, mut profiles) = (BTreeSet::new(), BTreeMap::<&str, bool>::new());
    let mut installed = BTreeSet::new();
    for step in &plan.steps {
        let name = step.node.as_deref().unwrap_or_default();
        match &step.action {
            Action::Deliver(Artifact::Release(release)) => {
                programs.extend(arch(name).map(|arch| (*release, arch)));
            }
            Action::InstallOs(_) if let Some((machine, _)) = cluster.boot.machine(name) => {
                *profiles.entry(&machine.profile).or_default() |= cluster.boot.serves(name);
                installed.insert(name);
            }
            Action::ApplyAddon(addon) if is_chart(cluster, addon) => {
                let helm = Release { program: Program::Helm, version: cluster.helm };
                let has_it =
                    |name| world.seen(name).is_some_and(|it| it.has(&Artifact::Release(helm)));
                let lacking =
                    cluster.with_role(Role::Controller).filter(|node| !has_it(&node.name));
                programs.extend(lacking.filter_map(|node| Some((helm, arch(&node.name)?))));
            }
            _ => {}
        }
    }
    // Until all machines answer, the plan does not list their deliveries.
    if !installed.is_empty() {
        let survey = Survey::new(Intent::of(cluster), world);
        for node in cluster.nodes.iter().filter(|node| !node.maintenance) {
            let found = world.seen(&node.name).filter(|_| !installed.contains(&*node.name));
            let spec = render::node(survey.shared(), node, &Facts::default(), &Join::Never);
            for artifact in
                spec.artifacts.iter().filter(|it| found.is_none_or(|found| !found.has(it)))
            {
                if let (Artifact::Release(release), Some(arch)) = (artifact, arch(&node.name)) {
                    programs.insert((*release, arch));
                }
            }
        }
    }
    let mut all =
        Vec::from_iter(programs.into_iter().map(|(it, arch)| NeededDownload::Program(it, arch)));
    for (name, is_served) in profiles {
        let Some(profile) = cluster.boot.profiles.get(name) else { continue };
        let live = profile.kernel.iter().chain(&profile.initrds).chain(&profile.rootfs);
        let sources = profile.image.iter().chain(live.filter(|_| is_served));
        all.extend(sources.map(|source| NeededDownload::Os { profile: name, source }));
    }
    all
}

fn is_chart(cluster: &Cluster, name: &str) -> bool {
    let mut addons = cluster.addons.iter();
    addons.any(|it| {
        it.name == name && matches!(it.source, crate::model::addons::AddonSource::Chart { .. })
    })
}
