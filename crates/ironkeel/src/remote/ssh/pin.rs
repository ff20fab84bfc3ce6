//! What the user's `known_hosts` says of a node. It is changed only after an install that Ironkeel ordered.

use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use futures_util::future::join_all;
use ironkeel_core::model::Ssh;
use ironkeel_core::plan::Plan;
use ironkeel_core::plan::step::Action;
use ironkeel_core::render::first_boot::read_keys;
use tokio::process::Command;
use tokio::sync::Mutex;

use super::command;
use crate::project::Project;

/// `ssh-keygen` rewrites the whole file, so two at once would lose a change.
static TURN: Mutex<()> = Mutex::const_new(());

/// The name under which `ssh` looks the node's key up, and the files that it looks in.
async fn known_as(project: &Project, ssh: &Ssh) -> Result<(String, Vec<PathBuf>)> {
    let effective = command::effective(&command::arguments(project, ssh)).await;
    let setting = |name| command::setting(&effective, name);
    let host = setting("hostname").context("`ssh -G` fails for this host")?;
    let name = match (setting("hostkeyalias"), setting("port")) {
        (Some(alias), _) => alias.to_owned(),
        (_, None | Some("22")) => host.to_owned(),
        (_, Some(port)) => format!("[{host}]:{port}"),
    };
    let files = files(setting("userknownhostsfile").unwrap_or_default());
    let files =
        Vec::from_iter(files.iter().map(|file| {
            if file.starts_with('~') { project.path(file) } else { PathBuf::from(file) }
        }));
    Ok((name, files))
}

/// Each as `TYPE SHA256:…`. They come from your own files: what a host says of itself proves nothing.
async fn fingerprints(project: &Project, ssh: &Ssh) -> Vec<String> {
    let (name, files) = known_as(project, ssh).await.unwrap_or_default();
    let mut found = Vec::new();
    for file in files.iter().filter(|file| file.is_file()) {
        let listed = Command::new("ssh-keygen").args(["-l", "-F", &name, "-f"]).arg(file).output();
        let listed = listed.await.map(|output| output.stdout).unwrap_or_default();
        let listed = String::from_utf8_lossy(&listed);
        let keys = listed.lines().filter(|line| !line.starts_with('#'));
        found.extend(keys.map(|line| Vec::from_iter(line.split(' ').skip(1).take(2)).join(" ")));
    }
    found
}

/// The fingerprints of each host that `plan` admits. Any earlier command may have saved them.
pub async fn newcomer_keys(project: &Project, plan: &Plan) -> BTreeMap<String, Vec<String>> {
    let enrolled = plan.steps.iter().filter(|step| matches!(step.action, Action::Enrol(_)));
    let mut known = BTreeMap::new();
    for nodes in Vec::from_iter(enrolled.filter_map(|it| project.cluster.node(&it.on))).chunks(8) {
        let keys = join_all(nodes.iter().map(|node| fingerprints(project, &node.ssh))).await;
        known.extend(nodes.iter().map(|node| node.name.clone()).zip(keys));
    }
    known
}

/// Forgets the node's keys, and notes `key` if there is one.
pub async fn repin(project: &Project, ssh: &Ssh, key: Option<&str>) -> Result<()> {
    // It may have been read from a disk, and must be no more than a key.
    let keys = key.map(read_keys).transpose().map_err(anyhow::Error::msg)?.unwrap_or_default();
    let (name, files) = known_as(project, ssh).await?;
    let _turn = TURN.lock().await;
    for file in files.iter().filter(|file| file.is_file()) {
        let removed = Command::new("ssh-keygen").args(["-R", &name, "-f"]).arg(file).output().await;
        let removed = removed.context("cannot run ssh-keygen")?;
        ensure!(removed.status.success(), "{}", String::from_utf8_lossy(&removed.stderr).trim());
    }
    let Some((file, key)) = files.first().zip(keys.first()) else { return Ok(()) };
    let append = || {
        std::fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(file.parent().unwrap_or(file))?;
        let is_open =
            std::fs::read(file).is_ok_and(|text| text.last().is_some_and(|last| *last != b'\n'));
        let line = format!("{}{name} {key}\n", if is_open { "\n" } else { "" });
        std::fs::File::options().create(true).append(true).open(file)?.write_all(line.as_bytes())
    };
    append().with_context(|| format!("cannot write {}", file.display()))
}

/// `ssh -G` joins the paths with spaces, and quotes none.
fn files(setting: &str) -> Vec<String> {
    let mut files: Vec<String> = Vec::new();
    for word in setting.split(' ').filter(|_| setting != "none") {
        match files.last_mut() {
            Some(last) if !word.starts_with(['/', '~']) => *last += &format!(" {word}"),
            _ => files.push(word.to_owned()),
        }
    }
    files
}

#[test]
fn a_path_may_hold_spaces() {
    assert_eq!(
        files("/srv/my lab/hosts ~/.ssh/known_hosts"),
        ["/srv/my lab/hosts", "~/.ssh/known_hosts"]
    );
}
