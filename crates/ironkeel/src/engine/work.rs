//! Has the nodes try whether the cluster does its job, and follows the packets that are lost.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use ironkeel_core::model::unit::Unit;
use ironkeel_core::plan::Survey;
use ironkeel_core::report::diagnosis::work::flows::{self, Flow, Outcome, Tried};
use ironkeel_core::report::diagnosis::work::{self, Attempt, Work, WorkBrief};
use ironkeel_wire::protocol::request;
use ironkeel_wire::system::{now, now_millis};

use crate::remote::fleet::Fleet;

/// Flows are followed by source ports above the kernel's own range. Runs at the same time most
/// likely take different blocks.
const FIRST_PORT: u16 = 61_000;
const BLOCKS: i64 = 16;
const MOST_FOLLOWED: u16 = 256;

type Briefs = BTreeMap<String, WorkBrief>;

/// The stand-ins stay until [`finish`].
pub async fn begin(fleet: &Fleet, survey: &Survey<'_>, inside: bool) -> Work {
    let briefs = work::briefs(survey, inside, now());
    with_network(fleet, survey, &briefs, inside, network(fleet, survey, &briefs)).await
}

/// For a caller with no flows to add, so that the network need not wait for the other checks.
pub async fn begin_and_finish(fleet: &Fleet, survey: &Survey<'_>) -> Work {
    let briefs = work::briefs(survey, true, now());
    let network = async {
        let mut tried = network(fleet, survey, &briefs).await;
        finish(fleet, &mut tried).await;
        tried
    };
    with_network(fleet, survey, &briefs, true, network).await
}

/// Tries containers and the API while `network` runs.
async fn with_network(
    fleet: &Fleet,
    survey: &Survey<'_>,
    briefs: &Briefs,
    inside: bool,
    network: impl Future<Output = Work>,
) -> Work {
    let containers = briefs.iter().map(async |(name, brief)| {
        let attempt = fleet.probe(name, request::TryContainer(brief.runc.clone()?)).await;
        Some((name.clone(), attempt.unwrap_or_else(Attempt::TimedOut)))
    });
    let api = async {
        let host = survey.serving.filter(|_| inside && survey.world.api.is_ok())?;
        let ready = survey.active().filter(|(_, found)| found.health(Unit::KubeApiserver).is_ok());
        let servers = ready.map(|(node, _)| (node.name.clone(), node.address)).collect();
        Some(
            fleet
                .probe(host, request::TryApi { servers, kubelets: work::kubelets_to_call(survey) })
                .await,
        )
    };
    let (containers, api, network) = tokio::join!(join_all(containers), api, network);
    Work { containers: containers.into_iter().flatten().collect(), api, ..network }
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
