//! Each action in words.

use std::fmt;

use super::Action;
use crate::base::text::{count, list};
use crate::observed::kube;
use crate::render::spec::File;
use crate::services::network::labels;
use crate::state::rotation::{Phase, RotationProgress};

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::InstallOs(profile) => write!(f, "install the OS `{profile}`"),
            Self::ApplyAddon(name) => write!(f, "apply the add-on {name}"),
            Self::PruneAddon(name) => write!(f, "prune the add-on {name}"),
            Self::Adopt(step) => step.fmt(f),
            Self::CreateKeys => write!(f, "create the cluster's CAs and keys"),
            Self::CopyKeys { from } => write!(f, "copy the CAs and keys from {from}"),
            Self::SupplyKeys => write!(f, "store the secrets that the file names"),
            Self::AdvanceRotation(RotationProgress { phase, proved_at, .. }) => {
                match (phase, proved_at) {
                    (Phase::Drop, _) => write!(f, "end the rotation"),
                    (_, None) => write!(f, "note that every node is in the phase `{phase}`"),
                    (Phase::Trust, _) => write!(f, "switch to the new keys"),
                    (Phase::Switch, _) => write!(f, "drop the old keys"),
                }
            }
            Self::ProveKeys(phase) => write!(f, "prove the phase `{phase}` with real connections"),
            Self::ForgetTrust => write!(f, "withdraw any old CA from aggregated API servers"),
            Self::RenewTokens => write!(f, "renew the tokens in Secrets"),
            Self::RewriteSecrets => {
                write!(f, "store every Secret again, with the key that now writes")
            }
            Self::RestartPod { holder, .. } => write!(f, "restart pod {}", holder.pod.title()),
            Self::Enrol(membership) => write!(f, "enrol in {}", membership.cluster_name),
            Self::MendState { paths, .. } => {
                let names =
                    paths.iter().map(|path| path.rsplit('/').next().unwrap_or(path).to_owned());
                write!(f, "write {} again", few(names, "state file"))
            }
            Self::WriteRecord(record) => {
                write!(f, "write the cluster's record, generation {}", record.generation)
            }
            Self::Deliver(artifact) => write!(f, "deliver {artifact}"),
            Self::Issue { certs, .. } => {
                write!(
                    f,
                    "issue {}",
                    few(
                        certs.keys().map(|leaf| leaf.profile().stem.to_owned() + ".crt"),
                        "certificate"
                    )
                )
            }
            Self::WriteFiles(files) => {
                let noun = if files.iter().all(File::is_link) { "link" } else { "file" };
                write!(f, "write {}", paths(files.iter().map(|file| &file.path), noun))
            }
            Self::Tune { modules, forwarding } => {
                let load =
                    (!modules.is_empty()).then(|| format!("load the modules {}", list(modules)));
                let set =
                    forwarding.then(|| format!("set {} to 1", crate::rules::kernel::FORWARDING));
                f.write_str(&Vec::from_iter(load.into_iter().chain(set)).join(", and "))
            }
            Self::OpenFirewall(manager, openings) if openings.is_empty() => {
                write!(f, "take the cluster's rules out of {manager}")
            }
            Self::OpenFirewall(manager, _) => write!(f, "open {manager} to the cluster"),
            Self::SetPeerUrl { peer_url, .. } => write!(f, "move the etcd member to {peer_url}"),
            Self::RestartDns(name) => write!(f, "restart pod kube-system/{name}"),
            Self::RemoveFiles(gone) => write!(f, "remove {}", paths(gone.iter(), "file")),
            Self::Start { unit, .. } => write!(f, "start {unit}"),
            Self::Restart { unit, .. } => write!(f, "restart {unit}"),
            Self::Confirm(unit) => write!(f, "keep the change to {unit}"),
            Self::RollBack(unit) => write!(f, "roll {unit} back"),
            Self::CheckFlags { unit, .. } => write!(f, "check the flags of {unit}"),
            Self::CheckCorefile { .. } => write!(f, "check the Corefile"),
            Self::Snapshot => {
                write!(f, "snapshot etcd into {}", crate::rules::local_backups::FOLDER)
            }
            Self::AddLearner { .. } => write!(f, "join etcd as a learner"),
            Self::Promote { .. } => write!(f, "promote the etcd learner"),
            Self::RemoveMember { .. } => write!(f, "remove the etcd member"),
            Self::MoveLeader { to, .. } => write!(f, "move etcd's leadership to {to}"),
            Self::Cordon { .. } | Self::Evict { .. } | Self::Reboot => f.write_str(self.kind()),
            // Its arguments may hold a secret.
            Self::Patch(patch) => match patch.command.first() {
                Some(program) => write!(f, "run {}", crate::base::text::quoted(program)),
                None => write!(f, "upgrade the OS's packages"),
            },
            Self::EndPatch => write!(f, "note that the patch is over"),
            Self::PassHealthGate { gate, .. } => write!(f, "pass the health gate `{}`", gate.check),
            Self::DeleteNode(_) => write!(f, "delete the Node"),
            Self::StopApi => write!(f, "stop kube-apiserver"),
            Self::Reset => write!(f, "remove the cluster's data, keys and programs from the host"),
            Self::LoadImages(images) => write!(f, "load {}", list(images)),
            Self::PruneImages(names) => write!(f, "prune {}", few(names.iter().cloned(), "image")),
            Self::ApplyObjects(objects) => {
                write!(f, "apply {}", few(objects.iter().map(kube::title), "object"))
            }
            Self::DeleteObjects(paths) => {
                let titles = paths
                    .iter()
                    .filter_map(|path| Some(&path[path.rmatch_indices('/').nth(1)?.0 + 1..]));
                write!(f, "delete {}", list(titles))
            }
            Self::ShapeNode { .. } => write!(f, "set the Node's labels and taints"),
            Self::LabelNetwork { labels, restart_pods, .. } => {
                let first = if *restart_pods { "restart its DaemonSets' pods, and " } else { "" };
                let backend = labels::text(labels.transports.as_deref().unwrap_or_default());
                write!(f, "{first}label the Node with the backend {backend}")
            }
        }
    }
}

/// The user's own files are always named.
fn paths<'a>(all: impl Iterator<Item = &'a String>, noun: &str) -> String {
    let (fixed, mut named): (Vec<_>, Vec<_>) =
        all.cloned().partition(|path| crate::model::layout::is_fixed(path));
    named.extend((!fixed.is_empty()).then(|| few(fixed.into_iter(), noun)));
    list(named)
}

/// Names one or two things, and counts more.
fn few(names: impl ExactSizeIterator<Item = String>, noun: &str) -> String {
    if names.len() <= 2 { list(names) } else { count(names.len(), noun) }
}
