//! The operator's part in add-ons. One controller does the work, after the rounds.

mod load;
pub mod run;
mod shown;

use anyhow::Result;
use ironkeel_core::base::text::count;
use ironkeel_core::finding::{Finding, Id, Severity};
use ironkeel_core::model::artifact::Artifact;
use ironkeel_core::model::unit::Unit;
use ironkeel_core::observed::World;
use ironkeel_core::plan::Blocker;
use ironkeel_core::plan::addons::removal::{self, Removal};
use ironkeel_core::plan::addons::{
    AddonError, Change, Content, Inventory, LoadedAddon, Preview, broken,
};
use ironkeel_core::plan::step::{Action, Step};
use ironkeel_core::plan::{Options, Plan};
use ironkeel_core::services::metrics;
use ironkeel_wire::protocol::request;

use crate::project::Project;
use crate::remote::fleet::Fleet;
use crate::remote::ssh::Link;
pub use load::{is_kustomization, manifests};
pub use run::run;
pub use shown::Shown;

/// What is wrong with those that can be read offline.
pub fn unreadable(project: &Project) -> impl Iterator<Item = Finding> + use<> {
    load::local(project).into_iter().filter_map(Result::err)
}

/// A controller whose API server answers, and what the cluster holds.
struct AddonController<'a> {
    host: &'a str,
    link: &'a Link,
    held: Vec<Inventory>,
}

impl<'a> AddonController<'a> {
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
        Ok(Self { host, link, held: link.call(request::AddonInventories).await? })
    }

    async fn preview(&self, order: &LoadedAddon) -> Result<Preview, Finding> {
        order.clash(&self.held).map_or(Ok(()), Err)?;
        let request = request::PreviewAddon(Box::new(order.clone()));
        let asked = self.link.call(request).await;
        let mut preview = asked
            .map_err(|error| failed(order, &error))?
            .map_err(|failure| apply_failed(order, &failure))?;
        // The diff of an object that is made or deleted is one line, its name.
        let changed = preview.changes.iter_mut().filter(|it| it.diff.lines().count() > 1);
        for change in changed.filter(|_| order.has_secrets(&self.held)) {
            change.diff = format!(
                "{}: it changes, and is not shown since the chart has secret values\n",
                change.id
            );
        }
        let redactor = order.redactor();
        let diffs = preview.changes.iter_mut().map(|change| &mut change.diff);
        diffs.chain(&mut preview.partial).for_each(|text| *text = redactor.text(text));
        Ok(preview)
    }

    async fn preview_removal(&self, removal: &Removal) -> Result<Preview> {
        let request = request::PreviewAddonRemoval(Box::new(removal.clone()));
        let preview = self.link.call(request).await;
        let preview = preview.map_err(|error| {
            error.context(format!("cannot tell what pruning the add-on {} deletes", removal.name))
        })?;
        let reason = if removal.whole { "it is not in the file" } else { "objects have left it" };
        Ok(Preview { reason: Some(reason.to_owned()), ..preview })
    }

    async fn problem(&self, name: &str) -> Option<String> {
        let asked = self.link.call(request::AddonProblem(name.to_owned())).await;
        asked.unwrap_or_else(|error| Some(format!("{error:#}")))
    }
}

/// The step that does what `preview` says, if there is anything to do.
fn step(host: &str, action: Action, preview: &Preview) -> Option<Step> {
    let losses = preview.losses.iter().map(|loss| format!("! deletes {}\n", loss.what));
    let diffs = preview.changes.iter().map(|change| change.diff.clone()).chain(losses).collect();
    Some(Step { diffs, ..Step::new(None, host, action, preview.reason.as_ref()?.into()) })
}

/// What is left of a removal that must lose no data.
fn spare(removal: Removal, preview: &Preview) -> Option<(Removal, Preview)> {
    let removal = removal.sparing(&preview.losses)?;
    let mut rest = Preview { losses: Vec::new(), ..preview.clone() };
    rest.changes.retain(|change| removal.objects.iter().any(|id| id.is(&change.id)));
    Some((removal, rest))
}

/// An add-on is applied whole or not at all, so a loss that is not allowed stops it.
fn held_back(order: &LoadedAddon, preview: &Preview) -> Finding {
    Finding { severity: Severity::Error, ..removal::data_kept(&order.name, &preview.losses) }
}

fn partial(order: &LoadedAddon, preview: &Preview) -> Option<String> {
    let why = preview.partial.as_ref()?;
    Some(format!("the objects of the add-on {} cannot be listed: {why}", order.name))
}

/// All that is known of an add-on while the API cannot be asked.
fn unseen(order: &LoadedAddon, is_first_install: bool, why: &anyhow::Error) -> Preview {
    let (reason, is_listed) = match &order.content {
        Content::Objects(objects) => (count(objects.len(), "object"), is_first_install),
        Content::Chart(package) => (format!("the chart {}", package.origin), false),
    };
    Preview {
        reason: Some(reason),
        changes: order.ids().filter(|_| is_listed).map(Change::making).collect(),
        losses: Vec::new(),
        partial: (!is_listed).then(|| format!("{why:#}")),
    }
}

