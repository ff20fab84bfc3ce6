//! A trial restore into a scratch etcd on one node, and the trial of the archive's keys on it.

use ironkeel_core::finding::{Finding, Id};
use ironkeel_core::model::artifact::Release;
use ironkeel_core::model::{Node, Role, layout};
use ironkeel_core::observed::{Observation, World};
use ironkeel_core::plan::restore;
use ironkeel_core::state::backup::{self, SnapshotContents};
use ironkeel_wire::archive::{Archive, try_keys};
use ironkeel_wire::protocol::{Staging, request};

use super::Source;
use crate::failure::Outcome;
use crate::remote::delivery;
use crate::remote::fleet::Fleet;

/// Lowest for a member that is up to date and has least to do.
pub fn burden(found: &Observation) -> u8 {
    match &found.etcd {
        Some(view) if view.leader != 0 => u8::from(view.id == view.leader),
        Some(_) => 2,
        None => 3,
    }
}

/// The node among `nodes` that a trial disturbs least.
pub fn host<'a>(nodes: impl Iterator<Item = &'a Node>, world: &World) -> Option<&'a str> {
    let fit = nodes.filter(|node| restore::is_target(node));
    let seen = fit.filter_map(|node| Some((node, world.seen(&node.name)?)));
    let best = seen.min_by_key(|(node, found)| (!node.is(Role::Etcd), burden(found)));
    best.map(|(node, _)| node.name.as_str())
}

pub fn keys_wrong(cause: String) -> Finding {
    Finding::error(Id::BackupKeysWrong, "the backup's keys do not decrypt its Secrets")
        .cause(cause)
        .fix("use another backup: `ironkeel backup list` shows the stored ones")
}

/// What the archive holds, and the single Secrets that its keys leave closed. A wrong key fails it.
pub async fn run(
    fleet: &Fleet,
    world: &World,
    node: &str,
    etcd: Release,
    archive: &mut Archive,
) -> Outcome<(SnapshotContents, Vec<String>)> {
    let needed = backup::room_needed(archive.contents.manifest.snapshot.bytes);
    super::require_room(fleet, node, layout::SCRATCH, needed).await?;
    delivery::provide(fleet, world, &[node], etcd).await?;
    let source = Source::Archive(Box::new(archive.snapshot()?));
    super::stage(fleet, vec![(node, Staging { etcd, seat: None })], source).await?;
    let inspected = fleet.link(node)?.call(request::InspectStaged(etcd)).await;
    fleet.link(node)?.call(request::DiscardStaged).await?;
    let (inventory, samples) = inspected?;
    let tried = try_keys(&archive.contents.keyring, &samples);
    Ok((inventory, tried.map_err(|error| keys_wrong(error.to_string()))?))
}
