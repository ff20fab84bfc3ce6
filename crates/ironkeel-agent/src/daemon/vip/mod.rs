//! Takes part in the election, and holds the floating address while it is this node's turn.

mod wire;

use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Result, ensure};
use ironkeel_core::services::balancer::Check;
use ironkeel_core::services::election::{Election, Fitness, Message};
use ironkeel_core::services::{NodeSettings, VipSettings};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::Service;
use super::datagrams::{FAREWELLS, new_run};
use crate::clients::api_probe::Probe;
use crate::os::back_off;
use crate::os::net::floating_address::{self, Held};
use crate::os::service_files::log_change;
use wire::Wire;

const CHECK_PAUSE: Duration = Duration::from_millis(400);
const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// For how long a node that failed to hold the address leaves it to the others.
const STAND_BACK: Duration = Duration::from_secs(5);

/// Returns when the service stops, once the address is given up and the peers are told.
pub async fn run(service: &Service) {
    let (node, mut stop) = (&service.settings, pin!(service.stopped()));
    let Some(settings) = &node.vip else { return };
    let mut member = tokio::select! {
        member = Member::join(node, settings, service) => member,
        () = &mut stop => return,
    };
    let (sender, mut api) = watch::channel(Check::NotReady("not checked yet".into()));
    let mut checks = pin!(check_api(node, settings, sender));
    loop {
        let message = tokio::select! {
            () = &mut stop => break,
            () = &mut checks => None,
            Ok(()) = api.changed() => None,
            () = sleep_until(member.started + member.election.deadline()) => None,
            message = member.wire.receive() => message,
        };
        let check = api.borrow().clone();
        member.step(&check, message).await;
    }
    member.leave().await;
}

/// Never returns. One long timeout bears a loaded machine better than several short ones.
async fn check_api(node: &NodeSettings, settings: &VipSettings, latest: watch::Sender<Check>) {
    let mut probe = Probe::new(settings.api);
    loop {
        let check = probe.check(Path::new(&node.ca_file)).await;
        latest.send_if_modified(|latest| std::mem::replace(latest, check) != *latest);
        sleep(CHECK_PAUSE).await;
    }
}

struct Member<'a> {
    node: &'a NodeSettings,
    settings: &'a VipSettings,
    service: &'a Service,
    wire: Wire,
    election: Election,
    started: Instant,
    held: Option<Held>,
    /// The last failure to add, refresh or remove the address.
    failure: Option<(Instant, String)>,
}

impl<'a> Member<'a> {
    async fn join(node: &'a NodeSettings, settings: &'a VipSettings, service: &'a Service) -> Self {
        let mut failures = 0;
        loop {
            match Self::try_join(node, settings, service).await {
                Ok(member) => return member,
                Err(error) => publish(service, settings, false, Some(format!("{error:#}"))),
            }
            sleep(back_off(failures, LONGEST_RETRY)).await;
            failures = failures.saturating_add(1);
        }
    }

    async fn try_join(
        node: &'a NodeSettings,
        settings: &'a VipSettings,
        service: &'a Service,
    ) -> Result<Self> {
        ensure!(settings.address != node.address, "it is this node's own address");
        let wire = Wire::open(node.address, settings).await?;
        // A run that was killed may have left the address behind.
        floating_address::remove_all().await?;
        let election = Election::new(node.address, &settings.peers, new_run()?);
        let started = Instant::now();
        Ok(Self { node, settings, service, wire, election, started, held: None, failure: None })
    }

    async fn step(&mut self, api: &Check, message: Option<Message>) {
        self.failure.take_if(|(at, _)| at.elapsed() > STAND_BACK);
        let obstacle = match (&self.failure, api) {
            (Some((_, failure)), _) => Some(failure.clone()),
            (None, api) => api.error().map(|why| format!("the local API server: {why}")),
        };
        let fitness = match obstacle {
            Some(_) => Fitness::Unfit,
            None if Path::new(&self.settings.yield_file).exists() => Fitness::Reluctant,
            None => Fitness::Fit,
        };
        self.act(self.started.elapsed(), fitness, message).await;
        publish(self.service, self.settings, self.held.is_some(), obstacle);
        let rival = self.wire.rival();
        self.service.report(|status| {
            let last = std::mem::replace(&mut status.vip_rival, rival);
            if let Some(peer) = rival.filter(|_| last != rival) {
                tracing::info!("VIP: {peer} uses another key or another address");
            }
        });
    }

    async fn leave(mut self) {
        let mut now = self.started.elapsed();
        for _ in 0..FAREWELLS {
            self.act(now, Fitness::Unfit, None).await;
            now = self.election.deadline();
        }
        publish(self.service, self.settings, false, self.failure.map(|(_, failure)| failure));
    }

    async fn act(&mut self, now: Duration, fitness: Fitness, message: Option<Message>) {
        let output = self.election.step(now, fitness, message);
        if let Err(error) = self.place_address(output.announce).await {
            self.failure = Some((Instant::now(), format!("{error:#}")));
        }
        for message in &output.send {
            self.wire.send(message);
        }
    }

    async fn place_address(&mut self, announce: bool) -> Result<()> {
        match (self.election.holds(), &mut self.held) {
            (true, Some(held)) => held.keep(announce).await,
            (true, held @ None) => {
                let new = Held::prepare(self.settings.address, self.node.address).await?;
                held.insert(new).keep(true).await
            }
            (false, held) => match held.take() {
                Some(_) => floating_address::remove_all().await,
                None => Ok(()),
            },
        }
    }
}

fn publish(service: &Service, settings: &VipSettings, holds: bool, error: Option<String>) {
    service.report(|status| {
        log_change("VIP", &mut status.vip_error, error);
        if std::mem::replace(&mut status.holds_vip, holds) != holds {
            let verb = if holds { "took" } else { "gave up" };
            tracing::info!("VIP: {verb} {}", settings.address);
        }
    });
}
