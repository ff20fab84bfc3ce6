//! `etcd defrag`: one member at a time, and the way out of a space alarm.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Context;
use ironkeel_core::base::text::{list, size};
use ironkeel_core::finding::{Finding, Id};
use ironkeel_core::model::{Node, layout};
use ironkeel_core::plan::rollout::defrag;
use ironkeel_core::plan::step::Action;
use ironkeel_core::plan::{Intent, Survey};
use ironkeel_wire::protocol::{EtcdMaintenance, request};
use serde_json::json;

use crate::cli::Consent;
use crate::engine::{connect, snapshots};
use crate::failure::{Failure, Outcome};
use crate::output::Output;
use crate::project::Project;
use crate::remote::fleet::Fleet;

const PATIENCE: Duration = Duration::from_secs(90);

pub async fn run(project: &Project, output: &Output, consent: Consent) -> Outcome {
    let (fleet, world) = connect::begin_installed(project, "etcd defrag").await?;
    let members = defrag::members(&Survey::new(Intent::of(&project.cluster), &world))
        .map_err(|it| Failure::from(it).unchanged())?;
    let store = async |node: &Node| fleet.link(&node.name)?.call(request::ReadEtcdStore).await;
    let chore =
        async |node: &Node, chore| fleet.link(&node.name)?.call(request::MaintainEtcd(chore)).await;
    let (mut sizes, mut alarmed) = (Vec::new(), false);
    for node in &members {
        let store = store(node).await?;
        snapshots::require_room(&fleet, &node.name, layout::ETCD_DATA, store.bytes_in_use).await?;
        alarmed |= store.alarms.iter().any(|(alarm, _)| alarm == "NOSPACE");
        sizes.push(store.bytes);
    }
    let names = list(members.iter().map(|node| &node.name));
    output.note(&format!(
        "This defragments etcd on {names}, one at a time. Each answers nothing meanwhile."
    ));
    if alarmed {
        output.note("It first drops old revisions, and last clears the space alarm.");
    }
    output.confirm(consent, &format!("Do this to {}?", project.cluster.name)).await?;

    let mut results = Vec::new();
    for (node, before) in members.iter().zip(sizes) {
        // Otherwise the API servers compact, and their watches count on what they have kept.
        if alarmed {
            chore(node, EtcdMaintenance::Compact).await.context("cannot compact etcd")?;
        }
        let [away, back] = await_turn(&fleet, output, node, alarmed).await?;
        let defragmented = async {
            perform(&fleet, node, away).await?;
            chore(node, EtcdMaintenance::Defragment).await
        };
        let defragmented =
            defragmented.await.with_context(|| format!("cannot defragment etcd on {}", node.name));
        defragmented.and(perform(&fleet, node, back).await)?;
        let after = store(node).await?.bytes;
        output.note(&format!("{}: from {} to {}", node.name, size(before), size(after)));
        results.push(json!({"node": node.name, "bytesBefore": before, "bytesAfter": after}));
    }
    for node in &members {
        chore(node, EtcdMaintenance::Disarm).await.map_err(|error| {
            Finding::error(Id::EtcdOutOfSpace, format!("etcd on {} still takes no writes", node.name))
                .cause(format!("{error:#}"))
                .fix("delete what fills it; or raise `quota-backend-bytes` in `etcd.extraArgs` and `apply`; then run this again")
        })?;
    }
    if let Some(first) = members.first().filter(|_| !alarmed) {
        // Its gate is that all the others serve, the last one among them.
        await_turn(&fleet, output, first, false).await?;
    }
    output.result(&json!({"members": results, "alarmCleared": alarmed}), || {
        "etcd is defragmented, and takes writes.".to_owned()
    });
    Ok(ExitCode::SUCCESS)
}

async fn perform(fleet: &Fleet, node: &Node, actions: Vec<Action>) -> anyhow::Result<()> {
    for action in actions {
        fleet.perform(&node.name, action).await?;
    }
    Ok(())
}

async fn await_turn(
    fleet: &Fleet,
    output: &Output,
    node: &Node,
    alarmed: bool,
) -> Outcome<[Vec<Action>; 2]> {
    let (started, mut said) = (Instant::now(), None);
    loop {
        let world = fleet.observe_hosts().await;
        match defrag::steps_around(
            &Survey::new(Intent::of(&fleet.project.cluster), &world),
            node,
            alarmed,
        ) {
            Ok(around) => return Ok(around),
            Err(gate) if started.elapsed() > PATIENCE => {
                let finding = Finding::error(Id::Blocked, format!("cannot go on until {gate}"));
                return Err(finding
                    .fix("see `ironkeel doctor`; `ironkeel apply` starts what is stopped")
                    .into());
            }
            Err(gate) if said.as_ref() != Some(&gate) => {
                output.note(&format!("waiting until {gate}"));
                said = Some(gate);
            }
            Err(_) => tokio::time::sleep(Duration::from_millis(500)).await,
        }
    }
}