fn apply_failed(order: &LoadedAddon, failure: &AddonError) -> Finding {
    let finding = broken(&order.name, &failure.place, &order.redactor().text(&failure.why));
    match [&failure.place, &failure.why].iter().any(|it| it.contains(metrics::API_SERVICE)) {
        true => finding.fix("if it is to serve the metrics API, set `metrics.enabled: false`; then run `apply` again"),
        false => finding,
    }
}

fn failed(order: &LoadedAddon, error: &anyhow::Error) -> Finding {
    let finding =
        Finding::error(Id::StepFailed, format!("cannot look after the add-on {}", order.name));
    finding
        .cause(order.redactor().text(&format!("{error:#}")))
        .fix("fix the cause, then run `apply` again")
}

fn unhealthy(name: &str, why: String) -> Finding {
    let finding = Finding::warning(Id::AddonUnhealthy, format!("the add-on {name} is not healthy"));
    finding
        .cause(why)
        .fix("see `kubectl describe` of that object; `ironkeel apply` makes one that is missing")
}

/// Adds to a plan what [`run`] would do after it.
pub async fn add_to_plan(
    fleet: &Fleet,
    world: &World,
    options: &Options,
    plan: &mut Plan,
) -> Shown {
    let mut shown = Shown::default();
    if !options.addons || !plan.refusals.is_empty() {
        return shown;
    }
    let (loaded, controller) = (
        load::all(&fleet.project, &fleet.downloads).await,
        AddonController::open(fleet, world).await,
    );
    let host = controller.as_ref().map_or("", |controller| controller.host);
    let is_first_install = world.all_seen().all(|(_, found)| found.keyring.is_none());
    let (cluster, mut steps, mut complete) = (&fleet.project.cluster, Vec::new(), true);
    let awaits_room = |name: &str| {
        !cluster.workloads.serves_metrics
            && world.api.as_ref().is_ok_and(|api| api.objects.contains_key(metrics::SERVICE_PATH))
            && cluster.addons.iter().any(|it| it.name == name && it.is_metrics_server())
    };
    for order in &loaded {
        let previewed = match (order, &controller) {
            (Err(finding), _) => Err(finding.clone()),
            (Ok(order), _) if awaits_room(&order.name) => Ok((
                order,
                unseen(
                    order,
                    false,
                    &anyhow::anyhow!("the built-in metrics API makes room for it first"),
                ),
            )),
            (Ok(order), Ok(controller)) => controller.preview(order).await.map(|it| (order, it)),
            (Ok(order), Err(why)) => Ok((order, unseen(order, is_first_install, why))),
        };
        complete &= previewed.is_ok();
        let Ok((order, mut preview)) = previewed.map_err(|it| plan.findings.push(it)) else {
            continue;
        };
        if !preview.losses.is_empty() && !options.allow.addon_data_loss {
            plan.findings.push(held_back(order, &preview));
            preview.reason = preview.reason.map(|it| format!("{it}; only if its data may go"));
        }
        plan.partial.extend(partial(order, &preview));
        if let Some(step) = step(host, Action::ApplyAddon(order.name.clone()), &preview) {
            shown.add(&step.action, &preview);
            steps.push(step);
        }
    }
    if let Ok(controller) = &controller {
        let orders = Vec::from_iter(loaded.iter().flatten());
        let (removals, left) = removal::plan(&orders, complete, &controller.held, options);
        plan.findings.extend(left);
        for removal in removals {
            let action = Action::PruneAddon(removal.name.clone());
            let mut preview = match controller.preview_removal(&removal).await {
                Ok(preview) => preview,
                Err(error) => {
                    plan.partial.push(format!("{error:#}"));
                    continue;
                }
            };
            let losses = preview.losses.clone();
            if !losses.is_empty() && !options.allow.addon_data_loss {
                plan.findings.push(removal::data_kept(&removal.name, &losses));
                preview = spare(removal, &preview).map(|(_, rest)| rest).unwrap_or_default();
            }
            steps.extend(step(host, action.clone(), &preview));
            shown.add(&action, &Preview { losses, ..preview });
        }
    }
    plan.steps
        .extend(steps.into_iter().map(|step| Step { after: Some(Blocker::ClusterWhole), ..step }));
    shown.loaded = Some(loaded);
    shown
}

/// By their inventories, which needs none of their files.
pub async fn ailing(fleet: &Fleet, world: &World) -> Vec<Finding> {
    let Ok(controller) = AddonController::open(fleet, world).await else { return Vec::new() };
    let mut findings = Vec::new();
    for Inventory { name, .. } in &controller.held {
        findings.extend(controller.problem(name).await.map(|why| unhealthy(name, why)));
    }
    findings
}

/// For `doctor`.
pub async fn diagnose(fleet: &Fleet, world: &World) -> Vec<Finding> {
    let (mut plan, mut options) = (Plan::default(), Options::new());
    options.addons = true;
    add_to_plan(fleet, world, &options, &mut plan).await;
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
            Id::AddonDiffers,
            format!("`apply` would {} ({})", step.summary, step.reason),
        );
        Finding {
            cause: Some(cause).filter(|it| !it.is_empty()),
            ..finding.fix("see `ironkeel plan`")
        }
    });
    plan.findings.iter().cloned().chain(differing).chain(ailing(fleet, world).await).collect()
}
