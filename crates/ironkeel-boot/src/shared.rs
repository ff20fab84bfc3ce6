//! What the DHCP, TFTP and HTTP servers share.

use crate::Store;
use crate::site::Site;
use crate::watch::Watch;

pub(crate) struct Shared {
    pub site: Site,
    pub watch: Watch,
    pub store: Store,
}
