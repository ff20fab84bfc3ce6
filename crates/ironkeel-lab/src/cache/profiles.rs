//! Sets up a profile's software, as its system's installer would.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::profile::Profile;
use crate::system;

/// `*` matches no password. The default `!` would make sshd refuse the key too.
const EVERY_HOST: &str = "
useradd -m -s /bin/bash -p '*' ops
echo 'ops ALL=(ALL:ALL) NOPASSWD: ALL' >/etc/sudoers.d/ops
chmod 440 /etc/sudoers.d/ops
";

const LIKE_UBUNTU: &str = "
ufw allow 22/tcp
sed -i s/^ENABLED=no/ENABLED=yes/ /etc/ufw/ufw.conf
systemctl enable ufw.service
ln -s /usr/lib/cargo/bin/coreutils/* /usr/local/bin/
ln -s /usr/bin/sudo-rs /usr/local/bin/sudo
";

const LIKE_RHEL: &str = "systemctl enable firewalld.service";

pub fn set_up(profile: Profile, root: &Path) -> Result<()> {
    let own = match profile {
        Profile::Plain => "",
        Profile::UfwApparmor => LIKE_UBUNTU,
        Profile::FirewalldSelinux => LIKE_RHEL,
    };
    // ufw tries out rules even while it is off, and they must not be the machine's.
    let mut shell = Command::new("unshare");
    shell.args(["--net", "--mount-proc", "--pid", "--fork", "--root"]).arg(root);
    system::run(shell.args(["sh", "-ec", &[EVERY_HOST, own].concat()]))
}
