//! The engine against a fake agent: what it asks, in which order, and what it then tells the user.

use ironkeel_core::finding::{Finding, Id};
use ironkeel_core::model::artifact::Artifact;
use ironkeel_core::model::unit::Unit;
use ironkeel_core::observed::Observation;
use ironkeel_core::plan::step::{Action, Step};
use ironkeel_core::plan::{Awaited, Blocker, LogSource, Options, Plan, Wait};
use ironkeel_wire::protocol::{LockOwner, Request};

use super::{Rounds, steps};
use crate::cli::Format;
use crate::output::{Output, Progress};
use crate::remote::fake::{self, Answer};
use crate::remote::fleet::Fleet;

const RESTART: Action = Action::Restart { unit: Unit::Kubelet, files: Vec::new() };

fn plan_of(actions: impl IntoIterator<Item = (Action, Option<Blocker>)>) -> Plan {
    let step =
        |(action, after)| Step { after, ..Step::new(Some("cp1"), "cp1", action, "a test".into()) };
    let mut plan = Plan::default();
    plan.steps.extend(actions.into_iter().map(step));
    plan
}

/// Runs the rounds from `plan` on, and gives the first reason for which they failed.
async fn failure(fleet: &mut Fleet, plan: Plan) -> Finding {
    let (project, world) = (fleet.project.clone(), fleet.observe_hosts().await);
    let mut progress = Progress::new(&Output::new(Format::Text), fleet.names());
    let ended = Rounds::new(fleet, &mut progress, Options::new())
        .run(&project.cluster, &[], world, plan)
        .await;
    ended.err().expect("a failure").findings.remove(0)
}

/// An agent on a blank host, which answers steps and rollbacks as it is told.
fn agent(
    step: fn() -> Answer,
    rollback: Option<&'static [&str]>,
) -> impl FnMut(&Request) -> Answer {
    move |request| match request {
        Request::Observe(_) => Answer::ok(Observation::default()),
        Request::Perform(_) => step(),
        Request::Log(_) => Answer::ok((["unknown flag"], [(); 0])),
        Request::RollBack(_) => Answer::ok(rollback),
        other => panic!("it was asked for {}", other.name()),
    }
}

fn refuse() -> Answer {
    Answer::Reply(Err("it exited".to_owned()))
}

#[tokio::test(start_paused = true)]
async fn a_failed_restart_is_rolled_back_and_the_user_is_told_how_far() {
    for (rollback, ending, log_lines) in [
        (Some(&[][..]), "; it was rolled back there", 1),
        (Some(&["kubelet.crt"][..]), "with its old settings, but keeps the new kubelet.crt", 1),
        (None, "; it was not restarted", 0),
    ] {
        let (mut fleet, received) = fake::fleet(agent(refuse, rollback));
        let plan = plan_of([(RESTART, None), (Action::Reboot, Some(Blocker::OtherStepsDone))]);
        let finding = failure(&mut fleet, plan).await;
        assert!(finding.message.ends_with(ending), "{finding}");
        assert_eq!((finding.cause.as_deref(), finding.log.len()), (Some("it exited"), log_lines));
        // The log is read before the rollback writes over its end. The blocked step is never sent.
        assert_eq!(
            received.lock().unwrap()[..5],
            ["Observe", "restart", "Log", "RollBack", "Observe"]
        );
        assert!(!received.lock().unwrap().contains(&"reboot"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_runs_out_gets_its_log_and_its_rollback() {
    let (mut fleet, _) = fake::fleet(agent(refuse, Some(&[])));
    let (unit, mut plan) = (Unit::Kubelet, Plan::default());
    let wait = Wait::new(Some("cp1"), Awaited::Unit(unit), "not ready", 0);
    plan.waits.push(Wait {
        log_source: Some(LogSource::Unit(unit)),
        roll_back: Some(unit),
        ..wait
    });
    let finding = failure(&mut fleet, plan).await;
    assert_eq!(
        finding.message,
        "gave up waiting for kubelet on cp1 after 0 s; it was rolled back there"
    );
    assert_eq!(finding.log, ["unknown flag"]);
}

#[tokio::test(start_paused = true)]
async fn an_agent_that_hangs_or_goes_away_fails_its_step_and_is_asked_nothing_more() {
    let hang: fn() -> Answer = || Answer::Hang;
    let faults = [
        (hang, "gave up on cp1: its agent gave no answer in 900 s"),
        (|| Answer::Disconnect, "lost the connection to cp1: it was closed"),
    ];
    for (fault, cause) in faults {
        let (mut fleet, received) = fake::fleet(agent(fault, None));
        let finding = failure(&mut fleet, plan_of([(RESTART, None)])).await;
        assert_eq!((finding.id, finding.cause.as_deref()), (Id::StepFailed, Some(cause)));
        assert!(finding.message.contains("rolling it back failed too"), "{finding}");
        assert_eq!(*received.lock().unwrap(), ["Observe", "restart"]);
        assert!(!fleet.is_connected("cp1"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_delivery_to_a_node_that_has_gone_does_not_blame_the_mirror() {
    let (mut fleet, _) = fake::fleet(agent(|| Answer::Disconnect, None));
    let archive = Artifact::Images { path: "app.tar".to_owned(), digest: "0".repeat(64) };
    let step = &plan_of([(Action::Deliver(archive), None)]).steps[0];
    let fix = async |fleet: &Fleet| {
        steps::explain(fleet, step, &anyhow::anyhow!("cut short")).await.fix.unwrap()
    };
    assert!(fix(&fleet).await.contains("`artifacts.mirror`"));
    failure(&mut fleet, plan_of([(RESTART, None)])).await;
    assert!(fix(&fleet).await.starts_with("bring cp1 back"));
}

#[tokio::test(start_paused = true)]
async fn a_lock_that_is_held_names_its_run_and_a_silent_process() {
    for (silent_process, fix) in [(None, "wait for it"), (Some(7), "`kill -9 7` on cp1")] {
        let owner = move || LockOwner { run: "`apply` by ops".to_owned(), silent_process };
        let (mut fleet, _) = fake::fleet(move |_| Answer::ok(owner()));
        let finding = fleet.lock("apply").await.unwrap_err();
        assert!(finding.id == Id::Locked && finding.cause.unwrap().contains("`apply` by ops"));
        assert!(finding.fix.unwrap().contains(fix));
    }
}
