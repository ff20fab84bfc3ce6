//! `init`: a first `cluster.yaml`. It connects to no host.

use std::io::Write;
use std::net::{IpAddr, ToSocketAddrs};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use ironkeel_core::base::text::count;
use ironkeel_core::config;
use ironkeel_core::config::import::{self, Draft, Problem};
use ironkeel_core::finding::{Finding, Id, Severity};
use serde_json::json;

use crate::cli::Init;
use crate::failure::{Failure, Outcome};
use crate::files;
use crate::output::Output;

pub fn run(init: &Init, path: &Path, output: &Output) -> Outcome {
    if !init.print {
        files::require_absent(path, "name another with `-c FILE`, or pass `--print`")?;
    }
    let origin = init.from.as_ref().map(|from| format!("{}: ", from.display())).unwrap_or_default();
    let refuse = |(message, hint): Problem| {
        Finding::error(Id::BadImport, format!("{origin}{message}")).fix(hint)
    };
    let unwritten = |findings: Vec<Finding>| {
        Failure { status: crate::failure::USAGE, ..findings.into() }.closing("Nothing was written.")
    };
    let mut draft = draft(init, path).map_err(|problem| unwritten(vec![refuse(problem)]))?;
    let text = import::write(&draft);
    if text.len() > config::MAX_BYTES {
        let message = format!("the file would be larger than {} MB", config::MAX_BYTES / 1_000_000);
        let hint = "leave out labels and SSH settings that each machine has its own of";
        return Err(unwritten(vec![refuse((message, hint.to_owned()))]));
    }
    let (errors, warnings): (Vec<_>, Vec<_>) = config::parse(&text)
        .diagnostics
        .into_iter()
        .partition(|found| found.severity == Severity::Error);
    if !errors.is_empty() {
        return Err(unwritten(
            errors.into_iter().map(|found| refuse((found.message, found.hint))).collect(),
        ));
    }
    draft
        .notes
        .extend(warnings.into_iter().map(|found| format!("{}: {}", found.message, found.hint)));

    if !init.print {
        let mut file = files::beside(path)?;
        let written = file
            .write_all(text.as_bytes())
            .and_then(|()| file.as_file().set_permissions(PermissionsExt::from_mode(0o644)));
        written.map_err(anyhow::Error::from)?;
        files::keep_new(file, path)?;
    }
    draft.notes.iter().for_each(|note| output.note(&format!("note: {note}")));
    let done = format!(
        "Wrote {} with {}. Read it, then run `ironkeel check`.",
        path.display(),
        count(draft.machines.len(), "node")
    );
    let result =
        json!({"path": (!init.print).then_some(path), "config": text, "notes": draft.notes});
    output.result(&result, || if init.print { text.clone() } else { done });
    Ok(ExitCode::SUCCESS)
}

fn draft(init: &Init, path: &Path) -> Result<Draft, Problem> {
    let mut draft = match &init.from {
        Some(from) => import::read(&files::read_text(from).map_err(|why| {
            (why, "name an inventory, or a spreadsheet that is saved as CSV in UTF-8".to_owned())
        })?)?,
        None => import::from_hosts(&init.hosts)?,
    };
    for folder in init
        .from
        .iter()
        .flat_map(|from| ["group_vars", "host_vars"].map(|name| from.with_file_name(name)))
        .filter(|folder| folder.is_dir())
    {
        draft
            .notes
            .push(format!("left out {} (only the inventory itself is read)", folder.display()));
    }
    for (key, value) in
        [("name", &init.name), ("kubernetes.version", &init.kubernetes), ("api.vip", &init.vip)]
    {
        draft.settings.extend(value.clone().map(|value| (key, value)));
    }
    let ssh_config = init.ssh_config.as_deref();
    let folders = Folders::of(path);
    for machine in &mut draft.machines {
        machine.ssh.extend(ssh_config.map(|path| ("configFile", path.display().to_string())));
        for (_, text) in
            machine.ssh.iter_mut().filter(|(key, _)| ["configFile", "key"].contains(key))
        {
            *text = folders.rebase(text);
        }
    }
    draft.complete(init.controllers, |host| resolve(host, ssh_config))?;
    Ok(draft)
}

/// Where paths were given from, and where the file's paths start from.
struct Folders {
    current: PathBuf,
    file: PathBuf,
}

impl Folders {
    fn of(file: &Path) -> Self {
        let current = std::env::current_dir().unwrap_or_default();
        let folder = current.join(file.parent().unwrap_or(file));
        Self { current, file: folder.canonicalize().unwrap_or(folder) }
    }

    /// A relative path stays relative, so that the file can be shared.
    fn rebase(&self, given: &str) -> String {
        if given.starts_with(['/', '~', '%']) {
            return given.to_owned();
        }
        let (current, file) = (self.current.components(), self.file.components());
        let shared = current.clone().zip(file.clone()).take_while(|(a, b)| a == b).count();
        let way = file.skip(shared).map(|_| Component::ParentDir).chain(current.skip(shared));
        PathBuf::from_iter(way).join(given).display().to_string()
    }
}

/// As `ssh` would: through the user's aliases, and then by name.
pub fn resolve(host: &str, ssh_config: Option<&Path>) -> Result<IpAddr, String> {
    let config = ssh_config.into_iter().flat_map(|path| [Path::new("-F"), path]);
    let shown = Command::new("ssh")
        .args(config)
        .args(["-G", host])
        .stdin(Stdio::null())
        .output()
        .map_err(|error| format!("cannot run ssh: {error}"))?;
    let effective = String::from_utf8_lossy(&shown.stdout);
    let name = effective
        .lines()
        .find_map(|line| line.strip_prefix("hostname "))
        .ok_or_else(|| String::from_utf8_lossy(&shown.stderr).trim().to_owned())?;
    let found = (name, 0).to_socket_addrs().map_err(|error| error.to_string())?;
    match Vec::from_iter(std::collections::BTreeSet::from_iter(
        found.map(|socket| socket.ip()).filter(IpAddr::is_ipv4),
    ))[..]
    {
        [address] => Ok(address),
        ref all => Err(format!("{name} has {} IPv4 addresses", all.len())),
    }
}
