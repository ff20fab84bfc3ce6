//! What `scripts/release` and `cargo install --git` make, installed away from the checkout.

use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::harness::{Lab, Run};

pub fn built(name: &str) -> PathBuf {
    let folder = std::env::var_os("IRONKEEL_TEST_INSTALLS");
    Path::new(&folder.expect("`scripts/test --all` builds the packages")).join(name)
}

fn package(ending: &str) -> PathBuf {
    let files = built("dist").read_dir().expect("the release").flatten().map(|file| file.path());
    files.into_iter().find(|path| path.to_string_lossy().ends_with(ending)).expect("a package")
}

fn elsewhere() -> TempDir {
    TempDir::with_prefix_in("ironkeel-test-", "/var/tmp").expect("a directory")
}

#[test]
#[ignore = "slow: scripts/test --all"]
fn the_static_build_from_the_deb_serves_debian_12_and_13_in_one_cluster() {
    Run::new("sha256sum").words("--check SHA256SUMS").in_dir(built("dist")).ok();
    let listed = Run::new("tar").arg("-tf").arg(package(".tar.gz")).ok();
    listed.says("/ironkeel\n").says("/man/ironkeel-certs-rotate.1").says("/completions/_ironkeel");

    let (root, deb) = (elsewhere(), package(".deb"));
    Run::new("dpkg-deb").arg("-x").arg(&deb).arg(root.path()).ok();
    listed.says("/THIRD-PARTY-LICENSES\n");
    let licences =
        Run::new("cat").arg(root.path().join("usr/share/doc/ironkeel/THIRD-PARTY-LICENSES")).out();
    for part in ["======== tokio v", "aws-lc/LICENSE", "zstd/LICENSE", "GNU LESSER GENERAL PUBLIC"]
    {
        assert!(licences.contains(part), "{part}");
    }
    let product = root.path().join("usr/bin/ironkeel");
    Run::new("readelf").arg("--dynamic").arg(&product).ok().never_says("NEEDED");
    let lab = Lab::made_by(product, "--controllers 3 --workers 2 --spare 1 --debian-12 cp2,w1");
    // A module of another C library than the one inside the executable.
    for host in lab.names("") {
        lab.write(host, "/etc/nsswitch.conf", "passwd: compat\ngroup: compat\nhosts: files dns\n");
    }
    lab.install();
    lab.ironkeel("verify").ok();
    lab.ironkeel("doctor").ok();
    let digest = Run::new(&lab.product).words("agent digest").out();
    for (host, debian) in [("cp1", "13"), ("cp2", "12"), ("w1", "12"), ("w2", "13")] {
        assert!(lab.read(host, "/etc/debian_version").starts_with(debian));
        lab.sh(host, "sha256sum /proc/$(systemctl show -P MainPID ironkeel-node)/exe")
            .ok()
            .says(&digest);
    }

    // dpkg itself, on a host that has only the package's dependencies.
    let install = "cat >/tmp/ironkeel.deb; dpkg -i /tmp/ironkeel.deb; ironkeel --version";
    lab.sh("spare1", install).input_from(&deb).ok().says(env!("CARGO_PKG_VERSION"));
    lab.exec("spare1", "fish -c").arg("complete -C 'ironkeel certs ro'").ok().says("rotate");
    lab.sh("spare1", "dpkg --purge ironkeel; ! test -e /usr/lib/ironkeel").ok();
}

#[test]
#[ignore = "slow: scripts/test --all"]
fn the_build_from_git_brings_up_a_cluster() {
    let root = elsewhere();
    let product = root.path().join("ironkeel");
    Run::new("cp").arg(built("from-git/bin/ironkeel")).arg(&product).ok();
    let lab = Lab::made_by(product, "--controllers 1 --workers 1");
    lab.install();
    lab.ironkeel("verify").ok();
}
