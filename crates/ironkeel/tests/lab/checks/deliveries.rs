//! What an install says of its deliveries and of its time.

use std::collections::BTreeMap;

use crate::harness::{Lab, PATIENCE, Ran, eventually, items, require, text};

/// For each artifact, who sent each copy. `None` is the operator.
fn senders(applied: &Ran) -> BTreeMap<String, Vec<Option<String>>> {
    let mut senders: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for event in applied.events() {
        if let Some(from) = event.get("from") {
            let sender = from.as_str().map(str::to_owned);
            senders.entry(text(&event["summary"]).to_owned()).or_default().push(sender);
        }
    }
    senders
}

pub fn assert_the_operator_sent_one_copy(lab: &Lab, applied: &Ran) {
    let senders = senders(applied);
    assert_eq!(senders["deliver kubelet 1.34.3"].len(), lab.names("").len());
    for (artifact, senders) in senders {
        assert_eq!(senders.iter().filter(|it| it.is_none()).count(), 1, "{artifact}: {senders:?}");
    }
    for host in lab.names("") {
        eventually("the port is closed", PATIENCE, || {
            let listening = lab.exec(host, "ss -Hltn sport = 6449").out();
            require(listening.is_empty(), listening)
        });
    }
}

pub fn wall_off(lab: &Lab) {
    for host in lab.names("") {
        lab.exec(host, "iptables -I INPUT -p tcp --dport 6449 -j DROP").ok();
    }
}

pub fn assert_the_operator_stood_in(applied: &Ran) {
    applied.says("no-sharing").says("allow TCP 6449");
    assert!(senders(applied).values().flatten().all(Option::is_none));
}

pub fn assert_the_path_is_the_whole_run(applied: &Ran) {
    let events = applied.events();
    let timings = events.iter().find(|event| event["event"] == "timings").expect("timings");
    let legs = items(&timings["path"]);
    let sum: f64 = legs.iter().filter_map(|leg| leg["seconds"].as_f64()).sum();
    assert!((sum - timings["total"].as_f64().expect("a total")).abs() < 0.5, "{timings}");
    assert_eq!(legs[0]["what"], "connect, lock and observe");
    assert!(legs.iter().any(|leg| text(&leg["what"]).starts_with("wait for ")), "{timings}");
    assert_eq!(events.last().expect("an event")["event"], "done");
}
