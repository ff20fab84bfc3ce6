//! The life cycle with a virtual machine of each profile as the controller.

use crate::harness::emulated::{SLOW, patiently};
use crate::harness::{Lab, checks, eventually, require};

fn install(profile: &str, options: &str) -> Lab {
    let lab = Lab::hosts(&format!("--controllers 1 --workers 1 --vm cp1={profile} {options}"));
    lab.set_node("cp1", "roles: [controller, worker], ssh: {user: ops}");
    lab.install_on_emulated_machines();
    lab
}

/// `is_on` fails unless the profile's software is in force, and `restart` has it load its settings again.
fn life_cycle(lab: Lab, is_on: &str, restart: &str) {
    let verify = |lab: &Lab| drop(patiently(|| lab.ironkeel("verify")));
    let in_force = |lab: &Lab| drop(lab.sh("cp1", is_on).within(SLOW).ok());
    let restart_the_hosts_services = |lab: &Lab| {
        lab.sh("cp1", restart).within(SLOW).ok();
        await_health(lab);
    };
    checks!(
        lab,
        in_force,
        verify,
        change,
        restart_the_hosts_services,
        reboot,
        in_force,
        verify,
        reset,
        in_force
    );
}

fn await_health(lab: &Lab) {
    eventually("`status` says healthy", SLOW, || lab.ironkeel("status").within(SLOW).attempt());
}

fn change(lab: &Lab) {
    lab.edit("      imageGCLowThresholdPercent: 98\n", "      imageGCLowThresholdPercent: 97\n");
    patiently(|| lab.apply());
    lab.exec("cp1", "cat /etc/kubernetes/kubelet-config.yaml").ok().says("Percent: 97");
}

fn reboot(lab: &Lab) {
    let boot = || lab.exec("cp1", "cat /proc/sys/kernel/random/boot_id").attempt();
    let before = boot();
    lab.exec("cp1", "systemd-run --on-active=1 systemctl reboot").ok();
    eventually("it is back", SLOW, || {
        boot().and_then(|now| require(Ok(&now) != before.as_ref(), now))
    });
    // The lease from before the reboot would last its ten minutes, and no pod be replaced till then.
    let release = || lab.kubectl("-n kube-system delete lease kube-controller-manager").attempt();
    eventually("the API answers", SLOW, release);
    await_health(lab);
    patiently(|| lab.ironkeel("doctor")).never_says("selinux-label");
    lab.ironkeel("plan --exit-code").within(SLOW).ok();
}

fn reset(lab: &Lab) {
    lab.ironkeel("reset --yes").within(SLOW).ok();
    let left = "grep -rl -e ironkeel -e 69726f6e6b65656c /etc/ufw /etc/firewalld /etc/apparmor.d 2>/dev/null; nft list tables; ls /opt /etc";
    lab.exec("cp1", "sh -c").arg(left).ok().never_says("ironkeel").never_says("/etc/");
}

#[test]
#[ignore = "slow: scripts/test --all"]
fn plain_after_a_minor_upgrade() {
    let lab = install("plain", "--kubernetes 1.33.4");
    lab.set_line("  version: ", "1.34.3");
    patiently(|| lab.apply());
    lab.kubectl("get node cp1").ok().says("v1.34.3");
    let is_on = "grep -q partition /proc/swaps; test -e /sys/fs/cgroup/cgroup.controllers";
    life_cycle(lab, is_on, "systemctl restart systemd-networkd");
}

#[test]
#[ignore = "slow: scripts/test --all"]
fn like_ubuntu() {
    let is_on = "ufw status | grep -q ': active'; grep -q 1 /proc/sys/kernel/apparmor_restrict_unprivileged_unconfined";
    life_cycle(
        install("ufw-apparmor", ""),
        is_on,
        "ufw reload; systemctl restart systemd-networkd systemd-resolved",
    );
}

#[test]
#[ignore = "slow: scripts/test --all"]
fn like_rhel() {
    let is_on = "systemctl is-active firewalld; getenforce | grep -q Enforcing";
    life_cycle(
        install("firewalld-selinux", ""),
        is_on,
        "firewall-cmd --reload; systemctl restart NetworkManager",
    );
}
