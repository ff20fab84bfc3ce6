//! The whole diagnosis, and the short way to it that `status` and `apply` take.

use std::time::{Duration, Instant};

use ironkeel_core::finding::{Finding, Severity};
use ironkeel_core::observed::World;
use ironkeel_core::plan::{Intent, Survey};
use ironkeel_core::report::diagnosis;
use ironkeel_core::report::diagnosis::evidence::Evidence;
use ironkeel_wire::protocol::request;

use super::{addons, examination, work};
use crate::remote::fleet::Fleet;

const SECOND_LOOK: Duration = Duration::from_secs(2);

/// The findings come from the evidence with its secrets gone, just as they will from a bundle.
pub async fn examine(fleet: &mut Fleet) -> (Evidence, Vec<Finding>) {
    look(fleet, false).await
}

/// Unless this `is_last`, what may be passing gets a second look.
async fn look(fleet: &mut Fleet, mut is_last: bool) -> (Evidence, Vec<Finding>) {
    let project = fleet.project.clone();
    // A missing archive must not stand between a person and a diagnosis.
    let images = project.images().unwrap_or_default();
    let intent = Intent { images: &images, ..Intent::of(&project.cluster) };
    let (_, redactor) = project.redacted();
    loop {
        let hosts = fleet.meet_members().await;
        let mut evidence =
            examination::gather(fleet, intent, fleet.with_api(hosts).await, true).await;
        // An API that has just timed out would only do so again.
        let host = evidence.world.api_host().filter(|_| evidence.world.api.is_ok());
        if let Some(link) = host.and_then(|host| fleet.link(host).ok()) {
            evidence.policies = link.call(request::ReadPolicies).await.unwrap_or_default();
            evidence.addons = addons::diagnose(fleet, &evidence.world).await;
        }
        evidence.redact(&redactor);
        let findings = diagnosis::doctor(&project.cluster, &evidence);
        if is_last || !diagnosis::may_be_passing(&findings) {
            return (evidence, findings);
        }
        tokio::time::sleep(SECOND_LOOK).await;
        is_last = true;
    }
}

/// For a cluster whose parts all say that they are healthy: what `doctor` finds, if it does not do
/// its job within `patience`.
pub async fn errors_at_work(
    fleet: &mut Fleet,
    mut world: World,
    patience: Duration,
) -> Vec<Finding> {
    let (project, started) = (fleet.project.clone(), Instant::now());
    loop {
        let mut tried =
            work::begin(fleet, &Survey::new(Intent::of(&project.cluster), &world), true).await;
        work::finish(fleet, &mut tried).await;
        let evidence =
            Evidence { work: tried, ..Evidence::new(world, ironkeel_wire::system::now()) };
        if !diagnosis::fails_at_work(&project.cluster, &evidence) {
            return Vec::new();
        } else if started.elapsed() >= patience {
            let (_, mut findings) = look(fleet, true).await;
            findings.retain(|finding| finding.severity == Severity::Error);
            return findings;
        }
        tokio::time::sleep(SECOND_LOOK / 2).await;
        world = fleet.with_api(fleet.observe_hosts().await).await;
    }
}
