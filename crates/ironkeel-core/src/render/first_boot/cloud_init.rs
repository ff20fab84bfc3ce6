//! cloud-init's config for an image on bare metal.

use serde_json::{Value, json};

use super::{Settings, network};

/// All of it goes into `/etc`, since the usual seed folder is on a subvolume of its own in openSUSE.
pub(super) fn files(settings: &Settings) -> Vec<(String, String)> {
    let meta = json!({"instance-id": settings.marker.ticket, "local-hostname": settings.node.name});
    let config = json!({
        "datasource": {"NoCloud": {"user-data": format!("#cloud-config\n{:#}\n", user_data(settings)), "meta-data": meta}},
        "network": network::netplan(settings.node.address, settings.link),
    });
    // A shell script picks the source before cloud-init runs, and reads only this one-line form.
    let source = "datasource_list: [ NoCloud ]\n".to_owned();
    let path = |name| format!("etc/cloud/cloud.cfg.d/99_ironkeel_{name}.cfg");
    vec![(path("source"), source), (path("seed"), format!("{config:#}\n"))]
}

fn user_data(settings: &Settings) -> Value {
    let mut user = json!({"name": settings.user, "ssh_authorized_keys": settings.keys});
    if settings.user != "root" {
        merge(&mut user, &json!({"sudo": "ALL=(ALL) NOPASSWD:ALL", "shell": "/bin/bash"}));
    }
    let mut config = json!({
        "hostname": settings.node.name,
        "manage_etc_hosts": "localhost",
        "users": [user],
        "disable_root": settings.user != "root",
        "ssh_pwauth": false,
    });
    if !settings.ntp.is_empty() {
        config["ntp"] = json!({"enabled": true, "servers": settings.ntp});
    }
    if !settings.ca_certs.is_empty() {
        config["ca_certs"] = json!({"trusted": settings.ca_certs});
    }
    settings.own.inspect(|own| merge(&mut config, own));
    // Last, since this key is the one that is pinned.
    config["ssh_keys"] = json!({"ed25519_private": settings.host_key.expose(), "ed25519_public": settings.marker.host_key});
    config
}

/// Maps are merged, lists are joined, and any other value of `theirs` wins.
fn merge(ours: &mut Value, theirs: &Value) {
    match (ours, theirs) {
        (Value::Object(ours), Value::Object(theirs)) => {
            theirs
                .iter()
                .for_each(|(key, value)| merge(ours.entry(key).or_insert(Value::Null), value));
        }
        (Value::Array(ours), Value::Array(theirs)) => ours.extend_from_slice(theirs),
        (ours, theirs) => *ours = theirs.clone(),
    }
}

pub(super) fn read_own(text: &str) -> Result<Value, String> {
    // As cloud-init reads it: a file's `permissions: 0644` is octal.
    match serde_saphyr::from_str_with_options(
        text,
        serde_saphyr::options! { legacy_octal_numbers: true },
    ) {
        Ok(Value::Object(keys)) if keys.contains_key("ignition") => {
            Err("it is an Ignition config, and this OS takes a cloud-config".to_owned())
        }
        Ok(config @ Value::Object(_)) => Ok(config),
        Ok(_) => Err("it is not a cloud-config, which is a map of keys".to_owned()),
        Err(error) => {
            let line = error.location().map(|place| format!(" at line {}", place.line()));
            Err(format!("it is not YAML{}", line.unwrap_or_default()))
        }
    }
}
