//! `start`: power, then a wait for the hosts and their certificates, then the rounds, which change no setting.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use ironkeel_boot::power::Switch;
use ironkeel_core::base::text::list;
use ironkeel_core::finding::{Finding, Id, Severity};
use ironkeel_core::observed::{Observation, World};
use ironkeel_core::plan::{Intent, Options, Survey};

use crate::cli::Consent;
use crate::engine::provision::with_switch;
use crate::engine::{connect, converge};
use crate::failure::{Failure, Outcome};
use crate::output::Output;
use crate::project::Project;
use crate::remote::fleet::Fleet;

/// Several of the node service's tries.
const RENEWAL: Duration = Duration::from_secs(180);

pub async fn run(project: &Project, output: &Output, seconds: i64) -> Outcome {
    // Without the lock so far, since nothing is renewed while a command holds it.
    let mut fleet = Fleet::connect(project).await;
    let world = fleet.observe_hosts().await;
    let away = |world: &World| {
        let expected =
            project.cluster.nodes.iter().filter(|it| !it.maintenance).map(|it| it.name.clone());
        Vec::from_iter(expected.filter(|name| world.seen(name).is_none_or(|it| it.going_down)))
    };
    switch_on(project, output, &away(&world)).await;
    let patience = Duration::from_secs(seconds.cast_unsigned());
    let world = wait(&mut fleet, world, patience, output, "to answer", away).await?;
    let world =
        wait(&mut fleet, world, RENEWAL, output, "to renew expired certificates", expired).await?;
    if let names @ [_, ..] = &expired(&world)[..] {
        let cause = world.all_seen().find_map(|(_, found)| found.renewal_error.clone());
        let finding = Finding::error(
            Id::CertificateExpired,
            format!("the certificates of {} have expired", list(names)),
        );
        return Err(Finding {
            cause,
            ..finding.fix("run `ironkeel certs renew`, and then this again")
        }
        .into());
    }

    fleet.lock("start").await.map_err(|it| Failure::from(it).unchanged())?;
    let world = fleet.meet_members().await;
    let silent =
        Vec::from_iter(away(&world).iter().filter_map(|name| world.hosts.get(name)?.clone().err()));
    let survey = Survey::new(Intent::of(&project.cluster), &world);
    if survey.settled().is_none() {
        return Err(if silent.is_empty() { vec![survey.not_installed()] } else { silent }.into());
    }
    let mut options = Options::new();
    (options.hold, options.starts_site) = (true, true);
    let outcome =
        converge::carry_out(project, output, fleet, world, options, Consent { yes: true }).await?;
    if silent.is_empty() {
        Ok(outcome)
    } else {
        Err(Failure::from(silent).closing("The other nodes are started."))
    }
}

/// One that cannot be switched may yet be by hand.
async fn switch_on(project: &Project, output: &Output, names: &[String]) {
    let (with_bmc, by_hand): (Vec<_>, Vec<_>) =
        names.iter().partition(|it| project.cluster.boot.bmcs.contains_key(*it));
    for (names, what) in [
        (&with_bmc, "Switching on"),
        (&by_hand, "These have no `bmc`. Switch them on, in any order:"),
    ] {
        if !names.is_empty() {
            output.note(&format!("{what} {}.", list(names)));
        }
    }
    let on =
        async |switch: &Switch| if switch.is_on().await? { Ok(()) } else { switch.set(true).await };
    let failures = join_all(with_bmc.iter().map(|name| with_switch(project, name, &on))).await;
    let warning = |it: Finding| Finding { severity: Severity::Warning, ..it };
    output.findings(&Vec::from_iter(failures.into_iter().filter_map(Result::err).map(warning)));
}

fn expired(world: &World) -> Vec<String> {
    let has_expired =
        |found: &Observation| found.certs.values().any(|it| it.info.not_after <= found.facts.now);
    world
        .all_seen()
        .filter(|(_, found)| has_expired(found))
        .map(|(name, _)| name.to_owned())
        .collect()
}

/// Until no node is `awaited`, or for `patience`.
async fn wait(
    fleet: &mut Fleet,
    mut world: World,
    patience: Duration,
    output: &Output,
    what: &str,
    awaited: impl Fn(&World) -> Vec<String>,
) -> Outcome<World> {
    let (started, mut said) = (Instant::now(), Vec::new());
    loop {
        let names = awaited(&world);
        if names.is_empty() || started.elapsed() > patience {
            return Ok(world);
        } else if names != said {
            let why = world
                .hosts
                .get(&names[0])
                .and_then(|it| it.as_ref().err())
                .filter(|it| it.id != Id::Unreachable);
            let why = why.map(|it| format!(" ({})", it.message)).unwrap_or_default();
            output.note(&format!("Waiting for {} {what}{why}.", list(&names)));
        }
        said = names;
        world = connect::again(fleet).await?;
    }
}
