//! Keeps Ironkeel's own Kubernetes objects as they are rendered, and nobody else's.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{backend, network_policy};
use crate::base::yaml;
use crate::finding::{Finding, Id};
use crate::model::Role;
use crate::model::artifact::{Artifact, Program};
use crate::observed::kube::{self, ApiView};
use crate::plan::checks::fitness;
use crate::plan::node::Prepared;
use crate::plan::step::{Action, Reason};
use crate::plan::{Blocker, Gate, Plan, RenderCache, Survey, diff, gate};
use crate::render::objects::{self, Found, dns, ingress};
use crate::state::adoption::Stage;

fn found(survey: &Survey, api: &ApiView) -> Found {
    let mut kubelets = survey.seen().filter(|(node, _)| node.has_kubelet());
    Found {
        forwards: kubelets.any(|(node, found)| fitness::has_resolver(survey.cluster, node, found)),
        dns_replicas: api.objects.get(dns::DEPLOYMENT).and_then(dns::foreign_replicas),
        has_gateway_api: ingress::GATEWAY_KINDS
            .iter()
            .all(|kind| api.gateway_kinds.iter().any(|it| it == kind)),
    }
}

fn stale<'v>(api: &ApiView, wanted: &'v [Value]) -> impl Iterator<Item = &'v Value> {
    wanted.iter().filter(|wanted| {
        !api.objects.get(&kube::path(wanted)).is_some_and(|live| diff::holds(live, wanted))
    })
}

fn difference(api: &ApiView, wanted: &Value) -> String {
    let live = api.objects.get(&kube::path(wanted)).map(|live| kube::project(live, wanted));
    let live = live.map(|live| yaml::to_string(&live));
    diff::unified(&kube::title(wanted), live.as_deref(), &yaml::to_string(wanted))
}

/// Ironkeel's objects that are not as wanted, by title: each with its diff, unless every cluster
/// needs it and it is missing. Another that is missing may be yet to be applied.
pub fn stale_objects(survey: &Survey) -> BTreeMap<String, Option<String>> {
    let Ok(api) = &survey.world.api else { return BTreeMap::new() };
    let (cluster, found) = (survey.cluster, found(survey, api));
    let vital = BTreeSet::from_iter(
        objects::vital(cluster, &survey.versions, found).iter().map(kube::path),
    );
    let describe = |wanted: &Value| {
        let is_lost =
            vital.contains(&kube::path(wanted)) && !api.objects.contains_key(&kube::path(wanted));
        (kube::title(wanted), (!is_lost).then(|| difference(api, wanted)))
    };
    let mut wanted = objects::all(cluster, &survey.versions, found);
    // `status` has its own word on the pool.
    wanted.retain(|object| kube::path(object) != objects::POOL_CONFIG_MAP);
    wanted.retain(|object| !backend::still_needs(survey, object));
    stale(api, &wanted).map(describe).collect()
}

pub(super) fn plan(
    survey: &Survey,
    api: &ApiView,
    nodes: &[Prepared],
    memory: &mut RenderCache,
    plan: &mut Plan,
) {
    if !survey.intent.options.only.is_empty() {
        return;
    }
    let (wanted, admission) =
        (memory.objects(survey, found(survey, api)), network_policy::admission(survey));
    let (on, paths) = (survey.api_host(), BTreeSet::from_iter(wanted.iter().map(kube::path)));
    let left =
        api.objects.iter().filter(|(path, live)| kube::is_own(live) && !paths.contains(*path));
    let left = Vec::from_iter(left.map(|(path, _)| path.clone()));
    if !left.is_empty() {
        plan.add_on(None, on, Action::DeleteObjects(left), "no longer in the file", None);
    }
    let mut stale = Vec::from_iter(stale(api, &wanted).chain(stale(api, &admission)).cloned());
    stale.retain(|object| !backend::still_needs(survey, object));
    // Its pods are replaced only once Services follow them promptly, and no scheduler restarts.
    let is_amid = survey.is_adopting() || survey.adoption().is_some_and(|it| it != Stage::Adopted);
    let is_later =
        |it: &mut Value| is_amid && is_coredns(it) && api.objects.contains_key(dns::DEPLOYMENT);
    let later = Vec::from_iter(stale.extract_if(.., is_later));
    if !later.is_empty() {
        let diffs = plan.diffs(|| later.iter().map(|wanted| difference(api, wanted)).collect());
        plan.add_on(
            None,
            on,
            Action::ApplyObjects(later),
            "CoreDNS, after the adoption",
            Some(Blocker::AdoptionEnded),
        )
        .diffs = diffs;
    }
    if stale.is_empty() {
        return;
    }
    plan.refusals
        .extend(stale.iter().filter_map(|wanted| taken(api, wanted).or(moved(api, wanted))));
    let diffs = plan.diffs(|| stale.iter().map(|wanted| difference(api, wanted)).collect());
    let exists = |wanted: &Value| api.objects.contains_key(&kube::path(wanted));
    let reason = if stale.iter().any(exists) { "changed".into() } else { Reason::Missing };
    // A running pod is replaced only once its new image is there to run.
    let staged = !api.objects.contains_key(dns::DEPLOYMENT)
        || nodes.iter().all(|prepared| prepared.has_images || !prepared.node.has_kubelet());
    let after = gate(survey.world.api.is_ok(), Blocker::ApiReady)
        .or(gate(staged, Blocker::AllImagesLoaded))
        .or(check_corefile(survey, &wanted, &stale, plan));
    plan.add_on(None, on, Action::ApplyObjects(stale), reason, after).diffs = diffs;
}

