//! Runs steps side by side, and collects those that have ended.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{OptionFuture, join};
use ironkeel_core::observed::World;
use ironkeel_core::plan::step::{Action, Step};
use ironkeel_core::run::spread::Delivered;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;

use super::steps;
use crate::remote::fleet::Fleet;

type Attempt = (Step, anyhow::Result<Option<Delivered>>);

/// The steps that are under way.
#[derive(Default)]
pub struct StepRunner {
    /// The next round waits for these.
    foreground: JoinSet<Attempt>,
    background: JoinSet<Attempt>,
    /// Ends when the last delivery queued for a node does. They go one at a time and in the plan's
    /// order, so that what is needed first arrives first.
    deliveries: BTreeMap<String, oneshot::Receiver<()>>,
}

impl StepRunner {
    pub fn drop_background(&mut self) {
        self.background = JoinSet::new();
    }

    pub fn start(&mut self, ready: &[&Step], world: &World, fleet: &Fleet) {
        let fleet = Arc::new(fleet.clone());
        // Deliveries wait for the firewalls, since a member may be their source.
        let (opening, opened) = watch::channel(());
        for step in ready {
            if let Action::Deliver(artifact) = &step.action {
                fleet.delivery.announce(&fleet.project.cluster, world, &step.on, artifact);
            }
        }
        for &step in ready {
            let is_delivery = matches!(step.action, Action::Deliver(_));
            let found = world.seen(&step.on).filter(|_| is_delivery);
            let facts = found.map(|found| found.facts.clone()).unwrap_or_default();
            let opening = matches!(step.action, Action::OpenFirewall(..)).then(|| opening.clone());
            let (done, ended) = oneshot::channel::<()>();
            let before = is_delivery.then(|| self.deliveries.insert(step.on.clone(), ended));
            let tasks = if step.action.runs_in_background() {
                &mut self.background
            } else {
                &mut self.foreground
            };
            let (fleet, step, mut opened) = (fleet.clone(), step.clone(), opened.clone());
            tasks.spawn(async move {
                let turn = join(OptionFuture::from(before.flatten()), opened.changed());
                let result = steps::perform(&fleet, &step, &facts, turn).await;
                drop((done, opening));
                (step, result)
            });
        }
    }

    /// Returns the steps that have ended, once all in the foreground have. If none of those got
    /// anywhere, it takes at least `pause`.
    pub async fn settle(&mut self, pause: Duration) -> Vec<Attempt> {
        let resume = tokio::time::Instant::now() + pause;
        let mut ended = std::mem::take(&mut self.foreground).join_all().await;
        if ended
            .iter()
            .all(|(step, result)| result.is_err() && step.action.retry_seconds().is_some())
        {
            tokio::time::sleep_until(resume).await;
        }
        while let Some(joined) = self.background.try_join_next() {
            ended
                .push(joined.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())));
        }
        ended
    }
}
