//! The copies of the state files: which of the controllers' copies counts, and what is mended.
//!
//! The highest generation wins. Copies that differ at one generation are decided only by evidence:
//! a checksum, the key files that the servers use, or a majority of the controllers. Without any,
//! nothing is changed.

use crate::base::text::list;
use crate::finding::{Finding, Id};
use crate::model::Role;
use crate::model::layout::{self, IDENTITY_KEY, KEYRING, MEMBERSHIP, RECORD};
use crate::model::unit::Unit;
use crate::observed::{Observation, World};
use crate::plan::step::Action;
use crate::plan::{Plan, Standing, Survey};
use crate::rules::quorum;
use crate::state::keyring::KeyringInfo;
use crate::state::record::{FORMAT, Membership, Record};
use crate::state::stored::CopyCondition;

/// One node's copy of the keyring or of the record.
pub(in crate::plan) struct NodeCopy<'a, T> {
    pub node: &'a str,
    pub content: &'a T,
    checked: bool,
}

/// The copies with the highest generation, in name order. If any has a checksum, only those.
fn newest<'a, T>(
    world: &'a World,
    path: &str,
    read: impl Fn(&'a Observation) -> Option<(u64, &'a T)>,
) -> Vec<NodeCopy<'a, T>> {
    let highest = world.all_seen().filter_map(|(_, found)| Some(read(found)?.0)).max();
    let held = |(node, found): (&'a str, &'a Observation)| {
        let (_, content) = read(found).filter(|(generation, _)| Some(*generation) == highest)?;
        Some(NodeCopy { node, content, checked: !found.is_unchecked(path) })
    };
    let mut copies: Vec<_> = world.all_seen().filter_map(held).collect();
    let best = copies.iter().any(|copy| copy.checked);
    copies.retain(|copy| copy.checked == best);
    copies
}

fn votes<T: PartialEq>(copies: &[NodeCopy<T>], content: &T) -> usize {
    copies.iter().filter(|copy| copy.content == content).count()
}

fn records<'a>(world: &'a World, cluster_id: &str) -> Vec<NodeCopy<'a, Record>> {
    newest(world, RECORD, |found| {
        let record = found.record.as_ref().filter(|record| record.cluster_id == cluster_id)?;
        Some((record.generation, record))
    })
}

/// Two interrupted runs can leave sound records that differ at one generation. At most the one with
/// more holders has been acted on, and the next generation replaces both.
pub(in crate::plan) fn record<'a>(world: &'a World, cluster_id: &str) -> Option<&'a Record> {
    let copies = records(world, cluster_id);
    copies.iter().rev().map(|copy| copy.content).max_by_key(|record| votes(&copies, record))
}

fn record_dispute(survey: &Survey) -> Option<Finding> {
    let (copies, chosen) = (records(survey.world, survey.cluster_id?), survey.record?);
    let is_rival = |copy: &NodeCopy<Record>| {
        !copy.checked
            && copy.content != chosen
            && votes(&copies, copy.content) == votes(&copies, chosen)
    };
    copies.iter().any(is_rival).then(|| undecided(RECORD, &copies))
}

fn undecided<T>(path: &str, copies: &[NodeCopy<T>]) -> Finding {
    let nodes = list(copies.iter().map(|copy| copy.node));
    Finding::error(Id::StateDiffers, format!("{path} differs between {nodes}, at one generation"))
        .cause("nothing shows which copy is right, so none is written over another")
        .fix(format!(
            "bring back any control plane node that is away; or compare the copies, move the wrong one out of {} and {}, and run `ironkeel apply`",
            layout::STATE,
            layout::SPARES
        ))
}

/// The key file that a keyring with no checksum would replace on every controller that has it.
fn contradiction(world: &World, copy: &NodeCopy<KeyringInfo>) -> Option<&'static str> {
    let differs = |path: &&str| {
        let mut used = world.all_seen().filter_map(|(_, found)| found.files.get(*path)).peekable();
        used.peek().is_some()
            && used.all(|file| Some(&file.digest) != copy.content.digests.get(*path))
    };
    // In a rotation the files trail the keyring.
    let is_judged = !copy.checked && copy.content.rotation.is_none();
    let vital = [layout::ENCRYPTION_CONFIG, layout::SIGNER_KEY, layout::SERVICE_ACCOUNT_KEY];
    vital.into_iter().filter(|_| is_judged).find(differs)
}

/// With an older keyring, `apply` would take keys away that Secrets and certificates depend on.
fn outdated(found: u64, highest: u64, node: &str) -> Finding {
    let message = format!("every {KEYRING} that was found is older than one that {node} has held");
    Finding::error(Id::StateDamaged, message)
        .cause(format!("the newest has generation {found}, and that one had {highest}"))
        .fix(format!(
            "bring back a control plane node that has the newer one, or put that back; or restore one of `ironkeel backup list`. Earlier keyrings are in {}",
            layout::REPLACED
        ))
}