/// A class has the name that applications ask for, so the user may have one of that name already.
fn taken(api: &ApiView, wanted: &Value) -> Option<Finding> {
    let live = api.objects.get(&kube::path(wanted)).filter(|it| !kube::is_own(it))?;
    let key = match live["kind"].as_str()? {
        "IngressClass" | "GatewayClass" => "ingress",
        "StorageClass" => "storage.local",
        "RuntimeClass" if live["handler"] != wanted["handler"] => "containerd.runtimes",
        _ => return None,
    };
    let message =
        format!("the cluster has its own {}, and `{key}` needs that name", kube::title(wanted));
    Some(
        Finding::error(Id::ObjectTaken, message)
            .fix(format!("remove it and what serves it, or take `{key}` out of the file")),
    )
}

/// Pods keep the name server that they started with.
fn moved(api: &ApiView, wanted: &Value) -> Option<Finding> {
    let live = api
        .objects
        .get(&kube::path(wanted))
        .filter(|_| wanted["metadata"]["name"] == "kube-dns")?;
    let (was, now) = (live["spec"]["clusterIP"].as_str()?, wanted["spec"]["clusterIP"].as_str()?);
    let finding = Finding::error(
        Id::FixedSetting,
        format!("`dns.address` cannot change from {was} to {now}"),
    );
    (was != now).then(|| {
        finding.cause("running pods would lose their DNS server").fix(format!("set it to {was}"))
    })
}

fn is_coredns(object: &Value) -> bool {
    [dns::CONFIG_MAP, dns::DEPLOYMENT].contains(&kube::path(object).as_str())
}

/// Closed until CoreDNS has started once with the user's snippets, away from the cluster.
fn check_corefile(survey: &Survey, wanted: &[Value], stale: &[Value], plan: &mut Plan) -> Gate {
    if !survey.cluster.dns.has_snippets() || !stale.iter().any(is_coredns) {
        return None;
    }
    let corefile = wanted.iter().find_map(|it| it["data"]["Corefile"].as_str())?;
    let live = survey.world.api.as_ref().ok().and_then(|api| api.objects.get(dns::CONFIG_MAP));
    // It may name files that only the pods have.
    if survey.adoption().is_some() && live.is_none_or(|it| it["data"]["Corefile"] == corefile) {
        return None;
    }
    let release = Program::Coredns.of(&survey.versions);
    let action =
        Action::CheckCorefile { program: release.executable(), text: dns::without_api(corefile) };
    if survey.intent.options.has_done("", &action) {
        return None;
    }
    let mut controllers = survey.active().filter(|(node, _)| node.is(Role::Controller));
    let ready = controllers.find(|(_, found)| found.has(&Artifact::Release(release)));
    let on = ready.map_or(survey.api_host(), |(node, _)| &node.name);
    let after =
        gate(ready.is_some(), Blocker::ArtifactOn(Artifact::Release(release), on.to_owned()));
    plan.add_on(None, on, action, "it has your snippets", after);
    Some(Blocker::CorefileChecked)
}
