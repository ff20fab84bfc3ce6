//! Add-ons, and what goes into a bundle with them.

use serde_json::Value;

use crate::base::redact;
use crate::config::report::Report;
use crate::config::site;
use crate::config::types::Secret;
use crate::model::SecretSource;
use crate::model::addons::{self, Addon, AddonSource, Chart, RemoteManifest, Values};
use crate::model::boot::Boot;
use crate::model::outbound::Bundle;
use crate::model::values::{self, Parsed, wrong};

pub fn addons(written: &[site::Addon], report: &mut Report) -> Vec<Addon> {
    let mut all: Vec<Addon> = Vec::new();
    for (index, addon) in written.iter().enumerate() {
        let path = |key: &str| format!("addons.{index}.{key}");
        let name = report.required(&path("name"), &addon.name, "metrics-server", name);
        let namespace = report.optional(&path("namespace"), &addon.namespace, values::label);
        let seconds = report.optional(&path("timeout"), &addon.timeout, values::duration);
        let Some((name, source)) = name.zip(source(addon, &path, report)) else { continue };
        if all.iter().any(|other| other.name == name) {
            report.error(
                &path("name"),
                format!("two add-ons are named `{name}`"),
                "give each its own name",
            );
        }
        let namespace = namespace.unwrap_or("default".to_owned());
        all.push(Addon {
            name,
            namespace,
            seconds: seconds.map_or(300, i64::cast_unsigned),
            source,
        });
    }
    all
}

fn name(text: &str) -> Parsed<String> {
    match values::label(text)? {
        name if name == addons::SIGN_IN => wrong(
            format!("Ironkeel keeps `oidc.bindings` under the name `{name}`"),
            "choose another",
        ),
        // Helm's limit.
        name if name.len() > 53 => {
            wrong(format!("`{name}` is too long"), "use at most 53 characters")
        }
        name => Ok(name),
    }
}

fn source(
    addon: &site::Addon,
    path: &dyn Fn(&str) -> String,
    report: &mut Report,
) -> Option<AddonSource> {
    let refuse = |keys: &[&str], why: &str, report: &mut Report| {
        if let Some(key) = keys.iter().find(|key| report.is_written(&path(key))) {
            report.key_error(&path(key), format!("`{key}` does not go with {why}"), "remove it");
        }
    };
    let Some(chart) = &addon.chart else {
        if addon.manifests.is_empty()
            && !report.is_written(&path("url"))
            && !report.was_dropped(&path("chart"))
        {
            report.missing(&path("manifests"), "addons/app.yaml");
        }
        refuse(&["repo", "version", "values", "secretValues"], "`manifests`", report);
        let paths = report.each(&path("manifests"), &addon.manifests, |text| {
            let hint = "write an https URL as the add-on's `url`, with its `sha256`";
            values::local_path(text).map_err(|(message, usual)| {
                (message, if text.contains("://") { hint.into() } else { usual })
            })
        });
        if addon.url.is_none() {
            refuse(&["sha256"], "`manifests`, only with `url`", report);
        }
        return Some(AddonSource::Manifests { remote: remote(addon, path, report), paths });
    };
    refuse(&["manifests", "url", "sha256"], "`chart`", report);
    let values = addon.values.iter().enumerate();
    let values = values
        .filter_map(|(index, it)| chart_values(it, &path(&format!("values.{index}")), report))
        .collect();
    let secrets = addon.secret_values.iter();
    let secrets = secrets
        .filter_map(|(keys, it)| {
            secret_value(keys, it, &path(&format!("secretValues.{keys}")), report)
        })
        .collect();
    let version =
        |report: &mut Report| report.required(&path("version"), &addon.version, "1.2.3", word);
    let chart = if let Some(address) = chart.strip_prefix("oci://") {
        refuse(&["repo"], "an `oci://` address", report);
        // A tag cannot hold a `+`.
        let tag = version(report)?.replace('+', "_");
        Chart::Registry(report.value(&path("chart"), values::image(&format!("{address}:{tag}")))?)
    } else if addon.repo.is_some() {
        let (url, version) =
            (report.optional(&path("repo"), &addon.repo, values::server), version(report));
        Chart::Repository {
            name: report.value(&path("chart"), word(chart))?,
            url: url?,
            version: version?,
        }
    } else {
        refuse(&["version"], "a local chart; one from a repository needs `repo`", report);
        Chart::Local(report.value(&path("chart"), values::local_path(chart))?)
    };
    Some(AddonSource::Chart { chart, values, secrets })
}

