//! Has the nodes try whether the cluster does its job, and follows the packets that are lost.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::{OptionFuture, join_all};
use ironkeel_core::model::unit::Unit;
use ironkeel_core::observed::Probe;
use ironkeel_core::plan::Survey;
use ironkeel_core::report::diagnosis::work::flows::{self, Flow, Outcome, Tried};
use ironkeel_core::report::diagnosis::work::{self, ApiWork, Attempt, Work, WorkBrief};
use ironkeel_wire::protocol::request;
use ironkeel_wire::system::{now, now_millis};
use tokio::task::JoinHandle;

use crate::remote::fleet::Fleet;

/// Flows are followed by source ports above the kernel's own range. Runs at the same time most
/// likely take different blocks.
const FIRST_PORT: u16 = 61_000;
const BLOCKS: i64 = 16;
const MOST_FOLLOWED: u16 = 256;

type Briefs = BTreeMap<String, WorkBrief>;

/// How the start of a container went, by node.
type Attempts = BTreeMap<String, Attempt>;

/// Containers take longest of the checks. So in a run that seems to have nothing to do, they are
/// tried while the API is read and the plan is made.
#[derive(Default)]
pub struct HeadStart(Option<JoinHandle<Attempts>>);

impl HeadStart {
    pub fn take(fleet: &Fleet, survey: &Survey) -> Self {
        Self(work::seems_idle(survey).then(|| {
            let (fleet, briefs) = (fleet.clone(), work::briefs(survey, true, now()));
            tokio::spawn(async move { containers(&fleet, &briefs).await })
        }))
    }

    /// Call it before anything changes. A runtime that hangs must not hold up its own repair.
    pub async fn give_up(&mut self) {
        if let Some(mut task) = self.0.take() {
            let _ = tokio::time::timeout(Duration::from_secs(5), &mut task).await;
            task.abort();
        }
    }
}

/// The stand-ins stay until [`finish`].
pub async fn begin(fleet: &Fleet, survey: &Survey<'_>, inside: bool) -> Work {
    try_all(fleet, survey, inside, &mut HeadStart::default(), async |_| ()).await
}

/// For a caller with no flows to add, so that the network need not wait for the other checks.
pub async fn begin_and_finish(fleet: &Fleet, survey: &Survey<'_>, early: &mut HeadStart) -> Work {
    try_all(fleet, survey, true, early, async |tried| finish(fleet, tried).await).await
}

async fn try_all(
    fleet: &Fleet,
    survey: &Survey<'_>,
    inside: bool,
    early: &mut HeadStart,
    after_network: impl AsyncFnOnce(&mut Work),
) -> Work {
    let briefs = work::briefs(survey, inside, now());
    let containers = async {
        match OptionFuture::from(early.0.take()).await {
            Some(Ok(attempts)) => attempts,
            _ => containers(fleet, &briefs).await,
        }
    };
    let network = async {
        let mut tried = network(fleet, survey, &briefs).await;
        after_network(&mut tried).await;
        tried
    };
    let (containers, api, network) = tokio::join!(containers, api(fleet, survey, inside), network);
    Work { containers, api, ..network }
}

async fn containers(fleet: &Fleet, briefs: &Briefs) -> Attempts {
    let mut attempts = Vec::new();
    for (name, brief) in briefs {
        attempts.extend(brief.runc.clone().map(|runc| async {
            let attempt = fleet.probe(name, request::TryContainer(runc)).await;
            (name.clone(), attempt.unwrap_or_else(Attempt::TimedOut))
        }));
    }
    join_all(attempts).await.into_iter().collect()
}

async fn api(fleet: &Fleet, survey: &Survey<'_>, inside: bool) -> Option<Probe<ApiWork>> {
    let host = survey.serving.filter(|_| inside && survey.world.api.is_ok())?;
    let ready = survey.active().filter(|(_, found)| found.health(Unit::KubeApiserver).is_ok());
    let servers = ready.map(|(node, _)| (node.name.clone(), node.address)).collect();
    let kubelets = work::kubelets_to_call(survey);
    Some(fleet.probe(host, request::TryApi { servers, kubelets }).await)
}

async fn network(fleet: &Fleet, survey: &Survey<'_>, briefs: &Briefs) -> Work {
    let open = briefs.iter().map(async |(name, brief)| {
        (name.clone(), fleet.probe(name, request::OpenStandIns(Box::new(brief.clone()))).await)
    });
    let mut nodes = BTreeMap::from_iter(join_all(open).await);
    let wanted = flows::to_try(survey, briefs, &nodes).into_iter().map(|flow| (flow, None));
    let mut flows = Vec::new();
    for (name, tried) in send(fleet, wanted).await {
        match tried {
            Ok(tried) => flows.extend(tried),
            Err(why) => _ = nodes.insert(name, Err(why)),
        }
    }
    Work { nodes, flows, ..Work::default() }
}

/// Tries each flow that failed once more, while the nodes at its ends watch.
pub async fn finish(fleet: &Fleet, work: &mut Work) {
    let first = FIRST_PORT + MOST_FOLLOWED * (now_millis() % BLOCKS) as u16;
    let failed = flows::failed(&work.flows).map(|tried| tried.flow.clone());
    let followed = BTreeMap::from_iter((first..first + MOST_FOLLOWED).zip(failed));
    let watchers = BTreeSet::from_iter(followed.values().flat_map(Flow::nodes));
    let start = watchers.iter().map(|name| {
        let own = followed.iter().filter(|(_, flow)| flow.nodes().any(|node| node == *name));
        let flows = own.map(|(port, flow)| (*port, flow.clone())).collect();
        fleet.probe(name, request::Watch { node: (*name).to_owned(), flows })
    });
    // A flow that nobody could watch is reported as it was seen.
    join_all(start).await;
    let again = send(fleet, followed.iter().map(|(port, flow)| (flow.clone(), Some(*port)))).await;
    let stop = watchers.iter().map(async |name| {
        Some(((*name).to_owned(), fleet.probe(name, request::StopWatching).await.ok()?))
    });
    work.watches = join_all(stop).await.into_iter().flatten().collect();
    for second in again.into_iter().filter_map(|(_, tried)| tried.ok()).flatten() {
        for tried in work.flows.iter_mut().filter(|tried| tried.flow == second.flow) {
            tried.port = second.port;
            if second.outcome == Outcome::Answered {
                tried.outcome = Outcome::Answered;
            }
        }
    }
    // Those that are left end with their connection.
    join_all(work.nodes.keys().map(|name| fleet.probe(name, request::CloseStandIns))).await;
}

/// By the node that sends them.
async fn send(
    fleet: &Fleet,
    flows: impl Iterator<Item = (Flow, Option<u16>)>,
) -> Vec<(String, Result<Vec<Tried>, String>)> {
    let mut by_sender = BTreeMap::<_, Vec<_>>::new();
    flows.for_each(|it| by_sender.entry(it.0.from.clone()).or_default().push(it));
    let one = async |(name, flows): (String, Vec<(Flow, Option<u16>)>)| {
        let outcomes = fleet.probe(&name, request::TryFlows(flows.clone())).await;
        let tried = |((flow, port), outcome)| Tried { flow, outcome, port };
        (name, outcomes.map(|all| flows.into_iter().zip(all).map(tried).collect()))
    };
    join_all(by_sender.into_iter().map(one)).await
}
