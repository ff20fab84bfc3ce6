//! The logs, listings and public certificates that go into a support bundle.

use std::collections::BTreeMap;

use anyhow::Result;
use futures_util::future::join_all;
use ironkeel_core::base::redact::Redactor;
use ironkeel_core::model::cert::{Authority, Leaf};
use ironkeel_core::model::layout;
use ironkeel_core::model::unit::Unit;

use crate::os::{disk, process};
use crate::state;

const LINES: &str = "--lines=1000";
const MOST_BYTES: usize = 1_000_000;
const LISTINGS: [(&str, &str, &[&str]); 7] = [
    (
        "logs/kernel.log",
        "journalctl",
        &["--dmesg", "--no-pager", "--output=short-iso-precise", LINES],
    ),
    ("host/failed-units.txt", "systemctl", &["--failed", "--no-pager"]),
    ("host/addresses.txt", "ip", &["address"]),
    ("host/routes.txt", "ip", &["route"]),
    ("host/disks.txt", "df", &["-hlT", "-x", "overlay"]),
    ("host/nftables.txt", "nft", &["list", "ruleset"]),
    ("host/iptables.txt", "iptables-save", &[]),
];

/// One that knows every secret on this node, which so never leaves it.
pub fn redactor() -> Redactor {
    let mut redactor = Redactor::default();
    let keys = Leaf::ALL.map(Leaf::key_path).into_iter().chain([layout::IDENTITY_KEY.to_owned()]);
    keys.filter_map(|path| disk::read(path).ok()?).for_each(|key| redactor.learn(&key));
    for login in layout::WORKER_SECRETS.iter().filter_map(|path| disk::read(path).ok()?) {
        redactor.learn(&login);
    }
    if let Ok(Some(keyring)) = state::keyring() {
        keyring.secrets().for_each(|secret| redactor.learn(secret.expose()));
    }
    redactor
}

/// Texts by file name. A listing that fails holds its error.
pub async fn collect() -> Result<BTreeMap<String, String>> {
    let log = async |unit: String| {
        let args = ["--unit", &unit, "--no-pager", "--quiet", "--output=short-iso-precise", LINES];
        (
            format!("logs/{}.log", unit.trim_end_matches(".service")),
            process::run("journalctl", &args, 20).await,
        )
    };
    let listing = async |(name, program, args): (&str, &str, &[&str])| {
        (name.to_owned(), process::run(program, args, 20).await)
    };
    // The logs of the user's own units may hold anything, so only that of one which has failed goes in.
    let failed = crate::actions::extras::failed_units().await.unwrap_or_default().into_keys();
    let units = Vec::from_iter(Unit::ALL.into_iter().map(Unit::service).chain(failed));
    let (logs, listings) =
        tokio::join!(join_all(units.into_iter().map(log)), join_all(LISTINGS.map(listing)));
    let (redactor, mut files) = (redactor(), BTreeMap::new());
    for (name, text) in logs.into_iter().chain(listings) {
        let text = redactor.text(&text.unwrap_or_else(|error| format!("{error:#}\n")));
        let end = &text[text.ceil_char_boundary(text.len().saturating_sub(MOST_BYTES))..];
        files.extend((!end.is_empty()).then(|| (name, end.to_owned())));
    }
    for path in Leaf::ALL
        .map(Leaf::cert_path)
        .into_iter()
        .chain(Authority::ALL.map(|authority| authority.trust_path().to_owned()))
    {
        // Only its certificates, whatever else somebody has put into the file.
        let certs = disk::read(&path)?.map(|text| ironkeel_pki::certificates_in(&text));
        files.extend(certs.map(|certs| (path.replacen(layout::PKI, "pki", 1), certs)));
    }
    Ok(files)
}
