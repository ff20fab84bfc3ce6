//! Frees the Lease of a controller manager that is restarted. It does not do so itself, as the
//! scheduler does, and no pod would be replaced until the Lease had lapsed.

use std::time::Duration;

use ironkeel_core::model::unit::Unit;
use tokio::time::timeout;

use crate::clients::kubernetes::{Api, holder};

/// A Lease that cannot be freed in this time is left to lapse.
const PATIENCE: Duration = Duration::from_secs(2);
const LEASE: &str = Unit::KubeControllerManager.name();

/// The name under which a process holds the Lease: its host's name, and an id of its own.
pub struct Leader(String);

impl Leader {
    /// For a controller manager that says it leads: the host's name alone may be another host's too.
    pub async fn on_this_host() -> Option<Self> {
        let lease = timeout(PATIENCE, Api::local().ok()?.lease(LEASE)).await.ok()?.ok()?;
        let identity = holder(lease.as_ref())?;
        let (host, _) = identity.rsplit_once('_')?;
        (nix::unistd::gethostname().ok()? == host).then(|| Self(identity.to_owned()))
    }

    /// Call it only once that process has ended.
    pub async fn resign(self) {
        let free = async {
            let api = Api::local().ok()?;
            let lease =
                api.lease(LEASE).await.ok()?.filter(|it| holder(Some(it)) == Some(&self.0))?;
            api.set_holder(LEASE, Some(&lease), None, &[]).await.ok()
        };
        let _ = timeout(PATIENCE, free).await;
    }
}
