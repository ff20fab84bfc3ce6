//! A member's files and programs, beside what they should be.

use std::collections::BTreeMap;

use super::evidence::Comparison;
use super::fold::{Faults, Part};
use super::{Case, Subject, brief};
use crate::base::text::{count, list, quoted};
use crate::finding::Id;
use crate::model::artifact::{Artifact, Release};
use crate::model::cert::Authority;
use crate::model::layout;
use crate::model::unit::Unit;
use crate::observed::Observation;
use crate::plan::{Survey, diff};
use crate::render::spec::{UnitSpec, link_text};
use crate::render::{self, Join};

const SHOWN_LINES: usize = 8;
pub const APPLY: &str = "run:\n  ironkeel apply";

/// The first lines of a diff that tell something.
pub fn changed_lines(diff: &str) -> String {
    let tells = |line: &&str| {
        !["---", "+++", "@@", " "].iter().any(|start| line.starts_with(start))
            && !line.contains("ExecStartPre=-+")
    };
    Vec::from_iter(diff.lines().filter(tells).take(SHOWN_LINES)).join("\n")
}

/// For each member, if the keys that its spec is made from are known.
pub fn compare(survey: &Survey) -> BTreeMap<String, Comparison> {
    let members = brief::subjects(survey)
        .into_iter()
        .filter(|(node, _)| survey.keyring.is_some() && survey.intact(node).is_some())
        .filter(|(node, _)| !survey.is_moving(node));
    let compare = |(node, found): (&crate::model::Node, &Observation)| {
        let spec = render::node(survey.shared(), node, &found.facts, &Join::Never);
        let mut comparison = Comparison { certs: spec.certs.clone(), ..Comparison::default() };
        // The first depends on how far etcd has formed, and is only read by a member with no data.
        let matters = |file: &&crate::render::spec::File| {
            file.path != layout::ETCD_JOIN || !found.files.contains_key(&file.path)
        };
        for file in spec.all_files().filter(matters).filter(|file| !diff::is_current(file, found)) {
            if found.files.contains_key(&file.path) {
                let text = diff::of_files(std::slice::from_ref(file), found).concat();
                comparison.differing.insert(file.path.clone(), changed_lines(&text));
            } else {
                comparison.missing.insert(file.path.clone());
            }
        }
        for (unit, wanted) in spec.units.iter().filter(|(unit, _)| found.is_enabled(**unit)) {
            let text = found.files.get(&unit.path()).and_then(|file| file.text.as_deref());
            let installed = text.filter(|text| render::is_untouched(text));
            if text != installed {
                comparison.edited.insert(*unit);
            }
            // A file that only a change yet to be applied brings is not one that the unit lacks.
            let is_read = |path: &&String| installed.is_none_or(|text| text.contains(*path));
            comparison
                .inputs
                .insert(*unit, wanted.inputs.iter().filter(is_read).cloned().collect());
            let mut lacking = folders_in_use(wanted, found);
            lacking.retain(|folder| !found.artifacts.contains(folder));
            if !lacking.is_empty() {
                comparison.damaged.insert(*unit, lacking);
            }
        }
        (node.name.clone(), comparison)
    };
    members.map(compare).collect()
}

/// Those that a unit runs from now. While a change is yet to be applied, its files name them.
fn folders_in_use(wanted: &UnitSpec, found: &Observation) -> Vec<String> {
    if wanted.files.iter().all(|file| diff::is_current(file, found)) {
        return Vec::from_iter(wanted.artifacts.iter().map(Artifact::dir));
    }
    let texts = || wanted.files.iter().filter_map(|it| found.files.get(&it.path)?.text.as_deref());
    let in_use = |artifact: &Artifact| {
        let Artifact::Release(release) = artifact else { return None };
        let start = format!("{}/{}/", layout::OPT, release.program.name());
        let (_, rest) = texts().find_map(|text| text.split_once(&start))?;
        let version = rest.split(|it: char| !it.is_ascii_digit() && it != '.').next()?;
        Some(Release { version: version.parse().ok()?, ..*release }.dir())
    };
    Vec::from_iter(wanted.artifacts.iter().filter_map(in_use))
}

pub fn judge<'a>(case: &Case<'a>, faults: &mut Faults<'a>) {
    for host in case.members() {
        if let Some(comparison) = case.evidence.comparisons.get(host.name) {
            files(host, comparison, faults);
        }
    }
}

/// What depends on a node's trust bundles.
pub fn trusting(host: Subject) -> impl Iterator<Item = Part> {
    host.node
        .units()
        .map(move |unit| host.unit(unit))
        .chain([Part::Trust(host.name), Part::Ready(host.name)])
}

