//! Unit files, built from typed parts so that a user's text stays text.

use std::collections::BTreeMap;
use std::fmt::Display;

use super::RenderContext;
use super::spec::{File, UnitSpec};
use crate::base::digest;
use crate::model::artifact::{Artifact, Release};
use crate::model::cert::{CertSpec, Leaf};
use crate::model::unit::{ROOT, Unit};
use crate::model::{Args, layout};
use crate::observed::Facts;

#[derive(Default)]
pub struct Service {
    /// The program, and the arguments that come before the flags.
    command: Vec<String>,
    flags: Args,
    unit_lines: Vec<String>,
    service_lines: Vec<String>,
    files: Vec<File>,
    reads: Vec<String>,
    variables: BTreeMap<&'static str, String>,
    artifacts: Vec<Artifact>,
}

impl Service {
    pub fn of(release: Release) -> Self {
        Self::command(&[&release.executable()]).needs(release)
    }

    pub fn command(words: &[&str]) -> Self {
        Self { command: words.iter().map(|word| (*word).to_owned()).collect(), ..Self::default() }
    }

    pub fn needs(mut self, release: Release) -> Self {
        self.artifacts.push(Artifact::Release(release));
        self
    }

    pub fn flag(mut self, name: &str, value: impl Display) -> Self {
        self.flags.insert(name.to_owned(), vec![value.to_string()]);
        self
    }

    /// A flag that names a file of this unit alone.
    pub fn file_flag(self, name: &str, file: File) -> Self {
        self.flag(name, &file.path).file(file)
    }

    /// A flag that names a shared file, which the program reads at start.
    pub fn shared_flag(self, name: &str, path: &str) -> Self {
        self.flag(name, path).reads(path)
    }

    pub fn leaf_flags(self, cert: &str, key: &str, leaf: Leaf) -> Self {
        self.flag(cert, leaf.cert_path()).flag(key, leaf.key_path())
    }

    pub fn file(mut self, file: File) -> Self {
        self.files.push(file);
        self
    }

    pub fn reads(mut self, path: &str) -> Self {
        self.reads.push(path.to_owned());
        self
    }

    pub fn variable(mut self, name: &'static str, value: &str) -> Self {
        self.variables.insert(name, value.to_owned());
        self
    }

    /// Starts after `other` and, at shutdown, stops before it.
    pub fn after(self, other: &str) -> Self {
        self.in_unit(format!("After={other}"))
    }

    pub fn in_unit(mut self, line: String) -> Self {
        self.unit_lines.push(line);
        self
    }

    /// Lines for `[Service]`. They are Ironkeel's own text, never a user's.
    pub fn with(mut self, lines: &[&str]) -> Self {
        self.service_lines.extend(lines.iter().map(|line| (*line).to_owned()));
        self
    }

    pub fn finish(
        mut self,
        unit: Unit,
        context: &RenderContext,
        certs: &BTreeMap<Leaf, CertSpec>,
    ) -> UnitSpec {
        for (name, values) in context.cluster.extra_args.get(&unit).into_iter().flatten() {
            // Kubernetes reads `_` in a flag as `-`, except in klog's own.
            let dashed = name.replace('_', "-");
            let name = if self.flags.contains_key(&dashed) { &dashed } else { name };
            // These add up when repeated, and NodeRestriction must stay among the plugins.
            let adds_up = ["enable-admission-plugins", "feature-gates"].contains(&name.as_str());
            let kept = self.flags.remove(name).filter(|_| adds_up);
            self.flags.insert(
                name.clone(),
                kept.into_iter().flatten().chain(values.iter().cloned()).collect(),
            );
        }
        let mut inputs = std::mem::take(&mut self.reads);
        inputs.push(unit.path());
        inputs.extend(self.files.iter().map(|file| file.path.clone()));
        inputs.extend(
            certs
                .keys()
                .filter(|leaf| leaf.profile().unit == Some(unit))
                .map(|leaf| leaf.cert_path()),
        );
        inputs.sort();
        inputs.dedup();

        let settings = self.settings(unit, context.facts);
        let version =
            unit.program().map(|program| format!(" {}", context.release(program).version));
        let definition =
            digest::short(&digest::of(&settings)).to_owned() + &version.unwrap_or_default();
        // The unit stamps itself, whoever starts it, so an owed restart is never forgotten.
        let stamp = format!(
            "mkdir -p {}; {{ echo {definition}; sha256sum \\\n  {}; }} >{}",
            layout::STAMPS,
            inputs.join(" \\\n  "),
            unit.stamp_path()
        );
        let text = [&settings, STAMP_START, &stamp, END].concat();
        let file = File::text(unit.path(), text);
        // systemd remarks on such a mode in its log, so only the units that the benchmark names get it.
        let is_named = unit.is_control_plane() || unit == Unit::Kubelet;
        self.files.insert(0, if is_named { file.only_for(ROOT) } else { file });
        UnitSpec { files: self.files, inputs, definition, artifacts: self.artifacts }
    }

