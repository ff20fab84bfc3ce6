//! Which machines get an OS before the rounds begin, and on which disk.

pub mod disk;
pub mod stage;

use std::collections::BTreeSet;

use crate::finding::{Finding, Id};
use crate::model::Cluster;
use crate::model::boot::Os;
use crate::state::boot::{Install, InstallPhase};

/// What is at a node's address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Contact {
    Silent,
    /// Something answers, and does not let the operator in.
    Refusing,
    Live,
    Running,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Task {
    /// Get it into its live system or installer, and go on from there.
    Boot,
    /// Write its disk from the system that answers.
    Write,
    /// Wait for the installed system.
    Await,
}

/// What `apply` does for a node before it can join, if anything.
pub fn task(
    cluster: &Cluster,
    name: &str,
    entry: Option<&Install>,
    contact: Contact,
    is_member: bool,
) -> Option<Task> {
    let (_, profile) = cluster.boot.machine(name).filter(|_| !is_member)?;
    // Another's installer asks nothing before it erases a disk, so only an order arms it.
    let is_custom = profile.os == Os::Custom;
    let is_hosted = cluster.boot.is_hosted(name);

    match (entry.map(|entry| (entry.phase, entry.reinstall)), contact) {
        // That way it is held to the host key that its provider gives.
        (Some((InstallPhase::Armed, _)), Contact::Live) if is_hosted => Some(Task::Boot),
        (_, Contact::Live) if !is_custom => Some(Task::Write),
        (Some((InstallPhase::Armed, false)), Contact::Running) => None,
        (Some((InstallPhase::Armed, _)), _) => Some(Task::Boot),
        (Some((InstallPhase::Written, _)), _) => Some(Task::Await),
        (None, Contact::Silent | Contact::Refusing) if is_hosted => Some(Task::Boot),
        (None, Contact::Silent) => (cluster.boot.serves(name) && !is_custom).then_some(Task::Boot),
        _ => None,
    }
}

/// The refusal to install on a machine that has power and does not answer. It may be at work, so
/// only an order cuts its power.
pub fn powered_on(name: &str) -> Finding {
    Finding::error(Id::PoweredOn, format!("{name} is switched on, and does not answer over SSH"))
        .on(name)
        .cause("it may run a system, so its power is not cut to install one")
        .fix(format!(
            "if it runs one, fix its SSH. If it is blank, or stuck in an install, run:\n  ironkeel power off {name} && ironkeel apply"
        ))
}

/// The same for a hosted server, which always has power.
pub fn may_be_at_work(name: &str) -> Finding {
    Finding::error(
        Id::PoweredOn,
        format!("{name} may be at work, and does not let you in over SSH"),
    )
    .on(name)
    .cause("it is not restarted into its provider's rescue system unless you allow that")
    .fix("if it runs a system that you need, fix its SSH. If it is new, or its install was cut short, add `--allow-rescue`")
}

/// What `validate` refuses. Other commands go on, since a rescue system may do the work.
pub fn unbootable(cluster: &Cluster) -> Vec<Finding> {
    let profiles = BTreeSet::from_iter(cluster.boot.unbootable().map(|(_, it)| &it.profile));
    let refusal = |name| {
        Finding::error(
            Id::Unbootable,
            format!("the profile {name} has an image, and no way to boot"),
        )
        .fix("add `live: debian` to it; or `live: rescue`, if you start a rescue system yourself")
    };
    profiles.into_iter().map(refusal).collect()
}
