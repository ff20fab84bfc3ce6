//! What installing, upgrading or uninstalling a chart would do.

use anyhow::Result;
use ironkeel_core::base::json::overlaid;
use ironkeel_core::plan::addons::loss::{Impact, Loss};
use ironkeel_core::plan::addons::{
    AddonError, Change, ChartPackage, LoadedAddon, ObjectId, Preview, difference,
};

use serde_json::{Value, json};

use super::release::{History, Revision, is_kept};
use super::{ObjectClient, data_objects, helm};
use crate::state;

/// A preview that is being put together.
struct Forecast<'a> {
    cluster: &'a ObjectClient,
    namespace: &'a str,
    preview: Preview,
    impacts: Vec<Impact>,
}

impl<'a> Forecast<'a> {
    fn new(cluster: &'a ObjectClient, namespace: &'a str) -> Self {
        Self { cluster, namespace, preview: Preview::default(), impacts: Vec::new() }
    }

    fn id(&self, body: &Value) -> ObjectId {
        ObjectId::of(body, self.namespace)
    }

    /// The objects `new`, in the place of the revision with the objects `old`.
    async fn write(&mut self, old: &[Value], new: &[Value]) -> Result<()> {
        for body in new {
            let written = self.id(body);
            let before = old.iter().find(|it| self.id(it).is(&written));
            let Some((id, path)) = self.cluster.resolve(&written).await? else {
                // Its definition comes with the chart, or with an add-on before it.
                self.preview.changes.extend(before.is_none().then(|| Change::making(written)));
                continue;
            };
            let live = self.cluster.api.object(&path).await?;
            if live.is_null() {
                self.preview.changes.push(Change::making(id));
                continue;
            }
            let before = before.unwrap_or(body);
            let tried = self.cluster.api.try_apply(&path, body).await;
            let is_tried = tried.is_ok();
            let mut next = tried.unwrap_or_else(|_| overlaid(&live, body));
            difference::drop_left_fields(&mut next, before, body);
            let diff = if is_tried {
                difference::of(&id, &live, &next)
            } else {
                difference::of(&id, before, body)
            };
            if let Some(diff) = diff {
                self.preview.changes.push(Change { id: id.clone(), diff, deletes: false });
                self.impacts.push(Impact { id, live, next });
            }
        }
        Ok(())
    }

    /// An upgrade spares an object by its live annotation, and an uninstall by the chart's.
    async fn delete(&mut self, body: &Value, spares: fn(&Value) -> bool) -> Result<()> {
        let doomed = self.cluster.deletion(&self.id(body)).await?;
        if let Some(impact) = doomed.filter(|it| !spares(&it.live)) {
            self.preview.changes.push(Change::deleting(impact.id.clone()));
            self.impacts.push(impact);
        }
        Ok(())
    }

    /// Helm deletes what is left of a hook's last run, and makes it anew.
    async fn run_hooks(&mut self, revision: &Revision, verb: &str) -> Result<()> {
        for body in revision.hooks(verb) {
            let id = self.id(&body);
            if id.kind != "CustomResourceDefinition" {
                self.impacts.extend(self.cluster.deletion(&id).await?);
            }
            if verb == "delete" && ["Job", "Pod"].contains(&id.kind.as_str()) {
                let what = format!("whatever the chart's hook {id} deletes as it is uninstalled");
                self.preview.losses.push(Loss { by: id.clone(), what });
            }
            let diff = format!("+ {id}, as a hook\n");
            self.preview.changes.push(Change { id, diff, deletes: false });
        }
        Ok(())
    }

    /// Counts as lost what `old` has that cannot be read, unless `new` has it unchanged.
    fn doubt(&mut self, name: &str, old: &Revision, new: Option<&Revision>) {
        let staying = new.map(Revision::unreadable).unwrap_or_default();
        for (source, _) in old.unreadable().into_iter().filter(|it| !staying.contains(it)) {
            let by = self.id(&json!({"kind": "Release", "metadata": {"name": name}}));
            let what = format!("whatever came from {source}, which cannot be read");
            self.preview.losses.push(Loss { by, what });
        }
    }

    async fn finish(mut self, reason: &str) -> Preview {
        self.preview.losses.extend(data_objects::losses(self.cluster, &self.impacts).await);
        Preview { reason: Some(reason.to_owned()), ..self.preview }
    }
}

