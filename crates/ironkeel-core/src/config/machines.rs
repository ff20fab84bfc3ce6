//! The part of `cluster.yaml` that is about blank machines, as written.

use schemars::JsonSchema;
use serde::Deserialize;

use super::types::{Secret, sections};
use crate::model::boot::{Bond, Dhcp, Live, Os, Privilege};

sections! {
    pub struct Boot {
        /// The interface of your machine on which it [serves network boots](boot.md). Without it, an OS is
        /// installed only from a rescue system.
        pub interface: Option<String>,
        /// `server` gives each node its address; `proxy` works beside the site's DHCP server; `off` leaves all
        /// of DHCP to that. Default: proxy
        pub dhcp: Option<Dhcp>,
        /// The boot server's HTTP port. Default: 8480
        #[schemars(range(min = 1))]
        pub http_port: Option<u16>,
        /// How long one machine's install may take in all. Default: 2h
        pub timeout: Option<String>,
        /// A directory with iPXE's programs. Default: where the `ipxe` package has them
        pub loaders: Option<String>,
        /// Files with the SSH public keys that may log in to what Ironkeel installs.
        pub keys: Vec<String>,
        /// Time servers for the installed systems.
        pub ntp: Vec<String>,
        /// PEM files with more CAs for the installed systems to trust.
        pub ca_certs: Vec<String>,
        pub link: Link,
        pub profiles: Vec<Profile>,
    }

    pub struct Link {
        /// The prefix length of the network of `address`. Default: 24
        #[schemars(range(min = 8, max = 32))]
        pub prefix: Option<u8>,
        /// The default gateway. Kubernetes needs one.
        pub gateway: Option<String>,
        /// Name servers.
        pub resolvers: Vec<String>,
        /// On a node: the ports that carry `address`. Default: its first `mac`, or for a bond all
        pub mac: Vec<String>,
        /// Bonds those ports: `802.3ad` or `active-backup`.
        pub bond: Option<Bond>,
        /// Puts `address` on this tagged VLAN.
        #[schemars(range(min = 1, max = 4094))]
        pub vlan: Option<u16>,
        /// The MTU of those ports.
        #[schemars(range(min = 1280, max = 16000))]
        pub mtu: Option<u16>,
    }

    pub struct Profile {
        /// What nodes call it. Required.
        pub name: Option<String>,
        /// `debian`, `flatcar`, `fcos`, `cloud-init` or `custom`: see [profiles](reference-boot.md#profiles). Required.
        pub os: Option<Os>,
        /// `amd64` or `arm64`. Default: amd64
        pub arch: Option<String>,
        /// Whose live system writes the image: `debian`, `flatcar` or `fcos`; or `rescue`, for one that you start. Default: the OS's own
        pub live: Option<Live>,
        /// The release of Flatcar or Fedora CoreOS.
        pub version: Option<String>,
        /// Its channel or stream. Default: stable
        pub channel: Option<String>,
        /// A file with the OpenPGP keys that may sign that release. Default: the vendor's
        pub signing_key: Option<String>,
        pub image: Source,
        pub kernel: Source,
        pub initrd: Vec<Source>,
        /// More kernel arguments for the live system, or all of them for a `custom` one.
        pub args: Vec<String>,
        /// The account of the live or rescue system. Default: core; root if the profile has no live system
        pub live_user: Option<String>,
        /// A file with your own Ignition config or cloud-config, to merge into Ironkeel's.
        pub merge: Option<String>,
        /// For `custom`: a file to serve with [the machine's values](reference-boot.md#your-own-installer) filled in.
        pub answers: Option<String>,
    }

    pub struct Source {
        /// A file on your machine.
        pub file: Option<String>,
        /// An http or https URL, which needs `sha256`.
        pub url: Option<String>,
        /// The SHA-256 of that file or download.
        pub sha256: Option<String>,
    }

    pub struct Disk {
        /// The serial number of the disk for the OS. Exactly one disk must match all that is given.
        pub serial: Option<String>,
        /// Its world wide name.
        pub wwn: Option<String>,
        /// Its name in `/dev/disk/by-id` or `/dev/disk/by-path`.
        pub id: Option<String>,
        /// Its size within 5 %, as in `480GB`, or a bound, as in `"<1TB"` or `">=200GiB"`.
        pub size: Option<String>,
        /// Its model.
        pub model: Option<String>,
        /// Install on it although it holds data. Default: false
        pub erase: bool,
    }

    pub struct Bmc {
        /// The https URL of a Redfish service, or of one system in it: see [power](boot.md#control-power).
        pub redfish: Option<String>,
        /// The SHA-256 fingerprint of its certificate, unless your machine trusts its CA.
        pub fingerprint: Option<String>,
        /// An IPMI `host` or `host:port`, for `ipmitool`.
        pub ipmi: Option<String>,
        /// Whether IPMI should ask for a BIOS boot instead of UEFI. Default: false
        pub legacy_boot: bool,
        /// IPMI's cipher suite, such as 3 or 17. Default: the choice of `ipmitool`
        #[schemars(range(min = 1, max = 17))]
        pub cipher_suite: Option<u8>,
        /// IPMI's privilege level: `operator` or `administrator`. Default: administrator
        pub privilege: Option<Privilege>,
        /// The number of a server at Hetzner: see [hosted servers](reference-boot.md#hosted-servers).
        #[schemars(range(min = 1))]
        pub hetzner: Option<u32>,
        /// The service name of a dedicated server at OVHcloud.
        pub ovh: Option<String>,
        /// The https URL of the provider's API; or `ovh-eu`, `ovh-ca` or `ovh-us`. Default: Hetzner's, or ovh-eu
        pub endpoint: Option<String>,
        /// The application key of OVHcloud's API.
        pub application_key: Option<String>,
        pub application_secret: Secret,
        pub consumer_key: Secret,
        /// Your own program and its arguments. It is also given `on`, `off`, `status` or `netboot`.
        pub command: Vec<String>,
        /// The account on the BMC, or of Hetzner's web service.
        pub user: Option<String>,
        pub password: Secret,
    }
}
