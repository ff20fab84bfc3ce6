//! The lab's SSH keys, and the client config that reaches its hosts from outside its network.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::lab::Lab;
use crate::plan::Kind;
use crate::system;

pub fn client_key(lab: &Lab) -> PathBuf {
    lab.state().join("id_ed25519")
}

/// A host's private key. It is kept off the disk, to survive a wipe.
pub fn host_key(lab: &Lab, name: &str) -> PathBuf {
    lab.host_dir(name).join("ssh_host_ed25519_key")
}

pub fn public_key(key: &Path) -> Result<String> {
    system::read(&key.with_extension("pub"))
}

/// Makes the keys that are missing, pins the hosts' keys, and writes `ssh_config`.
pub fn prepare(lab: &Lab) -> Result<()> {
    ensure_key(&client_key(lab))?;
    let mut pins = String::new();
    for host in lab.record()?.plan.machines().filter(|machine| machine.kind != Kind::Blank) {
        system::create_dir(&lab.host_dir(&host.name))?;
        let key = ensure_key(&host_key(lab, &host.name))?;
        pins +=
            &format!("{},{},{} {key}", host.name, host.address, crate::plan::ipv6(host.address));
    }
    let known_hosts = lab.state().join("known_hosts");
    system::write(&known_hosts, pins, 0o644)?;

    // Ironkeel notes the keys of the systems that it installs in the first file, which is not rewritten here.
    let config = format!(
        "\
Host *
  User root
  IdentityFile \"{key}\"
  IdentitiesOnly yes
  IdentityAgent none
  UserKnownHostsFile \"{known_hosts}.installed\" \"{known_hosts}\"
  GlobalKnownHostsFile /dev/null
  StrictHostKeyChecking yes
  UpdateHostKeys no
  KexAlgorithms curve25519-sha256
  Ciphers aes128-gcm@openssh.com
  ProxyCommand '{executable}' lab --dir '{dir}' proxy %h %p
  ProxyUseFdpass yes
",
        key = client_key(lab).display(),
        known_hosts = known_hosts.display(),
        executable = system::own_executable()?.display(),
        dir = lab.dir.display(),
    );
    system::write(&lab.ssh_config(), config, 0o644)
}

/// Returns the public half.
fn ensure_key(key: &Path) -> Result<String> {
    // The public half is written last, so without it the key is unfinished.
    if !key.with_extension("pub").exists() {
        system::remove(key)?;
        let options = ["-q", "-t", "ed25519", "-N", "", "-C", "ironkeel-lab", "-f"];
        system::run(Command::new("ssh-keygen").args(options).arg(key))?;
    }
    public_key(key)
}
