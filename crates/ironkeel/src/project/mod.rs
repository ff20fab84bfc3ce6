//! The cluster's file, and the files and secrets that it points to.

pub mod air_gap;
pub mod image_archives;
mod operator;
pub mod own_keys;
pub mod site_files;

use std::env::VarError;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use ironkeel_core::base::redact::Redactor;
use ironkeel_core::base::secret::Secret;
use ironkeel_core::base::text::count;
use ironkeel_core::base::{digest, yaml};
use ironkeel_core::config::{self, Diagnostic, Included, Parsed};
use ironkeel_core::finding::{Finding, Id, Severity};
use ironkeel_core::model::artifact::{Artifact, Program};
use ironkeel_core::model::boot::Bmc;
use ironkeel_core::model::{Cluster, Mirror, SecretSource};
use ironkeel_core::state::history::FileVersion;
use ironkeel_wire::hash::Hasher;
use serde_json::{Value, json};

use crate::cli::Login;
use crate::failure::{Closing, Failure, Outcome, USAGE};
use crate::files;
use crate::output::Output;
pub use operator::OPERATOR;

/// The cluster's file, parsed, with access to the files that it names.
#[derive(Clone)]
pub struct Project {
    pub cluster: Cluster,
    pub warnings: Vec<Diagnostic>,
    /// The file's text.
    pub source: String,
    pub included: Vec<Included>,
    /// It overrides the file's `ssh` for every node.
    pub login: Login,
    file: PathBuf,
    folder: PathBuf,
    /// See [`config::settings_digest`].
    pub settings: String,
    written: Value,
    /// The bundle that the mirror is, unpacked when it is first needed.
    bundle: Arc<OnceLock<Result<Option<air_gap::Unpacked>, Finding>>>,
}

impl Project {
    /// Prints the file's diagnostics, and fails if any is an error.
    pub fn load(path: &Path, output: &Output) -> Outcome<Self> {
        Self::from_text(path, files::read_text(path).map_err(|why| unreadable(path, why))?, output)
    }

    /// As if `source` were saved at `path`.
    pub fn from_text(path: &Path, source: String, output: &Output) -> Outcome<Self> {
        let folder = path.parent().unwrap_or(path);
        let parsed = parse(folder, &source);
        for diagnostic in &parsed.diagnostics {
            output.note(&match parsed
                .included
                .iter()
                .find(|it| Some(&it.path) == diagnostic.file.as_ref())
            {
                Some(file) => render(&beside(folder, &file.path), &file.text, diagnostic),
                None => render(path, &source, diagnostic),
            });
        }
        let Some(cluster) = parsed.cluster else {
            if output.is_json() {
                output.json(&json!({"valid": false, "diagnostics": parsed.diagnostics}));
            }
            let errors =
                parsed.diagnostics.iter().filter(|found| found.severity == Severity::Error).count();
            let closing =
                format!("{} has {}. No host was touched.", path.display(), count(errors, "error"));
            return Err(Failure {
                status: USAGE,
                findings: Vec::new(),
                closing: Some(Closing::Other(closing)),
            });
        };
        let absolute =
            std::path::absolute(path).map_err(|error| unreadable(path, error.to_string()))?;
        let written = parsed.written.unwrap_or_default();
        let mut project = Self {
            source,
            included: parsed.included,
            login: Login::default(),
            settings: config::settings_digest(&written),
            cluster,
            warnings: parsed.diagnostics,
            bundle: Arc::default(),
            written,
            folder: absolute.parent().unwrap_or(&absolute).to_owned(),
            file: absolute,
        };
        own_keys::check_recipients(&project)?;
        project.cluster.supplies = own_keys::supplies(&project);
        project.cluster.user_files.texts = site_files::texts(&project);
        project.take_defaults_from_bundle();
        Ok(project)
    }

    /// An earlier Ironkeel made it with its own defaults, and it has no others.
    fn take_defaults_from_bundle(&mut self) {
        let Some(Mirror::Folder(written)) = &self.cluster.mirror else { return };
        let (path, defaults) = (self.path(written), &mut self.cluster.pins.defaults);
        let helm = self.written["helm"]["version"].is_null().then_some(&mut self.cluster.helm);
        let open =
            [(Program::Containerd, &mut defaults.containerd), (Program::Runc, &mut defaults.runc)];
        let kustomize =
            self.written["kustomize"]["version"].is_null().then_some(&mut self.cluster.kustomize);
        let optional = [
            (Program::Helm, helm),
            (Program::Kustomize, kustomize),
            (Program::Traefik, defaults.traefik.as_mut()),
        ];
        let optional =
            optional.into_iter().filter_map(|(program, version)| Some((program, version?)));
        for (program, version) in open.into_iter().chain(optional) {
            *version = air_gap::version_in(&path, program).unwrap_or(*version);
        }
    }

