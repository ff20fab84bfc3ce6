//! For how long the operator's side waits for each answer.

use std::time::Duration;

use ironkeel_core::plan::step::Action;

use super::request::{Perform, Request};

impl Request {
    /// Heartbeats show only that an agent lives, and not that it gets on. Each deadline is well past
    /// those of the request's own parts, so it is reached only when a disk or the agent hangs. For
    /// an upload it bounds each chunk, and then the answer.
    pub fn deadline(&self) -> Duration {
        const MINUTE: Duration = Duration::from_secs(60);
        match self {
            Self::Observe(_) | Self::Clock(_) | Self::Lock(_) | Self::LockHolder(_) => MINUTE,
            // These grow with the size of an image, of etcd's data, or of the add-ons.
            Self::Perform(Perform(action))
                if matches!(
                    **action,
                    Action::LoadImages(_)
                        | Action::Snapshot
                        | Action::RewriteSecrets
                        | Action::Reset
                ) =>
            {
                60 * MINUTE
            }
            Self::Fetch(_)
            | Self::Download(_)
            | Self::WriteImage(_)
            | Self::StageSnapshot(_)
            | Self::InspectStaged(_)
            | Self::MaintainEtcd(_)
            | Self::SecretSamples(_)
            | Self::ListBackups(_)
            | Self::OpenBackup(_)
            | Self::ReadBackup(_)
            | Self::AddonInventories(_)
            | Self::PreviewAddon(_)
            | Self::PreviewAddonRemoval(_)
            | Self::UnblockAddon(_)
            | Self::ApplyAddon(_)
            | Self::AddonProblem(_)
            | Self::PruneAddon(_)
            | Self::BackUpNow(_)
            | Self::StopPods(_)
            | Self::Reset(_) => 60 * MINUTE,
            _ => 15 * MINUTE,
        }
    }
}
