//! Gathers the evidence for a diagnosis, from all nodes at once.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use futures_util::future::join_all;
use ironkeel_core::model::layout;
use ironkeel_core::observed::World;
use ironkeel_core::plan::{self, Intent, Survey};
use ironkeel_core::report::diagnosis::endpoints::{self, EndpointKind, EndpointProbe, ProbeResult};
use ironkeel_core::report::diagnosis::evidence::{Evidence, Exam, Path, Reach};
use ironkeel_core::report::diagnosis::work::flows::{Flow, Outcome, Tried};
use ironkeel_core::report::diagnosis::{self, Brief};
use ironkeel_wire::protocol::{ReceivedProbe, request};
use ironkeel_wire::system::now_millis;

use super::work;
use crate::project::own_keys;
use crate::remote::fleet::Fleet;

type Briefs = BTreeMap<String, Brief>;

/// With `inside`, the cluster's own parts are examined too.
pub async fn gather(fleet: &Fleet, intent: Intent<'_>, mut world: World, inside: bool) -> Evidence {
    let unread = if inside { read_programs(fleet, &mut world).await } else { BTreeMap::new() };
    let survey = Survey::new(intent, &world);
    let briefs = diagnosis::briefs(&survey, inside);
    let (comparisons, objects) = if inside {
        (diagnosis::compare(&survey), plan::stale_objects(&survey))
    } else {
        Default::default()
    };
    // Before the nodes get busy, which would blur it.
    let clocks = join_all(
        briefs.keys().map(async |name| Some((name.clone(), offset(fleet, name).await.ok()?))),
    )
    .await;

    let listening = ask(fleet, &briefs, request::Listen).await;
    let (mut work, visits, exams, tried) = tokio::join!(
        work::begin(fleet, &survey, inside),
        visit(fleet, &survey),
        ask(fleet, &briefs, request::Examine),
        ask(fleet, &briefs, request::TryPaths)
    );
    let heard = ask(fleet, &briefs, |_| request::StopListening).await;

    let mut paths = Vec::new();
    for (name, reaches) in &tried {
        for (path, reach) in briefs[name].paths.iter().zip(reaches.iter().flatten()) {
            let heard = heard.get(&path.to).and_then(|heard| heard.as_ref().ok());
            paths.push((path.clone(), outcome(path, reach, heard)));
        }
    }
    let is_lost = |reach: &Reach| {
        matches!(reach, Reach::Unsent(_) | Reach::Dropped | Reach::Rejected | Reach::Refused)
    };
    work.flows.extend(paths.iter().filter(|(_, reach)| is_lost(reach)).map(|(path, _)| Tried {
        flow: Flow::along(path),
        outcome: Outcome::Lost(String::new()),
        port: None,
    }));
    work::finish(fleet, &mut work).await;
    // A probe that could not be made must not pass for one that succeeded.
    let whole = |(name, exam): (String, Result<Exam, String>)| {
        let failure = listening[&name]
            .as_ref()
            .err()
            .or(tried[&name].as_ref().err())
            .or(heard[&name].as_ref().err())
            .or(unread.get(&name));
        (name, failure.cloned().map_or(exam, Err))
    };
    Evidence {
        exams: exams.into_iter().map(whole).collect(),
        clocks: clocks.into_iter().flatten().collect(),
        paths,
        comparisons,
        objects,
        visits,
        work,
        ..Evidence::new(world, ironkeel_wire::system::now())
    }
}

/// Takes damaged programs out of `world`. Gives the nodes that could not read theirs, and why.
async fn read_programs(fleet: &Fleet, world: &mut World) -> BTreeMap<String, String> {
    let read = world.hosts.iter_mut().map(async |(name, found)| {
        let found = found.as_mut().ok()?;
        let damaged = fleet.probe(name, request::FindDamaged(found.artifacts.clone())).await;
        let why = damaged.map(|it| found.artifacts.retain(|dir| !it.contains(dir))).err()?;
        Some((name.clone(), why))
    });
    join_all(read).await.into_iter().flatten().collect()
}

/// The part of the exams that is quick, and that pods need.
pub async fn disks(fleet: &Fleet, survey: &Survey<'_>) -> BTreeMap<String, Result<Exam, String>> {
    ask(fleet, &diagnosis::briefs(survey, false), request::ExamineDisks).await
}

/// With the logins that this operator can read, since the nodes may not have them yet.
async fn visit(fleet: &Fleet, survey: &Survey<'_>) -> Vec<ProbeResult> {
    let secrets = &own_keys::secrets(&fleet.project);
    let one = async |(node, call): (String, EndpointProbe)| {
        let needs = |path: &str| match path {
            layout::EXTERNAL_ETCD_LOGIN => call.kind == EndpointKind::Etcd,
            layout::REGISTRY_LOGINS => matches!(call.kind, EndpointKind::Registry(_)),
            _ => path == layout::PROXY_LOGIN && call.proxy.is_some(),
        };
        let given = secrets
            .iter()
            .filter(|(path, _)| needs(path))
            .filter_map(|(path, it)| Some((path.clone(), it.clone()?)))
            .collect();
        let (kind, url) = (call.kind.clone(), call.url.clone());
        // A node that has gone has its own finding.
        let failure = fleet
            .link(&node)
            .ok()?
            .call(request::ProbeEndpoint(Box::new(call), given))
            .await
            .ok()?;
        Some(ProbeResult { node, kind, url, failure })
    };
    join_all(endpoints::calls(survey).into_iter().map(one)).await.into_iter().flatten().collect()
}

async fn ask<C: ironkeel_wire::protocol::Call>(
    fleet: &Fleet,
    briefs: &Briefs,
    request: impl Fn(Box<Brief>) -> C,
) -> BTreeMap<String, Result<C::Reply, String>> {
    let one = async |(name, brief): (&String, &Brief)| {
        (name.clone(), fleet.probe(name, request(Box::new(brief.clone()))).await)
    };
    join_all(briefs.iter().map(one)).await.into_iter().collect()
}

/// The part of a node's offset that the time on the way cannot explain.
async fn offset(fleet: &Fleet, name: &str) -> Result<i64> {
    let asked = now_millis();
    let theirs: i64 = fleet.link(name)?.call(request::Clock).await?;
    Ok(theirs - theirs.clamp(asked, now_millis().max(asked)))
}

/// Only its receiver knows what became of a datagram.
fn outcome(path: &Path, reach: &Reach, heard: Option<&BTreeSet<ReceivedProbe>>) -> Reach {
    let Some(heard) = heard else { return Reach::Unknown };
    let arrived = |large| {
        heard.contains(&ReceivedProbe { from: path.from.clone(), port: path.address.port(), large })
    };
    match reach {
        Reach::Unknown if arrived(true) => Reach::Open,
        Reach::Unknown if arrived(false) => Reach::SmallOnly,
        Reach::Unknown => Reach::Dropped,
        other => other.clone(),
    }
}
