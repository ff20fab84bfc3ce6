//! Prometheus' alert rules for the nodes' [metrics](super::metrics), and the job that scrapes them.

use std::net::SocketAddr;

use serde_json::{Value, json};

use crate::model::Cluster;
use crate::model::layout::port;
use crate::rules::local_backups;

const JOB: &str = "ironkeel";
const DAY: i64 = 86_400;

/// An entry of `scrape_configs`.
pub fn scrape_config(cluster: &Cluster) -> Value {
    let targets = cluster.nodes.iter().map(|node| {
        let address = SocketAddr::new(node.address, port::METRICS).to_string();
        json!({"targets": [address], "labels": {"cluster": cluster.name, "node": node.name}})
    });
    json!({"job_name": format!("{JOB}-{}", cluster.name), "scrape_interval": "15s", "static_configs": Vec::from_iter(targets)})
}

fn advice(alert: &str) -> &'static str {
    match alert {
        "CertificateExpiring" => "Run `ironkeel certs renew`.",
        "CAExpiring" => "Replace it with `ironkeel certs rotate`.",
        "RebootWaiting" => "Run `ironkeel node reboot {{ $labels.node }}`.",
        _ => "`ironkeel doctor` names the cause.",
    }
}

/// A rule file. `$` in an expression stands for the labels that choose this cluster.
pub fn rules(cluster: &Cluster) -> Value {
    let mut rules = Vec::new();
    let mut add = |name: &str, severity: &str, expression: &str, time: &str, summary: &str| {
        rules.push(json!({
            "alert": format!("Ironkeel{name}"),
            "expr": expression.replace('$', &format!("{{job=\"{JOB}-{}\"}}", cluster.name)),
            "for": time,
            "labels": {"severity": severity},
            "annotations": {"summary": summary.replace('<', "{{ $labels.").replace('>', " }}"), "description": advice(name)},
        }));
    };
    add("NodeDown", "critical", "up$ == 0", "5m", "<node> or its node service does not answer");
    add(
        "UnitUnhealthy",
        "critical",
        "ironkeel_unit_healthy$ == 0",
        "1m",
        "<unit> on <node> fails its health check",
    );
    add(
        "FeatureFailing",
        "critical",
        "ironkeel_feature_healthy$ == 0",
        "2m",
        "<feature> fails on <node>",
    );
    add(
        "NetworkPolicyUnenforced",
        "critical",
        "ironkeel_network_policy_enforced$ == 0",
        "2m",
        "<node> cannot keep NetworkPolicies up to date",
    );
    add(
        "ApiServerUnreachable",
        "warning",
        "ironkeel_balancer_backend_up$ == 0",
        "10m",
        "<node> finds no ready API server at <backend>",
    );
    add(
        "RenewalFailing",
        "warning",
        "ironkeel_renewal_failing$ == 1",
        "15m",
        "<node> cannot renew its certificates",
    );
    // Renewal begins long before this.
    let margin = (cluster.leaf_lifetime_seconds / 10).min(14 * DAY);
    let expiring = |metric: &str, margin: i64| {
        format!("ironkeel_{metric}_expiry_timestamp_seconds$ - time() < {margin}")
    };
    add(
        "CertificateExpiring",
        "critical",
        &expiring("certificate", margin),
        "5m",
        "The certificate <name> on <node> expires soon",
    );
    let authorities = format!("min by (cluster, name) ({})", expiring("ca", 90 * DAY));
    add("CAExpiring", "warning", &authorities, "5m", "<name> of <cluster> expires within 90 days");
    add(
        "RebootWaiting",
        "warning",
        "ironkeel_reboot_required$ == 1",
        "7d",
        "<node> has waited a week for a reboot",
    );
    if cluster.api.vip.is_some() {
        let holders = "sum by (cluster) (ironkeel_floating_address_held$) != 1";
        add(
            "FloatingAddressNotHeldOnce",
            "critical",
            holders,
            "2m",
            "No control plane node of <cluster> holds the VIP, or several do",
        );
    }
    if cluster.external_etcd.is_none() {
        let overdue = format!(
            "min by (cluster) (ironkeel_local_backup_age_seconds$) > {}",
            2 * local_backups::EVERY_SECONDS
        );
        add(
            "LocalBackupOverdue",
            "warning",
            &overdue,
            "15m",
            "No control plane node of <cluster> has a recent local backup",
        );
    }
    if let Some(schedule) = &cluster.backup.schedule {
        let overdue = format!(
            "min by (cluster, place) (ironkeel_backup_age_seconds$) > {}",
            2 * schedule.every_seconds
        );
        add(
            "BackupOverdue",
            "critical",
            &overdue,
            "1m",
            "<cluster> has missed a backup to <place>",
        );
    }
    json!({"groups": [{"name": format!("{JOB}-{}", cluster.name), "rules": rules}]})
}
