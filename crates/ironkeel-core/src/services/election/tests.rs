//! Real elections on a simulated network.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const TICK: Duration = Duration::from_millis(10);

struct Node {
    election: Option<Election>,
    started: Duration,
    fitness: Fitness,
    side: u8,
    announced: Duration,
}

struct World {
    now: Duration,
    nodes: Vec<Node>,
    wire: Vec<(Duration, Message)>,
    /// The share of messages that is lost, in percent. With loss come delay and reordering.
    loss: u64,
    random: u64,
}

fn address(index: usize) -> IpAddr {
    [203, 0, 113, index as u8].into()
}

impl World {
    fn new(size: usize) -> Self {
        let zero = Duration::ZERO;
        let node = |_| Node {
            election: None,
            started: zero,
            fitness: Fitness::Fit,
            side: 0,
            announced: zero,
        };
        Self { now: zero, nodes: (0..size).map(node).collect(), wire: vec![], loss: 0, random: 1 }
    }

    fn settled(size: usize) -> Self {
        let mut world = Self::new(size);
        (0..size).for_each(|index| world.start(index));
        world.run_without_overlap(5000);
        assert_eq!(world.holders(), [size - 1]);
        world
    }

    fn roll(&mut self) -> u64 {
        self.random = self.random.wrapping_mul(6364136223846793005).wrapping_add(1);
        self.random >> 33
    }

    fn start(&mut self, index: usize) {
        self.start_knowing(index, &Vec::from_iter(0..self.nodes.len()));
    }

    fn start_knowing(&mut self, index: usize, peers: &[usize]) {
        let peers: Vec<_> = peers.iter().copied().map(address).collect();
        self.nodes[index].election = Some(Election::new(address(index), &peers, self.roll()));
        self.nodes[index].started = self.now;
    }

    fn step(&mut self, index: usize, message: Option<Message>) {
        let node = &mut self.nodes[index];
        let Some(election) = &mut node.election else { return };
        let held = election.holds();
        let output = election.step(self.now - node.started, node.fitness, message);
        assert!(!election.holds() || node.fitness != Fitness::Unfit, "an unfit node holds");
        if output.announce || election.holds() && !held {
            node.announced = self.now;
        }
        for message in output.send {
            if self.roll() % 100 >= self.loss {
                let delay = Duration::from_millis(self.roll() % (1 + self.loss * 10));
                self.wire.push((self.now + delay, message));
            }
        }
    }

    fn tick(&mut self) {
        self.now += TICK;
        let now = self.now;
        let index = |of| (0..).find(|index| address(*index) == of).unwrap();
        for (_, message) in self.wire.extract_if(.., |(at, _)| *at <= now).collect::<Vec<_>>() {
            let (from, to) = (index(message.from), index(message.to));
            if self.nodes[from].side == self.nodes[to].side {
                self.step(to, Some(message));
            }
        }
        (0..self.nodes.len()).for_each(|index| self.step(index, None));
    }

    fn run(&mut self, millis: u32) {
        (0..millis / 10).for_each(|_| self.tick());
    }

    fn run_without_overlap(&mut self, millis: u32) {
        for _ in 0..millis / 10 {
            self.tick();
            assert!(self.holders().len() <= 1, "two holders at {:?}", self.now);
        }
    }

    fn holders(&self) -> Vec<usize> {
        let holds = |node: &Node| node.election.as_ref().is_some_and(Election::holds);
        (0..self.nodes.len()).filter(|index| holds(&self.nodes[*index])).collect()
    }
}

#[test]
fn power_loss_fails_over_in_two_seconds_and_the_return_preempts_nothing() {
    let mut world = World::settled(3);
    world.nodes[2].election = None;
    world.run_without_overlap(2000);
    assert_eq!(world.holders(), [1]);
    world.start(2);
    world.run_without_overlap(5000);
    assert_eq!(world.holders(), [1]);
}

