//! What the tests of changes share: data that must survive, and signs of a job left half done.

use serde_json::Value;

use crate::harness::{Lab, Ran, items, text};

pub fn write_data(lab: &Lab) {
    lab.kubectl("create secret generic keepsake --from-literal=word=anchor").ok();
}

/// The data is there, nothing is cordoned, etcd has exactly these voters, and nothing is owed.
#[track_caller]
pub fn assert_whole(lab: &Lab, members: &[&str]) {
    assert_eq!(lab.get("secret keepsake")["data"]["word"], "YW5jaG9y");
    assert_eq!(cordoned(lab), [""; 0]);
    let list = lab.etcdctl(members[0], "member list --write-out=json").ok().json();
    let voter = |member: &Value| {
        if member["isLearner"] == true {
            "a learner".to_owned()
        } else {
            text(&member["name"]).to_owned()
        }
    };
    let mut found: Vec<String> = items(&list["members"]).iter().map(voter).collect();
    found.sort();
    assert_eq!(found, members);
    lab.ironkeel("plan --exit-code").ok();
    lab.ironkeel("status").ok();
}

pub fn cordoned(lab: &Lab) -> Vec<String> {
    let nodes = lab.get("nodes");
    let closed = items(&nodes["items"]).iter().filter(|node| node["spec"]["unschedulable"] == true);
    closed.map(|node| text(&node["metadata"]["name"]).to_owned()).collect()
}

/// `NODE SUMMARY` for each step of one of these kinds that `apply -o json` began, in order.
pub fn steps(applied: &Ran, kinds: &[&str]) -> Vec<String> {
    let chosen =
        |event: &&Value| event["event"] == "step-started" && kinds.contains(&text(&event["kind"]));
    applied
        .events()
        .iter()
        .filter(chosen)
        .map(|event| format!("{} {}", text(&event["node"]), text(&event["summary"])))
        .collect()
}