/// The holders of the keyring that counts, or why none can be trusted.
pub(in crate::plan) fn keyring<'a>(
    world: &'a World,
    cluster_id: &str,
    record: Option<&Record>,
) -> Result<Vec<NodeCopy<'a, KeyringInfo>>, Finding> {
    let mut copies = newest(world, KEYRING, |found| {
        let keys = found.keyring.as_ref().filter(|keys| keys.cluster_id == cluster_id)?;
        Some((keys.generation, keys))
    });
    let Some(first) = copies.first() else { return Ok(copies) };
    let found = first.content.generation;
    if let Some((highest, node)) = world.highest_keyring(cluster_id).filter(|(it, _)| *it > found) {
        return Err(outdated(found, highest, node));
    }
    let (node, contradicted) = (first.node, contradiction(world, first));
    copies.retain(|copy| contradiction(world, copy).is_none());
    if let Some(path) = contradicted.filter(|_| copies.is_empty()) {
        let message = format!("{KEYRING} on {node} does not hold the key that is in {path}");
        return Err(Finding::error(Id::StateDiffers, message)
            .on(node)
            .cause("one of them was changed, and this keyring has no checksum to show which")
            .fix(format!(
                "if the cluster works, copy the key from {path} into the keyring; if {path} is the one that was changed, move it away; then run `ironkeel apply`"
            )));
    }
    let members = record.into_iter().flat_map(|record| record.members.values());
    let controllers = members.filter(|member| member.roles.contains(&Role::Controller)).count();
    let needed = quorum::majority(controllers.max(copies.len())).min(copies.len());
    let mut contents = copies.iter().map(|copy| copy.content);
    let Some(agreed) = contents.find(|keys| votes(&copies, keys) >= needed) else {
        return Err(undecided(KEYRING, &copies));
    };
    copies.retain(|copy| copy.content == agreed);
    Ok(copies)
}

/// Why the cluster's state cannot be told, if it cannot.
pub fn dispute(survey: &Survey) -> Option<Finding> {
    survey.keys_dispute.clone().or_else(|| record_dispute(survey)).or_else(|| split(survey))
}

/// Members that a restore left out, and that came back with a quorum of their own. To let them
/// join afresh would erase whatever they have taken since.
fn split(survey: &Survey) -> Option<Finding> {
    let serving = survey.with_departing.nodes.iter().filter(|node| {
        survey.standing(node) == Standing::Stale && survey.world.is_healthy(&node.name, Unit::Etcd)
    });
    let names = list(serving.map(|node| &node.name));
    (!names.is_empty()).then(|| {
        Finding::error(Id::OldMember, format!("{names} are members no more, and run an etcd of their own"))
            .cause("a restore left them out; they may hold writes that the restored cluster lacks")
            .fix("save what you need of their data, run `systemctl stop etcd` on each, and then `ironkeel apply`, which erases them")
    })
}

/// Gives a host whose `membership.json` is lost or wrong the membership that a record has for its
/// identity key, and marks that file as lost. The record could be what is damaged, so the cluster's
/// file must agree with it on the names, and a keyring on the id.
pub(in crate::plan) fn recognise(cluster_name: &str, world: &mut World) {
    let all = || world.all_seen().map(|(_, found)| found);
    let is_vouched = |record: &&Record| {
        record.name == cluster_name
            && all()
                .any(|it| it.keyring.as_ref().is_some_and(|it| it.cluster_id == record.cluster_id))
    };
    let records = Vec::from_iter(all().filter_map(|it| it.record.as_ref()).filter(is_vouched));
    let recorded = |(name, found): (&str, &Observation)| {
        let is_doubtful = found.membership.is_none() || found.is_unchecked(MEMBERSHIP);
        let identity = found.identity.as_ref().filter(|_| is_doubtful)?;
        let lists =
            |record: &&&Record| record.members.get(name).is_some_and(|it| it.identity == *identity);
        let membership = Membership {
            format: FORMAT,
            cluster_id: records.iter().find(lists)?.cluster_id.clone(),
            cluster_name: cluster_name.to_owned(),
            node: name.to_owned(),
        };
        (found.membership.as_ref() != Some(&membership)).then(|| (name.to_owned(), membership))
    };
    let mended = Vec::from_iter(world.all_seen().filter_map(recorded));
    for (name, membership) in mended {
        let Some(Ok(found)) = world.hosts.get_mut(&name) else { continue };
        let why = match (found.membership.replace(membership), found.state.remove(MEMBERSHIP)) {
            (_, Some(CopyCondition::Lost(why))) => why,
            (None, _) => "it is missing".to_owned(),
            (Some(_), _) => "it differs from what the record says of this machine".to_owned(),
        };
        found.state.insert(MEMBERSHIP.to_owned(), CopyCondition::Lost(why));
    }
}

