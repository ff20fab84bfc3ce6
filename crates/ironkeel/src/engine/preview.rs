//! The whole plan as `plan` and the page show it: with OS installs, add-ons and downloads.

use ironkeel_core::base::digest;
use ironkeel_core::finding::Finding;
use ironkeel_core::observed::World;
use ironkeel_core::plan::{Intent, Options, Plan, Survey};
use ironkeel_core::run::saved::SavedPlan;
use ironkeel_core::state::history::{self, Run};
use serde_json::json;

use super::addons::Shown;
use super::approval::Confirmed;
use super::history::History;
use super::provision;
use crate::cli::Consent;
use crate::failure::Outcome;
use crate::remote::fleet::Fleet;

/// A warning if `plan` takes the cluster back to a file that it has had before.
pub async fn superseded(fleet: &Fleet, plan: &Plan) -> Option<Finding> {
    plan.steps.first()?;
    history::superseded(&History::of(fleet).await.runs, &fleet.project.settings)
}

/// A plan, and what it was made from.
pub struct Preview {
    pub plan: Plan,
    pub world: World,
    addons: Shown,
}

impl Preview {
    /// As it is saved now, and the history that goes with that.
    pub async fn to_save(
        &self,
        fleet: &Fleet,
        options: &Options,
    ) -> Outcome<(SavedPlan, Vec<Run>)> {
        let project = &*fleet.project;
        let named = Vec::from_iter(project.cluster.user_files.texts.values().flatten());
        let inputs = json!([project.settings, named, project.images()?, self.addons.contents()]);
        let survey = Survey::new(Intent { options, ..Intent::of(&project.cluster) }, &self.world);
        let runs = History::of(fleet).await.runs;
        Ok((SavedPlan::new(&survey, &self.plan, digest::of(inputs.to_string()), &runs), runs))
    }

    /// Takes it as agreed to. Whatever it does not show is asked for.
    pub fn agreed(self, consent: Consent) -> (World, Confirmed) {
        let mut agreed = Confirmed { is_asked: true, ..consent.into() };
        agreed.approval.iter_mut().for_each(|approval| approval.add(&self.plan));
        agreed.addons = agreed.addons.map(|_| self.addons);
        (self.world, agreed)
    }

    pub async fn of(fleet: &mut Fleet, options: &Options) -> Outcome<Self> {
        let project = &*fleet.project.clone();
        let images = project.images()?;
        let world = fleet.meet_members().await;
        super::connect::known(project, &world, &options.only)?;
        let jobs = provision::survey(project, fleet, &world, options).await?;
        let (world, mut plan) =
            fleet.plan(Intent { cluster: &project.cluster, images: &images, options }, world).await;
        jobs.add_to_plan(project, &mut plan);
        let addons = super::addons::add_to_plan(fleet, &world, options, &mut plan).await;
        plan.findings.extend(superseded(fleet, &plan).await);
        plan.refusals.extend(crate::downloads::unavailable(&fleet.downloads, &world, &plan).await);
        plan.host_keys = crate::remote::ssh::newcomer_keys(project, &plan).await;
        if !jobs.due.is_empty() {
            plan.refusals.extend(provision::Assets::read(project).err());
        }
        Ok(Self { plan, world, addons })
    }
}
