//! `node …`: the same rounds as `apply`, with another wish.

mod reinstall;
pub mod tools;

use std::time::{Duration, Instant};

use ironkeel_core::base::text::list;
use ironkeel_core::finding::{Finding, Id, Severity};
use ironkeel_core::model::Node;
use ironkeel_core::observed::pods::Cordon;
use ironkeel_core::observed::{Observation, World};
use ironkeel_core::plan::{Allow, Intent, Options, Survey};
use ironkeel_core::state::patch::Patch;

use crate::cli::{Consent, NodeCommand, Nodes, Turn};
use crate::engine::{connect, converge};
use crate::failure::{Failure, Outcome};
use crate::output::Output;
use crate::project::Project;
use crate::remote::fleet::Fleet;
use crate::run_log::transcript;

/// As long as a run waits for a reboot of its own.
const RETURN: Duration = Duration::from_secs(1200);

enum Wish {
    /// With a patch, only where that calls for it.
    Reboot(Option<Patch>),
    Drain,
    /// Another's cordon is an error only on a node that was named.
    Uncordon {
        are_named: bool,
    },
    Replace,
}

pub async fn run(project: &Project, output: &Output, command: NodeCommand) -> Outcome {
    let allow = |turn: Turn| Allow { downtime: turn.allow_downtime, ..turn.losses.into() };
    // One in maintenance is left alone unless it is named.
    let working = |nodes: &Nodes| -> Outcome<Vec<String>> {
        let chosen = if nodes.names.is_empty() {
            chosen(project, nodes)?
        } else {
            return Ok(nodes.names.clone());
        };
        Ok(chosen.into_iter().filter(|it| !it.maintenance).map(|it| it.name.clone()).collect())
    };
    let (wish, names, allow, consent) = match command {
        NodeCommand::Reinstall { name, consent, risks } => {
            return reinstall::run(project, output, &name, risks.into(), consent).await;
        }
        NodeCommand::Reboot { nodes, turn } => {
            (Wish::Reboot(None), working(&nodes)?, allow(turn), turn.consent)
        }
        NodeCommand::Patch { nodes, reboot, timeout, turn, command } => {
            let patch = Patch { command, always_reboots: reboot, seconds: timeout.cast_unsigned() };
            (Wish::Reboot(Some(patch)), working(&nodes)?, allow(turn), turn.consent)
        }
        NodeCommand::Drain { names, consent, losses } => {
            (Wish::Drain, names, losses.into(), consent)
        }
        NodeCommand::Uncordon { nodes, .. } => (
            Wish::Uncordon { are_named: !nodes.names.is_empty() },
            working(&nodes)?,
            Allow::default(),
            Consent { yes: true },
        ),
        NodeCommand::Replace { name, consent, risks } => {
            (Wish::Replace, vec![name], risks.into(), consent)
        }
    };
    let (mut fleet, mut world) = connect::begin(project, wish.command()).await?;
    transcript::is_about(list(&names));
    connect::known(project, &world, &names)?;
    if matches!(wish, Wish::Reboot(_)) {
        world = await_reboots(&mut fleet, world, &names, output).await?;
    } else if matches!(wish, Wish::Uncordon { .. }) {
        world = fleet.with_api(world).await;
    }
    let (survey, mut options) = (Survey::new(Intent::of(&project.cluster), &world), Options::new());
    for name in &names {
        match wish.add(&survey, name, &mut options) {
            Err(finding) if finding.severity == Severity::Warning => output.findings(&[finding]),
            added => added.map_err(|it| Failure::from(it).unchanged())?,
        }
    }
    (options.hold, options.allow) = (!matches!(wish, Wish::Replace), allow);
    converge::carry_out(project, output, fleet, world, options, consent).await
}

/// Fails unless there is at least one.
fn chosen<'p>(project: &'p Project, nodes: &Nodes) -> Outcome<Vec<&'p Node>> {
    for name in &nodes.names {
        super::site::power::node_of_file(project, name)?;
    }
    let is_chosen = |it: &&Node| {
        nodes.all
            || nodes.names.contains(&it.name)
            || nodes.role.is_some_and(|role| it.is(role.into()))
    };
    let chosen = Vec::from_iter(project.cluster.nodes.iter().filter(is_chosen));
    if chosen.is_empty() {
        return Err(Failure::usage(Finding::error(
            Id::NoSuchNode,
            "the file has no node with that role",
        )));
    }
    Ok(chosen)
}