#[test]
fn a_resigning_holder_is_followed_at_once() {
    for fitness in [Fitness::Unfit, Fitness::Reluctant] {
        let mut world = World::settled(3);
        world.nodes[2].fitness = fitness;
        world.run_without_overlap(150);
        assert_eq!(world.holders(), [1]);
    }
}

#[test]
fn a_reluctant_holder_stays_while_nobody_else_is_fit() {
    let mut world = World::settled(2);
    world.nodes[0].fitness = Fitness::Unfit;
    world.run(100);
    world.nodes[1].fitness = Fitness::Reluctant;
    world.run(3000);
    assert_eq!(world.holders(), [1]);
}

#[test]
fn after_a_partition_the_connected_holder_stays_and_announces() {
    for (cut, stays) in [(2, 1), (0, 2)] {
        let mut world = World::settled(3);
        world.nodes[cut].side = 1;
        world.run(8000);
        assert_eq!(world.holders().len(), 2);
        let healed = world.now;
        world.nodes[cut].side = 0;
        world.run(500);
        assert_eq!(world.holders(), [stays]);
        assert!(world.nodes[stays].announced > healed);
    }
}

#[test]
fn newcomers_defer_to_a_holder_that_does_not_know_them() {
    let mut world = World::new(4);
    world.start_knowing(0, &[]);
    world.run(1000);
    world.start_knowing(1, &[0]);
    world.run_without_overlap(3000);
    // This one has not even heard of the holder.
    world.start_knowing(3, &[1]);
    world.run_without_overlap(5000);
    assert_eq!(world.holders(), [0]);
}

#[test]
fn replayed_messages_neither_keep_a_dead_holder_nor_hold_up_a_restarted_node() {
    let mut world = World::settled(2);
    let mut recorded = Vec::new();
    for _ in 0..100 {
        world.tick();
        recorded.extend(world.wire.iter().map(|(_, m)| m.clone()).filter(Message::holds));
    }
    assert!(!recorded.is_empty());
    world.nodes[1].election = None;
    for _restart in 0..2 {
        for tick in 0..1000 {
            recorded.iter().for_each(|message| world.step(0, Some(message.clone())));
            world.tick();
            assert!(tick < 200 || world.holders() == [0]);
        }
        world.start(0);
    }
}

#[test]
fn a_stalled_node_listens_before_it_claims() {
    let mut world = World::settled(2);
    let stalled = world.nodes[0].election.take();
    world.run(4000);
    world.nodes[0].election = stalled;
    world.run_without_overlap(3000);
    assert_eq!(world.holders(), [1]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(6445),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_history_ends_with_one_lasting_holder_on_each_side(
        size in 1..=5usize,
        events in prop::collection::vec((0..9u8, 0..5usize, 0..2000u32), 0..20),
    ) {
        let mut world = World::new(size);
        (0..size).for_each(|index| world.start(index));
        for (event, index, millis) in events {
            let index = index % size;
            match event {
                0 => world.nodes[index].election = None,
                1 => world.start(index),
                2 => world.nodes[index].fitness = Fitness::Unfit,
                3 => world.nodes[index].fitness = Fitness::Reluctant,
                4 => world.nodes[index].fitness = Fitness::Fit,
                5 | 6 => world.nodes[index].side ^= 1,
                7 => world.nodes.iter_mut().for_each(|node| node.side = 0),
                _ => world.loss = u64::from(millis % 90),
            }
            world.run(millis);
        }
        world.loss = 0;
        world.run(5000);

        let holders = world.holders();
        for side in [0, 1] {
            let running = world.nodes.iter().filter(|n| n.side == side && n.election.is_some());
            let best = running.map(|node| node.fitness).max().filter(|f| *f != Fitness::Unfit);
            let here = holders.iter().map(|index| &world.nodes[*index]).filter(|n| n.side == side);
            prop_assert_eq!(Vec::from_iter(here.map(|node| node.fitness)), Vec::from_iter(best));
        }
        for _ in 0..400 {
            world.tick();
            prop_assert_eq!(&world.holders(), &holders);
        }
    }
}
