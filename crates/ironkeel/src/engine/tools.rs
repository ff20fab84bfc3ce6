//! Gives the nodes `crictl`, if it can be had. The cluster does not need it, so it is no step of a plan.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use ironkeel_core::model::artifact::{Artifact, Program, Release};
use ironkeel_core::model::layout;
use ironkeel_core::plan::Survey;
use ironkeel_core::plan::downloads::NeededDownload;
use ironkeel_core::plan::step::Action;
use ironkeel_core::render::spec::{Content, File};

use crate::remote::delivery;
use crate::remote::fleet::Fleet;

const PATIENCE: Duration = Duration::from_secs(120);

pub async fn provide(fleet: &Fleet, survey: &Survey<'_>) {
    let crictl = Program::Crictl.of(&survey.versions);
    match tokio::time::timeout(PATIENCE, deliver(fleet, survey, crictl)).await {
        Ok(Ok(())) => {}
        Ok(Err(error)) => {
            tracing::info!("the nodes go without crictl {}: {error:#}", crictl.version)
        }
        Err(_) => tracing::info!(
            "the nodes go without crictl {}: its download is too slow",
            crictl.version
        ),
    }
}

async fn deliver(fleet: &Fleet, survey: &Survey<'_>, crictl: Release) -> Result<()> {
    let artifact = Artifact::Release(crictl);
    let lacking = Vec::from_iter(
        survey.active().filter(|(node, found)| node.has_kubelet() && !found.has(&artifact)),
    );
    for arch in BTreeSet::from_iter(lacking.iter().map(|(_, found)| found.facts.arch)) {
        fleet.downloads.look(&NeededDownload::Program(crictl, arch)).await?;
    }
    let names = Vec::from_iter(lacking.iter().map(|(node, _)| node.name.as_str()));
    // The link comes first, since it is the program that shows a node to be done.
    let link = File::public(format!("{}/crictl", layout::BIN), Content::Link(crictl.executable()));
    try_join_all(
        names.iter().map(|name| fleet.perform(name, Action::WriteFiles(vec![link.clone()]))),
    )
    .await?;
    delivery::provide(fleet, survey.world, &names, crictl).await
}