fn partial(reason: &str, why: String) -> Preview {
    Preview { reason: Some(reason.to_owned()), partial: Some(why), ..Preview::default() }
}

async fn dry_run(
    order: &LoadedAddon,
    package: &ChartPackage,
) -> Result<Result<Revision, AddonError>> {
    Ok(match helm::upgrade(order, package, &["--dry-run=server", "--output=json"]).await? {
        Ok(text) => Ok(Revision(serde_json::from_str(&text)?)),
        Err(failure) => Err(failure),
    })
}

async fn of_install(
    cluster: &ObjectClient,
    order: &LoadedAddon,
    package: &ChartPackage,
) -> Result<Preview> {
    if let Some(why) = helm::obstacle(package) {
        return Ok(partial("new", why.to_owned()));
    }
    let as_revision = |text: String| Revision(json!({"manifest": text}));
    let next = match dry_run(order, package).await? {
        Ok(next) => next,
        // A dry run fails on the kinds that the chart itself brings.
        Err(failure) => {
            let version = state::require_record()?.versions.kubernetes;
            match helm::template(order, package, version).await? {
                Ok(text) => as_revision(text),
                Err(_) => {
                    return Ok(partial(
                        "new",
                        format!("Helm cannot render it yet: {}", failure.why),
                    ));
                }
            }
        }
    };
    let mut forecast = Forecast::new(cluster, &order.namespace);
    // Helm makes those that are missing, and leaves the others alone.
    for body in as_revision(helm::definitions(order, package).await?).objects() {
        let id = ObjectId { namespace: None, ..forecast.id(&body) };
        if cluster.get(&id).await?.is_null() {
            forecast.preview.changes.push(Change::making(id));
        }
    }
    forecast.write(&[], &next.objects()).await?;
    forecast.run_hooks(&next, "install").await?;
    Ok(forecast.finish("new").await)
}

pub async fn of(
    cluster: &ObjectClient,
    order: &LoadedAddon,
    package: &ChartPackage,
) -> Result<Result<Preview, AddonError>> {
    let Some(history) = History::read(cluster, &order.name, &order.namespace).await? else {
        return of_install(cluster, order, package).await.map(Ok);
    };
    let (held, old) = (cluster.inventory(&order.name).await?.release, history.base().objects());
    let mut reason = "its chart, values or release changed";
    if held.is_some_and(|held| held.digest == helm::stamp(package, &history.newest))
        && history.newest.is_deployed()
    {
        let mut drift = Forecast::new(cluster, &order.namespace);
        drift.write(&old, &old).await?;
        if drift.preview.changes.is_empty() {
            return Ok(Ok(Preview::default()));
        }
        reason = "changed";
    }
    if let Some(why) = helm::obstacle(package) {
        return Ok(Ok(partial(reason, why.to_owned())));
    }
    if history.newest.is_pending() {
        return Ok(Ok(partial(reason, "its release is pending".to_owned())));
    }
    // Also for drift: what a template gives may depend on the cluster.
    let next = match dry_run(order, package).await? {
        Ok(next) => next,
        Err(failure) => return Ok(Err(failure)),
    };
    let (mut forecast, new) = (Forecast::new(cluster, &order.namespace), next.objects());
    forecast.write(&old, &new).await?;
    let staying = Vec::from_iter(new.iter().map(|body| forecast.id(body)));
    for body in &old {
        if !staying.iter().any(|id| id.is(&forecast.id(body))) {
            forecast.delete(body, is_kept).await?;
        }
    }
    forecast.doubt(&order.name, history.base(), Some(&next));
    forecast.run_hooks(&next, "upgrade").await?;
    Ok(Ok(forecast.finish(reason).await))
}

pub async fn of_uninstall(cluster: &ObjectClient, name: &str, namespace: &str) -> Result<Preview> {
    let mut forecast = Forecast::new(cluster, namespace);
    if let Some(History { newest, .. }) = History::read(cluster, name, namespace).await? {
        for body in newest.objects().iter().filter(|body| !is_kept(body)) {
            forecast.delete(body, |_| false).await?;
        }
        forecast.doubt(name, &newest, None);
        forecast.run_hooks(&newest, "delete").await?;
    }
    Ok(forecast.finish("it is not in the file").await)
}
