//! Installs through an HTTP mirror, which shows what is fetched and can hold an `apply` still.

use std::collections::BTreeSet;

use crate::checks::mirror::Server;
use crate::harness::{Lab, PATIENCE, eventually, require, text};

pub fn install_while_a_second_apply_is_refused(lab: &Lab, server: &Server) {
    let gate = server.gate.write();
    let first = lab.apply().spawn();
    eventually("the first apply downloads", PATIENCE, || {
        require(server.was_asked(), first.printed())
    });
    for second in ["apply --yes", "reset --yes"] {
        let refused = lab.ironkeel(second).exits(1);
        refused.says("holds the cluster's lock").says(&format!("process {}", first.id()));
        refused.says("Nothing was changed.");
    }
    drop(gate);
    let first = first.finish();
    assert!(first.code == Some(0), "{first}");
    lab.fetch_kubeconfig();

    let requests = server.take_requests();
    assert!(requests.iter().any(|path| path.ends_with("/kubelet")), "{requests:#?}");
    // Once to learn that it exists, and once for all nodes.
    let is_repeated = |path: &String| requests.iter().filter(|other| *other == path).count() > 2;
    assert!(!requests.iter().any(is_repeated), "a file was fetched twice: {requests:#?}");
}

pub fn a_new_worker_gets_only_what_it_lacks(lab: &Lab, server: &Server, worker: &str) {
    let before = lab.invocations();
    lab.set_node(worker, "roles: [worker]");
    let applied = lab.ironkeel("apply --yes -o json").ok();
    super::deliveries::assert_members_served_it(lab, &applied, worker);
    assert_eq!(server.take_requests(), [""; 0], "the cache holds everything");

    let events = applied.events();
    let served: BTreeSet<_> = events
        .iter()
        .filter(|event| event["kind"] == "deliver")
        .map(|event| text(&event["node"]))
        .collect();
    assert!(served.into_iter().eq([worker]), "{applied}");
    let programs = lab.exec(worker, "ls /opt/ironkeel").ok();
    programs.says("kubelet").never_says("kube-apiserver").never_says("etcd");
    let restarted = lab.restarted_since(&before);
    assert!(restarted.iter().all(|unit| unit.starts_with(worker)), "{restarted:?}");
}