    /// Whether it is what `source` and the files that it includes now say.
    pub fn is_current(&self, source: &str) -> bool {
        self.source == source
            && self.included.iter().all(|it| self.text(&it.path).as_ref() == Ok(&it.text))
    }

    /// `ssh` passes over a key that it cannot read, and may get in with another.
    pub fn log_in_as(&mut self, login: Login) -> Result<(), Finding> {
        if let Some(key) = &login.ssh_key {
            std::fs::metadata(key).map_err(|error| {
                Finding::error(Id::SshKey, format!("cannot read {}: {error}", key.display()))
                    .fix("correct `--ssh-key` or `IRONKEEL_SSH_KEY`")
            })?;
        }
        self.login = login;
        Ok(())
    }

    /// A text that needs no other file.
    pub fn standalone(&self) -> String {
        if self.included.is_empty() { self.source.clone() } else { yaml::to_string(&self.written) }
    }

    pub fn version(&self) -> FileVersion {
        let (commit, modified) = operator::commit(&self.file).unzip();
        FileVersion {
            digest: Hasher::of_file(&self.file).unwrap_or_else(|_| digest::of(&self.source)),
            settings: self.settings.clone(),
            commit,
            modified: modified.unwrap_or_default(),
            applied: false,
        }
    }

    /// A path from the file: relative to it, or under `~/`.
    pub fn path(&self, written: &str) -> PathBuf {
        beside(&self.folder, written)
    }

    /// `None` unless the mirror is a bundle, packed or not.
    pub fn bundle(&self) -> Result<Option<&air_gap::Unpacked>, Finding> {
        let open = || match &self.cluster.mirror {
            Some(Mirror::Folder(written)) => air_gap::open(&self.path(written)),
            _ => Ok(None),
        };
        self.bundle.get_or_init(open).as_ref().map(Option::as_ref).map_err(Finding::clone)
    }

    /// Like [`Self::path`], for a file of which a bundle has a copy, should it be missing here.
    pub fn carried(&self, written: &str) -> PathBuf {
        let own = self.path(written);
        let copy = self
            .bundle()
            .ok()
            .flatten()
            .and_then(|bundle| bundle.file(&air_gap::local_name(written)).ok());
        copy.filter(|_| !own.exists()).map_or(own, |copy| copy.path)
    }

    pub fn text(&self, written: &str) -> Result<String, String> {
        let path = self.path(written);
        files::read_text(&path).map_err(|why| format!("cannot read {}: {why}", path.display()))
    }

    /// All its lines.
    pub fn long_secret(&self, source: &SecretSource) -> Result<Secret, String> {
        match source {
            SecretSource::Env(name) => std::env::var(name).map_err(|error| match error {
                VarError::NotPresent => format!("the variable {name} is not set"),
                VarError::NotUnicode(_) => format!("the variable {name} is not text in UTF-8"),
            }),
            SecretSource::File(path) => self.text(path),
        }
        .map(Secret::new)
        .inspect(|secret| {
            let mut redactor = Redactor::default();
            redactor.learn(secret.expose());
            crate::run_log::hide(redactor);
        })
    }

    /// Its first line.
    pub fn secret(&self, source: &SecretSource) -> Result<Secret, String> {
        Ok(Secret::new(self.long_secret(source)?.expose().lines().next().unwrap_or_default()))
    }

    /// Adds to the checks that the file skips.
    pub fn skip(&mut self, ids: &[String]) -> Outcome<()> {
        for id in ids {
            let refuse = |(message, hint)| {
                Failure::usage(Finding::error(Id::NoSuchCheck, message).fix(hint))
            };
            self.cluster.skipped.insert(Id::of_check(id).map_err(refuse)?);
        }
        // So that a bundle gives the same findings.
        if !ids.is_empty() {
            self.written["checks"] = json!({"skip": self.cluster.skipped});
        }
        Ok(())
    }

