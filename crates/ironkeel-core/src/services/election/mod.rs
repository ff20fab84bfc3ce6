//! The election of the holder of the floating address, or of a LoadBalancer's.
//!
//! Every candidate tells every other where it stands, at each heartbeat and at each change. When
//! nobody holds the address, the fittest takes it. There is no quorum: each side of a partition
//! gets a holder, and all but one step down when it heals. Times count from the service's start.

mod message;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use message::FRESH;
pub use message::{Fitness, Message, Stance, Token};

const HEARTBEAT: Duration = Duration::from_millis(250);
/// A peer that has been silent for this long is gone.
const DEAD: Duration = Duration::from_millis(1500);
/// A claim waits for this long, so that news which crosses it on the wire can call it off.
const SETTLE: Duration = Duration::from_millis(100);
/// After a start or a stall, a node listens for this long before it believes that peers are gone.
const LISTEN: Duration = Duration::from_millis(600);
/// For how long a node remembers that it was out of touch.
const ISOLATION: Duration = Duration::from_secs(3);

/// What the caller owes after a step. It gives up or takes the address before it sends.
#[derive(Debug, Default)]
pub struct Output {
    pub send: Vec<Message>,
    /// Neighbours may have learnt of another holder, so the address must be announced again.
    pub announce: bool,
}

#[derive(Debug)]
struct Heard {
    at: Duration,
    message: Message,
}

/// One node's part in the election.
#[derive(Debug)]
pub struct Election {
    address: IpAddr,
    peers: BTreeSet<IpAddr>,
    rank: u8,
    token: Token,
    now: Duration,
    heard: BTreeMap<IpAddr, Heard>,
    holds: bool,
    claim_at: Option<Duration>,
    listen_until: Duration,
    isolated_until: Duration,
    heartbeat_at: Duration,
    told: Option<Stance>,
}

impl Election {
    /// Joins the election. `run` must be random, since it is what voids older messages.
    pub fn new(address: IpAddr, peers: &[IpAddr], run: u64) -> Self {
        Self {
            address,
            peers: peers.iter().copied().filter(|peer| *peer != address).collect(),
            rank: 0,
            token: Token { run, stamp: 0 },
            now: Duration::ZERO,
            heard: BTreeMap::new(),
            holds: false,
            claim_at: None,
            listen_until: LISTEN,
            isolated_until: Duration::ZERO,
            heartbeat_at: Duration::ZERO,
            told: None,
        }
    }

    /// Takes other peers and another rank. Neither moves the address from a fit holder.
    pub fn reseat(&mut self, peers: &[IpAddr], rank: u8) {
        self.peers = peers.iter().copied().filter(|peer| *peer != self.address).collect();
        self.rank = rank;
    }

    /// Whether this node should have the address now.
    pub fn holds(&self) -> bool {
        self.holds
    }

    /// When the next step is due, if no message arrives and the fitness stays the same.
    pub fn deadline(&self) -> Duration {
        self.claim_at.map_or(self.heartbeat_at, |claim| claim.min(self.heartbeat_at))
    }

    /// Moves on to `now`, and takes in an authenticated message if one has arrived.
    pub fn step(&mut self, now: Duration, fitness: Fitness, message: Option<Message>) -> Output {
        self.advance(now);
        let mut news = News::default();
        if let Some(message) = message {
            news = self.receive(message);
        }
        // A node that will not claim yet must not make the others wait for it.
        let fitness = if !self.holds && self.is_listening() { Fitness::Unfit } else { fitness };
        self.decide(fitness);

        let stance = self.stance(fitness);
        let mut output = Output { send: Vec::new(), announce: self.holds && news.rival };
        if news.met || now >= self.heartbeat_at || self.told != Some(stance) {
            self.heartbeat_at = now + HEARTBEAT;
            self.told = Some(stance);
            for to in self.contacts() {
                let echo = self.heard.get(&to).map(|heard| heard.message.token);
                output.send.push(self.message(to, echo, stance));
            }
        }
        if let Some((to, token)) = news.unproven {
            output.send.push(Message { answer: true, ..self.message(to, Some(token), stance) });
        }
        output
    }

