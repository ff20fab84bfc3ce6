//! `status`: every node and component, and what is down.

use std::process::ExitCode;
use std::time::Duration;

use ironkeel_core::plan::{Intent, Survey};
use ironkeel_core::report::status;

use crate::engine::health;
use crate::engine::work::HeadStart;
use crate::failure::Outcome;
use crate::output::Output;
use crate::output::status::describe;
use crate::project::Project;
use crate::remote::fleet::Fleet;

pub async fn run(project: &Project, output: &Output) -> Outcome {
    let mut fleet = Fleet::connect(project).await;
    let hosts = fleet.meet_members().await;
    let world = fleet.with_api(hosts).await;
    let mut status = status::assess(&Survey::new(Intent::of(&project.cluster), &world));
    // An API that has just timed out would only do so again.
    if world.api.is_ok() {
        status.findings.extend(crate::engine::addons::ailing(&fleet, &world).await);
    }
    if status.healthy {
        match health::at_work(&mut fleet, world, Duration::ZERO, HeadStart::default()).await {
            Ok(warnings) => status.findings.extend(warnings),
            Err(errors) => status.add_errors(errors),
        }
    }
    status.findings.iter().for_each(|finding| tracing::warn!("{finding:#}"));
    output.result(&status, || describe(&status));
    Ok(if status.healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
