//! On a controller: looks at the cluster, and makes the moves that the policy gives.
//!
//! Every write names the version that was read, so controllers that act at once do no harm.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use ironkeel_core::base::json::items;
use ironkeel_core::model::layout;
use ironkeel_core::model::reboots::RebootSettings;
use ironkeel_core::observed::kube::REBOOT_LEASE;
use ironkeel_core::rules::reboot::{self, Move, NodeState, RebootAnnotations, Situation};
use reqwest::Method;
use serde_json::{Value, json};

use super::{Log, probes, settings};
use crate::clients::kube::Api;
use crate::state::{self, lock};

const IDLE: Duration = Duration::from_secs(5);
const BUSY: Duration = Duration::from_secs(2);
const NODES: &str = "/api/v1/nodes";

#[derive(Clone, Copy, PartialEq)]
enum Found {
    NothingToDo,
    /// Moves, but no turn.
    Chores,
    Turn,
}

pub async fn keep() {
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
    let lease = api.get(REBOOT_LEASE).await?;
    let holder = lease["spec"]["holderIdentity"].as_str().filter(|name| !name.is_empty());
    let mut nodes = list(&api, &format!("{NODES}?labelSelector={}", reboot::LABEL)).await?;
    if holder.is_none() && nodes.is_empty() {
        return Ok(Found::NothingToDo);
    }
    // `apply` leaves a controller in maintenance alone, so its settings and record may be old.
    let name = state::membership()?.context("this node has not joined")?.node;
    if NodeState::read(&api.get(&format!("{NODES}/{name}")).await?).in_maintenance() {
        return Ok(Found::NothingToDo);
    }
    let now = ironkeel_wire::system::now();
    let health_counts = holder.is_some() || settings.is_some_and(|on| on.is_open(now));
    if health_counts {
        nodes = list(&api, NODES).await?;
    }
    // A Node's marks mean something only beside the Lease of the same moment.
    if api.get(REBOOT_LEASE).await? != lease {
        return Ok(Found::Turn);
    }
    let record = state::require_record()?;
    let members = record.members.iter();
    let mut seen = Situation {
        now,
        holder: holder.map(str::to_owned),
        nodes: nodes.iter().map(|(name, node)| (name.clone(), NodeState::read(node))).collect(),
        members: members.map(|(name, member)| (name.clone(), member.roles.clone())).collect(),
        ..Situation::default()
    };
    if holder.is_some() {
        seen.tenants = api.tenants(holder).await?;
    }
    if health_counts {
        seen.well = probes::ask(&seen, &record, &nodes).await?;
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
                        if set_holder(&api, &lease, Some(&name)).await? {
                            eprintln!("reboots: it is {name}'s turn");
                        }
                        found = Found::Turn;
                    }
                    None => {
                        let waiting = Some(lock::HELD.to_owned());
                        let marks =
                            RebootAnnotations { waiting, ..seen.nodes[&name].marks.clone() };
                        if marks != seen.nodes[&name].marks {
                            mark(&api, &name, &nodes[&name], &marks).await?;
                        }
                    }
                }
            }
            Move::Free => {
                if set_holder(&api, &lease, None).await? {
                    eprintln!("reboots: {}'s turn is over", holder.unwrap_or_default());
                }
            }
            Move::Mark(name, marks) => mark(&api, &name, &nodes[&name], &marks).await?,
            // A budget's refusal is routine. The pods that stay are named on the Node.
            Move::Evict(pods) => drop(api.evict(&pods).await),
        }
    }
    Ok(found)
}

async fn list(api: &Api, path: &str) -> Result<BTreeMap<String, Value>> {
    let named = |node: &Value| Some((node["metadata"]["name"].as_str()?.to_owned(), node.clone()));
    Ok(items(&api.get(path).await?["items"]).filter_map(named).collect())
}

async fn set_holder(api: &Api, found: &Value, holder: Option<&str>) -> Result<bool> {
    let (leases, name) = REBOOT_LEASE.rsplit_once('/').context("the Lease has no name")?;
    let (method, path, mut lease) = match found {
        Value::Null => (Method::POST, leases, json!({"metadata": {"name": name}})),
        found => (Method::PUT, REBOOT_LEASE, found.clone()),
    };
    lease["spec"]["holderIdentity"] = json!(holder);
    api.swap(method, path, &lease).await
}

async fn mark(api: &Api, name: &str, found: &Value, marks: &RebootAnnotations) -> Result<()> {
    let mut node = found.clone();
    marks.impose(&mut node);
    api.swap(Method::PUT, &format!("{NODES}/{name}"), &node).await.map(drop)
}
