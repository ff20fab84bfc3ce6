//! `apply`: install, change, upgrade and repair are all this one loop.

use ironkeel_core::plan::Options;

use crate::cli::{Consent, Risks, Scope};
use crate::engine::connect::{begin, known};
use crate::engine::converge::install_and_carry_out;
use crate::failure::Outcome;
use crate::output::Output;
use crate::project::Project;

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
