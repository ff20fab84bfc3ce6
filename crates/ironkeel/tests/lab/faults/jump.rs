//! An install the hard way: aliases in an included file, a narrow jump host on another port, an
//! agent, fish, and a sudo password.

use crate::checks::hosts;
use crate::harness::{Lab, PATIENCE, Run, eventually, require};

pub const PASSWORD: &str = "fish & \"chips\" for $5";

pub fn install_with_fish_and_a_sudo_password(lab: &Lab) {
    let nodes = ["cp1", "cp2", "cp3", "w1"];
    // Of this keyword, sshd takes the last.
    lab.sh("spare1", "sed -i /^MaxStartups/d /etc/ssh/sshd_config /etc/ssh/sshd_config.d/*").ok();
    lab.write("spare1", "/etc/ssh/sshd_config.d/00-narrow.conf", "Port 2222\nMaxStartups 2\n");
    lab.exec("spare1", "/usr/sbin/sshd -T").ok().says("maxstartups 2:");
    lab.exec("spare1", "systemctl restart ssh").ok();
    let mut aliases = String::new();
    for host in nodes {
        hosts::require_sudo_password(lab, host, PASSWORD);
        lab.exec(host, "usermod --shell /usr/bin/fish ops").ok();
        aliases += &format!("Host far-{host}\n  HostName {}\n", lab.address(host));
        let role = if host == "w1" { "worker" } else { "controller" };
        lab.set_node(host, &format!("roles: [{role}], ssh: {{host: far-{host}}}"));
    }
    let path = |name: &str| lab.scratch(name).display().to_string();
    let lab_config =
        std::fs::read_to_string(lab.dir().join("ssh_config")).expect("the lab's SSH config");
    let key = lab_config
        .lines()
        .find_map(|line| line.trim().strip_prefix("IdentityFile "))
        .expect("a key")
        .trim_matches('"');
    // Only the agent has the key.
    let common: String =
        lab_config.split_inclusive('\n').filter(|line| !line.contains("Identit")).collect();
    let config = format!(
        "Include {}\nHost far-*\n  ProxyJump gate\n  User ops\nHost gate\n  HostName {gate}\n  HostKeyAlias {gate}\n  Port 2222\n{common}  IdentityAgent {}\n",
        path("aliases"),
        path("agent"),
        gate = lab.address("spare1"),
    );
    for (name, content) in
        [("aliases", aliases.as_str()), ("ssh_config", &config), ("password", PASSWORD)]
    {
        std::fs::write(path(name), content).expect("room for a file");
    }
    let _agent = Run::new("ssh-agent").words("-D -a").arg(path("agent")).spawn();
    eventually("the agent listens", PATIENCE, || {
        require(lab.scratch("agent").exists(), "it does not")
    });
    Run::new("ssh-add").env("SSH_AUTH_SOCK", path("agent")).arg(key).ok();

    lab.set_line("ssh: ", "{configFile: ../ssh_config}");
    lab.ironkeel("check").exits(1).says("sudo on cp1 wants a password").says("NOPASSWD");
    lab.set_line("ssh: ", "{configFile: ../ssh_config, sudoPassword: {file: ../password}}");
    lab.install().never_says(PASSWORD);
    assert_eq!(lab.ready_nodes(), nodes);
    lab.exec("spare1", "journalctl --unit=ssh").ok().says("drop connection");
    lab.exec("w1", "journalctl --identifier=sudo")
        .ok()
        .says("ops :")
        .never_says("incorrect password");

    // The agent ends here.
    let config =
        config.replace(&format!("IdentityAgent {}", path("agent")), &format!("IdentityFile {key}"));
    std::fs::write(path("ssh_config"), config).expect("room for a file");
}
