//! Charts, through the real `helm`. Its releases are ordinary ones, which `helm list` shows.

use std::collections::BTreeSet;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use ironkeel_core::base::version::Version;
use ironkeel_core::model::artifact::Release;
use ironkeel_core::model::layout;
use ironkeel_core::plan::addons::{self, AddonError, ChartPackage, LoadedAddon, ObjectId, Retry};
use k8s_openapi::api::core::v1::Secret;
use kube::api::DeleteParams;
use tempfile::TempDir;

use super::ObjectClient;
use super::release::{History, Revision, is_kept};
use crate::os::{caller, process};

/// In memory and for root alone, since values hold secrets.
fn workshop() -> Result<TempDir> {
    std::fs::create_dir_all(layout::RUN)?;
    Ok(tempfile::Builder::new()
        .prefix("helm-")
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
        .tempdir_in(layout::RUN)?)
}

async fn helm(helm: Release, folder: &TempDir, args: &[&str], seconds: u64) -> Result<String> {
    anyhow::ensure!(!caller::is_read_only(), "the read-only account may not run Helm");
    let mut command = process::command(&helm.executable(), args);
    command
        .current_dir(folder)
        .env("HOME", folder.path())
        .env("KUBECONFIG", layout::ADMIN_KUBECONFIG)
        // So that the audit log names the operator.
        .env("HELM_KUBEASUSER", caller::api_user())
        .env("HELM_KUBEASGROUPS", ironkeel_core::model::cert::EMERGENCY_GROUP);
    // Each hook may take the whole timeout.
    process::finish(command, 2 * seconds + 60).await
}

/// Why it cannot be rendered here, if it cannot.
pub fn obstacle(package: &ChartPackage) -> Option<&'static str> {
    if caller::is_read_only() {
        Some("the read-only account renders no chart, since a template can read Secrets")
    } else {
        (!std::path::Path::new(&package.helm.executable()).exists())
            .then_some("no control plane node has `helm` yet")
    }
}

/// A folder with the chart in it, at [`ChartPackage::ROOT`].
fn unpack(package: &ChartPackage) -> Result<TempDir> {
    let folder = workshop()?;
    for (name, content) in &package.files {
        let path = folder.path().join(name);
        path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        std::fs::write(path, BASE64_STANDARD.decode(content)?)?;
    }
    Ok(folder)
}

/// The chart's `crds/` folder, and those of its dependencies.
pub async fn definitions(order: &LoadedAddon, package: &ChartPackage) -> Result<String> {
    let chart = format!("./{}", ChartPackage::ROOT);
    let shown =
        helm(package.helm, &unpack(package)?, &["show", "crds", &chart], order.seconds).await;
    // A chart that Helm cannot load fails the install, which says why.
    Ok(shown.unwrap_or_default())
}

/// Renders the chart without asking the API which kinds it knows.
pub async fn template(
    order: &LoadedAddon,
    package: &ChartPackage,
    kubernetes: Version,
) -> Result<Result<String, AddonError>> {
    let version = format!("--kube-version={kubernetes}");
    with_values(order, package, &["template", "--skip-tests", &version]).await
}

pub async fn upgrade(
    order: &LoadedAddon,
    package: &ChartPackage,
    more: &[&str],
) -> Result<Result<String, AddonError>> {
    let timeout = format!("--timeout={}s", order.seconds);
    let mut args = vec!["upgrade", "--install", "--create-namespace", "--reset-values", &timeout];
    // Helm 4 applies on the server's side, where an edit by hand would otherwise win. Unless it
    // is told to, it does not for a release that Helm 3 made.
    if package.helm.version.major >= 4 {
        args.extend(["--server-side=true", "--force-conflicts"]);
    }
    with_values(order, package, &[&args, more].concat()).await
}

