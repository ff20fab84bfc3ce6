//! etcd's members and quorum, as far as they are known.

use serde::Serialize;

use crate::base::text::list;
use crate::finding::{Finding, Id};
use crate::model::unit::Unit;
use crate::model::{Node, Role};
use crate::plan::Survey;
use crate::plan::membership::recovery;
use crate::rules::quorum;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct EtcdStatus {
    /// It is not Ironkeel's, and the other fields are empty.
    pub external: bool,
    pub members: usize,
    pub healthy: usize,
    /// The members whose host or whose health check did not answer. They may be healthy.
    pub unknown: usize,
    pub leader: Option<String>,
    /// How many more members may fail for certain.
    pub failures_tolerated: usize,
}

pub(super) fn assess(survey: &Survey, findings: &mut Vec<Finding>) -> EtcdStatus {
    if survey.cluster.external_etcd.is_some() {
        return EtcdStatus { external: true, ..EtcdStatus::default() };
    }
    let wanted: Vec<&Node> = survey.with_departing.with_role(Role::Etcd).collect();
    let healthy =
        wanted.iter().filter(|node| survey.world.is_healthy(&node.name, Unit::Etcd)).count();
    let is_unknown = |node: &&&Node| {
        survey.world.seen(&node.name).is_none_or(|found| found.is_unanswered(Unit::Etcd))
    };
    let silent = Vec::from_iter(wanted.iter().filter(is_unknown).map(|node| &node.name));
    let unknown = silent.len();
    let Some((_, view)) = survey.etcd else {
        let says_no_leader = survey
            .world
            .all_seen()
            .any(|(_, found)| found.etcd.as_ref().is_some_and(|view| view.leader == 0));
        let is_full = |node: &&Node| {
            survey.world.seen(&node.name).is_some_and(|found| found.is_out_of_space(Unit::Etcd))
        };

        findings.push(if wanted.iter().any(is_full) {
            Finding::error(
                Id::EtcdOutOfSpace,
                "etcd is out of space, so the cluster takes no writes",
            )
            .fix("run `ironkeel etcd defrag`")
        } else if healthy + unknown >= quorum::majority(wanted.len()) && !says_no_leader {
            Finding::error(Id::EtcdUnknown, "it is unknown whether etcd has a quorum")
                .cause(format!("there was no answer from {}", list(silent)))
                .fix(recovery::or_restore(
                    survey,
                    "see why they do not answer, then run this again",
                ))
        } else {
            let fix = "bring a majority of the members back, then run `ironkeel apply`";
            Finding::error(Id::EtcdNoQuorum, "no etcd member that answered has a quorum")
                .fix(recovery::or_restore(survey, fix))
        });
        return EtcdStatus { members: wanted.len(), healthy, unknown, ..EtcdStatus::default() };
    };
    for member in view
        .members
        .iter()
        .filter(|member| wanted.iter().all(|node| view.member(node) != Some(member)))
    {
        findings.push(
            Finding::error(
                Id::EtcdStrayMember,
                format!("etcd has a member at {} that is no node of this cluster", member.peer_url),
            )
            .fix(format!(
                "unless it belongs in the file, remove it with `etcdctl member remove {:x}`",
                member.id
            )),
        );
    }
    let members = view.members.iter().filter(|member| !member.learner).count();
    let leader = view
        .members
        .iter()
        .find(|member| member.id == view.leader)
        .map(|member| member.name.clone());
    EtcdStatus {
        external: false,
        members,
        healthy,
        unknown,
        leader,
        failures_tolerated: healthy.min(members).saturating_sub(quorum::majority(members)),
    }
}
