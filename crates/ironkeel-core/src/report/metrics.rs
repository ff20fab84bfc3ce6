//! A node's metrics, in Prometheus' text format.

use crate::model::cert::{Authority, Leaf};
use crate::model::unit::Unit;
use crate::services::{BalancerStatus, NodeStatus};
use crate::state::backup::BackupReport;

/// Times are Unix seconds.
#[derive(Default)]
pub struct Readings {
    pub now: i64,
    pub leaves: Vec<(Leaf, i64)>,
    pub authorities: Vec<(Authority, i64)>,
    pub api_certificate: Option<i64>,
    pub renewal_fails: bool,
    /// On a controller.
    pub backups: Option<BackupReport>,
    pub balancer: BalancerStatus,
    /// Each that starts at boot, and whether it passes its check.
    pub units: Vec<(Unit, bool)>,
    pub service: NodeStatus,
    pub is_controller: bool,
    /// It is on the built-in pod network, and has `nft`.
    pub enforces_policies: bool,
    pub wants_reboot: bool,
}

/// Samples of one gauge, each with the value of its one label.
fn gauge(
    name: &str,
    help: &str,
    label: &str,
    samples: impl IntoIterator<Item = (String, i64)>,
) -> String {
    let sample = |(value, number): (String, i64)| {
        let value = value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        let labels =
            if label.is_empty() { String::new() } else { format!("{{{label}=\"{value}\"}}") };
        format!("ironkeel_{name}{labels} {number}\n")
    };
    let samples: String = samples.into_iter().map(sample).collect();
    format!("# HELP ironkeel_{name} {help}\n# TYPE ironkeel_{name} gauge\n{samples}")
}

impl Readings {
    pub fn page(&self) -> String {
        let leaves = self.leaves.iter().map(|(leaf, end)| (leaf.profile().stem.to_owned(), *end));
        let own = self.api_certificate.map(|end| ("api-public".to_owned(), end));
        let authorities = self.authorities.iter().map(|(ca, end)| (ca.name().to_owned(), *end));
        let places = || self.backups.iter().flat_map(|report| &report.places);
        let own_backups = |read: &dyn Fn(&BackupReport) -> i64| {
            self.backups.as_ref().map(|report| (String::new(), read(report)))
        };
        // One that has never worked is as old as can be, so that one alert covers both.
        let ages =
            places().map(|(place, it)| (place.clone(), self.now - it.last_good.unwrap_or(0)));
        let failing = places().map(|(place, it)| (place.clone(), it.error.is_some().into()));
        let backends = self
            .balancer
            .backends
            .iter()
            .map(|it| (it.address.to_string(), it.error.is_none().into()));
        let status = &self.service;
        let features = [
            ("pod-network", &status.network_error),
            ("service-rules", &status.service_rules_error),
            ("floating-address", &status.vip_error),
            ("load-balancer-announcer", &status.announcer_error),
            ("load-balancer-allocator", &status.allocator_error),
            ("firewall", &status.firewall_error),
            ("metrics-api", &status.metrics_error),
        ];
        let flag = |value: Option<bool>| value.map(|it| (String::new(), it.into()));
        [
            gauge(
                "unit_healthy",
                "1 if this unit runs and passes its health check.",
                "unit",
                self.units
                    .iter()
                    .map(|(unit, is_healthy)| (unit.to_string(), (*is_healthy).into())),
            ),
            gauge(
                "feature_healthy",
                "0 while this task of the node service has an error.",
                "feature",
                features.map(|(name, error)| (name.to_owned(), error.is_none().into())),
            ),
            gauge(
                "floating_address_held",
                "1 on the control plane node that holds the VIP.",
                "",
                flag(self.is_controller.then_some(status.holds_vip)),
            ),
            gauge(
                "network_policy_enforced",
                "1 if this node's rules follow the NetworkPolicies.",
                "",
                flag(self.enforces_policies.then_some(status.network_error.is_none())),
            ),
            gauge(
                "reboot_required",
                "1 if the OS waits for a reboot.",
                "",
                flag(Some(self.wants_reboot)),
            ),
            gauge(
                "certificate_expiry_timestamp_seconds",
                "When a certificate of this node expires.",
                "name",
                leaves.chain(own),
            ),
            gauge(
                "ca_expiry_timestamp_seconds",
                "When a CA that this node trusts expires.",
                "name",
                authorities,
            ),
            gauge(
                "renewal_failing",
                "1 if the last try to renew failed.",
                "",
                [(String::new(), self.renewal_fails.into())],
            ),
            gauge(
                "backup_age_seconds",
                "The age of the last good scheduled backup.",
                "place",
                ages,
            ),
            gauge("backup_failing", "1 if the last try to back up failed.", "place", failing),
            gauge(
                "local_backup_age_seconds",
                "The age of this control plane node's newest local backup.",
                "",
                own_backups(&|it| self.now - it.local.last_good.unwrap_or(0)),
            ),
            gauge(
                "local_backup_failing",
                "1 if the last try to make a local backup failed.",
                "",
                own_backups(&|it| it.local.error.is_some().into()),
            ),
            gauge(
                "balancer_backend_up",
                "1 if the balancer finds this API server ready.",
                "backend",
                backends,
            ),
        ]
        .concat()
    }
}

#[test]
fn a_users_text_stays_inside_its_label() {
    let page = gauge("x", "Help.", "place", [("a\"}\\\nb".to_owned(), 7)]);
    assert_eq!(page.lines().nth(2), Some(r#"ironkeel_x{place="a\"}\\\nb"} 7"#));
}
