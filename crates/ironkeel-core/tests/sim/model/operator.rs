//! One run of `apply`, `node replace` or `node reboot`: the executable's round loop, on the model's clock.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ironkeel_core::finding::{Finding, Id, Severity};
use ironkeel_core::model::unit::Unit;
use ironkeel_core::plan::step::{Action, Step};
use ironkeel_core::plan::{self, Intent, Options, Plan};
use ironkeel_core::run::approval::Approval;
use ironkeel_core::run::deadlines::{self, Deadlines};

use super::Sim;
use super::faults::Fault;
use super::observe::Fleet;
use super::perform::{CUT_SHORT, Fuse};

const STALL_SECONDS: u64 = 10;
const REPEATS: u32 = 6;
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

type Key = (Option<String>, String);

fn key(step: &Step) -> Key {
    (step.node.clone(), step.summary.clone())
}

struct Run<'a> {
    sim: &'a mut Sim,
    fleet: Fleet,
    options: Options,
    patience: Deadlines,
    retrying: BTreeMap<Key, &'static str>,
    repeats: BTreeMap<Key, u32>,
    notices: Vec<Finding>,
    last_activity: u64,
    /// Rounds in a row in which nothing was done. The clock leaps over them, to save time.
    idle: u32,
    disrupted: bool,
    stopping: bool,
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
        let run = Run {
            fleet: Fleet::connect(self),
            last_activity: self.now,
            sim: self,
            options,
            patience: Deadlines::default(),
            retrying: BTreeMap::new(),
            repeats: BTreeMap::new(),
            notices: Vec::new(),
            idle: 0,
            disrupted: false,
            stopping: false,
            pending: Vec::new(),
            killed: false,
        };
        let outcome = run.rounds(faults);
        self.say(|| format!("END {outcome:?}"));
        outcome
    }
}

