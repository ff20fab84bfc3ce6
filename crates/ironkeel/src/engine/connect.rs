//! How a command that changes a cluster begins: it connects, takes the lock, and observes.

use ironkeel_core::base::text::list;
use ironkeel_core::finding::{Finding, Id};
use ironkeel_core::model::unit::Unit;
use ironkeel_core::observed::World;
use ironkeel_core::plan::membership::copies;
use ironkeel_core::plan::{Intent, Survey};
use ironkeel_core::report::status;

use crate::failure::{Failure, Outcome};
use crate::project::Project;
use crate::remote::fleet::Fleet;

/// Fails unless each name is in the file or in the record.
pub fn known<'a>(
    project: &Project,
    world: &World,
    names: impl IntoIterator<Item = &'a String>,
) -> Outcome<()> {
    let unknown = list(names.into_iter().filter(|name| !world.hosts.contains_key(*name)));
    if unknown.is_empty() {
        return Ok(());
    }
    let finding = Finding::error(
        Id::NoSuchNode,
        format!("{} has no node named {unknown}", project.cluster.name),
    );
    Err(Failure::usage(finding.fix(format!("choose from {}", list(world.hosts.keys())))))
}

/// A controller whose API server is ready, for a command that can do nothing without one.
pub fn api_host<'a>(survey: &Survey<'a>) -> Outcome<&'a str> {
    survey.world.api_host().filter(|_| survey.cluster_id.is_some()).ok_or_else(|| {
        let unit = Unit::KubeApiserver;
        let slow = survey.world.all_seen().find(|(_, found)| found.is_unanswered(unit));
        let cause = match slow {
            _ if survey.cluster_id.is_none() => survey.not_installed(),
            Some((name, _)) => status::unanswered(name, unit).cause("its health check timed out"),
            None => {
                Finding::error(Id::ApiDown, "no API server is ready").fix("see `ironkeel status`")
            }
        };
        let absent = survey.world.hosts.values().filter_map(|host| host.clone().err());
        Vec::from_iter(absent.chain([cause])).into()
    })
}

/// Connects, takes the lock, and observes the hosts under it.
pub async fn begin(project: &Project, purpose: &str) -> Outcome<(Fleet, World)> {
    let locked = |finding| Failure::from(finding).unchanged();
    let mut fleet = Fleet::connect(project).await;
    fleet.lock(purpose).await.map_err(locked)?;
    let world = fleet.meet_members().await;
    fleet.take_locks().await.map_err(locked)?;
    Ok((fleet, world))
}

/// Like [`begin`], for a command that must never install a cluster.
pub async fn begin_installed(project: &Project, purpose: &str) -> Outcome<(Fleet, World)> {
    let (fleet, world) = begin(project, purpose).await?;
    let survey = Survey::new(Intent::of(&project.cluster), &world);
    if survey.settled().is_some() && survey.keyring.is_some() {
        return Ok((fleet, world));
    }
    let mut findings = Vec::from_iter(world.hosts.values().filter_map(|host| host.clone().err()));
    findings.push(match survey.cluster_id {
        None => survey.not_installed(),
        Some(_) if let Some(dispute) = copies::dispute(&survey) => dispute,
        Some(_) => Finding::error(
            Id::KeysLost,
            "no control plane node that answered holds the keys of a cluster that has run",
        )
        .fix("see `ironkeel plan`"),
    });
    Err(Failure::from(findings).unchanged())
}

/// After a pause: dials those that are away, takes the lock on those that are back, and observes.
pub async fn again(fleet: &mut Fleet) -> Outcome<World> {
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    fleet.reconnect().await;
    let world = fleet.meet_members().await;
    fleet.take_locks().await?;
    Ok(world)
}
