//! What applications need on their first day: volumes, metrics, an ingress, DNS and runtimes.

mod addons;
mod dns;
mod ingress;
mod metrics;
mod runtimes;
mod shop;
mod volumes;

use crate::harness::{Lab, PATIENCE, checks, eventually, require};
use crate::site::put;

const WANTS: &str = "---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: outside}, spec: {type: LoadBalancer, ports: [{port: 80}]}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: site}
spec: {rules: [{http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: site, port: {number: 80}}}}]}}]}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: site}
spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: site}, maxReplicas: 2}
";

#[test]
fn a_few_lines_provide_what_an_application_waits_for() {
    let lab = Lab::hosts("--controllers 1 --workers 1");
    lab.add_section("metrics: {enabled: false}");
    lab.install();
    each_want_is_named_with_its_lines_and_those_mend_it(&lab);
    checks!(
        lab,
        ingress::it_serves_on_host_ports,
        dns::entries_and_snippets_answer,
        dns::a_bad_snippet_never_reaches_the_pods,
        runtimes::a_pod_runs_under_crun,
        volumes::a_claim_gets_a_folder_that_goes_with_it,
        metrics::top_agrees_with_the_kubelet,
        metrics::only_the_api_server_gets_in,
        #[slow]
        volumes::a_retained_or_lost_folder_is_never_replaced,
        #[slow]
        volumes::another_default_class_comes_first,
        #[slow]
        runtimes::a_bad_drop_in_is_rolled_back,
        #[slow]
        ingress::it_serves_gateways_once_their_kinds_exist,
        #[slow]
        addons::values_come_inline_and_from_secrets,
        #[slow]
        addons::a_manifest_by_url_must_have_its_digest,
        #[slow]
        metrics::it_makes_room_for_a_metrics_server_and_comes_back,
        #[slow]
        volumes::a_drain_waits_for_ceph,
        #[slow]
        ingress::it_leaves_with_its_line,
        #[slow]
        volumes::a_removal_is_refused_and_reset_keeps_them,
    );
}

fn each_want_is_named_with_its_lines_and_those_mend_it(lab: &Lab) {
    lab.kubectl("apply -f -").input(WANTS).ok();
    let lines = ["storage: {local: {enabled: true}}", "ingress: {enabled: true}"];
    for command in ["doctor", "status"] {
        let said = lab.ironkeel(command).ok();
        said.says(lines[0])
            .says(lines[1])
            .says("loadBalancer: {addresses")
            .says("metrics: {enabled: true}");
    }
    lab.kubectl("delete service/outside hpa/site").ok();
    lab.set_line("metrics: ", "{enabled: true}");
    lab.add_section(&[lines[0], lines[1], dns::SETTINGS].join("\n"));
    put(lab, "drop-in.toml", runtimes::DROP_IN);
    let version = lab.line("containerd: ");
    lab.set_line("containerd: ", &version.replace('}', runtimes::SETTINGS));
    lab.apply().ok().never_says("warning");
    lab.ironkeel("plan --exit-code").ok();
}

/// Waits until `kubectl get` prints just this.
#[track_caller]
fn await_value(lab: &Lab, words: &str, expected: &str) {
    eventually(&format!("`{words}` gives {expected:?}"), PATIENCE, || {
        let found = lab.kubectl("get").words(words).attempt()?;
        require(found == expected, found)
    });
}
