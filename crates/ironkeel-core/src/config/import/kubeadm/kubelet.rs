//! The kubelets' settings: those that all nodes share, and each node's own.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{Fate, Import, Machine, flags};
use crate::base::text::list;
use crate::config::owned;
use crate::model::kubelet::Fields;
use crate::model::unit::Unit;
use crate::model::{Args, service_address};

/// The flags that nodes often have their own values of, each with its field.
const FIELDS: [(&str, &str); 6] = [
    ("max-pods", "maxPods"),
    ("provider-id", "providerID"),
    ("resolv-conf", "resolvConf"),
    ("reserved-cpus", "reservedSystemCPUs"),
    ("cpu-manager-policy", "cpuManagerPolicy"),
    ("topology-manager-policy", "topologyManagerPolicy"),
];

/// Without the zero values that kubeadm writes for all that is unset. A number counts only with `zero`.
pub(super) fn pruned(value: &Value, zero: bool) -> Option<Value> {
    match value {
        Value::Object(fields) => {
            let kept = fields
                .iter()
                .filter_map(|(key, it)| Some((key.clone(), pruned(it, zero || key == "logging")?)));
            Some(Fields::from_iter(kept)).filter(|it| !it.is_empty()).map(Value::from)
        }
        Value::Null => None,
        _ if *value == "" || *value == "0s" || zero && (*value == 0 || *value == "0") => None,
        _ => Some(value.clone()),
    }
}

/// Gives the fields that are each node's own.
pub(super) fn carry(machines: &[Machine], import: &mut Import) -> BTreeMap<String, Value> {
    let nodes = machines.iter().filter(|it| it.node.is_some());
    let all =
        Vec::from_iter(nodes.filter_map(|it| Some((it, it.host.components.get(&Unit::Kubelet)?))));
    let mut configs = Vec::from_iter(all.iter().map(|(it, _)| config(it, import)));
    let mut shared_flags = Args::new();
    for name in BTreeSet::from_iter(
        all.iter().flat_map(|(_, it)| flags::changed(Unit::Kubelet, it).map(|(name, _)| name)),
    ) {
        if let Some((_, field)) = FIELDS.iter().find(|(flag, _)| flag == name) {
            for (config, value) in configs
                .iter_mut()
                .zip(&all)
                .filter_map(|(config, (_, it))| Some((config, it.flag(name)?)))
            {
                let number = value.parse::<u32>().ok().filter(|_| *field == "maxPods");
                config.insert((*field).to_owned(), number.map_or(json!(value), Value::from));
            }
        } else {
            let values = all.iter().map(|(it, own)| (*it, own.flags.get(name)));
            let fix = "make it the same on all, or move it from the flag to each kubelet's config file, which may differ";
            let values =
                import.agreed_or(&format!("the kubelet's `--{name}`"), values, fix).flatten();
            shared_flags.extend(values.map(|values| (name.clone(), values.clone())));
        }
    }
    let mut shared = configs.first().cloned().unwrap_or_default();
    shared.retain(|field, value| configs.iter().all(|it| it.get(field) == Some(value)));
    if !shared.is_empty() {
        import.carry(
            format!("the kubelets' {}", list(shared.keys())),
            "kubernetes.kubelet.config",
            &shared,
        );
    }
    flags::carry_flags(Unit::Kubelet, &all, shared_flags, import);
    import.note(
        Fate::Replaced,
        "kubelets with no reservations or graceful shutdown",
        "they get Ironkeel's, where yours sets none and that costs no pod",
    );
    let mut own = BTreeMap::new();
    for ((machine, _), mut config) in all.iter().zip(configs) {
        config.retain(|field, _| !shared.contains_key(field));
        if !config.is_empty() {
            import.note(
                Fate::CarriedOver,
                format!("{} of the kubelet on {}", list(config.keys()), machine.name),
                "in that node's `kubelet`",
            );
            own.insert(machine.name.clone(), config.into());
        }
    }
    own
}

fn config(machine: &Machine, import: &mut Import) -> Fields {
    let found = Value::from(machine.host.kubelet_config.clone());
    for (is_set, subject) in [
        (
            found["authentication"]["anonymous"]["enabled"] == true
                || found["authorization"]["mode"] == "AlwaysAllow",
            "the kubelet's open API",
        ),
        (found["serverTLSBootstrap"] == true, "the kubelet's `serverTLSBootstrap`"),
    ] {
        if is_set {
            import.note(Fate::Replaced, subject, "it serves with a certificate of the cluster's CA, to callers that the API server allows");
        }
    }
    let ranges = &import.config["network"]["serviceSubnet"];
    let range = ranges.as_str().or(ranges[0].as_str()).and_then(|it| it.parse().ok());
    let usual_dns = json!([range.map(|it| service_address(it, 10))]);
    let mut config =
        pruned(&found, false).and_then(|it| it.as_object().cloned()).unwrap_or_default();
    config.retain(|field, value| match field.as_str() {
        "clusterDNS" => *value != usual_dns,
        // Ironkeel chooses between these two by what the host runs.
        "resolvConf" => {
            *value != "/etc/resolv.conf" && *value != "/run/systemd/resolve/resolv.conf"
        }
        _ => owned::kubelet_field(field).is_none(),
    });
    config
}