impl Run<'_> {
    fn rounds(mut self, faults: &[(u32, Fault)]) -> Outcome {
        let (mut reasons, mut approval, mut is_whole) = (Vec::new(), Approval::default(), false);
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
            let mut plan = self.sim.plan_with(&mut self.fleet, &self.options);
            if number == 0 && !plan.refusals.is_empty() {
                return Outcome::Refused(plan.refusals);
            }
            if number == 0 {
                approval.add(&plan);
                is_whole = faults.is_empty() && plan.partial.is_empty() && !plan.steps.is_empty();
            } else if let Some(step) = approval.lacks(&plan).filter(|_| is_whole && !self.stopping)
            {
                let how = format!("a whole plan grew `{}` on {}", step.summary, step.on);
                self.sim.violate("foresight", how);
            }
            let round = if !self.stopping && self.strikes(Fault::Interrupt, "interrupt") {
                self.disrupted = true;
                Err(vec![Finding::error(Id::Interrupted, "interrupted")])
            } else {
                self.round(&mut plan)
            };
            match round {
                _ if self.killed || self.sim.has_violation() => return Outcome::Killed,
                Ok(false) => {}
                Ok(true) if self.stopping => return Outcome::Stopped(reasons),
                Ok(true) => return Outcome::Done([self.notices, plan.findings].concat()),
                Err(more) if self.stopping || !self.disrupted => {
                    return Outcome::Stopped([reasons, more].concat());
                }
                Err(first) => {
                    self.sim.count("wind down");
                    self.sim.say(|| format!("winding down: {first:?}"));
                    self.options.wind_down();
                    (reasons, self.stopping, self.idle) = (first, true, 0);
                    (self.patience, self.last_activity) = (Deadlines::default(), self.sim.now);
                }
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

    /// Says whether it was the last.
    fn round(&mut self, plan: &mut Plan) -> Result<bool, Vec<Finding>> {
        fail_on(plan.refusals.clone())?;
        for notice in &plan.notices {
            if self.notices.iter().all(|it| (&it.id, &it.node) != (&notice.id, &notice.node)) {
                self.notices.push(notice.clone());
            }
        }
        let owed: BTreeSet<Key> = plan.steps.iter().map(key).collect();
        self.retrying.retain(|key, _| owed.contains(key));
        self.repeats.retain(|key, _| owed.contains(key));
        for step in plan.steps.iter().filter(|_| !self.retrying.is_empty()) {
            let error = self.retrying.get(&key(step));
            plan.waits.extend(error.and_then(|error| deadlines::retry(step, error)));
        }
        let mut failures = Vec::new();
        for (wait, finding) in
            self.patience.exhausted(&plan.waits, Duration::from_secs(self.sim.now))
        {
            self.undo(wait.node.as_deref().unwrap_or_default(), wait.undo.as_ref());
            failures.push(finding);
        }
        if !failures.is_empty() {
            self.sim.advance(1);
            return Err(failures);
        }

        let mut ready: Vec<&Step> = plan.ready().collect();
        if let Some(step) = ready.iter().find(|it| self.repeats.get(&key(it)) >= Some(&REPEATS)) {
            self.sim.violate(
                "no-effect",
                format!("`{}` on {} is owed for ever", step.summary, step.on),
            );
        }
        if self.stopping && plan.is_safe_point() && self.options.reboot.is_empty() {
            return Ok(true);
        } else if !ready.is_empty() || !plan.waits.is_empty() {
            self.last_activity = self.sim.now;
        } else if plan.steps.is_empty() {
            return Ok(true);
        } else if self.sim.now - self.last_activity > STALL_SECONDS {
            let held = |it: &Step| {
                format!(
                    "{} on {} until {}",
                    it.summary,
                    it.on,
                    it.after.as_deref().unwrap_or_default()
                )
            };
            return Err(plan
                .steps
                .iter()
                .map(|it| Finding::error(Id::Blocked, held(it)))
                .collect());
        }
        if ready.is_empty() {
            let waits = plan.waits.iter().map(|wait| (&wait.node, &wait.subject));
            self.sim.say(|| format!("waiting for {:?}", Vec::from_iter(waits)));
        }
        // They run at once, so any order can happen.
        self.sim.rng.shuffle(&mut ready);
        self.perform(&ready).map(|()| false)
    }

    fn perform(&mut self, ready: &[&Step]) -> Result<(), Vec<Finding>> {
        self.killed = self.strikes(Fault::Kill, "kill");
        let mut redial = Vec::from_iter(
            self.options.reboot.keys().filter(|it| !self.fleet.is_open(it)).cloned(),
        );
        let mut failures = Vec::new();
        self.idle += 1;
        for step in ready {
            self.disrupted |=
                ["restart", "cordon", "uncordon", "drain", "reboot"].contains(&step.kind);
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
            match (result, &step.action) {
                _ if self.killed => {}
                (Ok(()), action) => {
                    self.idle = 0;
                    self.options.note(step);
                    self.retrying.remove(&key(step));
                    *self.repeats.entry(key(step)).or_default() += 1;
                    redial.extend((*action == Action::Reset).then(|| step.on.clone()));
                }
                (Err(error), action) if action.retry_seconds().is_some() => {
                    self.retrying.insert(key(step), error);
                }
                (Err(error), action) => {
                    if let Action::Restart { unit, .. } = action
                        && *unit != Unit::Etcd
                    {
                        self.undo(&step.on, Some(&Action::RollBack(*unit)));
                    }
                    let message = format!("cannot {} on {}", step.summary, step.on);
                    failures.push(Finding::error(Id::StepFailed, message).cause(error));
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
        fail_on(failures)
    }

    fn undo(&mut self, node: &str, undo: Option<&Action>) {
        let Some(action) = undo.filter(|_| self.fleet.is_open(node)) else { return };
        self.disrupted = true;
        self.killed |= self.strikes(Fault::Kill, "kill");
        let fuse = if self.killed { Fuse(self.sim.rng.below(6)) } else { Fuse::ENDLESS };
        // The run stops whether or not this works.
        let _ = self.sim.perform(node, action, fuse);
    }
}

fn fail_on(findings: Vec<Finding>) -> Result<(), Vec<Finding>> {
    if findings.is_empty() { Ok(()) } else { Err(findings) }
}
