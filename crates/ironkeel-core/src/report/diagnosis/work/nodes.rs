//! Whether each node can start a pod, and give it a network and sound search domains.

use super::super::Case;
use super::super::fold::{Faults, Part};
use super::super::services::under_pods;
use super::Attempt;
use crate::base::text::{list, quoted};
use crate::finding::{Finding, Id};
use crate::model::unit::Unit;

pub fn search_domains<'a>(case: &Case<'a>, faults: &mut Faults<'a>) {
    let nodes = case
        .evidence
        .work
        .nodes
        .iter()
        .filter_map(|(name, work)| Some((name, work.as_ref().ok()?)));
    let wild = Vec::from_iter(nodes.filter(|(_, work)| !work.wildcards.is_empty()));
    let Some((first, work)) = wild.first() else { return };
    let (domain, names) = (&work.wildcards[0], list(wild.iter().map(|(name, _)| name)));
    let finding = Finding::error(Id::SearchWildcard, format!("the search domain {domain} of {names} has a wildcard record"))
        .cause(format!("a pod tries example.com.{domain} before example.com, and so gets the wildcard's address for outside names"))
        .fix(format!(
            "take it out of the search list in {}; or name a file without it in `kubernetes.kubelet.config.resolvConf`. Pods that run keep it until they are made again",
            work.resolver_file
        ));
    faults.add(finding.on(first)).others = wild.iter().map(|(name, _)| name.as_str()).collect();
}

pub fn judge<'a>(case: &Case<'a>, faults: &mut Faults<'a>) {
    let work = &case.evidence.work;
    for (name, attempt) in &work.containers {
        let finding = match attempt {
            Attempt::Worked => continue,
            Attempt::Failed(why) => {
                Finding::error(Id::ContainerFails, format!("{name} cannot start a container"))
                    .cause(why)
            }
            Attempt::TimedOut(why) => unknown(name, why),
        };
        faults.add(finding.on(name)).breaks([Part::Ready(name)]).follows([
            Part::Host(name),
            Part::Unit(name, Unit::Containerd),
            Part::Ready(name),
        ]);
    }
    for (name, found) in &work.nodes {
        let cannot = || {
            Finding::error(
                Id::PodNetworkFails,
                format!("new pods on {name} do not get the cluster's network"),
            )
        };
        let finding = match found.as_ref().map(|it| (&it.rival_config, &it.network_error)) {
            Ok((Some(path), _)) => cannot()
                .cause(format!("the runtime takes the first CNI config by name, which is {path}"))
                .fix(format!(
                    "make the pods that it has set up again; first, on {name}, run:\n  rm {}",
                    quoted(path)
                )),
            Ok((None, Some(why))) => cannot().cause(why),
            Ok((None, None)) => continue,
            Err(why) => unknown(name, why),
        };
        faults.add(finding.on(name)).breaks([Part::PodNetwork(name)]).follows(under_pods(name));
    }
}

fn unknown(name: &str, why: &str) -> Finding {
    Finding::error(Id::WorkUnknown, format!("it is unknown whether {name} can run pods"))
        .cause(why)
        .fix(format!("see whether {name} is overloaded, and run this again"))
}
