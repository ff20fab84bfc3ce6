//! The whole plan as `plan` and the page show it: with OS installs, add-ons and downloads.

use ironkeel_core::plan::{Intent, Options, Plan};

use super::provision;
use crate::failure::Outcome;
use crate::remote::fleet::Fleet;

pub async fn foresee(fleet: &mut Fleet, options: &Options) -> Outcome<Plan> {
    let project = &*fleet.project.clone();
    let images = project.images()?;
    let world = fleet.meet_members().await;
    super::connect::known(project, &world, &options.only)?;
    let jobs = provision::survey(project, fleet, &world, options).await?;
    let (world, mut plan) =
        fleet.plan(Intent { cluster: &project.cluster, images: &images, options }, world).await;
    jobs.add_to_plan(project, &mut plan);
    super::addons::add_to_plan(fleet, &world, options, &mut plan).await;
    plan.refusals.extend(crate::downloads::unavailable(&fleet.downloads, &world, &plan).await);
    plan.host_keys = crate::remote::ssh::newcomer_keys(project, &plan).await;
    if !jobs.due.is_empty() {
        plan.refusals.extend(provision::Assets::read(project).err());
    }
    Ok(plan)
}
