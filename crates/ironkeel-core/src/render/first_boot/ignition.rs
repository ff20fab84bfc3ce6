//! Ignition configs: the live system's, and those of Flatcar and Fedora CoreOS on disk.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::{Settings, network};
use crate::model::boot::Os;
use crate::render::reboot_hold;

/// The oldest that every supported release of both takes.
const SPEC: &str = "3.3.0";

/// It travels over plain HTTP, so it holds public keys and nothing else.
pub fn live(user: &str, keys: &[String]) -> Value {
    json!({"ignition": {"version": SPEC}, "passwd": {"users": [{"name": user, "sshAuthorizedKeys": keys}]}})
}

fn data(text: &str) -> String {
    format!("data:;base64,{}", BASE64_STANDARD.encode(text))
}

pub(super) fn installed(os: Os, settings: &Settings) -> Value {
    let Settings { node, user, ntp, .. } = settings;
    let mut public = vec![
        ("/etc/hostname".to_owned(), format!("{}\n", node.name)),
        ("/etc/ssh/ssh_host_ed25519_key.pub".to_owned(), format!("{}\n", settings.marker.host_key)),
    ];
    let mut private = vec![
        ("/etc/ssh/ssh_host_ed25519_key".to_owned(), settings.host_key.expose().to_owned()),
        ("/etc/sudoers.d/ironkeel".to_owned(), format!("{user} ALL=(ALL) NOPASSWD: ALL\n")),
    ];
    let mut links = Vec::new();
    let (anchors, clock);
    if os == Os::Flatcar {
        public.extend(network::networkd(node.address, settings.link));
        anchors = "/etc/ssl/certs";
        clock = (
            "/etc/systemd/timesyncd.conf.d/ironkeel.conf",
            format!("[Time]\nNTP={}\n", ntp.join(" ")),
        );
        // Its own containerd would take the place of the cluster's.
        links.extend(["containerd", "docker"].map(|name| {
            json!({"path": format!("/etc/extensions/{name}-flatcar.raw"), "target": "/dev/null", "overwrite": true})
        }));
    } else {
        private.extend(network::network_manager(node.address, settings.link));
        anchors = "/etc/pki/ca-trust/source/anchors";
        let servers =
            String::from_iter(ntp.iter().map(|server| format!("server {server} iburst\n")));
        clock = (
            "/etc/chrony.conf",
            servers + "driftfile /var/lib/chrony/drift\nmakestep 1.0 3\nrtcsync\n",
        );
    }
    public.extend((!ntp.is_empty()).then(|| (clock.0.to_owned(), clock.1)));
    let hold = if os == Os::Flatcar { reboot_hold::locksmithd() } else { reboot_hold::zincati() };
    public.extend(hold.shown().filter(|_| settings.holds_reboots).map(|text| (hold.path, text)));
    let cas = settings.ca_certs.iter().enumerate();
    public.extend(cas.map(|(index, pem)| (format!("{anchors}/ironkeel-{index}.pem"), pem.clone())));

    let files = [(public, 0o644), (private, 0o600)].into_iter().flat_map(|(files, mode)| {
        files.into_iter().map(move |(path, text)| {
            json!({"path": path, "mode": mode, "overwrite": true, "contents": {"source": data(&text)}})
        })
    });
    let mut config = live(user, settings.keys);
    config["storage"] = json!({"files": Vec::from_iter(files), "links": links});
    if let Some(own) = settings.own {
        config["ignition"]["config"] = json!({"merge": [{"source": data(&own.to_string())}]});
    }
    config
}

pub(super) fn read_own(text: &str) -> Result<Value, String> {
    let config: Value = serde_json::from_str(text).map_err(|error| {
        format!(
            "it is not JSON at line {}; a Butane file must go through `butane` first",
            error.line()
        )
    })?;
    match config["ignition"]["version"].as_str() {
        Some(version) if version.starts_with("3.") => Ok(config),
        _ => Err("it has no `ignition.version` of 3.0.0 or later".to_owned()),
    }
}
