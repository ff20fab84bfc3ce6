//! The operator's part in add-ons. One controller does the work, after the rounds.

mod load;
mod run;

use anyhow::Result;
use ironkeel_agent::protocol::{AddonRequest, Request};
use ironkeel_core::addons::removal::{self, Removal};
use ironkeel_core::addons::{Content, Inventory, Order, Preview, Snag, broken};
use ironkeel_core::artifact::Artifact;
use ironkeel_core::finding::{Finding, Severity};
use ironkeel_core::observation::World;
use ironkeel_core::plan::{Options, Plan};
use ironkeel_core::step::{Action, Step};
use ironkeel_core::unit::Unit;

pub use load::local;
pub use run::run;

use crate::fleet::Fleet;
use crate::project::Project;
use crate::ssh::Link;

/// What is wrong with those that can be read offline.
pub fn unreadable(project: &Project) -> impl Iterator<Item = Finding> + use<> {
    load::local(project).into_iter().filter_map(Result::err)
}

/// A controller whose API server answers, and what the cluster holds.
struct Desk<'a> {
    host: &'a str,
    link: &'a Link,
    held: Vec<Inventory>,
}

impl<'a> Desk<'a> {
    /// On a controller that has `helm` already, if there is one.
    async fn open(fleet: &'a Fleet, world: &'a World) -> Result<Self> {
        let helm = Artifact::Release(load::helm(&fleet.project));
        let equipped = world
            .all_seen()
            .find(|(name, found)| found.has(&helm) && world.is_healthy(name, Unit::KubeApiserver));
        let host = equipped
            .map(|(name, _)| name)
            .or(world.api_host())
            .ok_or_else(|| anyhow::anyhow!("no API server is ready"))?;
        let link = fleet.link(host)?;
        Ok(Self { host, link, held: link.call(Request::Addons(AddonRequest::Inventories)).await? })
    }

    /// The step that it needs, if it needs one.
    async fn preview(&self, order: &Order, options: &Options) -> Result<Option<Step>, Finding> {
        order.clash(&self.held).map_or(Ok(()), Err)?;
        let asked = self
            .link
            .call::<Result<Preview, Snag>>(Request::Addons(AddonRequest::Preview(Box::new(
                order.clone(),
            ))))
            .await;
        let preview =
            asked.map_err(|error| failed(order, &error))?.map_err(|snag| snagged(order, &snag))?;
        let precious = Vec::from_iter(preview.dropped.into_iter().filter(|id| id.is_precious()));
        if !precious.is_empty() && !options.allow.addon_data_loss {
            // Helm would delete them as it upgrades.
            return Err(Finding {
                severity: Severity::Error,
                ..removal::data_kept(&order.name, &precious)
            });
        }
        let redactor = order.redactor();
        let diffs = preview.diffs.iter().map(|diff| redactor.text(diff)).collect();
        Ok(preview.reason.map(|reason| Step {
            diffs,
            ..Step::new(None, self.host, Action::ApplyAddon(order.name.clone()), reason)
        }))
    }

    fn pruning(&self, removal: &Removal) -> Step {
        let reason = if removal.whole { "it is not in the file" } else { "objects have left it" };
        let ids = removal.objects.iter().chain(removal.release.iter().flatten());
        let diffs = ids.map(|id| format!("- {id}\n")).collect();
        Step {
            diffs,
            ..Step::new(
                None,
                self.host,
                Action::PruneAddon(removal.name.clone()),
                reason.to_owned(),
            )
        }
    }

    async fn problem(&self, name: &str) -> Option<String> {
        let asked = self.link.call(Request::Addons(AddonRequest::Problem(name.to_owned()))).await;
        asked.unwrap_or_else(|error| Some(format!("{error:#}")))
    }
}

fn snagged(order: &Order, snag: &Snag) -> Finding {
    broken(&order.name, &snag.place, &order.redactor().text(&snag.why))
}

fn failed(order: &Order, error: &anyhow::Error) -> Finding {
    let finding =
        Finding::error("step-failed", format!("cannot look after the add-on {}", order.name));
    finding
        .cause(order.redactor().text(&format!("{error:#}")))
        .fix("mend the cause, then run `apply` again")
}

fn unhealthy(name: &str, why: String) -> Finding {
    let finding = Finding::warning("addon-unhealthy", format!("the add-on {name} is not healthy"));
    finding
        .cause(why)
        .fix("see `kubectl describe` of that object; `ironkeel apply` makes one that is missing")
}

/// Adds to a plan what [`run`] would do after it.
pub async fn foretell(fleet: &Fleet, world: &World, options: &Options, plan: &mut Plan) {
    if !options.addons || !plan.refusals.is_empty() {
        return;
    }
    let (loaded, desk) =
        (load::all(&fleet.project, &fleet.downloads).await, Desk::open(fleet, world).await);
    let (mut steps, mut findings) = (Vec::new(), Vec::new());
    for order in &loaded {
        let step = match (order, &desk) {
            (Err(finding), _) => Err(finding.clone()),
            (Ok(order), Ok(desk)) => desk.preview(order, options).await,
            (Ok(order), Err(_)) => {
                let reason = match &order.content {
                    Content::Objects(objects) => {
                        ironkeel_core::finding::count(objects.len(), "object")
                    }
                    Content::Chart(package) => format!("the chart {}", package.origin),
                };
                Ok(Some(Step::new(None, "", Action::ApplyAddon(order.name.clone()), reason)))
            }
        };
        step.map(|step| steps.extend(step)).unwrap_or_else(|finding| findings.push(finding));
    }
    if let Ok(desk) = &desk {
        let (removals, left) = removal::plan(
            &Vec::from_iter(loaded.iter().flatten()),
            findings.is_empty(),
            &desk.held,
            options,
        );
        steps.extend(removals.iter().map(|removal| desk.pruning(removal)));
        findings.extend(left);
    }
    plan.steps.extend(
        steps
            .into_iter()
            .map(|step| Step { after: Some("the cluster itself is whole".to_owned()), ..step }),
    );
    plan.findings.extend(findings);
}

/// By their inventories, which needs none of their files.
pub async fn ailing(fleet: &Fleet, world: &World) -> Vec<Finding> {
    let Ok(desk) = Desk::open(fleet, world).await else { return Vec::new() };
    let mut findings = Vec::new();
    for Inventory { name, .. } in &desk.held {
        findings.extend(desk.problem(name).await.map(|why| unhealthy(name, why)));
    }
    findings
}

/// For `doctor`.
pub async fn diagnose(fleet: &Fleet, world: &World) -> Vec<Finding> {
    let (mut plan, mut options) = (Plan::default(), Options::new());
    options.addons = true;
    foretell(fleet, world, &options, &mut plan).await;
    let differing = plan.steps.iter().map(|step| {
        let cause = Vec::from_iter(
            step.diffs
                .iter()
                .filter_map(|diff| diff.lines().next())
                .map(|title| title.trim_start_matches(['-', ' ']))
                .take(8),
        )
        .join("\n");
        let finding = Finding::warning(
            "addon-differs",
            format!("`apply` would {} ({})", step.summary, step.reason),
        );
        Finding {
            cause: Some(cause).filter(|it| !it.is_empty()),
            ..finding.fix("see `ironkeel plan`")
        }
    });
    plan.findings.iter().cloned().chain(differing).chain(ailing(fleet, world).await).collect()
}
