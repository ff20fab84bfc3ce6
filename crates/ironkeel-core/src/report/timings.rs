//! The critical path of a run: the chain of steps and waits that set its length.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

/// A moment of a run, and the last round that was planned by then.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moment {
    pub at: Duration,
    pub round: u32,
}

/// A step or a wait.
#[derive(Clone, Debug)]
pub struct Span {
    pub node: Option<String>,
    pub what: String,
    /// Its round is the first that could begin it.
    pub began: Moment,
    /// Its round is the first that saw it over.
    pub ended: Moment,
    /// It runs across rounds, so it may well end in one without having held anything up.
    pub background: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Leg {
    pub node: Option<String>,
    pub what: String,
    /// The node's other steps and waits that began and ended within this one, and so share its time.
    pub others: usize,
    pub began: f64,
    /// Until the next leg began, and so with the observation that found this one over.
    pub seconds: f64,
}

/// Walks back from `end`. What a span waited for is taken to be what ended in the round that began
/// it: on its own node before others, a step or wait before a delivery, and the longest of those.
pub fn critical_path(spans: &[Span], end: Duration) -> Vec<Leg> {
    let mut by_round: BTreeMap<u32, Vec<&Span>> = BTreeMap::new();
    for span in spans.iter().filter(|span| span.began.round < span.ended.round) {
        by_round.entry(span.ended.round).or_default().push(span);
    }
    let (mut legs, mut next, mut node) = (Vec::new(), Moment { at: end, round: u32::MAX }, &None);
    while let Some(cause) = by_round.range(..=next.round).next_back().and_then(|(_, ended)| {
        let length = |span: &Span| span.ended.at.saturating_sub(span.began.at);
        ended.iter().max_by_key(|span| (span.node == *node, !span.background, length(span)))
    }) {
        let [began, seconds] = [cause.began.at, next.at.saturating_sub(cause.began.at)]
            .map(|time| (time.as_secs_f64() * 100.0).round() / 100.0);
        let within =
            |span: &&&Span| span.node == cause.node && span.began.round >= cause.began.round;
        let rounds = by_round.range(cause.began.round..=cause.ended.round);
        let others = rounds.flat_map(|(_, ended)| ended).filter(within).count() - 1;
        let (on, what) = (cause.node.clone(), cause.what.clone());
        legs.push(Leg { node: on, what, others, began, seconds });
        (next, node) = (cause.began, &cause.node);
    }
    legs.reverse();
    legs
}

#[test]
fn the_path_passes_over_what_held_nothing_up_and_adds_up_to_the_run() {
    let span = |node: &str, what: &str, rounds: [u32; 2]| {
        let [began, ended] =
            rounds.map(|round| Moment { at: Duration::from_secs(round.into()), round });
        let background = what.starts_with("deliver");
        Span { node: Some(node.to_owned()), what: what.to_owned(), began, ended, background }
    };
    let spans = [
        span("cp1", "deliver etcd", [0, 2]),
        span("w1", "enrol", [0, 1]),
        span("w1", "deliver kubelet", [0, 7]),
        span("w1", "start containerd", [2, 3]),
        span("cp1", "write etcd's unit", [2, 3]),
        span("cp1", "start etcd", [2, 3]),
        span("cp1", "wait for etcd", [3, 7]),
        span("cp1", "load the sandbox", [3, 4]),
        span("cp1", "start kubelet", [4, 5]),
        span("cp2", "start kube-apiserver", [7, 8]),
    ];
    let path = critical_path(&spans, Duration::from_secs(9));
    assert_eq!(
        Vec::from_iter(path.iter().map(|leg| (leg.what.as_str(), leg.others, leg.seconds))),
        [
            ("deliver etcd", 0, 2.),
            ("start etcd", 1, 1.),
            ("wait for etcd", 2, 4.),
            ("start kube-apiserver", 0, 2.)
        ]
    );
}
