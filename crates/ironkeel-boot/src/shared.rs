//! What the DHCP, TFTP and HTTP servers share.

use std::net::IpAddr;

use bytes::Bytes;
use ironkeel_core::plan::install::stage::BootStage;
use ironkeel_core::state::boot::InstallPhase;

use crate::Store;
use crate::loader::Loader;
use crate::site::{Known, Site};
use crate::watch::Watch;

pub(crate) struct Shared {
    pub site: Site,
    pub watch: Watch,
    pub store: Store,
}

impl Shared {
    /// The loader or GRUB's first script at `path`. A loader's starts with the client's MAC address
    /// if the server chose it.
    pub fn loader(&self, path: &str, peer: IpAddr) -> Option<Bytes> {
        if let Some(text) = crate::script::grub_entry(&self.site, path) {
            return Some(text.into());
        }
        let path = path.trim_start_matches('/');
        let (folder, name) = path.split_once('/').unwrap_or(("", path));
        // Over HTTP, shim puts two slashes before GRUB's name.
        let loader = Loader::named(name.trim_start_matches('/'))?;
        if let Some(known) = self.site.machine(&folder.replace('-', ":")) {
            // GRUB cannot end in a failure, after which alone firmware goes on to the disk.
            if !Loader::IPXE.contains(&loader) && !self.is_armed(known) {
                return None;
            }
            self.watch.loaded(&self.site, known, peer);
        }
        self.site.loaders.get(&loader).cloned()
    }

    fn is_armed(&self, Known { name, .. }: &Known) -> bool {
        match self.store.read().map(|state| Some(state.machines.get(name)?.phase)) {
            Ok(Some(InstallPhase::Armed)) => return true,
            Ok(_) => self.watch.reached(name, BootStage::Rebooting, None),
            Err(error) => self.watch.trouble(name, format!("{error:#}")),
        }
        false
    }
}
