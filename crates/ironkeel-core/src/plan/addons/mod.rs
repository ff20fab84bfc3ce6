//! Add-ons: manifests and Helm charts that are applied in order once the cluster itself is whole.
//!
//! Each has an [`Inventory`] in the cluster, so any operator can tell what has left the file.

pub mod difference;
pub mod health;
pub mod loss;
pub mod manifests;
pub mod removal;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::base::redact::{self, Redactor};
use crate::base::yaml;
use crate::finding::{Finding, Id};
use crate::model::addons::SIGN_IN;
use crate::model::security::Oidc;

/// The version of [`Inventory`].
pub const FORMAT: u32 = 1;
/// As a label, it marks an inventory. As an annotation it says that Ironkeel made the object for
/// this add-on, and nothing without it is ever deleted.
pub const MARK: &str = "ironkeel/addon";

/// An add-on with its files read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoadedAddon {
    pub name: String,
    pub namespace: String,
    pub seconds: u64,
    pub content: Content,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Content {
    Objects(Vec<Object>),
    Chart(ChartPackage),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Object {
    /// Its file.
    pub origin: String,
    pub body: Value,
}

/// A chart's files and values, as they are sent to a controller.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChartPackage {
    pub origin: String,
    pub helm: crate::model::artifact::Release,
    /// In base64, by path. The chart is [`Self::ROOT`] or lies below it.
    pub files: BTreeMap<String, String>,
    pub values: Vec<String>,
    /// The last of `values` holds `secretValues`.
    pub has_secrets: bool,
}

impl ChartPackage {
    pub const ROOT: &str = "chart";

    pub fn digest(&self) -> String {
        crate::base::digest::of(json!([self.files, self.values]).to_string())
    }
}

/// The kind, namespace and name of a Kubernetes object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectId {
    pub api_version: String,
    pub kind: String,
    /// Until the API has been asked, it is set for every kind.
    pub namespace: Option<String>,
    pub name: String,
}

impl ObjectId {
    pub fn of(object: &Value, namespace: &str) -> Self {
        let (meta, text) =
            (&object["metadata"], |value: &Value| value.as_str().unwrap_or_default().to_owned());
        let own = meta["namespace"].as_str().filter(|name| !name.is_empty());
        Self {
            api_version: text(&object["apiVersion"]),
            kind: text(&object["kind"]),
            namespace: Some(own.unwrap_or(namespace).to_owned()),
            name: text(&meta["name"]),
        }
    }

    fn group(&self) -> &str {
        self.api_version.rsplit_once('/').map_or("", |(group, _)| group)
    }

    /// Whether they are one object, in whichever version.
    pub fn is(&self, other: &Self) -> bool {
        (&self.name, &self.kind, self.group()) == (&other.name, &other.kind, other.group())
            && self.namespace.as_ref().zip(other.namespace.as_ref()).is_none_or(|(a, b)| a == b)
    }

    /// What others need comes first, and what could refuse others last.
    pub fn wave(&self) -> u8 {
        match (self.group(), self.kind.as_str()) {
            ("", "Namespace") | ("apiextensions.k8s.io", _) => 0,
            ("", _) | ("rbac.authorization.k8s.io" | "scheduling.k8s.io" | "storage.k8s.io", _) => {
                1
            }
            ("admissionregistration.k8s.io" | "apiregistration.k8s.io", _) => 3,
            _ => 2,
        }
    }

    /// Data, or other objects, go with it.
    pub fn is_precious(&self) -> bool {
        match self.group() {
            "" if self.kind.starts_with("PersistentVolume") => true,
            "snapshot.storage.k8s.io" => self.kind != "VolumeSnapshotClass",
            _ => self.wave() == 0,
        }
    }

    /// Of a kind that Kubernetes does not define, so that an operator decides what it means.
    pub fn is_custom(&self) -> bool {
        self.group().contains('.') && !self.group().ends_with(".k8s.io")
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)?;
        self.namespace.iter().try_for_each(|namespace| write!(f, " in {namespace}"))
    }
}

/// The objects and the Helm release that belong to an add-on. It is stored in a ConfigMap. An
/// object is listed before it is made, and until it is gone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inventory {
    pub format: u32,
    pub name: String,
    pub objects: BTreeSet<ObjectId>,
    pub release: Option<HelmRelease>,
}

/// The Helm release of an add-on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HelmRelease {
    pub namespace: String,
    /// Of the [`ChartPackage`] that Helm last took.
    pub digest: String,
    /// False if somebody had installed it before, and then it is never uninstalled.
    pub made: bool,
    /// It was given `secretValues`, which its objects may hold anywhere.
    #[serde(default, rename = "hasSecrets", skip_serializing_if = "std::ops::Not::not")]
    pub has_secrets: bool,
    /// Those that an uninstall deletes.
    pub objects: BTreeSet<ObjectId>,
}

/// What applying or pruning an add-on would do.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Preview {
    /// Absent if there is nothing to do.
    pub reason: Option<String>,
    pub changes: Vec<Change>,
    pub losses: Vec<loss::Loss>,
    /// Why the changes cannot be listed yet.
    pub partial: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    pub id: ObjectId,
    pub diff: String,
    pub deletes: bool,
}