/// Whether the node's copy of `path` is the one that counts. One that is not is replaced whole, and
/// must never be given a checksum first.
fn counts(survey: &Survey, found: &Observation, path: &str) -> bool {
    match path {
        KEYRING => found.keyring.as_ref() == survey.keyring.map(|(_, keys)| keys),
        RECORD => found.record.as_ref() == survey.record,
        _ => true,
    }
}

/// Has each node write again the state files of which it has a sound copy.
pub(in crate::plan) fn mend(survey: &Survey, plan: &mut Plan) {
    for (node, found) in survey.active() {
        let is_lost = |path: &str| matches!(found.state.get(path), Some(CopyCondition::Lost(_)));
        let membership = found.membership.clone().filter(|_| is_lost(MEMBERSHIP));
        let is_mended = |path: &&String| match is_lost(path) {
            true => *path == MEMBERSHIP && membership.is_some(),
            false => counts(survey, found, path),
        };
        let paths = Vec::from_iter(found.state.keys().filter(is_mended).cloned());
        let damage = paths.iter().find_map(|path| match &found.state[path] {
            CopyCondition::Mendable(why) | CopyCondition::Lost(why) => Some(why.as_str()),
            CopyCondition::Unchecked | CopyCondition::NoSpare => None,
        });
        if !paths.is_empty() {
            let reason = damage.unwrap_or("each gets a checksum and a spare copy").to_owned();
            plan.add(&node.name, Action::MendState { paths, membership }, reason, None);
        }
    }
}

/// What is wrong with the state files of the nodes that answered.
pub fn findings(survey: &Survey) -> Vec<Finding> {
    const APPLY: &str = "run `ironkeel apply`, which writes it again from a sound copy";
    let mut findings = Vec::from_iter(dispute(survey));
    for (name, found) in survey.world.all_seen() {
        let damaged = |path: &str, why: &str| {
            Finding::error(Id::StateDamaged, format!("{path} on {name} is damaged"))
                .on(name)
                .cause(why)
        };
        // Only a controller must have these two, which the agent does not know.
        let gone = CopyCondition::Lost("it is missing, and so is its spare copy".to_owned());
        let missing = [(KEYRING, found.keyring.is_none()), (RECORD, found.record.is_none())];
        let missing = missing.into_iter().filter(|(path, is_missing)| {
            *is_missing && found.is_enabled(Unit::KubeApiserver) && !found.state.contains_key(*path)
        });
        let reported = found.state.iter().map(|(path, condition)| (path.as_str(), condition));
        for (path, condition) in reported.chain(missing.map(|(path, _)| (path, &gone))) {
            findings.extend(match condition {
                CopyCondition::Mendable(why) => Some(Finding {
                    severity: crate::finding::Severity::Warning,
                    ..damaged(path, &format!("{why}; the spare copy is read instead")).fix(APPLY)
                }),
                CopyCondition::Lost(why) => Some(damaged(path, why).fix(match path {
                    KEYRING if survey.keyring.is_some() => APPLY.to_owned(),
                    RECORD if survey.record.is_some() => APPLY.to_owned(),
                    MEMBERSHIP if found.membership.is_some() => APPLY.to_owned(),
                    KEYRING | RECORD | MEMBERSHIP => {
                        "bring back a control plane node that has a sound copy, or restore one of `ironkeel backup list`".to_owned()
                    }
                    IDENTITY_KEY => format!("run `ironkeel node replace {name}`"),
                    _ => format!(
                        "remove it, and its copy in {}; then run `ironkeel apply`",
                        layout::SPARES
                    ),
                })),
                CopyCondition::Unchecked | CopyCondition::NoSpare => None,
            });
        }
        let keys = found.keyring.as_ref().zip(survey.keyring.map(|(_, keys)| keys));
        let is_same_life = |(own, chosen): (&KeyringInfo, &KeyringInfo)| {
            (&own.cluster_id, own.generation) == (&chosen.cluster_id, chosen.generation)
        };
        if keys.is_some_and(is_same_life) && !counts(survey, found, KEYRING) {
            findings.push(
                damaged(KEYRING, "it differs from the other control plane nodes'").fix(APPLY),
            );
        }
        if keys.is_some_and(|(own, chosen)| own.generation < chosen.generation) {
            let finding =
                damaged(KEYRING, "it is older than another control plane node's").fix(APPLY);
            findings.push(Finding { severity: crate::finding::Severity::Warning, ..finding });
        }
    }
    findings
}