    /// The file's values without secrets, and a redactor that knows those.
    pub fn redacted_config(&self) -> (Value, Redactor) {
        let (mut config, mut redactor) = (self.written.clone(), Redactor::default());
        redactor.config(&mut config);
        (config, redactor)
    }

    /// Like [`Self::redacted_config`], and the redactor also knows the passwords that the file names.
    pub fn redacted(&self) -> (Value, Redactor) {
        let (config, mut redactor) = self.redacted_config();
        let sudo = self.cluster.nodes.iter().filter_map(|node| node.ssh.sudo_password.as_ref());
        let bmcs = self.cluster.boot.bmcs.values().flat_map(Bmc::secrets);
        let cluster = &self.cluster;
        let logins = cluster
            .outbound
            .registries
            .iter()
            .flat_map(|it| &it.login)
            .chain(cluster.outbound.proxy.iter().flat_map(|it| &it.login));
        let passwords = sudo
            .chain(bmcs)
            .chain(logins.map(|login| &login.password))
            .filter_map(|source| self.secret(source).ok());
        passwords.for_each(|password| redactor.learn(password.expose()));
        (config, redactor)
    }

    /// As [`Self::image_archives`], once those are known to be fit for the nodes.
    pub fn images(&self) -> Outcome<Vec<Artifact>> {
        let all = self.image_archives()?;
        let paths = Vec::from_iter(self.cluster.images.iter().map(|it| self.carried(it)));
        image_archives::check(&paths).map_err(Failure::usage)?;
        Ok(all)
    }

    /// The archives of `artifacts.images` and those that a bundle adds, each known by its content.
    pub fn image_archives(&self) -> Outcome<Vec<Artifact>> {
        let identify = |written: &String| {
            let path = self.carried(written);
            let digest = Hasher::of_file(&path).map_err(|error| {
                let finding =
                    Finding::error(Id::NoImageArchive, format!("cannot read {}", path.display()))
                        .cause(error.to_string());
                Failure::usage(finding.fix("correct it in `artifacts.images`"))
            })?;
            // Only the name, since nodes keep this and operators keep their files in different places.
            Ok(Artifact::Images {
                path: written.rsplit('/').next().unwrap_or(written).to_owned(),
                digest,
            })
        };
        let bundled = self.bundle()?.into_iter().flat_map(air_gap::Unpacked::images);
        let bundled =
            bundled.map(|(path, local)| Ok(Artifact::Images { path, digest: local.digest }));
        self.cluster.images.iter().map(identify).chain(bundled).collect()
    }
}

/// Parses the text of a cluster's file that is, or will be, in `folder`.
pub fn parse(folder: &Path, source: &str) -> Parsed {
    config::parse_with(source, |written| {
        let path = beside(folder, written);
        files::read_text(&path).map_err(|why| format!("cannot read {}: {why}", path.display()))
    })
}

/// See [`Project::path`].
pub fn beside(folder: &Path, written: &str) -> PathBuf {
    match written.strip_prefix("~/").zip(std::env::home_dir()) {
        Some((rest, home)) => home.join(rest),
        None => folder.join(written),
    }
}

pub fn unreadable(path: &Path, cause: String) -> Failure {
    let finding =
        Finding::error(Id::NoConfig, format!("cannot read {}", path.display())).cause(cause);
    Failure::usage(finding.fix("name the cluster's file with `-c FILE` or IRONKEEL_CONFIG"))
}

fn render(path: &Path, source: &str, diagnostic: &Diagnostic) -> String {
    let level = if diagnostic.severity == Severity::Error { Level::ERROR } else { Level::WARNING };
    let title = level.primary_title(&diagnostic.message);
    let hint = Level::HELP.with_name("hint").message(&diagnostic.hint);
    let report = if diagnostic.hides_line {
        // The line holds a secret, so only its place is shown.
        let place = annotate_snippets::Origin::path(path.to_string_lossy())
            .line(diagnostic.line)
            .char_column(diagnostic.column);
        title.element(place).element(hint)
    } else {
        let snippet = Snippet::source(source).path(path.to_string_lossy()).fold(true);
        title
            .element(snippet.annotation(AnnotationKind::Primary.span(diagnostic.span.clone())))
            .element(hint)
    };
    Renderer::plain().render(&[report]) + "\n"
}
