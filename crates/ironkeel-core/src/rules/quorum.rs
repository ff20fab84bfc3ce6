//! etcd's majorities, and the choice of its next leader.

use crate::observed::{EtcdMember, EtcdView};

pub fn majority(members: usize) -> usize {
    members / 2 + 1
}

/// How many of `members` may fail before the rest stop serving.
pub fn tolerated(members: usize) -> usize {
    members.saturating_sub(majority(members))
}

/// An etcd member, and what counts when leadership is handed over.
pub struct Candidate<'a> {
    /// Of its node.
    pub name: String,
    pub member: &'a EtcdMember,
    pub is_healthy: bool,
    pub is_departing: bool,
    pub will_reboot: bool,
}

/// The member that should take over from the leader, by name and id: a healthy voter, and if
/// possible one that stays, so that leadership moves only once.
pub fn next_leader<'a>(
    view: &EtcdView,
    candidates: impl IntoIterator<Item = Candidate<'a>>,
) -> Option<(String, u64)> {
    let is_able =
        |it: &Candidate| it.is_healthy && !it.member.learner && it.member.id != view.leader;
    let able = candidates.into_iter().filter(is_able);
    able.min_by_key(|it| (it.is_departing, it.will_reboot)).map(|it| (it.name, it.member.id))
}

#[test]
fn leadership_goes_to_a_healthy_voter_that_stays() {
    let members = Vec::from_iter((1..=6).map(|id| EtcdMember {
        id,
        learner: id == 2,
        ..EtcdMember::default()
    }));
    let view = EtcdView { id: 1, leader: 1, members };
    let best_of = |count: usize| {
        let candidates = view.members[..count].iter().map(|member| Candidate {
            name: String::new(),
            member,
            is_healthy: member.id != 3,
            is_departing: member.id == 4,
            will_reboot: member.id == 5,
        });
        next_leader(&view, candidates).map(|(_, id)| id)
    };
    assert_eq!([3, 4, 5, 6].map(best_of), [None, Some(4), Some(5), Some(6)]);
}
