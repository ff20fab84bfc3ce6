//! The user's CAs, policies, files and units, whose text goes to the nodes.

use std::collections::BTreeMap;

use super::Cluster;
use crate::finding::Finding;

/// What a file of the user's must hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FileKind {
    Certificates,
    /// One YAML object of this kind.
    Object(&'static str),
    /// A drop-in for containerd.
    Toml,
    /// Any UTF-8, which is kept byte for byte.
    Text,
}

pub const AUDIT_POLICY: FileKind = FileKind::Object("Policy");
pub const ADMISSION: FileKind = FileKind::Object("AdmissionConfiguration");

/// The texts of the files that `cluster.yaml` names, and that go to the nodes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct UserFiles {
    /// The result of reading each of [`Cluster::named_files`]. Whoever can read files fills it in.
    pub texts: BTreeMap<(FileKind, String), Result<String, Finding>>,
}

impl UserFiles {
    /// Empty if it could not be read, which no plan gets past.
    pub fn text(&self, form: FileKind, path: &str) -> &str {
        self.texts
            .get(&(form, path.to_owned()))
            .and_then(|read| read.as_deref().ok())
            .unwrap_or_default()
    }

    pub fn unreadable(&self) -> impl Iterator<Item = Finding> {
        self.texts.values().filter_map(|read| read.clone().err())
    }
}

impl Cluster {
    /// The files whose text goes to the nodes, each with the key that names it.
    pub fn named_files(&self) -> Vec<(&'static str, FileKind, &String)> {
        let cas = self.outbound.trusted_cas.iter().map(|path| ("trustedCAs", path));
        let cas = cas
            .chain(
                self.security.oidc.iter().flat_map(|oidc| &oidc.ca).map(|path| ("oidc.ca", path)),
            )
            .chain(self.external_etcd.iter().map(|etcd| ("etcd.external.ca", &etcd.ca)))
            .chain(
                self.outbound
                    .registries
                    .iter()
                    .flat_map(|it| &it.ca)
                    .map(|path| ("registries.ca", path)),
            );
        cas.map(|(key, path)| (key, FileKind::Certificates, path))
            .chain(
                self.security
                    .audit_policy
                    .iter()
                    .map(|path| ("kubernetes.auditPolicy", AUDIT_POLICY, path)),
            )
            .chain(
                self.security
                    .admission_config
                    .iter()
                    .map(|path| ("kubernetes.admissionConfig", ADMISSION, path)),
            )
            .chain(self.dns.corefile.iter().map(|path| ("dns.corefile", FileKind::Text, path)))
            .chain(self.hosts.extras.iter().map(|extra| ("source", FileKind::Text, &extra.source)))
            .chain(
                self.hosts
                    .drop_ins
                    .iter()
                    .map(|(path, _)| ("containerd.dropIns", FileKind::Toml, path)),
            )
            .collect()
    }

    /// Those of `trustedCAs`, and then that of `own`, in PEM.
    pub fn trust(&self, own: Option<&String>) -> String {
        self.outbound
            .trusted_cas
            .iter()
            .chain(own)
            .map(|path| self.user_files.text(FileKind::Certificates, path))
            .collect()
    }
}
