//! What to advise when etcd has no quorum.

use crate::base::text::list;
use crate::finding::Id;
use crate::model::unit::Unit;
use crate::model::{Node, Role};
use crate::plan::{Survey, restore};
use crate::rules::quorum;

/// How a voter is, as far as a recovery goes.
#[derive(PartialEq)]
enum Voter {
    /// It answers, and has its data.
    Whole,
    Wiped,
    /// Nothing answers at its address.
    Away,
    /// Something answers, and it does not show how the member is.
    Unclear,
}

fn voter(survey: &Survey, node: &Node) -> Voter {
    match survey.world.hosts.get(&node.name) {
        Some(Err(finding)) if finding.id == Id::Unreachable => Voter::Away,
        None | Some(Err(_)) => Voter::Unclear,
        Some(Ok(found))
            if found.is_unanswered(Unit::Etcd)
                || found.membership.as_ref().is_some_and(|it| it.node != node.name) =>
        {
            Voter::Unclear
        }
        Some(Ok(found)) if found.has_etcd_data => Voter::Whole,
        Some(Ok(_)) => Voter::Wiped,
    }
}

/// The restore that would bring the cluster back, to follow a semicolon. It destroys what the other
/// members hold, so there is none while anything is unclear, or if the command would be refused.
pub fn advice(survey: &Survey) -> Option<String> {
    let nodes = match survey.settled() {
        Some(_) => Vec::from_iter(survey.voters()),
        None => survey.cluster.with_role(Role::Etcd).collect(),
    };
    let voters = Vec::from_iter(nodes.into_iter().map(|node| (&node.name, voter(survey, node))));
    let those = |state: Voter| {
        Vec::from_iter(voters.iter().filter(|(_, it)| *it == state).map(|(name, _)| *name))
    };
    let (whole, away) = (those(Voter::Whole), those(Voter::Away));
    if survey.world.etcd_has_leader()
        || !those(Voter::Unclear).is_empty()
        || whole.len() >= quorum::majority(voters.len())
        || away.len() == voters.len()
    {
        return None;
    }
    let survivor = whole.iter().find(|name| {
        survey.cluster.node(name).is_some() && restore::survivor_refusal(survey, name).is_none()
    });
    let command = match survivor {
        Some(name) => format!("run `ironkeel restore --from-node {name}`"),
        None => "restore a backup with `ironkeel restore FILE`".to_owned(),
    };
    let listed = list(away.iter().filter(|name| survey.cluster.node(name).is_some()));
    Some(match (away.is_empty(), listed.is_empty()) {
        (true, _) => format!("most of etcd's members have lost their data: {command}"),
        (false, true) => format!("if {} will never be back, {command}", list(away)),
        (false, false) => {
            format!(
                "if {} will never be back, take {listed} out of the file, and {command}",
                list(away)
            )
        }
    })
}

/// `fix`, and then the [`advice`] if there is any.
pub fn or_restore(survey: &Survey, fix: &str) -> String {
    advice(survey).map_or(fix.to_owned(), |advice| format!("{fix}; {advice}"))
}

/// What to do for a member whose data cannot be read.
pub fn for_damaged_member(survey: &Survey, name: &str) -> String {
    let others = survey.voters().filter(|node| node.name != name).count();
    if survey.etcd.is_some() {
        format!("the other members have its data; run:\n  ironkeel node replace {name}")
    } else if others >= quorum::majority(others + 1) {
        format!("once the other members have a leader, run `ironkeel node replace {name}`")
    } else {
        "restore a backup with `ironkeel restore FILE`; `ironkeel backup list` shows those that the cluster took".to_owned()
    }
}
