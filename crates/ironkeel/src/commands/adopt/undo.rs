//! `adopt --undo`: the rounds that give a cluster back to kubeadm.

use std::process::ExitCode;

use ironkeel_core::base::text::count;
use ironkeel_core::plan::{Intent, Options};
use serde_json::json;

use crate::cli::Consent;
use crate::engine::approval::Confirmed;
use crate::engine::connect;
use crate::engine::rounds::Rounds;
use crate::failure::{Failure, Outcome};
use crate::output::{Output, Progress};
use crate::project::Project;

const AFTERWARDS: &str = "Afterwards kubeconfigs from `ironkeel kubeconfig` stop working, and so do Ironkeel's own \
    backups, metrics API, LoadBalancers, volumes and ingress. Its local backups are deleted.";

pub async fn run(project: &Project, output: &Output, consent: Consent) -> Outcome {
    let (mut fleet, hosts) = connect::begin(project, "adopt --undo").await?;
    let (cluster, images, mut options) = (&project.cluster, project.images()?, Options::new());
    options.undoes_adoption = true;
    let intent = Intent { cluster, images: &images, options: &options };
    let (_, plan) = fleet.plan(intent, hosts).await;
    if !plan.refusals.is_empty() {
        return Err(Failure::from(plan.refusals).unchanged());
    }
    let mut agreed = Confirmed::from(consent);
    if !plan.steps.is_empty() {
        output.note(AFTERWARDS);
        agreed.ask(project, output, &plan).await?;
    }
    // The question may have stood for a long time.
    let hosts = fleet.observe_hosts().await;
    let (world, plan) = fleet.plan(intent, hosts).await;
    let mut progress = Progress::new(output, fleet.names());
    let rounds =
        Rounds::new(&mut fleet, &mut progress, options.clone()).within(agreed.approval.as_mut());
    let (steps, seconds) =
        (rounds.run(cluster, &images, world, plan).await?.performed, progress.seconds());
    drop(progress);
    if output.is_json() {
        output.json_line(
            &json!({"event": "done", "seconds": seconds, "steps": steps, "findings": []}),
        );
    } else if steps == 0 {
        output.note("Nothing to undo: Ironkeel runs nothing on these hosts.");
    } else {
        output.note(&format!("Done: {} in {seconds:.1} s. kubeadm runs the cluster again, and its admin.conf is back.", count(steps, "step")));
    }
    Ok(ExitCode::SUCCESS)
}
