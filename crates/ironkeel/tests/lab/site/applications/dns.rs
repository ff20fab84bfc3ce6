//! Host entries, Corefile snippets and replicas.

use crate::harness::{Lab, PATIENCE, eventually, require};

pub const SETTINGS: &str = "dns:
  hosts: {nas.example.test: 203.0.113.5}
  plugins: |
    rewrite name files.example.test nas.example.test
  servers: |
    corp.test:53 {
      hosts {
        203.0.113.6 mail.corp.test
      }
    }";

pub fn entries_and_snippets_answer(lab: &Lab) {
    let pod = lab.start_pod("resolver", None);
    for (name, address) in [
        ("nas.example.test", "203.0.113.5"),
        ("files.example.test", "203.0.113.5"),
        ("mail.corp.test", "203.0.113.6"),
    ] {
        eventually("the old pods are gone", PATIENCE, || {
            let answer = pod.exec("nslookup -type=a").arg(name).run();
            require(answer.mentions(address), answer)
        });
    }
}

pub fn a_bad_snippet_never_reaches_the_pods(lab: &Lab) {
    lab.edit("rewrite name files", "rewrit name files");
    lab.apply().exits(1).says("Unknown directive 'rewrit'").says("at `rewrit name files");
    lab.kubectl("-n kube-system get configmap coredns -o yaml").ok().says("rewrite name files");
    lab.edit("rewrit name files", "rewrite name files");
}

pub fn more_replicas_stay(lab: &Lab) {
    let replicas = || lab.get("-n kube-system deployment coredns")["spec"]["replicas"].clone();
    lab.kubectl("-n kube-system scale deployment coredns --replicas=3").ok();
    lab.ironkeel("plan --exit-code").ok();
    lab.apply().ok();
    assert_eq!(replicas(), 3);
    lab.add_section("dns: {replicas: 1}");
    lab.apply().ok();
    assert_eq!(replicas(), 1);
    crate::site::remove_section(lab, "dns");
    lab.apply().ok();
    assert_eq!(replicas(), 2);
}
