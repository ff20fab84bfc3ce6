//! One machine's way from blank to answering from its disk, and the watch on each stage.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ironkeel_core::base::text::span;
use ironkeel_core::finding::{Finding, Id};
use ironkeel_core::model::Node;
use ironkeel_core::model::boot::{Machine, Os, Profile};
use ironkeel_core::plan::install::Task;
use ironkeel_core::plan::install::stage::BootStage;
use ironkeel_core::state::boot::InstallPhase;

use super::serving::BootMonitor;
use super::{Assets, hardware, state_error, store, update, with_switch};
use crate::output::{Output, Progress};
use crate::project::Project;
use crate::remote::fleet::Fleet;
use crate::remote::ssh::{self, Link};

pub const POLL: Duration = Duration::from_secs(1);

pub struct Job<'a> {
    pub project: &'a Project,
    pub fleet: &'a Fleet,
    pub assets: &'a Assets,
    pub eyes: &'a BootMonitor,
    pub progress: &'a Progress,
    pub node: &'a Node,
    pub machine: &'a Machine,
    pub profile: &'a Profile,
    /// The last that it has reached.
    pub stage: Cell<BootStage>,
    /// Its live system has said that it is on.
    pub secure_boot: Cell<bool>,
    pub output: &'a Output,
}

/// The furthest stage so far. A machine that goes round in a loop is not making progress.
pub struct Clock {
    pub stage: BootStage,
    since: Instant,
    warned: bool,
}

/// Whether a failed login may just be a system that is still starting.
pub fn may_heal(finding: &Finding) -> bool {
    [
        Id::Unreachable,
        Id::SshDenied,
        Id::SshHostKey,
        Id::SshOverloaded,
        Id::SudoDenied,
        Id::SudoPassword,
    ]
    .contains(&finding.id)
}

impl Job<'_> {
    /// Gives up after `boot.timeout`, whatever it is waiting for then.
    pub async fn run(&self, task: Task, link: Option<Arc<Link>>) -> Result<(), Finding> {
        let seconds = self.project.cluster.boot.timeout_seconds;
        let limit = Duration::from_secs(seconds.cast_unsigned());
        tokio::time::timeout(limit, self.carry_out(task, link)).await.unwrap_or_else(|_| {
            let cause = format!("its install has taken {}, which is `boot.timeout`", span(seconds));
            let fix = "look at its console, or raise `boot.timeout`; then run `apply` again";
            Err(self.stalled(self.stage.get(), cause, fix))
        })
    }

    async fn carry_out(&self, task: Task, link: Option<Arc<Link>>) -> Result<(), Finding> {
        let name = &self.node.name;
        let live = match task {
            Task::Boot if self.is_hosted() => Some(self.start_rescue().await?),
            Task::Boot => self.boot(link).await?,
            Task::Write => link,
            Task::Await => {
                if self.project.cluster.boot.bmcs.contains_key(name) && !self.is_hosted() {
                    with_switch(self.project, name, async |switch| switch.set(true).await).await?;
                }
                // A run may have ended between the write and the reboot.
                self.try_live(None).await?.ok()
            }
        };
        if let Some(link) = live {
            self.install(&link).await?;
        }
        self.await_login().await?;
        update(self.project, |state| state.advance(name, InstallPhase::Done, None))
    }

    pub fn reach(&self, stage: BootStage, detail: &str) -> Clock {
        self.stage.set(stage);
        self.progress.stage(&self.node.name, stage, detail, true);
        Clock { stage, since: Instant::now(), warned: false }
    }

    /// Shows the likely cause once the next stage is late, and fails with it at the deadline.
    pub fn check(
        &self,
        clock: &mut Clock,
        (cause, fix): (String, &str),
        more: &str,
    ) -> Result<(), Finding> {
        let (name, seconds, (late, limit)) =
            (&self.node.name, clock.since.elapsed().as_secs(), clock.stage.patience());
        if seconds >= late && !std::mem::replace(&mut clock.warned, true) {
            self.progress.stage(name, clock.stage, &format!("{cause}; {fix}"), true);
        }
        if seconds < limit {
            Ok(())
        } else {
            Err(self.stalled(clock.stage, format!("{cause}\n{more}"), fix))
        }
    }

    pub fn stalled(&self, stage: BootStage, cause: String, fix: &str) -> Finding {
        let name = &self.node.name;
        Finding::error(
            Id::BootStalled,
            format!("{name} has stopped at the stage \"{}\"", stage.describe()),
        )
        .on(name)
        .cause(cause)
        .fix(fix)
    }

    pub async fn repin(&self, key: Option<&str>) -> Result<(), Finding> {
        ssh::repin(self.project, &self.node.ssh, key).await.map_err(|error| {
            let name = &self.node.name;
            Finding::error(Id::SshHostKey, format!("cannot note the new host key of {name}"))
                .on(name)
                .cause(format!("{error:#}"))
        })
    }

    async fn await_login(&self) -> Result<(), Finding> {
        let (name, is_custom) = (&self.node.name, self.profile.os == Os::Custom);
        let state = store(self.project).read().map_err(state_error)?;
        let key = state.machines.get(name).and_then(|entry| entry.host_key.as_deref());
        self.repin(key).await?;
        let is_signed =
            !self.secure_boot.get() || [Os::Debian, Os::Fcos].contains(&self.profile.os);
        let mut clock =
            self.reach(if is_custom { BootStage::Installing } else { BootStage::Rebooting }, "");
        loop {
            tokio::time::sleep(2 * POLL).await;
            let found = async {
                hardware(name, &*self.fleet.dialer.dial(name, &self.node.ssh).await?).await
            };
            let (last, is_stale) = match found.await {
                Ok(found) if !found.live => break,
                Ok(_) => ("a live system answers".to_owned(), true),
                Err(finding) if may_heal(&finding) => {
                    (finding.cause.unwrap_or(finding.message), finding.id == Id::SshHostKey)
                }
                Err(finding) => return Err(finding),
            };
            // The user's installer makes the key, and may first answer with one of its own.
            if is_stale && key.is_none() {
                self.repin(None).await?;
            }
            let likely = clock.stage.stall(self.project.cluster.boot.dhcp, is_signed, None);
            self.check(&mut clock, likely, &last)?;
        }
        self.reach(BootStage::Ssh, "");
        Ok(())
    }
}
