//! What is refused before an adoption changes anything.

use crate::base::text::list;
use crate::finding::{Finding, Id};
use crate::model::unit::Unit;
use crate::model::{Cluster, Role, layout};
use crate::observed::{Observation, World};
use crate::plan::Survey;
use crate::rules::adoption::{blocking, differences, digest_of_all, missing_keys};
use crate::state::adoption::Stage;

/// Takes out of the observations what others run, and the file does not ask to take over.
pub fn forget_foreign(cluster: &Cluster, world: &mut World) {
    let is_over = world.all_seen().any(|(_, it)| {
        it.keyring.as_ref().is_some_and(|keys| !keys.adoption.is_some_and(Stage::is_mixed))
    });
    for (name, found) in &mut world.hosts {
        let Ok(found) = found else { continue };
        if found.membership.is_none()
            && found.former.is_some()
            && (cluster.adopts.is_none() || is_over)
        {
            (found.former, found.etcd) = (None, None);
            (found.units, found.files, found.certs) = Default::default();
        }
        let is_left = |unit: Unit| cluster.node(name).is_none_or(|node| !node.runs(unit));
        for (unit, _) in found.units.extract_if(.., |unit, state| state.foreign && is_left(*unit)) {
            found.files.remove(&unit.path());
            found.etcd.take_if(|_| unit == Unit::Etcd);
        }
        if cluster.uses_hosts_containerd() {
            found
                .facts
                .leftovers
                .retain(|it| !it.contains("containerd") && !it.starts_with(layout::CNI_CONF));
        }
    }
}

pub fn refusals(survey: &Survey) -> Vec<Finding> {
    match survey.adoption() {
        _ if survey.is_adopting() => {}
        Some(Stage::Returned) => return Vec::from_iter(super::unfinished(survey)),
        Some(stage)
            if stage != Stage::Adopted
                && let Some(change) = super::point_of_no_return(survey) =>
        {
            let finding = Finding::error(
                Id::AdoptionUnfinished,
                format!("the adoption must end before {change}"),
            );
            return vec![
                finding.fix("take that out of the file, and run `apply`; then put it back"),
            ];
        }
        _ => return Vec::new(),
    }
    let mut all = Vec::new();
    for (node, found) in survey.seen() {
        let Some(former) = &found.former else { continue };
        let objections = former.objections.iter().filter(|_| found.membership.is_none());
        all.extend(objections.map(|it| {
            Finding { message: format!("on {}, {}", node.name, it.message), ..it.clone() }
                .on(&node.name)
        }));
        // With no units, the host could not be read.
        if !former.units.is_empty() {
            all.extend(differences(survey.cluster, node, former));
        }
    }
    if survey.record.is_none() {
        all.extend(strangers(survey));
    }
    let is_whole = survey.seen().count() == survey.cluster.nodes.len();
    if survey.keyring.is_none() && is_whole && all.is_empty() {
        let hosts = Vec::from_iter(survey.seen().filter_map(|(_, it)| it.former.as_ref()));
        if survey.cluster.adopt_read.as_ref().is_some_and(|it| *it != digest_of_all(hosts.clone()))
        {
            all.push(blocking(
                "a flag, a kubelet's config or a file that they name has changed since `adopt` read the hosts",
                "run `ironkeel adopt` again: it adds what is new to the file, and lists each value that the file has otherwise",
            ));
        }
        all.extend(missing_keys(hosts.into_iter(), survey.cluster.external_etcd.is_none()));
    }
    let mut seen = std::collections::BTreeSet::new();
    all.retain(|it| seen.insert(it.message.clone()));
    all
}

/// The file must list the cluster's machines, and no others.
fn strangers(survey: &Survey) -> Vec<Finding> {
    let (cluster, mut all) = (survey.cluster, Vec::new());
    let is_blank = |found: &Observation| found.former.is_none() && found.facts.installer.is_none();
    let blank =
        Vec::from_iter(survey.seen().filter(|(_, it)| is_blank(it)).map(|(node, _)| &node.name));
    if !blank.is_empty() {
        let fix = match blank.len() == cluster.nodes.len() {
            true => {
                "check the addresses; to install a new cluster there, take `adopt` out of the file"
            }
            false => "adopt the cluster as it is, and add nodes afterwards",
        };
        all.push(blocking(
            format!("the file has `adopt`, and kubeadm runs nothing on {}", list(blank)),
            fix,
        ));
    }
    if let Ok(api) = &survey.world.api {
        let unlisted = list(
            api.nodes.keys().filter(|name| cluster.node(name).is_none_or(|it| !it.has_kubelet())),
        );
        if !unlisted.is_empty() {
            let fix = "run `ironkeel adopt` again, which adds them; or delete a Node that is gone with `kubectl delete node`";
            all.push(blocking(
                format!("the cluster has Nodes that the file lacks: {unlisted}"),
                fix,
            ));
        }
    }
    for seat in survey.etcd.iter().flat_map(|(_, view)| &view.members) {
        if seat.learner
            || cluster.with_role(Role::Etcd).all(|node| node.peer_url() != seat.peer_url)
        {
            let message = format!(
                "etcd's member {} at {} is a learner, or no etcd node of the file",
                seat.name, seat.peer_url
            );
            all.push(blocking(
                message,
                "add its host to the file, or remove it with `etcdctl member remove`",
            ));
        }
    }
    all
}
