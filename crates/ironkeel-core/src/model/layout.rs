//! Every path and port that Ironkeel uses on a node. They are kubeadm's wherever it has one.

pub const OPT: &str = "/opt/ironkeel";
pub const IMAGE_ARCHIVES: &str = "/opt/ironkeel/images";
pub const AGENTS: &str = "/opt/ironkeel/agent";
pub const BIN: &str = "/opt/ironkeel/bin";
pub const CNI_BIN: &str = "/opt/cni/bin";
pub const CNI_CONF: &str = "/etc/cni/net.d";
pub const CNI_FILE: &str = "/etc/cni/net.d/10-ironkeel.conflist";
/// Where a runtime's CNI library notes each sandbox's call and its result.
pub const CNI_RESULTS: &str = "/var/lib/cni/results";
pub const UNITS: &str = "/etc/systemd/system";
pub const KUBERNETES: &str = "/etc/kubernetes";
pub const PKI: &str = "/etc/kubernetes/pki";

pub const STATE: &str = "/var/lib/ironkeel";
pub const MEMBERSHIP: &str = "/var/lib/ironkeel/membership.json";
pub const IDENTITY_KEY: &str = "/var/lib/ironkeel/identity.key";
pub const RECORD: &str = "/var/lib/ironkeel/record.json";
pub const KEYRING: &str = "/var/lib/ironkeel/keyring.json";
/// A second copy of each state file, under the same name.
pub const SPARES: &str = "/var/lib/ironkeel/spare";
/// Each keyring that was replaced, and each state file that was found damaged.
pub const REPLACED: &str = "/var/lib/ironkeel/replaced";
/// Exists from before a restore stops anything until every member has its new data.
pub const RESTORING: &str = "/var/lib/ironkeel/restoring";
/// On controllers: one file for each run.
pub const HISTORY: &str = "/var/lib/ironkeel/history";
/// How far `node patch` has come here, and what its command printed.
pub const PATCH: &str = "/var/lib/ironkeel/patch.json";
pub const PATCH_LOG: &str = "/var/lib/ironkeel/patch.log";
pub const BACKUP_REPORT: &str = "/var/lib/ironkeel/backups.json";
pub const BACKUP_COPY: &str = "/var/lib/ironkeel/backup-copy.json";
/// The cluster's id and the highest generation of a keyring that this node has stored. It is outside
/// [`STATE`], so that it shows when that whole folder is put back from an older copy.
pub const KEYRING_GENERATION: &str = "/etc/ironkeel/keyring-generation";
/// Lists the files that are in none of the lists here, and so must be remembered to be observed.
pub const EXTRAS: &str = "/var/lib/ironkeel/extras.json";
/// What those files took the place of.
pub const ORIGINALS: &str = "/var/lib/ironkeel/originals";
/// What an adoption has noted of this host, and the folder with the files that it found here.
pub const ADOPTION: &str = "/var/lib/ironkeel/adoption.json";
pub const ADOPTION_FILES: &str = "/var/lib/ironkeel/adoption/files";
/// An empty file for each unit that is still kubeadm's or the host's, and for each whose takeover is on trial.
pub const FOREIGN_UNITS: &str = "/var/lib/ironkeel/adoption/foreign";
pub const TRIED_UNITS: &str = "/var/lib/ironkeel/adoption/tried";
/// The private keys of this node: the newest, and until that is published the one before.
pub const WIREGUARD_KEYS: &str = "/var/lib/ironkeel/wireguard";
pub const FIREWALLD_INPUT: &str = "/etc/firewalld/policies/ironkeel-input.xml";
pub const FIREWALLD_FORWARD: &str = "/etc/firewalld/policies/ironkeel-forward.xml";
pub const FIREWALLD_ZONE: &str = "/etc/firewalld/zones/ironkeel-pods.xml";
pub const REGISTRIES: &str = "/etc/ironkeel/registries";
pub const SCRATCH: &str = "/var/lib/ironkeel/scratch";
pub const ETCD_DATA: &str = "/var/lib/etcd";
pub const ETCD_DATABASE: &str = "/var/lib/etcd/member/snap/db";
pub const KUBELET_DATA: &str = "/var/lib/kubelet";
pub const POD_LOGS: &str = "/var/log/pods";
pub const CONTAINERD_DATA: &str = "/var/lib/containerd";
pub const AUDIT_LOGS: &str = "/var/log/kubernetes";
/// It is outside [`STATE`], since `reset` leaves it.
pub const LOCAL_VOLUMES: &str = "/var/lib/ironkeel-volumes";
pub const VOLUME_PLUGINS: &str = "/var/lib/kubelet/volumeplugins";

