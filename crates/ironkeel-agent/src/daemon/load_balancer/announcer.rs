//! Takes part in an election for each LoadBalancer address that this node is a candidate for, and
//! answers for those that it wins.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result};
use ironkeel_core::model::layout::{self, port};
use ironkeel_core::services::election::{Election, Fitness, Message};
use tokio::net::UdpSocket;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::candidacies::{self, Candidacies};
use crate::clients::kubernetes::Api;
use crate::daemon::Service;
use crate::daemon::datagrams::{FAREWELLS, Key, LONGEST_DATAGRAM, new_run};
use crate::os::net::responder::Responder;
use crate::os::service_files::log_change;

const RETRY: Duration = Duration::from_secs(2);
/// How soon it notices that its interface has been replaced.
const CHECK_LINK: Duration = Duration::from_secs(1);

/// Returns when the service stops, once the other candidates are told.
pub async fn run(service: &Service) {
    let node = &service.settings;
    let Some(access) = &node.load_balancer else { return };
    let api = Api::with_access(&node.ca_file, access);
    let current = watch::Sender::new((candidacies::remembered(), None));
    let announce = async {
        while let Err(error) = announce(service, current.subscribe()).await {
            publish(service, Vec::new(), Some(format!("{error:#}")));
            tokio::select! {
                () = sleep(RETRY) => {}
                () = service.stopped() => return,
            }
        }
        publish(service, Vec::new(), None);
    };
    tokio::select! {
        () = candidacies::follow(&api, node.address, &current) => {}
        () = announce => {}
    }
}

fn publish(service: &Service, held: Vec<IpAddr>, error: Option<String>) {
    service.report(|status| {
        log_change("load balancers", &mut status.announcer_error, error);
        for (verb, these, those) in
            [("took", &held, &status.announced), ("gave up", &status.announced, &held)]
        {
            for address in these.iter().filter(|it| !those.contains(it)) {
                tracing::info!("load balancers: {verb} {address}");
            }
        }
        status.announced = held;
    });
}

async fn announce(
    service: &Service,
    mut current: watch::Receiver<(Candidacies, Option<String>)>,
) -> Result<()> {
    let mut elections = Elections::open(service.settings.address).await?;
    let (mut stop, mut checks) = (pin!(service.stopped()), tokio::time::interval(CHECK_LINK));
    let (mut datagram, mut published) = ([0; LONGEST_DATAGRAM], None);
    current.mark_changed();
    let outcome = loop {
        let next = elections.seats.values().map(Seat::deadline).min();
        let mut message = None;
        tokio::select! {
            () = &mut stop => break Ok(()),
            Ok(()) = current.changed() => elections.follow(&current.borrow().0)?,
            () = sleep_until(next.unwrap_or(Instant::now())), if next.is_some() => {}
            Ok(length) = elections.socket.recv(&mut datagram) => {
                message = elections.key.open(&datagram[..length]);
            }
            () = elections.responder.answer() => {}
            _ = checks.tick() => if let Err(error) = elections.responder.check_link().await {
                break Err(error);
            },
        }
        if let Err(error) = elections.step(message) {
            break Err(error);
        }
        let now = (elections.responder.addresses(), current.borrow().1.clone());
        if published.as_ref() != Some(&now) {
            publish(service, now.0.clone(), now.1.clone());
            published = Some(now);
        }
    };
    elections.follow(&Candidacies::new()).and(outcome)
}

/// This node's place in the election of one address.
struct Seat {
    election: Election,
    started: Instant,
    fitness: Fitness,
    is_candidate: bool,
}

impl Seat {
    fn deadline(&self) -> Instant {
        self.started + self.election.deadline()
    }
}

struct Elections {
    own: IpAddr,
    socket: UdpSocket,
    key: Key,
    responder: Responder,
    seats: BTreeMap<IpAddr, Seat>,
}

impl Elections {
    async fn open(own: IpAddr) -> Result<Self> {
        let local = SocketAddr::new(own, port::LOAD_BALANCER_ELECTION);
        let socket = UdpSocket::bind(local)
            .await
            .with_context(|| format!("cannot listen on UDP {local}"))?;
        socket.writable().await?;
        let key = Key::read(layout::LOAD_BALANCER_KEY, "load balancers")?;
        Ok(Self {
            own,
            socket,
            key,
            responder: Responder::open(own).await?,
            seats: BTreeMap::new(),
        })
    }

    /// Never waits and never fails: to an election, a datagram that cannot be sent is a lost one.
    fn send(&self, address: IpAddr, messages: &[Message]) {
        for message in messages {
            let to = SocketAddr::new(message.to, port::LOAD_BALANCER_ELECTION);
            let _ = self.key.seal(&(address, message)).map(|it| self.socket.try_send_to(&it, to));
        }
    }

    /// Joins and leaves elections.
    fn follow(&mut self, candidacies: &Candidacies) -> Result<()> {
        let ended = self.seats.extract_if(.., |address, _| !candidacies.contains_key(address));
        for (address, mut seat) in Vec::from_iter(ended) {
            self.responder.release(address);
            let mut now = seat.started.elapsed();
            for _ in 0..FAREWELLS {
                self.send(address, &seat.election.step(now, Fitness::Unfit, None).send);
                now = seat.election.deadline();
            }
        }
        for (address, it) in candidacies {
            let (fitness, is_candidate) = (it.fitness, it.rank > 0);
            if is_candidate && !self.seats.contains_key(address) {
                let election = Election::new(self.own, &it.candidates, new_run()?);
                let seat = Seat { election, started: Instant::now(), fitness, is_candidate };
                self.seats.insert(*address, seat);
            }
            if let Some(seat) = self.seats.get_mut(address) {
                (seat.fitness, seat.is_candidate) = (fitness, is_candidate);
                seat.election.reseat(&it.candidates, it.rank);
            }
        }
        Ok(())
    }

    /// Moves on each election that is due, or that the message is for.
    fn step(&mut self, mut message: Option<(IpAddr, Message)>) -> Result<()> {
        let (now, mut outputs) = (Instant::now(), Vec::new());
        for (address, seat) in &mut self.seats {
            let message = message.take_if(|(about, _)| about == address).map(|(_, it)| it);
            if message.is_some() || seat.deadline() <= now {
                let stays = seat.is_candidate || seat.election.holds();
                let fitness = if stays { seat.fitness } else { Fitness::Unfit };
                let output = seat.election.step(now - seat.started, fitness, message);
                outputs.push((*address, seat.election.holds(), output, stays));
            }
        }
        for (address, holds, output, stays) in outputs {
            if holds {
                self.responder.keep(address, output.announce)?;
            } else {
                self.responder.release(address);
            }
            self.send(address, &output.send);
            if !stays {
                self.seats.remove(&address);
            }
        }
        Ok(())
    }
}