    fn settings(&self, unit: Unit, facts: &Facts) -> String {
        let flags = self
            .flags
            .iter()
            .flat_map(|(name, values)| values.iter().map(move |value| format!("--{name}={value}")));
        let command: Vec<String> = self.command.iter().cloned().chain(flags).map(quote).collect();
        let description = format!("Description={unit}");
        let start = format!("\n[Service]\n{}", exec_start(facts, &command.join(" \\\n  ")));
        let unset = PROXY_VARIABLES.into_iter().filter(|name| !self.variables.contains_key(name));
        let mut settings = vec![format!("UnsetEnvironment={}", Vec::from_iter(unset).join(" "))];
        settings.extend(
            self.variables
                .iter()
                .map(|(name, value)| format!("Environment={}", quote(format!("{name}={value}")))),
        );
        let is_unprivileged = unit.user() != ROOT;
        settings.extend(is_unprivileged.then(|| format!("User={}", unit.user())));

        let mut lines = vec![
            HEADER,
            "[Unit]",
            &description,
            "Wants=network-online.target",
            "After=network-online.target",
            // Otherwise a few quick exits at boot would leave it down for good.
            "StartLimitIntervalSec=0",
        ];
        lines.extend(self.unit_lines.iter().map(String::as_str));
        lines.push(&start);
        if !self.service_lines.iter().any(|line| line.starts_with("Type=")) {
            lines.push("Type=exec");
        }
        lines.extend(ALWAYS);
        lines.extend(settings.iter().map(String::as_str));
        lines.extend(UNPRIVILEGED.iter().filter(|_| is_unprivileged));
        lines.extend(self.service_lines.iter().map(String::as_str));
        lines.push("");
        lines.join("\n")
    }
}

/// SELinux's reference policy leaves a program from `/opt` in systemd's own domain, from which it may
/// start no unit. One that `env` starts is an ordinary service, with no label or policy of its own.
pub fn exec_start(facts: &Facts, command: &str) -> String {
    if !facts.has_selinux {
        return format!("ExecStart={command}");
    }
    let program = command.split(' ').next().and_then(|path| path.rsplit('/').next());
    format!("SyslogIdentifier={}\nExecStart=/usr/bin/env {command}", program.unwrap_or_default())
}

const STAMP_START: &str = "ExecStartPre=-+/bin/sh -c '";
const END: &str = "'\n\n[Install]\nWantedBy=multi-user.target\n";

/// Whether some Ironkeel wrote this unit file as it stands: its stamp holds the digest of its settings.
pub fn is_untouched(text: &str) -> bool {
    text.rsplit_once(STAMP_START).is_some_and(|(settings, stamp)| {
        let is_one_command =
            stamp.strip_suffix(END).is_some_and(|stamp| !stamp.replace("\\\n", "").contains('\n'));
        is_one_command && stamp.contains(&format!("echo {}", digest::short(&digest::of(settings))))
    })
}

pub const HEADER: &str =
    "# Written by Ironkeel from cluster.yaml. `ironkeel apply` undoes edits made here.";

const ALWAYS: &[&str] = &["Restart=always", "RestartSec=1"];
/// A host's own proxy settings must not capture traffic between the cluster's parts.
const PROXY_VARIABLES: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"];

const UNPRIVILEGED: &[&str] =
    &["NoNewPrivileges=yes", "ProtectHome=yes", "ProtectSystem=full", "UMask=0077"];

/// One word of a command line, safe from systemd's splitting, specifiers and variables.
fn quote(word: String) -> String {
    if !word.is_empty()
        && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_=/.,:@+".contains(c))
    {
        return word;
    }
    let mut quoted = String::from('"');
    for c in word.chars() {
        match c {
            '"' | '\\' => quoted.extend(['\\', c]),
            '%' | '$' => quoted.extend([c, c]),
            c if c.is_ascii_control() => quoted.push_str(&format!("\\x{:02x}", u32::from(c))),
            c => quoted.push(c),
        }
    }
    quoted + "\""
}

#[cfg(test)]
mod tests {
    use super::quote;

    #[test]
    fn a_users_text_stays_one_word() {
        assert_eq!(quote("--v=2".into()), "--v=2");
        assert_eq!(
            quote("--a=b c;%h ${X} \"q\" \\\n".into()),
            r#""--a=b c;%%h $${X} \"q\" \\\x0a""#
        );
    }
}
