//! Makes lab hosts as awkward as real ones, before anything is installed.

use crate::harness::{Lab, Run};

const READ_ONLY_USR: &str = "\
[Unit]
DefaultDependencies=no
Before=sysinit.target
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=mount --bind -o ro /usr /usr
[Install]
WantedBy=sysinit.target
";

pub fn assert_blank(lab: &Lab) {
    let search = "find / /var -xdev ! -type d ( -name kubelet -o -name kubectl -o -name kube-* \
                  -o -name etcd* -o -name containerd* -o -name runc -o -name ironkeel \
                  -o -path */bin/python* -o -name sshd ) -executable -print";
    for host in lab.names("") {
        // sshd shows that the search finds programs.
        assert_eq!(lab.exec(host, search).out(), "/usr/sbin/sshd", "on {host}");
    }
}

/// Through a unit, so that it lasts through reboots.
pub fn make_usr_read_only(lab: &Lab, host: &str) {
    lab.write(host, "/etc/systemd/system/read-only-usr.service", READ_ONLY_USR);
    lab.exec(host, "systemctl enable --now read-only-usr").ok();
    assert_usr_is_read_only(lab, host);
}

pub fn assert_usr_is_read_only(lab: &Lab, host: &str) {
    lab.exec(host, "touch /usr/local/bin/trial").fails().says("Read-only file system");
}

pub fn refuse_root_logins(lab: &Lab, host: &str) {
    lab.write(host, "/etc/ssh/sshd_config.d/00-no-root.conf", "DenyUsers root\n");
    lab.exec(host, "systemctl reload ssh").ok();
}

pub fn require_sudo_password(lab: &Lab, host: &str, password: &str) {
    lab.exec(host, "chpasswd").input(format!("ops:{password}\n")).ok();
    lab.write(host, "/etc/sudoers.d/zz-password", "ops ALL=(ALL) PASSWD: ALL\n");
    lab.exec(host, "runuser -u ops -- sudo -n true").fails().says("password is required");
}

/// On both streams, and with no line break at the end.
pub fn make_logins_noisy(lab: &Lab, host: &str) {
    let noise = "echo 'Welcome!'; echo 'Password: expires soon' >&2; printf '\\033[1m\\377$ '\n";
    lab.exec(host, "usermod --shell /bin/bash ops").ok();
    lab.write(host, "/home/ops/.bashrc", noise);
    let ssh = Run::new("ssh").arg("-F").arg(lab.dir().join("ssh_config"));
    ssh.words(&format!("-l ops {host} true")).ok().says("Welcome!");
}

pub fn remove_iptables(lab: &Lab, host: &str) {
    lab.sh(host, "rm /usr/sbin/iptables* /usr/sbin/ip6tables* /usr/sbin/xtables*").ok();
}

pub fn remove_nft(lab: &Lab, host: &str) {
    lab.exec(host, "mv /usr/sbin/nft /usr/sbin/nft.aside").ok();
}