impl Wish {
    fn command(&self) -> &'static str {
        match self {
            Self::Reboot(None) => "node reboot",
            Self::Reboot(Some(_)) => "node patch",
            Self::Drain => "node drain",
            Self::Uncordon { .. } => "node uncordon",
            Self::Replace => "node replace",
        }
    }

    fn add(&self, survey: &Survey, name: &str, options: &mut Options) -> Result<(), Finding> {
        let node = survey.cluster.node(name).ok_or_else(|| {
            Finding::error(Id::NotInFile, format!("{name} is not in the file"))
                .fix("put it back, or remove it with `apply --prune`")
        })?;
        let found = || -> Result<&Observation, Finding> {
            survey.world.hosts[name].as_ref().map_err(Finding::clone)
        };
        if survey.settled().is_none() {
            return Err(found().err().unwrap_or_else(|| survey.not_installed()));
        }
        let refusal = match self {
            Self::Reboot(patch) => {
                options.reboot.insert(name.to_owned(), found()?.boot_id.clone());
                options.patch.clone_from(patch);
                None
            }
            _ if node.maintenance => Some(
                Finding::error(Id::Maintenance, format!("{name} is in maintenance"))
                    .fix("remove its `maintenance: true` first"),
            ),
            Self::Drain if !node.has_kubelet() || survey.member(node).is_none() => Some(
                Finding::error(Id::NotAMember, format!("{name} runs no pods for this cluster")),
            ),
            Self::Drain => {
                options.drain.insert(name.to_owned());
                None
            }
            Self::Uncordon { are_named } => {
                options.uncordon.insert(name.to_owned());
                let other = match survey.view(name).and_then(|it| it.cordon) {
                    Some(Cordon::Foreign) => {
                        Some(("somebody else", format!("kubectl uncordon {name}")))
                    }
                    Some(Cordon::Shutdown) => Some(("`shutdown`", "ironkeel start".to_owned())),
                    Some(Cordon::Maintenance) => {
                        Some(("`maintenance: true`", "ironkeel apply".to_owned()))
                    }
                    _ => None,
                };
                let severity = if *are_named { Severity::Error } else { Severity::Warning };
                other.map(|(by, command)| {
                    let finding =
                        Finding::error(Id::Cordoned, format!("{name} was cordoned by {by}"));
                    Finding { severity, ..finding.fix(format!("run `{command}`")) }
                })
            }
            // One that is not recorded, as after a replace that was cut short, has only to join.
            Self::Replace => {
                found()?;
                options
                    .replace
                    .extend(survey.member(node).map(|it| (name.to_owned(), it.identity.clone())));
                None
            }
        };
        refusal.map_or(Ok(()), Err)
    }
}

/// A run that was killed may have left some of these nodes in the middle of a reboot.
async fn await_reboots(
    fleet: &mut Fleet,
    mut world: World,
    names: &[String],
    output: &Output,
) -> Outcome<World> {
    let (started, mut awaited) = (Instant::now(), Vec::new());
    loop {
        if names.iter().any(|name| world.seen(name).is_none()) {
            world = fleet.with_api(world).await;
        }
        let is_in_turn = |name: &String| {
            let view = world.api.as_ref().ok().and_then(|api| api.nodes.get(name));
            awaited.contains(name) || view.is_some_and(|it| it.cordon == Some(Cordon::Change))
        };
        let is_away =
            |name: &&String| world.seen(name).map_or_else(|| is_in_turn(name), |it| it.going_down);
        let away = Vec::from_iter(names.iter().filter(is_away).cloned());
        if away.is_empty() || started.elapsed() > RETURN {
            return Ok(world);
        } else if away != awaited {
            output.note(&format!(
                "Waiting for {} to come back from the reboot of an earlier run.",
                list(&away)
            ));
        }
        awaited = away;
        world = connect::again(fleet).await?;
    }
}