pub const RUN: &str = "/run/ironkeel";
pub const LOCK: &str = "/run/ironkeel/lock";
pub const STAMPS: &str = "/run/ironkeel/started";
pub const NODE_STATUS: &str = "/run/ironkeel/node.json";
pub const IPAM_SOCKET: &str = "/run/ironkeel/ipam.sock";
/// These four let a restarted node service go on while the API is down.
pub const POLICY_RULES: &str = "/run/ironkeel/policies.nft";
pub const NODE_ADDRESSES: &str = "/run/ironkeel/node-addresses.json";
pub const TRANSPORTS: &str = "/run/ironkeel/transports.json";
pub const CANDIDACIES: &str = "/run/ironkeel/load-balancers.json";
pub const RENEWAL_ERROR: &str = "/run/ironkeel/renewal-error";
pub const RENEWED: &str = "/run/ironkeel/renewed";
pub const VIP_YIELD: &str = "/run/ironkeel/yield";
pub const REBOOT_ASKED: &str = "/run/ironkeel/reboot-asked";
pub const REBOOT_STARTED: &str = "/run/ironkeel/reboot-started";
/// An operator has told the host to reboot or to power off.
pub const GOING_DOWN: &str = "/run/ironkeel/going-down";
pub const BALANCER_STATUS: &str = "/run/ironkeel-balancer/status.json";
pub const CONTAINERD_SOCKET: &str = "/run/containerd/containerd.sock";

/// The folders that Ironkeel or its units write to.
pub const WRITTEN: &[&str] =
    &[OPT, PKI, UNITS, STATE, RUN, ETCD_DATA, KUBELET_DATA, CONTAINERD_DATA, AUDIT_LOGS];
/// The folders that hold only Ironkeel's files, which must have the labels of SELinux's policy.
pub const LABELLED: &[&str] = &[OPT, KUBERNETES, "/etc/ironkeel"];

