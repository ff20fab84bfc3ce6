//! `adopt`: reads a kubeadm cluster, writes its file, and reports. It changes nothing on the hosts.

mod reading;
pub mod undo;

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::ExitCode;

use ironkeel_core::base::text::count;
use ironkeel_core::config::import::kubeadm::{self, Fate, Import, Machine};
use ironkeel_core::finding::{Finding, Id, Severity};
use ironkeel_core::rules::adoption::{blocking, differences};
use serde_json::{Value, json};

use crate::cli::Login;
use crate::failure::{Failure, Outcome};
use crate::files;
use crate::output::Output;
use crate::project;

const UNCHANGED: &str = "Nothing was written, and no host was changed.";

pub async fn run(host: &str, path: &Path, login: &Login, output: &Output) -> Outcome {
    let old = match path.symlink_metadata() {
        Ok(_) => files::read_text(path).map_err(|why| project::unreadable(path, why))?,
        Err(_) => files::beside(path).map(|_| String::new())?,
    };
    let (source, folder) =
        (old.replace("\r\n", "\n").replace('\r', "\n"), path.parent().unwrap_or(path));
    let is_blank =
        source.lines().all(|line| line.trim().is_empty() || line.trim_start().starts_with('#'));
    let written = match project::parse(folder, &source).written {
        _ if is_blank => Value::Null,
        Some(written) => written,
        // This prints why.
        None => {
            return project::Project::from_text(path, source, output).map(|_| ExitCode::FAILURE);
        }
    };
    let mut reader = reading::Reader::new(path, &written, login, output);
    let read = reader.read(host).await;
    reader.leave().await;
    let (machines, objects) = read.map_err(|failure| failure.closing(UNCHANGED))?;
    let mut import = kubeadm::import(&machines, &objects, &written, ironkeel_wire::system::now());
    let text = kubeadm::write(&source, &written, &mut import).unwrap_or_else(|why| {
        import.blocking.push(blocking(
            why,
            format!("take that key out of {}, and run this again", path.display()),
        ));
        String::new()
    });
    if import.blocking.is_empty() {
        import.blocking = misfits(folder, &text, &machines, &import);
    }
    if !import.blocking.is_empty() {
        if !output.is_json() {
            output.data(&format!("{}Blocking", describe(&import)));
        }
        let closing = format!(
            "{} the adoption. {UNCHANGED}",
            match import.blocking.len() {
                1 => "1 thing blocks".to_owned(),
                many => format!("{many} things block"),
            }
        );
        return Err(Failure::from(import.blocking).closing(closing));
    }
    for (name, (text, is_private)) in &import.files {
        write_new(&folder.join(name), text.expose(), if *is_private { 0o600 } else { 0o644 })?;
    }
    files::replace(path, &text.replace('\n', if old.contains("\r\n") { "\r\n" } else { "\n" }))?;
    let result =
        json!({"path": path, "files": Vec::from_iter(import.files.keys()), "report": import.items});
    output.result(&result, || {
        let beside = match import.files.len() {
            0 => String::new(),
            files => format!(", and {} in {}", count(files, "file"), folder.join(kubeadm::FOLDER).display()),
        };
        format!(
            "{}Wrote {} with {}{beside}. No host was changed.\nRead it, then run `ironkeel plan` and `ironkeel apply`.",
            describe(&import),
            path.display(),
            count(machines.len(), "node")
        )
    });
    Ok(ExitCode::SUCCESS)
}

/// Why `apply` would refuse the file, or why a file beside it cannot be written.
fn misfits(folder: &Path, text: &str, machines: &[Machine], import: &Import) -> Vec<Finding> {
    let parsed = project::parse(folder, text);
    let errors = parsed.diagnostics.iter().filter(|it| it.severity == Severity::Error);
    let mut all = Vec::from_iter(
        errors.map(|it| blocking(format!("the file would not be valid: {}", it.message), &it.hint)),
    );
    for (cluster, machine) in
        parsed.cluster.iter().flat_map(|cluster| machines.iter().map(move |it| (cluster, it)))
    {
        match cluster.node(&machine.name) {
            Some(node) => all.extend(differences(cluster, node, &kubeadm::former(&machine.host))),
            None => all.push(blocking(
                format!("the file has another name for {}", machine.name),
                "a node keeps its name",
            )),
        }
    }
    all.sort_by(|one, other| one.message.cmp(&other.message));
    all.dedup();
    for (name, (text, _)) in &import.files {
        let path = folder.join(name);
        if std::fs::read(&path).is_ok_and(|found| found != text.expose().as_bytes()) {
            let message = format!("{} exists already, with other content", path.display());
            all.push(
                Finding::error(Id::FileExists, message).fix("move it away, and run this again"),
            );
        }
    }
    all
}

fn write_new(path: &Path, text: &str, mode: u32) -> anyhow::Result<()> {
    if path.exists() {
        return Ok(());
    }
    path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    let mut file = files::beside(path)?;
    file.write_all(text.as_bytes())?;
    file.as_file().set_permissions(PermissionsExt::from_mode(mode))?;
    files::keep_new(file, path)
}

fn describe(import: &Import) -> String {
    let titles = [
        (Fate::CarriedOver, "Carried over"),
        (Fate::LeftAlone, "Left alone"),
        (Fate::Replaced, "Replaced"),
    ];
    let section = |(fate, title): (Fate, &str)| {
        let items = import.items.iter().filter(|it| it.fate == fate);
        format!(
            "{title}\n{}\n",
            String::from_iter(items.map(|it| format!("  {}: {}\n", it.subject, it.reason)))
        )
    };
    titles.map(section).concat()
}