fn remote(
    addon: &site::Addon,
    path: &dyn Fn(&str) -> String,
    report: &mut Report,
) -> Option<RemoteManifest> {
    addon.url.as_ref()?;
    let url = report.optional(&path("url"), &addon.url, |text| match values::url(text)? {
        url if url.starts_with("https://") => Ok(url),
        _ => wrong("this URL is not https".to_owned(), "begin it with https://"),
    });
    let sha256 = report.required(&path("sha256"), &addon.sha256, "DIGEST", values::sha256);
    Some(RemoteManifest { url: url?, sha256: sha256? })
}

fn chart_values(written: &Value, path: &str, report: &mut Report) -> Option<Values> {
    let file = match written {
        Value::Object(_) => {
            warn_of_references(written, path, report);
            return Some(Values::Inline(written.clone()));
        }
        Value::String(text) if text.contains('\n') => wrong(
            "these values are a block of text".to_owned(),
            "leave the `|` out, so that they are a map",
        ),
        Value::String(file) => values::local_path(file),
        Value::Array(_) => {
            wrong("these values are a list".to_owned(), "write a map, or a file's path")
        }
        other => Ok(other.to_string()),
    };
    report.value(path, file).map(Values::File)
}

/// Charts have keys named `env` and `file` too, so among values those are plain data.
fn warn_of_references(tree: &Value, path: &str, report: &mut Report) {
    for (key, inner) in tree.as_object().into_iter().flatten() {
        let path = format!("{path}.{key}");
        let is_alone = inner.as_object().is_some_and(|it| it.len() == 1);
        let is_variable = |name: &str| name.contains('_') && !name.contains(char::is_lowercase);
        let refers = inner["env"].is_string() || inner["file"].is_string();
        if is_alone
            && (refers && redact::names_a_secret(key)
                || inner["env"].as_str().is_some_and(is_variable))
        {
            report.warning(
                &path,
                format!("the chart gets `{key}` as it is written, as a map"),
                "to read a variable or a file, put it in `secretValues`",
            );
        }
        warn_of_references(inner, &path, report);
    }
}

/// As in `helm --set`, a dot after a backslash is part of its key.
fn secret_value(
    keys: &str,
    written: &Secret,
    path: &str,
    report: &mut Report,
) -> Option<(Vec<String>, SecretSource)> {
    let keys = Vec::from_iter(keys.replace("\\.", "\n").split('.').map(|it| it.replace('\n', ".")));
    if keys.iter().any(|key| key.is_empty() || key.contains('[') || key.parse::<usize>().is_ok()) {
        report.key_error(
            path,
            "this is not the path of a value",
            "write keys with dots between them, as in auth.password; no list index",
        );
    }
    if let Some(name) = written.env.as_ref().and_then(|it| it.strip_prefix('$')) {
        report.error(
            &format!("{path}.env"),
            "a variable's name has no `$`",
            format!("write {name}"),
        );
    }
    if written.file.is_none() && written.env.is_none() && report.has(path) {
        report.error(path, "this value has no source", "write {file: PATH} or {env: NAME}");
    }
    Some((keys, super::nodes::secret(path, written, report)?))
}

fn word(text: &str) -> Parsed<String> {
    if text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.+".contains(c))
    {
        return Ok(text.to_owned());
    }
    wrong(
        format!("`{text}` is not a chart's plain name or exact version"),
        "write it as the repository's index.yaml has it",
    )
}

pub fn bundle(written: &site::Bundle, boot: &Boot, report: &mut Report) -> Bundle {
    let mut architectures =
        std::collections::BTreeSet::from_iter(written.architectures.iter().copied());
    architectures.extend(boot.profiles.values().map(|profile| profile.arch));
    if architectures.is_empty() {
        architectures.insert(Default::default());
    }
    Bundle { images: report.each("bundle.images", &written.images, values::image), architectures }
}
