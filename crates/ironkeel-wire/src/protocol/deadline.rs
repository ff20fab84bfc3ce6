//! For how long the operator's side waits for each answer.

use std::time::Duration;

use ironkeel_core::plan::step::Action;

use super::Request;

impl Request {
    /// Heartbeats show only that an agent lives, and not that it gets on. Each deadline is well past
    /// those of the request's own parts, so it is reached only when a disk or the agent hangs. For
    /// an upload it bounds each chunk, and then the answer.
    pub fn deadline(&self) -> Duration {
        const MINUTE: Duration = Duration::from_secs(60);
        match self {
            Self::Observe | Self::Clock | Self::Lock { .. } | Self::LockHolder => MINUTE,
            // These grow with the size of an image, of etcd's data, or of the add-ons.
            Self::Perform(action)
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
            Self::Fetch { .. }
            | Self::WriteImage(_)
            | Self::Stage(_)
            | Self::Inspect(_)
            | Self::Etcd(_)
            | Self::Backups(_)
            | Self::Addons(_)
            | Self::Reset => 60 * MINUTE,
            _ => 15 * MINUTE,
        }
    }
}
