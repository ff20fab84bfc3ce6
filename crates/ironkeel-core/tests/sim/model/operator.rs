//! One run of `apply`, `node replace`, `node reboot` or `certs rotate`: drives the real round loop on the model's clock.

use std::time::Duration;

use ironkeel_core::finding::{Finding, Id, Severity};
use ironkeel_core::model::unit::Unit;
use ironkeel_core::plan::step::{Action, Step};
use ironkeel_core::plan::{self, Intent, Options, Plan};
use ironkeel_core::run::approval::Approval;
use ironkeel_core::run::rounds::{Ending, Next, Round, Run, StepEnd};

use super::Sim;
use super::faults::Fault;
use super::observe::Fleet;
use super::perform::{CUT_SHORT, Fuse};

/// Far more than any run needs.
const ROUNDS: u32 = 1500;

#[derive(Debug, PartialEq)]
pub enum Outcome {
    /// With its notices and findings.
    Done(Vec<Finding>),
    /// Before anything was touched.
    Refused(Vec<Finding>),
    Stopped(Vec<Finding>),
    Killed,
}

impl Outcome {
    pub fn is_success(&self) -> bool {
        matches!(self, Self::Done(all) if all.iter().all(|it| it.severity == Severity::Warning))
    }

    pub fn findings(&self) -> &[Finding] {
        match self {
            Self::Done(all) | Self::Refused(all) | Self::Stopped(all) => all,
            Self::Killed => &[],
        }
    }
}

struct Operator<'a> {
    sim: &'a mut Sim,
    fleet: Fleet,
    run: Run,
    /// Rounds in a row in which nothing was done. The clock leaps over them, to save time.
    idle: u32,
    /// Faults of the operator that wait for their chance.
    pending: Vec<Fault>,
    killed: bool,
}

impl Sim {
    /// What `ironkeel plan` would say. Nothing is remembered for it, so it also checks the rounds' memory.
    pub fn plan(&mut self, options: &Options) -> Plan {
        let mut fleet = Fleet::connect(self);
        fleet.detail = true;
        fleet.observe(self);
        plan::plan(Intent { options, ..Intent::of(&self.cluster) }, &fleet.world)
    }

    fn plan_with(&mut self, fleet: &mut Fleet, options: &Options) -> Plan {
        loop {
            fleet.observe(self);
            let intent = Intent { options, ..Intent::of(&self.cluster) };
            let plan = plan::replan(intent, &fleet.world, &mut self.memory);
            if !plan.wants_detail || std::mem::replace(&mut fleet.detail, true) {
                return plan;
            }
        }
    }

    /// Each fault strikes before the round of its number.
    pub fn run(&mut self, options: Options, faults: &[(u32, Fault)]) -> Outcome {
        self.say(|| format!("RUN {options:?}"));
        self.begin_run(&options);
        let operator = Operator {
            fleet: Fleet::connect(self),
            run: Run::new(options, Duration::from_secs(self.now)),
            sim: self,
            idle: 0,
            pending: Vec::new(),
            killed: false,
        };
        let outcome = operator.rounds(faults);
        self.say(|| format!("END {outcome:?}"));
        outcome
    }
}