    fn advance(&mut self, now: Duration) {
        // After a stall it is this node that was away, not its peers.
        let gap = now.saturating_sub(self.now);
        if gap > DEAD / 2 {
            self.listen_until = now + LISTEN;
        }
        self.now = now;
        self.token.stamp = self.token.stamp.max(now.as_micros() as u64);
        // What is forgotten here can no longer be replayed, since it is no longer fresh.
        self.heard.retain(|_, heard| now < heard.at + FRESH);
        if self.live().next().is_none() && now >= DEAD {
            self.isolated_until = now + ISOLATION;
        }
    }

    fn receive(&mut self, message: Message) -> News {
        if message.to != self.address || message.from == self.address {
            return News::default();
        }
        if !message.is_fresh(self.token) {
            // It changes nothing, but a live sender needs our token to prove itself.
            let unproven = (!message.answer).then_some((message.from, message.token));
            return News { unproven, ..News::default() };
        }
        let last = self.heard.get(&message.from);
        if last.is_some_and(|last| !message.follows(&last.message)) {
            return News::default();
        }
        let met = last.is_none_or(|last| {
            self.now >= last.at + DEAD || last.message.token.run != message.token.run
        });
        let resigned = last.is_some_and(|last| last.message.holds()) && !message.holds();
        self.heard.insert(message.from, Heard { at: self.now, message });
        News { met, rival: met || resigned, unproven: None }
    }

    fn decide(&mut self, fitness: Fitness) {
        if self.holds {
            self.holds = !self.must_resign(fitness);
        } else if self.may_claim(fitness) {
            let claim_at = *self.claim_at.get_or_insert(self.now + SETTLE);
            if self.now < claim_at {
                return;
            }
            self.holds = true;
        }
        self.claim_at = None;
    }

    fn must_resign(&self, fitness: Fitness) -> bool {
        // Of two holders, the one that was in touch with others is the one that clients use.
        let rank =
            |stance: Stance, address| (stance.fitness, !stance.isolated, stance.rank, address);
        let own = rank(self.stance(fitness), self.address);
        fitness == Fitness::Unfit
            || self.live().any(|peer| {
                peer.stance.fitness > fitness || peer.holds() && rank(peer.stance, peer.from) > own
            })
    }

    fn may_claim(&self, fitness: Fitness) -> bool {
        // A peer's word about a holder counts, unless the holder can be asked itself.
        let is_hearsay = |holder| holder != self.address && !self.live().any(|m| m.from == holder);
        fitness != Fitness::Unfit
            && self.live().all(|peer| {
                !peer.holds()
                    && !peer.stance.holder.is_some_and(is_hearsay)
                    && (peer.stance.fitness, peer.stance.rank, peer.from)
                        < (fitness, self.rank, self.address)
            })
    }

    fn is_listening(&self) -> bool {
        self.now < self.listen_until
            || self.now < DEAD && self.peers.iter().any(|peer| !self.heard.contains_key(peer))
    }

    fn live(&self) -> impl Iterator<Item = &Message> {
        self.heard.values().filter(|heard| self.now < heard.at + DEAD).map(|heard| &heard.message)
    }

    fn stance(&self, fitness: Fitness) -> Stance {
        let other = self.live().find(|peer| peer.holds()).map(|peer| peer.from);
        let holder = if self.holds { Some(self.address) } else { other };
        Stance { fitness, rank: self.rank, holder, isolated: self.now < self.isolated_until }
    }

    /// Peer lists differ while a cluster changes, so whoever speaks or is said to hold counts too.
    fn contacts(&self) -> BTreeSet<IpAddr> {
        let learnt = self.live().flat_map(|peer| [Some(peer.from), peer.stance.holder]).flatten();
        learnt.chain(self.peers.iter().copied()).filter(|peer| *peer != self.address).collect()
    }

    fn message(&mut self, to: IpAddr, echo: Option<Token>, stance: Stance) -> Message {
        self.token.stamp += 1;
        Message { from: self.address, to, token: self.token, echo, answer: false, stance }
    }
}

/// What a message brought, beyond its sender's stance.
#[derive(Default)]
struct News {
    /// The sender is new, back or restarted.
    met: bool,
    /// The sender may have announced the address, and does so no longer.
    rival: bool,
    unproven: Option<(IpAddr, Token)>,
}
