//! Which checksum a download must have, and whose word counts for that.

use super::Mirror;

/// Upstream's builds of today's defaults, and of earlier ones that clusters still run, as `sha256sum` lists them in a mirror's folder.
const PINNED: &str = include_str!("upstream.sha256");

/// The digest of `file` in a list from `sha256sum`. Its whole path in the mirror must match.
fn listed<'a>(list: &'a str, file: &str) -> Option<&'a str> {
    list.lines().filter_map(entry).find(|(_, path)| *path == file).map(|(digest, _)| digest)
}

fn entry(line: &str) -> Option<(&str, &str)> {
    let (digest, path) = line.trim().split_once(char::is_whitespace)?;
    let path = path.trim_start().trim_start_matches('*').trim_start_matches("./");
    (digest.len() == 64 && digest.bytes().all(|it| it.is_ascii_hexdigit()))
        .then_some((digest, path))
}

/// Fails unless each line of the user's list is an entry, a comment or empty.
pub fn check(list: &str) -> Result<(), String> {
    let is_sound = |line: &str| {
        line.trim().is_empty() || line.trim().starts_with('#') || entry(line).is_some()
    };
    match list.lines().position(|line| !is_sound(line)) {
        Some(index) => Err(format!("line {} is not a SHA-256 digest and a path", index + 1)),
        None => Ok(()),
    }
}

/// A checksum that did not come from where the file comes from.
#[derive(Clone, Debug, PartialEq)]
pub struct TrustedChecksum {
    pub digest: String,
    /// Completes "and … says".
    pub witness: &'static str,
}

/// The checksum of `file`, or `None` if the one that is published beside it counts. `own` is the
/// text of `artifacts.checksums`.
///
/// A folder or an https mirror may hold its owner's builds under upstream's names, so no pin
/// applies to it. Over plain HTTP, whoever can replace a file can replace its checksum too.
pub fn known(
    file: &str,
    mirror: Option<&Mirror>,
    own: &str,
) -> Result<Option<TrustedChecksum>, String> {
    let is_plain = matches!(mirror, Some(Mirror::Url(url)) if url.starts_with("http://"));
    let pinned = listed(PINNED, file).filter(|_| is_plain || mirror.is_none());
    let found = listed(own, file).map(|digest| (digest, "`artifacts.checksums`"));
    match found.or(pinned.map(|digest| (digest, "Ironkeel's list of upstream's builds"))) {
        Some((digest, witness)) => {
            Ok(Some(TrustedChecksum { digest: digest.to_ascii_lowercase(), witness }))
        }
        None if is_plain => Err(format!(
            "{file} has no checksum that can be trusted over plain HTTP: list it in `artifacts.checksums`, or use https"
        )),
        None => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::base::version::{KUBERNETES_MINORS, defaults, v};
    use crate::model::artifact::{Arch, Program};

    #[test]
    fn the_pins_are_those_of_the_default_versions() {
        let mut files = BTreeSet::new();
        for minor in KUBERNETES_MINORS {
            let mut versions = defaults(v(1, minor, 0));
            versions.kubernetes = crate::base::version::KUBERNETES.parse().unwrap();
            for arch in [Arch::Amd64, Arch::Arm64] {
                files.extend(Program::ALL.map(|it| it.of(&versions).download(arch).file));
            }
        }
        assert_eq!(check(PINNED), Ok(()));
        let unpinned = files.iter().filter(|file| listed(PINNED, file).is_none());
        assert_eq!(
            Vec::from_iter(unpinned.filter_map(|file| file.rsplit('/').next())),
            [
                "coredns_1.11.3_linux_arm64.tgz",
                "coredns_1.14.2_linux_arm64.tgz",
                "etcd-v3.5.33-linux-arm64.tar.gz",
                "kustomize_v5.8.1_linux_arm64.tar.gz",
                "traefik_v3.7.19_linux_arm64.tar.gz",
            ]
        );
    }

    #[test]
    fn plain_http_never_vouches_for_itself() {
        let path = |version| format!("dl.k8s.io/release/v{version}/bin/linux/amd64/kubelet");
        let (pinned, other) = (path("1.34.3"), path("1.34.1"));
        let own = format!("# ours\r\n{} *./{pinned}\r\n", "A".repeat(64));
        let digest = |file: &str, url: Option<&str>, own: &str| {
            let mirror = url.map(|url| Mirror::Url(url.to_owned()));
            known(file, mirror.as_ref(), own).map(|it| it.map(|it| it.digest))
        };
        let upstream = Ok(listed(PINNED, &pinned).map(str::to_owned));
        let (plain, secure) = (Some("http://m.test"), Some("https://m.test"));
        assert_eq!(
            [digest(&pinned, None, ""), digest(&pinned, plain, "")],
            [upstream.clone(), upstream]
        );
        assert_eq!([digest(&pinned, secure, ""), digest(&other, None, "")], [Ok(None), Ok(None)]);
        assert_eq!(digest(&pinned, plain, &own), Ok(Some("a".repeat(64))));
        assert!(digest(&other, plain, &own).is_err());
        assert!(check(&own).is_ok() && check("<html>").is_err());
    }
}
