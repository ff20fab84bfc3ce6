//! Add-ons, and what goes into a bundle with them.

use crate::config::report::Report;
use crate::config::site;
use crate::model::addons::{self, Addon, AddonSource, Chart};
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
        if addon.manifests.is_empty() && !report.was_dropped(&path("chart")) {
            report.missing(&path("manifests"), "addons/app.yaml");
        }
        refuse(&["repo", "version", "values"], "`manifests`", report);
        return Some(AddonSource::Manifests(report.each(
            &path("manifests"),
            &addon.manifests,
            values::local_path,
        )));
    };
    refuse(&["manifests"], "`chart`", report);
    let values = report.each(&path("values"), &addon.values, values::local_path);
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
    Some(AddonSource::Chart { chart, values })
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
