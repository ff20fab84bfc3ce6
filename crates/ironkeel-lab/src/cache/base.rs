//! The hosts' OS: a small Debian with systemd and sshd, and nothing of Kubernetes.

use std::path::Path;

use anyhow::Result;

use super::{debian, profiles};
use crate::profile::Profile;
use crate::system;

/// Where the root file system is in the cache entry. Its folder is root's alone, since it holds
/// setuid programs that get no updates.
pub const ROOT: &str = "private/root";

/// runc needs libseccomp. busybox makes the test image, and gives hosts ping, nc and wget.
/// fish is a login shell that is unlike `sh`, and crun a second container runtime.
const PACKAGES: &str = "systemd,systemd-sysv,dbus,openssh-server,sudo,iproute2,nftables,iptables,\
    procps,kmod,libseccomp2,busybox-static,fish,crun";

pub const DPKG_OPTIONS: [&str; 4] = [
    "force-unsafe-io",
    "path-exclude=/usr/share/doc/*",
    "path-exclude=/usr/share/man/*",
    "path-exclude=/usr/share/locale/*",
];

/// Units that would act on the machine's kernel, devices or clock, or that only add noise.
const MASKED_UNITS: &str = "systemd-udevd.service systemd-sysctl.service \
    systemd-modules-load.service systemd-binfmt.service proc-sys-fs-binfmt_misc.automount \
    systemd-pstore.service systemd-random-seed.service systemd-remount-fs.service \
    systemd-journald-audit.socket sys-kernel-config.mount sys-kernel-debug.mount \
    sys-kernel-tracing.mount sys-fs-fuse-connections.mount dev-hugepages.mount getty.target \
    console-getty.service fstrim.timer apt-daily.timer apt-daily-upgrade.timer \
    dpkg-db-backup.timer man-db.timer ldconfig.service";

/// Tests open many connections and drop some half-way, which sshd would take for an attack.
pub const SSHD_CONFIG: &str = "\
HostKey /etc/ssh/ssh_host_ed25519_key
AuthorizedKeysFile .ssh/authorized_keys /etc/ssh/lab_authorized_keys
PasswordAuthentication no
UsePAM no
UseDNS no
MaxStartups 200
";

const JOURNALD_CONFIG: &str = "[Journal]\nStorage=persistent\nSystemMaxUse=256M\nReadKMsg=no\n";

/// A container's first process often ignores SIGTERM, and would hold up each reboot for 90 s.
const SYSTEMD_CONFIG: &str = "[Manager]\nDefaultTimeoutStopSec=15s\n";

pub fn build(suite: &str, profile: Profile, out: &Path) -> Result<()> {
    system::create_private_dir(&out.join("private"))?;
    let root = out.join(ROOT);
    debian::bootstrap(suite, &root, |command| {
        command
            .args(["--variant=apt", &format!("--include={PACKAGES}")])
            .args(profile.packages().iter().map(|name| format!("--include={name}")))
            .args(DPKG_OPTIONS.map(|option| format!("--dpkgopt={option}")))
            .arg("--customize-hook=rm \"$1\"/etc/ssh/ssh_host_*");
        if profile == Profile::Plain {
            // fish brings Python along, and a host must show that Ironkeel needs none.
            command.arg("--customize-hook=rm -r \"$1\"/usr/bin/python* \"$1\"/usr/lib/python*");
        }
    })?;
    profiles::set_up(profile, &root)?;

    let etc = root.join("etc");
    system::remove(&etc.join("apt/apt.conf.d/99mmdebstrap"))?;
    let penalties = if suite == debian::OLDER { "" } else { "PerSourcePenalties no\n" };
    system::write(
        &etc.join("ssh/sshd_config.d/lab.conf"),
        SSHD_CONFIG.to_owned() + penalties,
        0o644,
    )?;
    system::write(&etc.join("systemd/journald.conf.d/lab.conf"), JOURNALD_CONFIG, 0o644)?;
    system::write(&etc.join("systemd/system.conf.d/lab.conf"), SYSTEMD_CONFIG, 0o644)?;
    let units = etc.join("systemd/system");
    MASKED_UNITS.split(' ').try_for_each(|unit| system::symlink("/dev/null", &units.join(unit)))
}
