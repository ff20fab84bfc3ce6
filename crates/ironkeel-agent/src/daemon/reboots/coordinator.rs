//! On a controller: looks at the cluster, and makes the moves that the policy gives.
//!
//! Every write names the version that was read, so controllers that act at once do no harm.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use ironkeel_core::model::layout;
use ironkeel_core::model::rollout::reboots::RebootSettings;

use ironkeel_core::rules::reboot::{self, Move, RebootAnnotations, Situation};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use kube::api::ListParams;

use super::{Log, probes, settings};
use crate::clients::kubernetes::{Api, holder, views};
use crate::state::{self, lock};

const IDLE: Duration = Duration::from_secs(5);
const BUSY: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
enum Found {
    NothingToDo,
    /// Moves, but no turn.
    Chores,
    Turn,
}

pub async fn grant_turns() {
    let (mut log, mut last) = (Log::default(), Found::Chores);
    loop {
        tokio::time::sleep(if last == Found::Turn { BUSY } else { IDLE }).await;
        let result = match settings() {
            _ if !Path::new(layout::KEYRING).exists() => continue,
            Ok(None) if last == Found::NothingToDo => continue,
            Ok(settings) => look(settings.as_ref()).await,
            Err(error) => Err(error),
        };
        log.outcome(&result);
        last = result.unwrap_or(Found::Chores);
    }
}

async fn look(settings: Option<&RebootSettings>) -> Result<Found> {
    let api = Api::local()?;
    let lease = api.lease(reboot::LEASE).await?;
    let holder = holder(lease.as_ref());
    let mut nodes = list(&api, ListParams::default().labels(reboot::LABEL)).await?;
    if holder.is_none() && nodes.is_empty() {
        return Ok(Found::NothingToDo);
    }
    // `apply` leaves a controller in maintenance alone, so its settings and record may be old.
    let own = api.node(&state::node_name()?).await?;
    if own.is_some_and(|own| views::reboot_state(&own).in_maintenance()) {
        return Ok(Found::NothingToDo);
    }
    let now = ironkeel_wire::system::now();
    let health_counts = holder.is_some() || settings.is_some_and(|on| on.is_open(now));
    if health_counts {
        nodes = list(&api, ListParams::default()).await?;
    }
    // A Node's annotations mean something only beside the Lease of the same moment.
    if api.lease(reboot::LEASE).await? != lease {
        return Ok(Found::Turn);
    }
    let record = state::require_record()?;
    let members = record.members.iter();
    let mut seen = Situation {
        now,
        holder: holder.map(str::to_owned),
        nodes: nodes.iter().map(|(name, node)| (name.clone(), views::reboot_state(node))).collect(),
        members: members.map(|(name, member)| (name.clone(), member.roles.clone())).collect(),
        ..Situation::default()
    };
    if holder.is_some() {
        seen.evictable_pods = api.evictable_pods(holder).await?;
    }
    if health_counts {
        seen.well = probes::ask(&seen, &record, &nodes).await?;
        seen.ceph_fault = api.ceph_fault().await;
    }

    let moves = reboot::decide(settings, &seen);
    let mut found = match holder {
        Some(_) => Found::Turn,
        None if moves.is_empty() => Found::NothingToDo,
        None => Found::Chores,
    };
    for step in moves {
        match step {
            // An operator who takes the lock next finds the Lease held.
            Move::Take(name) => {
                match lock::try_take("the node service, which is starting an unattended reboot")? {
                    Some(_held) => {
                        if api.set_holder(reboot::LEASE, lease.as_ref(), Some(&name), &[]).await? {
                            tracing::info!("reboots: it is {name}'s turn");
                        }
                        found = Found::Turn;
                    }
                    None => {
                        let waiting = Some(lock::HELD.to_owned());
                        let annotations =
                            RebootAnnotations { waiting, ..seen.nodes[&name].annotations.clone() };
                        if annotations != seen.nodes[&name].annotations {
                            mark(&api, &nodes[&name], &annotations).await?;
                        }
                    }
                }
            }
            Move::Free => {
                if api.set_holder(reboot::LEASE, lease.as_ref(), None, &[]).await? {
                    let name = holder.unwrap_or_default();
                    tracing::info!("reboots: {name}'s turn is over");
                    state::history::note("reboot", how_it_went(name, seen.nodes.get(name)));
                }
            }
            Move::Mark(name, annotations) => mark(&api, &nodes[&name], &annotations).await?,
            // A budget's refusal is routine. The pods that stay are named on the Node.
            Move::Evict(pods) => drop(api.evict(&pods).await),
        }
    }
    Ok(found)
}

/// For a node whose turn is over.
fn how_it_went(name: &str, node: Option<&reboot::NodeState>) -> Result<String, String> {
    let Some(node) = node else { return Err(format!("{name} has no Node any more")) };
    let RebootAnnotations { turn, setback, .. } = &node.annotations;
    match (turn, setback) {
        (Some(turn), _) if turn.boot_id != node.boot_id => Ok(name.to_owned()),
        (_, Some(setback)) => Err(format!("{name}: {}", setback.why)),
        _ => Err(format!("{name}: its turn was called off")),
    }
}

async fn list(api: &Api, params: ListParams) -> Result<BTreeMap<String, Node>> {
    let named = |mut node: Node| {
        node.metadata.managed_fields = None;
        Some((node.name_any(), node))
    };
    Ok(api.all().list(params, named).await?.into_iter().collect())
}

/// If another controller wrote first, the next look starts from what that one wrote.
async fn mark(api: &Api, found: &Node, annotations: &RebootAnnotations) -> Result<()> {
    api.edit_node(found, |fields| annotations.impose(fields)).await?;
    Ok(())
}
