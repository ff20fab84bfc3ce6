//! The ingress controller, local volumes, the metrics API, and Rook's Ceph.

use crate::finding::{Finding, Id};
use crate::observed::kube::{ApiView, NodeView};
use crate::plan::{Survey, ingress_problem};

pub(super) fn findings(survey: &Survey, api: &ApiView) -> Vec<Finding> {
    let mut findings = Vec::new();
    if survey.has_applied_ingress() {
        let problem = ingress_problem(api, api.nodes.values().all(NodeView::takes_pods));
        findings.extend(problem.map(|(why, _)| {
            let finding = Finding::error(Id::IngressDegraded, "the ingress controller is not fully up");
            finding.cause(why).fix("run `ironkeel apply`; `kubectl -n kube-system logs deployment/ironkeel-ingress` says more")
        }));
    }
    for (name, status) in
        survey.seen().filter_map(|(node, it)| Some((&node.name, it.service.as_ref()?)))
    {
        findings.extend(status.metrics_error.iter().map(|why| {
            let message = format!(
                "{name} cannot serve the metrics API, so `kubectl top` and autoscalers fail"
            );
            Finding::warning(Id::MetricsDown, message)
                .on(name)
                .cause(why)
                .fix("free that port, or set `metrics.enabled: false`")
        }));
        if !status.volume_faults.is_empty() {
            let finding = Finding::warning(
                Id::VolumeFault,
                format!("local volumes on {name} are not in order"),
            );
            let fix = "mount their disk or restore their directories; to start one empty, delete its PVC and its pod";
            findings.push(finding.on(name).cause(status.volume_faults.join("\n")).fix(fix));
        }
    }
    let ceph = api.ceph_fault.iter().map(|why| {
        let finding =
            Finding::warning(Id::CephUnhealthy, "Ceph is not healthy, so drains and reboots wait");
        finding.cause(why).fix("see `ceph status`; `ceph health mute CODE` accepts a warning")
    });
    findings.extend(ceph.filter(|it| !survey.cluster.skips(it)));
    findings
}
