//! The pace of changes, and the user's own health gate.

use crate::config::report::Report;
use crate::config::types;
use crate::model::rollout::{HealthCheck, HealthGate, ObjectCondition};
use crate::model::values::{self, Parsed, wrong};
use crate::model::{Node, Role, Rollout};

pub fn rollout(written: &types::Rollout, nodes: &[Node], report: &mut Report) -> Rollout {
    let workers = nodes.iter().filter(|it| it.is(Role::Worker) && !it.is(Role::Controller)).count();
    let places = |text: &str| places(text, workers);
    let drain = report.optional("rollout.drainTimeout", &written.drain_timeout, values::duration);
    Rollout {
        max_unavailable: report
            .optional("rollout.maxUnavailable", &written.max_unavailable, places)
            .unwrap_or(1),
        drain_seconds: drain.map_or(300, i64::cast_unsigned),
        failure_domain: report.optional(
            "rollout.failureDomain",
            &written.failure_domain,
            values::label_key,
        ),
        health_gate: health_gate(&written.health_gate, report),
        allows_bare_pod_loss: written.allow_bare_pod_loss,
        allows_empty_dir_loss: written.allow_empty_dir_loss,
        allows_unreplaced_pods: written.allow_unreplaced_pods,
        allows_downtime: written.allow_downtime,
    }
}

/// A share is rounded down, but never to none.
fn places(text: &str, workers: usize) -> Parsed<usize> {
    match (text.strip_suffix('%').map(str::parse::<usize>), text.parse::<u16>()) {
        (Some(Ok(share @ 1..=100)), _) => Ok((workers * share / 100).max(1)),
        (None, Ok(number @ 1..)) => Ok(number.into()),
        _ => wrong(
            format!("`{text}` is not valid for `rollout.maxUnavailable`"),
            "write a whole number above 0, or a share from 1% to 100%",
        ),
    }
}

fn health_gate(written: &types::HealthGate, report: &mut Report) -> Option<HealthGate> {
    const GATE: &str = "rollout.healthGate";
    if !report.has(GATE) {
        return None;
    }
    let key = |name: &str| format!("{GATE}.{name}");
    let seconds = report.optional(&key("timeout"), &written.timeout, values::duration);
    let seconds = seconds.map_or(600, i64::cast_unsigned);
    if !written.command.is_empty() {
        let of_object = ["kind", "apiVersion", "namespace", "name", "condition"].map(key);
        if let Some(path) = of_object.iter().find(|path| report.is_written(path)) {
            report.key_error(
                path,
                "a health gate is a command or an object, not both",
                "keep one of the two",
            );
        }
        return Some(HealthGate { check: HealthCheck::Command(written.command.clone()), seconds });
    }
    let mut or = |name: &str, text: &Option<String>, default: &str| {
        report.optional(&key(name), text, word).unwrap_or(default.to_owned())
    };
    let (api_version, namespace, condition) = (
        or("apiVersion", &written.api_version, "apps/v1"),
        or("namespace", &written.namespace, "default"),
        or("condition", &written.condition, "Available"),
    );
    let kind = report.required(&key("kind"), &written.kind, "Deployment", kind);
    let name = report.required(&key("name"), &written.name, "shop", word);
    let object = ObjectCondition { api_version, namespace, condition, kind: kind?, name: name? };
    Some(HealthGate { check: HealthCheck::Condition(object), seconds })
}

fn word(text: &str) -> Parsed<String> {
    if !text.is_empty() && text.chars().all(|it| it.is_ascii_alphanumeric() || "-._:/".contains(it))
    {
        return Ok(text.to_owned());
    }
    wrong(
        format!("`{text}` is not a name in Kubernetes"),
        "write it as `kubectl get -o yaml` shows it",
    )
}

fn kind(text: &str) -> Parsed<String> {
    match word(text)? {
        kind if kind.starts_with(char::is_uppercase) => Ok(kind),
        _ => wrong(
            format!("`{text}` is not a kind"),
            "write it as in a manifest, such as `Deployment`",
        ),
    }
}

#[test]
fn a_share_is_of_the_workers_and_at_least_one() {
    assert_eq!(["25%", "1%", "100%", "3"].map(|it| places(it, 10).unwrap()), [2, 1, 10, 3]);
    assert!(["0", "0%", "101%", "2.5%", "many"].iter().all(|it| places(it, 10).is_err()));
}
