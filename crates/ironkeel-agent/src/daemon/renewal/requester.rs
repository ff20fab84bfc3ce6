//! Watches this node's certificates, and has those that are due signed again.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ironkeel_core::model::cert::Leaf;
use ironkeel_core::model::layout;
use ironkeel_core::rules::renewal;
use ironkeel_core::services::RenewalSettings;

use super::{RENEW, ask, pickup};
use crate::os::disk;
use crate::os::service_files::{Flush, log_change, read_settings, replace};
use crate::state::certs;

/// Leaves time for several tries even if certificates last only a minute.
const EVERY: Duration = Duration::from_secs(5);
const ROUNDS_AN_HOUR: u64 = 3600 / EVERY.as_secs();
const LONGEST_PAUSE: Duration = Duration::from_secs(40);

pub async fn run() {
    let (mut failure, mut hindrance, mut pause) = (None, None, EVERY);
    for round in 1_u64.. {
        tokio::time::sleep(pause).await;
        let error = renew().await.err().map(|error| format!("{error:#}"));
        pause = if error.is_some() { (pause * 2).min(LONGEST_PAUSE) } else { EVERY };
        // The log has it too, should /run take no write.
        let _ = match &error {
            Some(error) => replace(Path::new(layout::RENEWAL_ERROR), error.as_bytes(), Flush::No),
            None => disk::remove(layout::RENEWAL_ERROR),
        };
        log_change("renewal", &mut failure, error);
        let error = pickup::run(round.is_multiple_of(ROUNDS_AN_HOUR))
            .await
            .err()
            .map(|error| format!("{error:#}"));
        log_change("restart after a renewal", &mut hindrance, error);
    }
}

/// The keys stay: with nobody to mend it, no crash may leave a key beside another's certificate.
async fn renew() -> Result<()> {
    let mut keys = BTreeMap::new();
    for leaf in Leaf::ALL {
        let Some(held) = certs::held(leaf)? else { continue };
        if renewal::is_due(
            &held,
            &certs::trusted(leaf.profile().authority)?,
            ironkeel_wire::system::now(),
        ) {
            keys.extend(certs::key(leaf)?.map(|key| (leaf, key.public_pem())));
        }
    }
    if keys.is_empty() {
        return Ok(());
    }
    let RenewalSettings { signers, .. } = read_settings(Path::new(layout::RENEWAL_SETTINGS))?;
    let mut refusals = Vec::new();
    for signer in signers {
        match ask(signer, RENEW, &keys, 10).await.and_then(fit) {
            Ok(signed) => {
                signed.keys().filter_map(|leaf| leaf.profile().unit).try_for_each(pickup::owe)?;
                certs::install(&signed, &BTreeMap::new())?;
                tracing::info!(
                    "renewal: {signer} signed {}",
                    ironkeel_core::base::text::count(signed.len(), "certificate")
                );
                return Ok(());
            }
            Err(error) => refusals.push(format!("{signer}: {error:#}")),
        }
    }
    bail!("{}", refusals.join("; "))
}

/// A certificate that works is never given up for one that would not.
fn fit(signed: BTreeMap<Leaf, String>) -> Result<BTreeMap<Leaf, String>> {
    ensure!(!signed.is_empty(), "the record entitles this node to none of them");
    for (leaf, pem) in &signed {
        let (info, key) =
            (ironkeel_pki::inspect(pem)?, certs::key(*leaf)?.context("a key is gone")?);
        let is_trusted = certs::trusted(leaf.profile().authority)?
            .iter()
            .any(|ca| ca.key_id == info.issuer_key_id);
        ensure!(
            key.matches(pem) && is_trusted,
            "it signs with a CA that this node lacks: run `ironkeel apply`"
        );
        ensure!(
            (info.not_before..info.not_after).contains(&ironkeel_wire::system::now()),
            "its clock and this node's disagree"
        );
    }
    Ok(signed)
}
