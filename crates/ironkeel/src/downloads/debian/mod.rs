//! Builds the Debian live system and disk images into the cache, with mmdebstrap. All else that the
//! build runs comes from Debian, inside the new system.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, bail, ensure};
use ironkeel_core::base::digest;
use ironkeel_core::model::artifact::Arch;
use ironkeel_core::model::boot::debian::{self, Packages, SUITE};
use tokio::process::Command;

use crate::files::cache;

const LIVE: &str = include_str!("live.sh");
const DISK: &str = include_str!("disk.sh");
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
const HOOKS: [&str; 4] = [
    // Installed, these two would bring a second initrd generator and entries in the boot menu.
    r#"mkdir "$1/build" && cd "$1/build" && APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get -qq -o APT::Sandbox::User=root download ignition ipxe"#,
    r#"env -u APT_CONFIG -u TMPDIR chroot "$1" sh -c "$LIVE""#,
    r#"env -u APT_CONFIG -u TMPDIR chroot "$1" sh -c "$DISK""#,
    "sync-out /build/out .",
];

/// It is there only when it is whole. Another recipe has another folder.
pub fn folder(arch: Arch) -> Result<PathBuf> {
    let Packages { both, live_only, disk_only } = debian::packages(arch);
    let recipe = digest::of([SUITE, LIVE, DISK, &both, live_only, &disk_only].concat());
    Ok(cache()?.join("debian").join(format!("{arch}-{}", digest::short(&recipe))))
}

pub fn announcement(arch: Arch) -> String {
    format!("Building Debian for {arch} from its packages, which takes some minutes")
}

/// Returns its folder. With `refresh`, one that is there is replaced once the new one is whole.
pub async fn build(arch: Arch, refresh: bool, mirror: Option<&str>) -> Result<PathBuf> {
    let folder = folder(arch)?;
    if folder.exists() && !refresh {
        return Ok(folder);
    }
    let parent = folder.parent().unwrap_or(&folder).to_owned();
    let unwritable = || format!("cannot write in {}", parent.display());
    let lock =
        fs::create_dir_all(&parent).and_then(|()| File::open(&parent)).with_context(unwritable)?;
    let _lock = tokio::task::spawn_blocking(move || lock.lock().map(|()| lock)).await??;
    if folder.exists() && !refresh {
        return Ok(folder);
    }
    let partial = tempfile::TempDir::with_prefix_in(format!("{arch}-partial"), &parent)
        .with_context(unwritable)?;
    bootstrap(arch, mirror, partial.path(), &parent.join(format!("build-{arch}.log"))).await?;
    // Those of other recipes, and of builds that were killed.
    for entry in fs::read_dir(&parent)?.flatten().filter(|it| it.path() != partial.path()) {
        if entry.file_name().to_string_lossy().starts_with(&format!("{arch}-")) {
            fs::remove_dir_all(entry.path()).with_context(unwritable)?;
        }
    }
    fs::rename(partial.keep(), &folder).with_context(unwritable)?;
    Ok(folder)
}

pub fn require_tools() -> Result<()> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let has = |program| std::env::split_paths(&path).any(|it| it.join(program).exists());
    ensure!(
        nix::unistd::geteuid().is_root() || has("newuidmap"),
        "to build Debian without root, install the package uidmap, and have ranges in /etc/subuid and /etc/subgid"
    );
    ensure!(
        Path::new(KEYRING).exists() && has("mmdebstrap"),
        "to build Debian, install the packages mmdebstrap and debian-archive-keyring; or run `bundle create` on a machine that has them"
    );
    Ok(())
}

async fn apt_setting(name: &str) -> Result<Option<String>> {
    let output = Command::new("apt-config").args(["dump", "--format", "%v%n", name]).output().await;
    let printed = output.context("cannot run apt-config")?.stdout;
    let value = String::from_utf8_lossy(&printed).lines().next().map(str::to_owned);
    Ok(value.filter(|it| !it.is_empty() && it != "DIRECT"))
}

async fn bootstrap(arch: Arch, mirror: Option<&str>, out: &Path, log: &Path) -> Result<()> {
    require_tools()?;
    let Packages { both, live_only, disk_only } = debian::packages(arch);
    let mut command = Command::new("mmdebstrap");
    // In namespaces of its own it needs no root, and a build that is killed leaves no mounts.
    command.args([
        "--mode=unshare",
        "--format=null",
        "--variant=apt",
        "--components=main,non-free-firmware",
    ]);
    command.args([format!("--architectures={arch}"), format!("--keyring={KEYRING}")]);
    command.arg(format!("--include={both} {live_only} {disk_only}"));
    // It reaches the archive as this machine's own apt does. A proxy's URL may hold a password.
    command.envs(apt_setting("Acquire::http::Proxy").await?.map(|url| ("http_proxy", url)));
    let checks_age = apt_setting("Acquire::Check-Valid-Until").await?;
    command.args(checks_age.map(|it| format!("--aptopt=Acquire::Check-Valid-Until \"{it}\"")));
    command.arg("--aptopt=Acquire::Retries \"3\"");
    let options =
        ["force-unsafe-io", "path-exclude=/usr/share/locale/*", "path-exclude=/usr/share/man/*"];
    command.args(options.map(|option| format!("--dpkgopt={option}")));
    command.args(HOOKS.map(|hook| format!("--customize-hook={hook}")));
    command.args([SUITE, "/dev/null"]).args(mirror).current_dir(out);
    command.envs([
        ("LIVE", LIVE),
        ("DISK", DISK),
        ("LIVE_ONLY", live_only),
        ("DISK_ONLY", &disk_only),
    ]);
    // The initrd is made once, at the end. /tmp may be in memory.
    command.env("EFI", if arch == Arch::Amd64 { "x64" } else { "aa64" }).env("INITRD", "No");
    command.env("TMPDIR", std::env::var_os("TMPDIR").unwrap_or("/var/tmp".into()));
    let file = File::create(log).with_context(|| format!("cannot write {}", log.display()))?;
    command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file);
    if command.status().await.context("cannot run mmdebstrap")?.success() {
        return Ok(());
    }
    let text = String::from_utf8_lossy(&fs::read(log)?).into_owned();
    let lines = Vec::from_iter(text.lines());
    let first = lines.iter().position(|line| line.starts_with("E: ")).unwrap_or(lines.len());
    let around = &lines[first.saturating_sub(4)..lines.len().min(first + 1)];
    let hint = match text.contains("NO_PUBKEY") {
        true => format!("\ninstall a debian-archive-keyring that has the keys of {SUITE}"),
        false => String::new(),
    };
    bail!("mmdebstrap failed; {} has all that it said\n{}{hint}", log.display(), around.join("\n"))
}
