//! Reads the user's CAs, policies, files and units, whose text goes to the nodes.

use std::collections::BTreeMap;

use ironkeel_core::base::yaml;
use ironkeel_core::finding::{Finding, Id};
use ironkeel_core::model::user_files::FileKind;
use ironkeel_core::rules::drop_ins;

use super::Project;

/// An observation reads no more of a file.
const LARGEST: u64 = 512 * 1024;

pub fn texts(project: &Project) -> BTreeMap<(FileKind, String), Result<String, Finding>> {
    let read = |(key, form, path): (&str, FileKind, &String)| {
        let unusable = |why| {
            Finding::error(Id::SiteFile, format!("cannot use {path}, which `{key}` names"))
                .cause(why)
                .fix("correct the file, or its path")
        };
        ((form, path.clone()), text(project, form, path).map_err(unusable))
    };
    project.cluster.named_files().into_iter().map(read).collect()
}

fn text(project: &Project, form: FileKind, written: &str) -> Result<String, String> {
    let path = project.path(written);
    let meta =
        path.metadata().map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    if meta.len() > LARGEST || !meta.is_file() {
        return Err(format!("it is not a file of at most {} KiB", LARGEST / 1024));
    }
    match form {
        FileKind::Certificates => Ok(certificates(&project.text(written)?)?.concat()),
        FileKind::Object(kind) => {
            let text = project.text(written)?;
            match &yaml::documents(&text)?[..] {
                [only] if only["kind"] == kind => Ok(text),
                _ => Err(format!("it is not one YAML document with `kind: {kind}`")),
            }
        }
        FileKind::Toml => {
            project.text(written).and_then(|text| drop_ins::read(&text).map(|_| text))
        }
        FileKind::Text => project.text(written),
    }
}

/// Only the certificates, since such a file often has its key in it too.
pub fn certificates(text: &str) -> Result<Vec<String>, String> {
    let all = ironkeel_pki::certificates_in(text);
    let each = all
        .split_inclusive("-----END CERTIFICATE-----")
        .map(str::trim)
        .filter(|pem| !pem.is_empty());
    let sound = each.map(|pem| ironkeel_pki::inspect(pem).map(|_| format!("{pem}\n")));
    match sound.collect::<Result<Vec<_>, _>>() {
        Ok(all) if all.is_empty() => Err("it holds no certificate in PEM".to_owned()),
        other => other.map_err(|error| error.to_string()),
    }
}
