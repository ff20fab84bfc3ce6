//! The vendors' OpenPGP signatures on their kernels and images, checked by `gpgv`.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use ironkeel_core::model::boot::vendor::OsRelease;
use tokio::process::Command;

use super::Downloads;

impl Downloads {
    /// `name` is the file's at the vendor or in the mirror, and `path` that of its copy.
    pub(super) async fn check_signature(
        &self,
        release: &OsRelease,
        name: &str,
        path: &Path,
    ) -> Result<()> {
        const OWN: &str = "name a file with the vendor's key in the profile's `signingKey`";
        let (keys, signer) = match (&release.signing_key, release.signer()) {
            (Some(written), _) => {
                let file = self.project.path(written);
                (
                    std::fs::read(&file)
                        .with_context(|| format!("cannot read {}", file.display()))?,
                    None,
                )
            }
            // A mirror could hold any key.
            (None, None) if self.project.cluster.mirror.is_some() => {
                bail!("Ironkeel does not know the key of the release {}; {OWN}", release.version)
            }
            (None, signer) => {
                let read = self.read_small(release.keyring()).await;
                (read.with_context(|| format!("cannot get the vendor's keys; or {OWN}"))?.0, signer)
            }
        };
        let (signature, place) =
            self.read_small(&format!("{name}.sig")).await.context("cannot get its signature")?;
        let home = tempfile::tempdir()?;
        let [keyring, detached] = ["keys.gpg", "file.sig"].map(|name| home.path().join(name));
        std::fs::write(&keyring, unarmored(keys).context("the keys are not whole")?)?;
        std::fs::write(&detached, signature)?;
        let mut gpgv = Command::new("gpgv");
        gpgv.args(["--status-fd", "1", "--homedir"]).arg(home.path()).arg("--keyring");
        let output = gpgv.args([&keyring, &detached, &std::path::absolute(path)?]).output().await;
        let output = output.context(
            "cannot run gpgv, which checks its signature; install that package, or GnuPG",
        )?;
        let status = String::from_utf8_lossy(&output.stdout);
        let valid = status.lines().find_map(|line| line.strip_prefix("[GNUPG:] VALIDSIG "));
        // The last field is the primary key, whichever of its subkeys signed.
        match valid.and_then(|line| line.split(' ').next_back()).filter(|_| output.status.success())
        {
            Some(key) => ensure!(
                signer.is_none_or(|known| known == key),
                "{place} is by the key {key}, which is not the vendor's"
            ),
            None if status.contains("NO_PUBKEY")
                && let Some(file) = &release.signing_key =>
            {
                bail!("{place} is by a key that is not in {file}")
            }
            None if status.contains("NO_PUBKEY") => {
                bail!("{place} is by an unknown key; if it is the vendor's, {OWN}")
            }
            None => bail!("wrong signature: {place} does not fit the file"),
        }
        Ok(())
    }
}

/// `gpgv` reads keys only in their binary form.
fn unarmored(keys: Vec<u8>) -> Option<Vec<u8>> {
    const BEGIN: &str = "-----BEGIN PGP PUBLIC KEY BLOCK-----";
    let Some(text) = crate::files::decode(&keys).ok().filter(|it| it.contains(BEGIN)) else {
        return Some(keys);
    };
    let decode = |block: &str| {
        let lines = block.lines().map(str::trim).take_while(|line| !line.starts_with(['=', '-']));
        base64::prelude::BASE64_STANDARD
            .decode(String::from_iter(lines.filter(|it| !it.contains(':'))))
            .ok()
    };
    Some(text.split(BEGIN).skip(1).map(decode).collect::<Option<Vec<_>>>()?.concat())
}