/// Declares paths, and a list of them all, so that none can be written yet never observed.
macro_rules! files {
    ($(#[$doc:meta])* $all:ident: $($name:ident = $path:literal,)*) => {
        $(pub const $name: &str = $path;)*
        $(#[$doc])*
        pub const $all: &[&str] = &[$($name),*];
    };
}

files! {
    /// Rendered files other than services. Their text may be shown.
    PUBLIC_FILES:
    CLUSTER_TRUST = "/etc/kubernetes/pki/ca.crt",
    ETCD_TRUST = "/etc/kubernetes/pki/etcd/ca.crt",
    FRONT_PROXY_TRUST = "/etc/kubernetes/pki/front-proxy-ca.crt",
    SIGNER_CERT = "/etc/kubernetes/pki/ca-signer.crt",
    SERVICE_ACCOUNT_PUBLIC = "/etc/kubernetes/pki/sa.pub",
    ADMIN_KUBECONFIG = "/etc/kubernetes/admin.conf",
    CONTROLLER_MANAGER_KUBECONFIG = "/etc/kubernetes/controller-manager.conf",
    SCHEDULER_KUBECONFIG = "/etc/kubernetes/scheduler.conf",
    KUBELET_KUBECONFIG = "/etc/kubernetes/kubelet.conf",
    KUBE_PROXY_KUBECONFIG = "/etc/kubernetes/kube-proxy.conf",
    KUBELET_CONFIG = "/etc/kubernetes/kubelet-config.yaml",
    AUTHENTICATION_CONFIG = "/etc/kubernetes/authentication.yaml",
    AUDIT_POLICY = "/etc/kubernetes/audit-policy.yaml",
    CONTAINERD_CONFIG = "/etc/ironkeel/containerd.toml",
    ETCD_JOIN = "/etc/ironkeel/etcd-join.env",
    BALANCER_SETTINGS = "/etc/ironkeel/balancer.json",
    NODE_SETTINGS = "/etc/ironkeel/node.json",
    IMAGE_SETTINGS = "/etc/ironkeel/images.json",
    RENEWAL_SETTINGS = "/etc/ironkeel/renewal.json",
    BACKUP_SETTINGS = "/etc/ironkeel/backup.json",
    FIREWALL = "/etc/ironkeel/firewall.json",
    FIREWALL_UNIT = "/etc/systemd/system/ironkeel-firewall.service",
    FIREWALL_AT_BOOT = "/etc/systemd/system/multi-user.target.wants/ironkeel-firewall.service",
    // What 41ca6f1 wrote in their place. It is observed so that `apply` removes it.
    FIREWALL_SCRIPT = "/etc/ironkeel/firewall.nft",
    SITE_TRUST = "/etc/ironkeel/trusted/site.crt",
    EXTERNAL_ETCD_TRUST = "/etc/kubernetes/pki/external-etcd-ca.crt",
    ADMISSION_CONFIG = "/etc/kubernetes/admission.yaml",
    PROFILE = "/etc/profile.d/ironkeel.sh",
    BALANCER_SOCKET = "/etc/systemd/system/ironkeel-balancer.socket",
    SYSCTLS = "/etc/sysctl.d/90-ironkeel.conf",
    MODULES = "/etc/modules-load.d/ironkeel.conf",
    OPEN_FILES = "/etc/systemd/system/containerd.service.d/90-ironkeel.conf",
    SHUTDOWN_DELAY = "/etc/systemd/logind.conf.d/zz-ironkeel.conf",
    SYSTEM_SLICE = "/etc/systemd/system/system.slice.d/90-ironkeel.conf",
    APPARMOR_SIGNALS = "/etc/apparmor.d/abstractions/base.d/ironkeel",
    REBOOT_SETTINGS = "/etc/ironkeel/reboots.json",
    APT_REBOOTS = "/etc/apt/apt.conf.d/99ironkeel-reboots",
    LOCKSMITHD_DROP_IN = "/etc/systemd/system/locksmithd.service.d/90-ironkeel.conf",
    ZINCATI_CONFIG = "/etc/zincati/config.d/99-ironkeel.toml",
}

files! {
    /// Files made from the keyring. Only their digests leave a node.
    SECRET_FILES:
    SIGNER_KEY = "/etc/kubernetes/pki/ca.key",
    SERVICE_ACCOUNT_KEY = "/etc/kubernetes/pki/sa.key",
    CONTROLLER_MANAGER_SA_KEY = "/etc/kubernetes/pki/sa-controller-manager.key",
    ENCRYPTION_CONFIG = "/etc/kubernetes/encryption.yaml",
    VIP_KEY = "/etc/ironkeel/vip.key",
    LOAD_BALANCER_KEY = "/etc/ironkeel/load-balancer.key",
    API_CERTIFICATE = "/etc/kubernetes/pki/api-public.pem",
    S3_LOGIN = "/etc/ironkeel/s3.json",
    EXTERNAL_ETCD_LOGIN = "/etc/kubernetes/pki/external-etcd-client.pem",
    PROXY_LOGIN = "/etc/ironkeel/proxy.env",
    REGISTRY_LOGINS = "/var/lib/kubelet/config.json",
}

/// The secret files that nodes with no keyring get too.
pub const WORKER_SECRETS: &[&str] = &[PROXY_LOGIN, REGISTRY_LOGINS, LOAD_BALANCER_KEY];

/// Whether every observation looks at it. Any other file is listed in [`EXTRAS`] when it is written.
pub fn is_fixed(path: &str) -> bool {
    [PUBLIC_FILES, SECRET_FILES].iter().any(|paths| paths.contains(&path))
        || [BIN, CNI_BIN].iter().any(|folder| std::path::Path::new(path).starts_with(folder))
        || unit_at(path)
            .and_then(|name| name.strip_suffix(".service"))
            .is_some_and(|name| super::unit::Unit::ALL.iter().any(|unit| unit.name() == name))
}

/// The name of the systemd unit that a file at `path` is.
pub fn unit_at(path: &str) -> Option<&str> {
    let name = path.strip_prefix(UNITS)?.strip_prefix('/').filter(|name| !name.contains('/'))?;
    let (_, kind) = name.rsplit_once('.')?;
    ["service", "timer", "socket", "path", "mount", "automount", "target", "slice"]
        .contains(&kind)
        .then_some(name)
}

/// Programs linked into [`BIN`], for people.
pub const TOOLS: &[&str] = &["ctr", "etcdctl", "etcdutl", "kubectl"];

/// The plugins that the built-in network calls.
pub const CNI_PLUGINS: &[&str] = &["host-local", "loopback", "portmap", "ptp"];
/// For a pod network of the user's own, these and [`CNI_PLUGINS`] are linked into [`CNI_BIN`].
pub const EXTRA_CNI_PLUGINS: &[&str] = &[
    "bandwidth",
    "bridge",
    "dhcp",
    "firewall",
    "host-device",
    "ipvlan",
    "macvlan",
    "sbr",
    "static",
    "tuning",
    "vlan",
    "vrf",
];

/// The SSH account with which nothing can be changed.
pub mod read_only {
    pub const ACCOUNT: &str = "ironkeel-read-only";
    pub const HOME: &str = "/etc/ironkeel/read-only";
    pub const SYSUSERS: &str = "/etc/sysusers.d/ironkeel-read-only.conf";
    /// A link to the agent, which under this name only connects its input and output to [`SOCKET`].
    pub const SHELL: &str = "/opt/ironkeel/read-only-shell";
    pub const SHELL_NAME: &str = "read-only-shell";
    pub const SOCKET: &str = "/run/ironkeel-read-only.sock";
}

pub mod port {
    pub const ETCD_CLIENT: u16 = 2379;
    pub const ETCD_PEER: u16 = 2380;
    pub const VXLAN: u16 = 4789;
    pub const BALANCER: u16 = 6444;
    pub const ELECTION: u16 = 6445;
    pub const FLEET_LOCK: u16 = 6446;
    pub const SIGNER: u16 = 6447;
    pub const METRICS: u16 = 6448;
    /// Only while an operator delivers artifacts. It gives way to `api.port`.
    pub const SHARING: u16 = 6449;
    pub const LOAD_BALANCER_ELECTION: u16 = 6450;
    pub const WIREGUARD: u16 = 6451;
    /// On loopback. It gives way to `api.port`.
    pub const METRICS_API: u16 = 6452;
    pub const KUBELET_HEALTH: u16 = 10248;
    pub const KUBE_PROXY_METRICS: u16 = 10249;
    pub const KUBELET: u16 = 10250;
    pub const KUBE_PROXY_HEALTH: u16 = 10256;
    pub const CONTROLLER_MANAGER: u16 = 10257;
    pub const SCHEDULER: u16 = 10259;

    /// The TCP ports that `api.port` may not be.
    pub const TAKEN: &[(u16, &str)] = &[
        (ETCD_CLIENT, "etcd"),
        (ETCD_PEER, "etcd"),
        (BALANCER, "the local balancer"),
        (FLEET_LOCK, "the node service"),
        (SIGNER, "the node service"),
        (METRICS, "the node service"),
        (KUBELET_HEALTH, "the kubelet"),
        (KUBELET, "the kubelet"),
        (KUBE_PROXY_METRICS, "kube-proxy"),
        (KUBE_PROXY_HEALTH, "kube-proxy"),
        (CONTROLLER_MANAGER, "the controller manager"),
        (SCHEDULER, "the scheduler"),
    ];
}