/// Runs `command` on the release, its chart and its values.
async fn with_values(
    order: &LoadedAddon,
    package: &ChartPackage,
    command: &[&str],
) -> Result<Result<String, AddonError>> {
    let folder = unpack(package)?;
    let mut options = vec![
        order.name.clone(),
        format!("./{}", ChartPackage::ROOT),
        format!("--namespace={}", order.namespace),
    ];
    for (index, text) in package.values.iter().enumerate() {
        std::fs::write(folder.path().join(format!("values-{index}.yaml")), text)?;
        options.push(format!("--values=values-{index}.yaml"));
    }
    let args = Vec::from_iter(command.iter().copied().chain(options.iter().map(String::as_str)));
    Ok(helm(package.helm, &folder, &args, order.seconds).await.map_err(|error| {
        let text = error.to_string();
        let why = text.split_once("Error: ").map_or(text.as_str(), |(_, said)| said).to_owned();
        // Helm passes on the API's words, and has one exit status for every failure.
        let retry =
            if why.contains("failed calling webhook") { Retry::UntilTimeout } else { Retry::Never };
        AddonError { place: package.origin.clone(), why, retry }
    }))
}

pub async fn uninstall(program: Release, name: &str, namespace: &str) -> Result<()> {
    helm(
        program,
        &workshop()?,
        &["uninstall", name, "--namespace", namespace, "--ignore-not-found"],
        300,
    )
    .await
    .map(drop)
}

/// Those that an uninstall deletes.
async fn owned(
    cluster: &ObjectClient,
    order: &LoadedAddon,
    revision: &Revision,
) -> Result<BTreeSet<ObjectId>> {
    let mut ids = BTreeSet::new();
    for body in revision.objects().iter().filter(|body| !is_kept(body)) {
        ids.extend(cluster.resolve(&ObjectId::of(body, &order.namespace)).await?.map(|(id, _)| id));
    }
    Ok(ids)
}

/// With the revision, so that an upgrade or a rollback by hand is a difference.
pub fn stamp(package: &ChartPackage, revision: &Revision) -> String {
    format!("{}:{}", package.digest(), revision.0["version"])
}

/// Drops what a killed run left pending, for which Helm would refuse for ever. This run holds the lock.
pub async fn unblock(name: &str) -> Result<()> {
    let cluster = ObjectClient::new()?;
    let Some(release) = cluster.inventory(name).await?.release else { return Ok(()) };
    while let Some(history) = History::read(&cluster, name, &release.namespace).await?
        && history.newest.is_pending()
    {
        let secrets = cluster.api.within::<Secret>(&release.namespace);
        secrets.delete(&history.secret, &DeleteParams::default()).await?;
    }
    Ok(())
}

pub async fn apply(order: &LoadedAddon, package: &ChartPackage) -> Result<Option<AddonError>> {
    let cluster = ObjectClient::new()?;
    let mut inventory = cluster.inventory(&order.name).await?;
    let before = History::read(&cluster, &order.name, &order.namespace).await?;
    let fresh = addons::HelmRelease {
        namespace: order.namespace.clone(),
        digest: String::new(),
        made: before.is_none(),
        has_secrets: false,
        objects: BTreeSet::new(),
    };
    let held = inventory.release.get_or_insert(fresh);
    held.has_secrets |= package.has_secrets;
    let mut release = held.clone();
    cluster.keep(&inventory).await?;

    let failure = upgrade(order, package, &["--history-max=10"]).await?.err();
    // The first one's credential may have run out.
    let cluster = ObjectClient::new()?;
    if let Some(History { newest: now, .. }) =
        History::read(&cluster, &order.name, &order.namespace).await?
    {
        release.objects = owned(&cluster, order, &now).await?;
        release.digest = if failure.is_none() { stamp(package, &now) } else { String::new() };
    }
    release.has_secrets &= package.has_secrets || failure.is_some();
    inventory.release = Some(release);
    cluster.keep(&inventory).await.map(|()| failure)
}
