//! A node on which the user's own network plugin takes the place of the built-in network, and the
//! way from one to the other.

use std::path::Path;

use anyhow::Result;
use ironkeel_core::model::layout;
use ironkeel_core::services::ApiAccess;
use tokio::sync::watch;
use tokio::time::timeout;

use super::{REASSERT, addresses_of, host_ports, keys, report};
use crate::actions::reset::rival_cni_files;
use crate::clients::kubernetes::{Api, Watched, views};
use crate::daemon::{Service, firewall};
use crate::os::{disk, net};

/// Removes what is left of the built-in network, and follows the Nodes for the firewall's sake.
pub async fn run(service: &Service, access: &ApiAccess) {
    let (api, nodes) = (
        Api::with_access(&service.settings.ca_file, access),
        watch::Sender::new(Watched::default()),
    );
    let follow = async {
        let (mut view, mut admitted) = (nodes.subscribe(), None);
        loop {
            let listed = view.borrow_and_update().objects.as_ref().map(addresses_of);
            let pass = async {
                if let Some(addresses) = listed.filter(|it| Some(it) != admitted.as_ref()) {
                    firewall::admit(service, &addresses)?;
                    admitted = Some(addresses);
                }
                remove_built_in().await
            };
            let error = pass.await.err().map(|error| format!("{error:#}"));
            report(service, error.as_slice());
            let _ = timeout(REASSERT, view.changed()).await;
        }
    };
    tokio::join!(api.watch("", views::route_target, &nodes), follow);
}

/// The CNI file goes last, since it is what gets this done again after a crash.
async fn remove_built_in() -> Result<()> {
    if Path::new(layout::CNI_FILE).try_exists()? {
        host_ports::remove_all(layout::CNI_BIN).await?;
        net::remove_pod_network().await?;
        keys::remove_all()?;
        [layout::POLICY_RULES, layout::TRANSPORTS, layout::CNI_FILE]
            .into_iter()
            .try_for_each(disk::remove)?;
        tracing::info!("pod network: removed, for a CNI plugin to take its place");
    }
    Ok(())
}

/// Renames the configs of the plugin that this node leaves, which the runtime would prefer to ours.
pub fn set_configs_aside() -> Result<()> {
    for path in rival_cni_files()? {
        std::fs::rename(&path, path.with_added_extension("before-ironkeel"))?;
        tracing::info!("pod network: set {} aside", path.display());
    }
    Ok(())
}