impl Operator<'_> {
    fn now(&self) -> Duration {
        Duration::from_secs(self.sim.now)
    }

    fn rounds(mut self, faults: &[(u32, Fault)]) -> Outcome {
        let (mut approval, mut is_whole) = (Approval::default(), false);
        for number in 0..ROUNDS {
            for (_, fault) in faults.iter().filter(|(round, _)| *round == number) {
                match fault {
                    Fault::Kill | Fault::Interrupt | Fault::LostReply => self.pending.push(*fault),
                    Fault::Wipe(name) => {
                        self.sim.suffer(*fault);
                        self.fleet.links.entry(name).and_modify(|open| *open = false);
                    }
                    _ => self.sim.suffer(*fault),
                }
                self.sim.advance(0);
            }
            self.sim.count("round");
            self.fleet.recalls = number > 0 && self.run.may_recall_objects(self.now());
            let mut plan = self.sim.plan_with(&mut self.fleet, self.run.options());
            if number == 0 && !plan.refusals.is_empty() {
                return Outcome::Refused(plan.refusals);
            }
            if number == 0 {
                approval.add(&plan);
                is_whole = faults.is_empty() && plan.partial.is_empty() && !plan.steps.is_empty();
            } else if let Some(step) =
                approval.lacks(&plan).filter(|_| is_whole && !self.run.is_winding_down())
            {
                let how = format!("a whole plan grew `{}` on {}", step.summary, step.on);
                self.sim.violate("foresight", how);
            }
            let round =
                if !self.run.is_winding_down() && self.strikes(Fault::Interrupt, "interrupt") {
                    self.run.interrupt()
                } else {
                    self.round(&mut plan)
                };
            if self.killed || self.sim.has_violation() {
                return Outcome::Killed;
            }
            match self.run.end_round(round, &plan, self.now()) {
                Next::Round => {}
                Next::WindDown { reason } => {
                    self.sim.count("wind down");
                    self.sim.say(|| format!("winding down: {reason}"));
                    self.idle = 0;
                }
                Next::End(Ending::Done, findings) => return Outcome::Done(findings),
                Next::End(_, findings) => return Outcome::Stopped(findings),
            }
        }
        self.sim.violate("endless", "a run does not end".to_owned());
        Outcome::Killed
    }

    fn strikes(&mut self, fault: Fault, kind: &'static str) -> bool {
        let Some(index) = self.pending.iter().position(|it| *it == fault) else { return false };
        self.pending.remove(index);
        self.sim.count(kind);
        self.sim.say(|| format!("FAULT {fault:?}"));
        true
    }

    fn round(&mut self, plan: &mut Plan) -> Round {
        let mut findings = Vec::new();
        for failure in self.run.review(plan, self.now()) {
            failure.roll_back.iter().for_each(|(node, unit)| self.roll_back(node, *unit));
            findings.push(failure.finding);
        }
        if !findings.is_empty() {
            if plan.refusals.is_empty() {
                self.sim.advance(1);
            }
            return Round::Failed(findings);
        }
        let mut ready = match self.run.start(plan, self.now()) {
            Ok(ready) => ready,
            Err(Round::Failed(findings)) if findings[0].id == Id::NoEffect => {
                self.sim.violate("no-effect", findings[0].message.clone());
                return Round::Failed(findings);
            }
            Err(round) => return round,
        };
        if ready.is_empty() {
            let waits = plan.waits.iter().map(|wait| (&wait.node, &wait.subject));
            self.sim.say(|| format!("waiting for {:?}", Vec::from_iter(waits)));
        }
        // They run at once, so any order can happen.
        self.sim.rng.shuffle(&mut ready);
        let mut away = self.run.awaited_nodes(plan, &self.sim.cluster);
        away.retain(|name| !self.fleet.is_open(name));
        self.perform(&ready, away)
    }

    fn perform(&mut self, ready: &[&Step], mut redial: Vec<String>) -> Round {
        self.killed = self.strikes(Fault::Kill, "kill");
        let mut failures = Vec::new();
        self.idle += 1;
        for step in ready {
            let source = match &step.action {
                Action::CopyKeys { from: source } | Action::Issue { signer: source, .. } => source,
                _ => &step.on,
            };
            let fuse = if self.killed { Fuse(self.sim.rng.below(6)) } else { Fuse::ENDLESS };
            let mut result = Err(CUT_SHORT);
            if self.fleet.is_open(&step.on) && self.fleet.is_open(source) {
                result = self.sim.perform(&step.on, &step.action, fuse);
            }
            if result.is_ok() && self.strikes(Fault::LostReply, "lost reply") {
                result = Err("timed out");
            }
            if self.killed {
                continue;
            }
            self.idle *= u32::from(result.is_err());
            match self.run.step_ended(step, result.map_err(str::to_owned)) {
                StepEnd::Done | StepEnd::Retried => {}
                StepEnd::DoneAndDisconnected => redial.push(step.on.clone()),
                StepEnd::Failed { roll_back } => {
                    roll_back.into_iter().for_each(|unit| self.roll_back(&step.on, unit));
                    let message = format!("cannot {} on {}", step.summary, step.on);
                    let cause = result.err().unwrap_or_default();
                    failures.push(Finding::error(Id::StepFailed, message).cause(cause));
                }
            }
        }
        // A deadline must not pass in one leap, before what would meet it has had a few rounds.
        self.sim.advance([2, 3, 4, 5, 10, 20, 40, 80, 160][self.idle.min(8) as usize]);
        for name in redial {
            self.fleet.links.remove(name.as_str());
            if self.sim.cluster.node(&name).is_some() {
                self.fleet.dial(self.sim, &name);
            }
        }
        if failures.is_empty() { Round::Unfinished } else { Round::Failed(failures) }
    }

    fn roll_back(&mut self, node: &str, unit: Unit) {
        if !self.fleet.is_open(node) {
            return;
        }
        self.killed |= self.strikes(Fault::Kill, "kill");
        let fuse = if self.killed { Fuse(self.sim.rng.below(6)) } else { Fuse::ENDLESS };
        // The run stops whether or not this works.
        let _ = self.sim.perform(node, &Action::RollBack(unit), fuse);
    }
}
