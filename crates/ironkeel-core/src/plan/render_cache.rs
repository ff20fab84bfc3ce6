//! Renders that are kept from one round to the next. Rendering is most of the cost of a plan, and
//! what it is made from seldom changes within a run.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use serde_json::Value;

use super::Survey;
use crate::base::version::Versions;
use crate::model::artifact::Artifact;
use crate::model::{Cluster, Node};
use crate::observed::Facts;
use crate::render::spec::NodeSpec;
use crate::render::{self, Configs, Join, Shared, objects};
use crate::state::keyring::KeyringInfo;

/// Rendered node specs, kept between rounds. One is used again only if all that it was made from is
/// unchanged.
#[derive(Clone, Default)]
pub struct RenderCache {
    shared: Option<Inputs>,
    configs: Configs,
    nodes: BTreeMap<String, (Facts, Join, Arc<NodeSpec>)>,
    objects: Option<(Cluster, Versions, objects::Found, Arc<[Value]>)>,
}

/// An owned [`Shared`].
type Inputs = (Cluster, Versions, Option<KeyringInfo>, Vec<Artifact>, Vec<IpAddr>);

impl RenderCache {
    /// Forgets the nodes' specs, unless they were made from what `survey` shares among them.
    pub(super) fn refresh(&mut self, survey: &Survey) {
        let Shared { cluster, versions, keyring, images, etcd_servers, controllers: _ } =
            survey.shared();
        let same = |old: &Inputs| {
            (&old.0, old.1, old.2.as_ref(), &old.3[..], &old.4[..])
                == (cluster, versions, keyring, images, etcd_servers)
        };
        if !self.shared.as_ref().is_some_and(same) {
            self.shared = Some((
                cluster.clone(),
                versions,
                keyring.cloned(),
                images.to_vec(),
                etcd_servers.to_vec(),
            ));
            self.configs = Configs::default();
            self.nodes.clear();
        }
    }

    pub(super) fn node(
        &mut self,
        survey: &Survey,
        node: &Node,
        facts: &Facts,
        join: Join,
    ) -> Arc<NodeSpec> {
        // No render may depend on the time, or it would differ in every round.
        let facts = Facts { now: 0, ..facts.clone() };
        match self.nodes.get(&node.name) {
            Some((old, told, spec)) if (old, told) == (&facts, &join) => spec.clone(),
            _ => {
                let spec = Arc::new(render::node_with(
                    survey.shared(),
                    node,
                    &facts,
                    &join,
                    &mut self.configs,
                ));
                self.nodes.insert(node.name.clone(), (facts, join, spec.clone()));
                spec
            }
        }
    }

    pub(super) fn objects(&mut self, survey: &Survey, found: objects::Found) -> Arc<[Value]> {
        let (cluster, versions) = (survey.cluster, survey.versions);
        self.objects.take_if(|old| (&old.0, old.1, old.2) != (cluster, versions, found));
        let render =
            || (cluster.clone(), versions, found, objects::all(cluster, &versions, found).into());
        self.objects.get_or_insert_with(render).3.clone()
    }
}