fn files<'a>(host: Subject<'a>, comparison: &'a Comparison, faults: &mut Faults<'a>) {
    let name = host.name;
    let readers = |path: &'a String| {
        let units = comparison.inputs.iter().filter(move |(unit, inputs)| {
            inputs.contains(path)
                || path.contains(&format!("/{}.", unit.name().trim_start_matches("ironkeel-")))
                || (**unit == Unit::Etcd && path == layout::ETCD_JOIN)
        });
        units.map(move |(unit, _)| host.unit(*unit))
    };
    let is_trust =
        |path: &str| Authority::ALL.iter().any(|authority| authority.trust_path() == path);
    // The rules on certificates speak for a folder that is gone.
    let folder_is_gone = host.found.certs.is_empty();
    let missing: Vec<_> = comparison
        .missing
        .iter()
        .filter(|path| !(folder_is_gone && path.starts_with(layout::PKI)))
        .collect();
    if let Some(first) = missing.first() {
        let is_read = missing.iter().any(|path| readers(path).next().is_some());
        let make = if is_read { Subject::error } else { Subject::warning };
        let message = if missing.len() == 1 {
            format!("{first} is missing on {name}")
        } else {
            format!("{} are missing on {name}", count(missing.len(), "file"))
        };
        let finding = make(&host, Id::FileMissing, message).fix(APPLY);
        faults
            .add(if missing.len() == 1 {
                finding
            } else {
                finding.cause(list(missing.iter().take(SHOWN_LINES)))
            })
            .breaks(missing.iter().flat_map(|path| readers(path)))
            .breaks(missing.iter().filter(|path| is_trust(path)).flat_map(|_| trusting(host)));
    }
    for (unit, folders) in &comparison.damaged {
        faults
            .add(
                host.error(
                    Id::ProgramDamaged,
                    format!("{} on {name} is missing or damaged", list(folders)),
                )
                .cause(format!("{unit} runs from there"))
                .fix(APPLY),
            )
            .breaks([host.unit(*unit)]);
    }
    for (path, lines) in &comparison.differing {
        let edited = comparison.edited.iter().find(|unit| unit.path() == *path);
        let cause = format!("`apply` would change it so:\n{lines}");
        if is_trust(path) {
            faults
                .add(
                    host.error(
                        Id::TrustDiffers,
                        format!("{path} on {name} does not hold the cluster's CA"),
                    )
                    .fix(APPLY),
                )
                .breaks(trusting(host));
        } else if let Some(unit) =
            edited.filter(|_| host.found.files[path].text == Some(link_text("/dev/null")))
        {
            let finding = host
                .warning(Id::UnitMasked, format!("{unit} on {name} is masked, so it cannot start"));
            faults.add(finding.fix(APPLY)).breaks([host.unit(*unit)]);
        } else if let Some(unit) = edited {
            faults
                .add(
                    host.warning(
                        Id::UnitEdited,
                        format!("the unit file of {unit} on {name} was edited by hand"),
                    )
                    .cause(cause)
                    .fix(format!("move what should stay into the file's `extraArgs`, and {APPLY}")),
                )
                .breaks([host.unit(*unit)]);
        } else {
            faults
                .add(
                    host.warning(
                        Id::FileDiffers,
                        format!("{path} on {name} is not as the cluster's file has it"),
                    )
                    .cause(cause)
                    .fix(APPLY),
                )
                .breaks(readers(path));
        }
    }
    for (unit, state) in &host.found.units {
        for path in state.drop_ins.iter().filter(|_| !state.foreign) {
            faults
                .add(
                    host.warning(
                        Id::UnitOverridden,
                        format!("{path} on {name} overrides a unit of Ironkeel's"),
                    )
                    .fix(format!(
                        "move what should stay into the file, and {}",
                        host.run(&format!(
                            "rm {} && systemctl daemon-reload && systemctl restart {unit}",
                            quoted(path)
                        ))
                    )),
                )
                .breaks([host.unit(*unit)]);
        }
        let inputs = state
            .stamp
            .iter()
            .filter(|_| host.found.is_running(*unit))
            .flat_map(|stamp| &stamp.inputs);
        // What is wrong on disk has its own finding.
        let is_sound = |path: &String| {
            !comparison.differing.contains_key(path) && host.found.files.contains_key(path)
        };
        let changed = list(
            inputs
                .filter(|(path, digest)| {
                    is_sound(path) && host.found.files[*path].digest != **digest
                })
                .map(|(path, _)| path),
        );
        if !changed.is_empty() {
            faults
                .add(
                    host.warning(
                        Id::RestartOwed,
                        format!("{unit} on {name} runs with files that have changed since"),
                    )
                    .cause(changed)
                    .fix(APPLY),
                )
                .breaks([host.unit(*unit)]);
        }
    }
}
