//! `apply`: install, change, upgrade and repair are all this one loop.

use std::path::Path;

use ironkeel_core::finding::{Finding, Id};
use ironkeel_core::plan::Options;
use ironkeel_core::run::saved::{self, SavedPlan};
use ironkeel_core::state::stored::read_versioned;

use crate::cli::{Consent, Risks, Scope};
use crate::engine::connect::{begin, known};
use crate::engine::converge::install_and_carry_out;
use crate::engine::preview::Preview;
use crate::failure::{Failure, Outcome};
use crate::files;
use crate::output::Output;
use crate::project::Project;

const LARGEST_PLAN: usize = 64_000_000;

pub fn options(scope: Scope, risks: Risks) -> Options {
    let mut options = Options::new();
    (options.prune, options.only, options.allow) =
        (scope.prune, scope.only.into_iter().collect(), risks.into());
    options.allow.addon_data_loss = scope.allow_addon_data_loss;
    options.allow.rescue = scope.allow_rescue;
    options.addons = options.only.is_empty();
    options
}

pub async fn run(
    project: &Project,
    output: &Output,
    options: Options,
    consent: Consent,
) -> Outcome {
    let (fleet, world) = begin(project, "apply").await?;
    known(project, &world, &options.only)?;
    install_and_carry_out(project, output, fleet, world, options, consent.into()).await
}

pub fn read_saved(path: &Path) -> Outcome<SavedPlan> {
    let saved = files::read_long_text(path, LARGEST_PLAN)
        .and_then(|text| read_versioned(&text, saved::FORMAT));
    saved.map_err(|why| {
        let finding =
            Finding::error(Id::BadPlan, format!("cannot read {} as a saved plan", path.display()));
        Failure::usage(finding.cause(why).fix("name a file that `ironkeel plan --save` wrote"))
    })
}

/// It does not ask again for what the plan showed.
pub async fn run_saved(
    project: &Project,
    output: &Output,
    path: &Path,
    consent: Consent,
) -> Outcome {
    let saved = read_saved(path)?;
    let options = saved.options();
    let (mut fleet, _) = begin(project, "apply").await?;
    let preview = Preview::of(&mut fleet, &options).await?;
    let (now, history) = preview.to_save(&fleet, &options).await?;
    // A plan that is refused has no steps to compare.
    let mut refusals = preview.plan.refusals.clone();
    refusals.extend(saved.refusal(&now, &history).filter(|_| refusals.is_empty()));
    if !refusals.is_empty() {
        return Err(Failure::from(refusals).unchanged());
    }
    let (world, agreed) = preview.agreed(consent);
    install_and_carry_out(project, output, fleet, world, options, agreed).await
}
