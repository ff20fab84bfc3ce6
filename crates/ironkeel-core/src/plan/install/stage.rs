//! How far a machine has come, and why it most likely stops there.

use serde::{Deserialize, Serialize};

use crate::model::boot::Dhcp;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BootStage {
    Powered,
    Dhcp,
    Loader,
    Kernel,
    Live,
    Writing,
    /// The user's own installer has fetched its answers.
    Installing,
    Rebooting,
    Ssh,
    Joined,
}

/// What the boot server has seen of a machine's latest boot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BootProgress {
    pub stage: BootStage,
    /// Counts every event of this machine, so that a reader can tell what is new.
    pub serial: u64,
    /// From where it last fetched something.
    pub address: Option<std::net::IpAddr>,
    /// How often it has fetched the loader since it last ran the script.
    pub loads: u32,
    /// Why the server could not give it what it asked for.
    pub trouble: Option<String>,
}

/// Some firmware fetches each file twice, and a card's own iPXE may come first.
const LOOP: u32 = 6;

impl BootStage {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Powered => "powered",
            Self::Dhcp => "DHCP",
            Self::Loader => "loader",
            Self::Kernel => "kernel",
            Self::Live => "live system",
            Self::Writing => "writing",
            Self::Installing => "installing",
            Self::Rebooting => "rebooting",
            Self::Ssh => "SSH",
            Self::Joined => "joined",
        }
    }

    /// The seconds after which the next stage is late, and after which it is given up. Servers test
    /// their memory for a long time.
    pub fn patience(self) -> (u64, u64) {
        match self {
            Self::Powered => (180, 1200),
            Self::Dhcp | Self::Loader => (20, 240),
            Self::Kernel | Self::Rebooting => (240, 1200),
            Self::Installing => (1200, 3600),
            Self::Live | Self::Writing | Self::Ssh | Self::Joined => (120, 600),
        }
    }

    /// The likely cause of a stall here, and its fix. `is_signed` is false if Secure Boot may
    /// refuse what is to run next.
    pub fn stall(
        self,
        dhcp: Dhcp,
        is_signed: bool,
        sighting: Option<&BootProgress>,
    ) -> (String, &'static str) {
        if let Some(trouble) = sighting.and_then(|it| it.trouble.clone()) {
            return (trouble, "fix that, and restart the machine");
        }
        let (cause, fix) = match (self, dhcp) {
            (Self::Dhcp | Self::Loader, _)
                if !is_signed && sighting.is_some_and(|it| it.loads >= LOOP) =>
            {
                (
                    "iPXE loads itself again and again",
                    "have the site's DHCP server give iPXE the script, as `boot serve` prints with `dhcp: off`, or no boot file",
                )
            }
            (Self::Powered, Dhcp::Off) => (
                "it has not asked for the loader",
                "give the site's DHCP server the settings that `boot serve` prints, and have the machine boot from the network",
            ),
            (Self::Powered, _) => (
                "no DHCP request has come from its MAC addresses",
                "check its `mac`, that it boots from that port, that the port is on the network of `boot.interface`, and that your firewall admits UDP 67",
            ),
            (Self::Dhcp, Dhcp::Proxy) => (
                "its firmware has not taken the proxy's offer",
                "check that the site's DHCP server gives it an address and no boot file, and that your firewall admits UDP 69 and 4011; or use `dhcp: server`",
            ),
            (Self::Dhcp, _) => (
                "it was offered its address, and has fetched nothing",
                "look for another DHCP server on this network, and check that your firewall admits UDP 69 and `boot.httpPort`",
            ),
            (Self::Loader, _) if is_signed => (
                "its loader was sent, and has not asked for its script",
                "check that your firewall admits `boot.httpPort`, and that its Secure Boot trusts Microsoft's third-party UEFI CA",
            ),
            (Self::Loader, _) => (
                "iPXE was sent, and has not asked for its script; most likely Secure Boot refused it",
                "use `os: debian` or `live: debian`, or turn off Secure Boot; and check that your firewall admits `boot.httpPort`",
            ),
            (Self::Kernel, _) => (
                "the kernel was sent, and has not asked for its config",
                "look at its console: the live system needs 3 GB of memory, and a driver for the network card",
            ),
            (Self::Live, _) => (
                "the live system has its config, and does not let you in",
                "check that `boot.keys` holds a key that your ssh offers, and the profile's `liveUser`",
            ),
            (Self::Installing, _) => (
                "the installed system does not answer",
                "look at its console: the installer may have stopped at a question",
            ),
            _ if !is_signed => (
                "the installed system does not answer; most likely Secure Boot refused it",
                "look at its console; use an image with a signed loader, or turn off Secure Boot",
            ),
            _ => (
                "the installed system does not answer",
                "look at its console; check that it boots from that disk, and its `link`",
            ),
        };
        (cause.to_owned(), fix)
    }
}
