//! The whole diagnosis, and the short way to it that `status` and `apply` take.

use std::time::{Duration, Instant};

use ironkeel_core::finding::{Finding, Severity};
use ironkeel_core::observed::World;
use ironkeel_core::plan::{Intent, Survey};
use ironkeel_core::report::diagnosis;
use ironkeel_core::report::diagnosis::evidence::Evidence;
use ironkeel_wire::protocol::request;

use super::work::HeadStart;
use super::{addons, examination, work};
use crate::remote::fleet::Fleet;

const SECOND_LOOK: Duration = Duration::from_secs(2);

/// What may be passing gets a second look.
pub async fn examine(fleet: &mut Fleet) -> (Evidence, Vec<Finding>) {
    let first = look(fleet).await;
    if !diagnosis::may_be_passing(&first.1) {
        return first;
    }
    tokio::time::sleep(SECOND_LOOK).await;
    look(fleet).await
}

/// Those of one look, for a caller that has already seen something fail.
pub async fn errors(fleet: &mut Fleet) -> Vec<Finding> {
    let (_, mut findings) = look(fleet).await;
    findings.retain(|finding| finding.severity == Severity::Error);
    findings
}

/// The findings come from the evidence with its secrets gone, just as they will from a bundle.
async fn look(fleet: &mut Fleet) -> (Evidence, Vec<Finding>) {
    let project = fleet.project.clone();
    // A missing archive must not stand between a person and a diagnosis.
    let images = project.image_archives().unwrap_or_default();
    let intent = Intent { images: &images, ..Intent::of(&project.cluster) };
    let (_, redactor) = project.redacted();
    let hosts = fleet.meet_members().await;
    let mut evidence = examination::gather(fleet, intent, fleet.with_api(hosts).await, true).await;
    // An API that has just timed out would only do so again.
    let host = evidence.world.api_host().filter(|_| evidence.world.api.is_ok());
    if let Some(link) = host.and_then(|host| fleet.link(host).ok()) {
        evidence.policies = link.call(request::ReadPolicies).await.unwrap_or_default();
        evidence.addons = addons::diagnose(fleet, &evidence.world).await;
    }
    evidence.redact(&redactor);
    let findings = diagnosis::doctor(&project.cluster, &evidence);
    (evidence, findings)
}

/// For a cluster whose parts all say that they are healthy: what its applications wait for; or the
/// errors that `doctor` finds, if it does not do its job within `patience`.
pub async fn at_work(
    fleet: &mut Fleet,
    mut world: World,
    patience: Duration,
    mut early: HeadStart,
) -> Result<Vec<Finding>, Vec<Finding>> {
    let (project, started) = (fleet.project.clone(), Instant::now());
    loop {
        let survey = Survey::new(Intent::of(&project.cluster), &world);
        let (tried, exams) = tokio::join!(
            work::begin_and_finish(fleet, &survey, &mut early),
            examination::disks(fleet, &survey)
        );
        let evidence =
            Evidence { work: tried, exams, ..Evidence::new(world, ironkeel_wire::system::now()) };
        if !diagnosis::fails_at_work(&project.cluster, &evidence) {
            let found = evidence.work.api.and_then(Result::ok).unwrap_or_default();
            return Ok(diagnosis::work::wants::findings(&project.cluster, &found.wants));
        } else if started.elapsed() >= patience {
            let errors = errors(fleet).await;
            return if errors.is_empty() { Ok(errors) } else { Err(errors) };
        }
        tokio::time::sleep(SECOND_LOOK / 2).await;
        world = fleet.with_api(fleet.observe_hosts().await).await;
    }
}