impl Change {
    pub fn making(id: ObjectId) -> Self {
        Self { diff: format!("+ {id}\n"), id, deletes: false }
    }

    pub fn deleting(id: ObjectId) -> Self {
        Self { diff: format!("- {id}\n"), id, deletes: true }
    }
}

/// Why an add-on was not applied.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AddonError {
    /// The file, and the object if it is known.
    pub place: String,
    pub why: String,
    pub retry: Retry,
}

/// For how long a failed apply is worth trying again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Retry {
    /// The add-on itself is wrong.
    Never,
    /// An operator may be about to make a kind or a namespace, or the API server stumbles.
    Briefly,
    /// A webhook is not up yet, or a namespace is still being deleted.
    UntilTimeout,
}

impl Retry {
    /// In seconds, for an add-on with this timeout.
    pub fn limit(self, timeout: u64) -> u64 {
        match self {
            Self::Never => 0,
            Self::Briefly => timeout.min(20),
            Self::UntilTimeout => timeout,
        }
    }
}

pub fn broken(name: &str, place: &str, why: &str) -> Finding {
    Finding::error(Id::AddonBroken, format!("the add-on {name} is broken at {place}"))
        .cause(why)
        .fix("correct that, then run `apply` again")
}

impl LoadedAddon {
    pub fn objects(&self) -> &[Object] {
        match &self.content {
            Content::Objects(objects) => objects,
            Content::Chart(_) => &[],
        }
    }

    pub fn ids(&self) -> impl Iterator<Item = ObjectId> {
        self.objects().iter().map(|object| ObjectId::of(&object.body, &self.namespace))
    }

    /// One that knows this add-on's secrets, which an error or a diff may quote.
    pub fn redactor(&self) -> Redactor {
        let mut trees = Vec::from_iter(self.objects().iter().map(|object| object.body.clone()));
        if let Content::Chart(package) = &self.content {
            trees.extend(package.values.iter().flat_map(|text| yaml::documents(text)).flatten());
            // All that a Secret holds is one.
            let given = trees.last().filter(|_| package.has_secrets).cloned();
            trees.extend(given.map(|it| json!({"kind": "Secret", "data": it})));
        }
        let mut redactor = Redactor::default();
        // A shorter one occurs anywhere.
        trees
            .iter_mut()
            .flat_map(redact::object)
            .filter(|secret| secret.len() >= 4)
            .for_each(|it| redactor.learn_in_any_form(&it));
        redactor
    }

    /// Whether its objects may hold `secretValues`, new or old, in whatever form a template gave them.
    pub fn has_secrets(&self, held: &[Inventory]) -> bool {
        let release =
            held.iter().find(|it| it.name == self.name).and_then(|it| it.release.as_ref());
        matches!(&self.content, Content::Chart(package) if package.has_secrets)
            || release.is_some_and(|it| it.has_secrets)
    }

    /// The role bindings of the provider's groups, if it has any.
    pub fn sign_in(oidc: &Oidc) -> Option<Self> {
        const RBAC: &str = "rbac.authorization.k8s.io";
        let binding = |((namespace, role), groups): (
            &(Option<String>, String),
            &BTreeSet<String>,
        )| {
            let subject = |group| json!({"apiGroup": RBAC, "kind": "Group", "name": format!("{}{group}", oidc.prefix)});
            // A binding's role cannot change, so it is part of the name.
            let body = json!({
                "apiVersion": format!("{RBAC}/v1"),
                "kind": if namespace.is_some() { "RoleBinding" } else { "ClusterRoleBinding" },
                "metadata": {"name": format!("ironkeel:oidc:{role}"), "namespace": namespace},
                "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": role},
                "subjects": Vec::from_iter(groups.iter().map(subject)),
            });
            Object { origin: "`oidc.bindings`".to_owned(), body }
        };
        let content = Content::Objects(oidc.bindings.iter().map(binding).collect());
        let order = Self {
            name: SIGN_IN.to_owned(),
            namespace: "default".to_owned(),
            seconds: 10,
            content,
        };
        (!oidc.bindings.is_empty()).then_some(order)
    }

    /// Why it cannot take the place of what the cluster has under its name, if it cannot.
    pub fn clash(&self, held: &[Inventory]) -> Option<Finding> {
        let held = held.iter().find(|held| held.name == self.name)?;
        let why = match (&self.content, &held.release) {
            (Content::Objects(_), Some(_)) => "it was installed from a chart".to_owned(),
            (Content::Chart(_), None) if !held.objects.is_empty() => {
                "it was installed from manifests".to_owned()
            }
            (Content::Chart(_), Some(release)) if release.namespace != self.namespace => {
                format!("its release is in the namespace {}", release.namespace)
            }
            _ => return None,
        };
        Some(
            broken(&self.name, "its entry in the file", &why)
                .fix("take it out, run `apply --prune`, and add it again"),
        )
    }
}
