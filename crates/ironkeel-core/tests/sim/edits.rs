//! What an operator may do to the file, wisely or not.

use ironkeel_core::base::version::{Version, v};
use ironkeel_core::model::Role;
use ironkeel_core::model::unit::Unit;
use ironkeel_core::state::record::Member;
use serde_json::json;

use crate::model::Sim;
use crate::model::file::{File, MACHINES, addresses};
use crate::model::host::Host;

pub const KINDS: [&str; 18] = [
    "edit flag",
    "edit bad flag",
    "edit names",
    "edit label",
    "edit grow",
    "edit grow",
    "edit shrink",
    "edit shrink",
    "edit swap",
    "edit roles",
    "edit address",
    "edit etcd placement",
    "edit maintenance",
    "edit kubernetes",
    "edit etcd",
    "edit containerd",
    "edit backend",
    "edit fixed setting",
];

const SECTIONS: [&str; 6] = [
    "etcd",
    "kubernetes.apiServer",
    "kubernetes.controllerManager",
    "kubernetes.scheduler",
    "kubernetes.kubelet",
    "kubernetes.kubeProxy",
];

/// An edit that the parser rejects changes nothing.
pub fn make(sim: &mut Sim) -> Option<()> {
    let kind = sim.rng.pick(KINDS)?;
    let mut file = sim.file.clone();
    let (cluster, rng) = (sim.cluster.clone(), &mut sim.rng);
    let node = rng.pick(&cluster.nodes)?;
    // The first two matter most.
    let among = if rng.one_in(2) { 2 } else { SECTIONS.len() };
    let args = format!("{}.extraArgs", rng.pick(&SECTIONS[..among])?);
    let separate =
        cluster.nodes.iter().any(|node| node.is(Role::Etcd) != node.is(Role::Controller));
    let mut spare =
        Vec::from_iter(MACHINES.into_iter().filter(|name| cluster.node(name).is_none()));
    rng.shuffle(&mut spare);
    match kind {
        "edit flag" => file.set(&args, json!({"tuning": rng.below(1000).to_string()})),
        "edit bad flag" => {
            file.set(&format!("{args}.poison"), rng.pick(["crash", "crash", "hang", "unknown"])?)
        }
        "edit names" => {
            file.set("api.certSANs", json!([format!("api{}.example.test", rng.below(9))]))
        }
        "edit label" => {
            file.node(&node.name)["labels"] = json!({"rack": format!("r{}", rng.below(9))})
        }
        "edit grow" => {
            let fitting = spare.iter().filter(|name| separate || !name.starts_with('e'));
            fitting.take(1 + rng.below(2) as usize).for_each(|name| file.add(name));
        }
        "edit shrink" => {
            file.remove(&node.name);
            file.remove(&rng.pick(&cluster.nodes).filter(|_| rng.one_in(2)).unwrap_or(node).name);
        }
        "edit swap" => {
            file.add(spare.iter().find(|name| name[..1] == node.name[..1])?);
            file.remove(&node.name);
        }
        "edit roles" => {
            let mut roles =
                vec![json!(["worker"]), json!(["controller"]), json!(["controller", "worker"])];
            roles.extend(
                separate
                    .then(|| [json!(["etcd"]), json!(["controller", "etcd"])])
                    .into_iter()
                    .flatten(),
            );
            file.node(&node.name)["roles"] = rng.pick(roles)?;
        }
        "edit address" => {
            let other = addresses(&node.name).into_iter().find(|address| *address != node.address);
            file.node(&node.name)["address"] = json!(other?);
        }
        "edit etcd placement" if separate => {
            file.nodes().retain(|node| node["roles"] != json!(["etcd"]))
        }
        "edit etcd placement" => {
            let members = spare.iter().filter(|name| name.starts_with('e'));
            members.take(rng.pick([1, 3])?).for_each(|name| file.add(name));
        }
        "edit maintenance" => file.node(&node.name)["maintenance"] = json!(!node.maintenance),
        "edit backend" => {
            file.set("network.backend", rng.pick(["vxlan", "host-gw", "wireguard", "none"])?)
        }
        "edit fixed setting" => file.set("network.dnsDomain", "other.test"),
        _ => bump(sim, &mut file, kind)?,
    }
    sim.edit(|old| *old = file).ok()?;
    sim.count(kind);
    Some(())
}

/// Mostly to the next minor. Sometimes the new program crashes on one machine.
fn bump(sim: &mut Sim, file: &mut File, kind: &str) -> Option<()> {
    let pins = sim.cluster.pins;
    let (units, Version { major, minor, patch }): (&[Unit], _) = match kind {
        "edit etcd" => (&[Unit::Etcd], pins.etcd?),
        "edit containerd" => (&[Unit::Containerd], pins.containerd?),
        _ => (&[Unit::KubeApiserver, Unit::KubeScheduler, Unit::Kubelet], pins.kubernetes),
    };
    let (minor, patch) = match sim.rng.below(8) {
        0 => (minor + 2, patch),
        1 => (minor.checked_sub(1)?, patch),
        2 => (minor, patch + 1),
        _ => (minor + 1, patch),
    };
    let version = v(major, minor, patch);
    file.set(&format!("{}.version", kind.strip_prefix("edit ")?), version.to_string());
    if sim.rng.one_in(4) {
        let (name, unit) = (*sim.rng.pick(sim.hosts.keys())?, *sim.rng.pick(units)?);
        sim.host(name).broken.push((unit, version));
        sim.count("broken program");
        sim.say(|| format!("FAULT {unit} {version} crashes on {name}"));
    }
    Some(())
}

/// Undoes every edit of the nodes that has not been carried out.
pub fn list_the_members(sim: &mut Sim) {
    let entry = |(name, member): (&String, &Member)| json!({"name": name, "address": member.address, "roles": member.roles});
    let holders = sim.hosts.iter().filter(|(_, host)| host.disk.held.keyring.is_some());
    let nodes = match sim.record() {
        Some(record) => record.members.iter().map(entry).collect(),
        None => File::of(&Vec::from_iter(holders.map(|(name, _)| *name))).0["nodes"].take(),
    };
    sim.edit(|file| file.set("nodes", nodes)).expect("the members make a valid file");
    sim.count("nodes restored");
}

/// Takes back what no run could carry out, or would leave a node cordoned on purpose.
pub fn repent(file: &mut File) {
    for section in SECTIONS {
        let args = file.0.pointer_mut(&format!("/{}/extraArgs", section.replace('.', "/")));
        args.and_then(|args| args.as_object_mut()?.remove("poison"));
    }
    for node in file.nodes() {
        node.as_object_mut().and_then(|node| node.remove("maintenance"));
    }
}

/// A version can be taken back while the one node that has it already is away. Once that is back,
/// `apply` refuses the downgrade, and says to name its version.
pub fn follow_the_newest(sim: &mut Sim) {
    let pins = sim.cluster.pins;
    for (unit, wanted) in [(Unit::Etcd, pins.etcd), (Unit::Containerd, pins.containerd)] {
        let keeps = |host: &&Host| {
            host.disk.enabled.contains(&unit)
                && (unit != Unit::Etcd || host.disk.etcd_data.is_some())
        };
        let hosts = sim.members().map(|(_, host)| host).filter(keeps);
        let running = |host: &Host| host.processes.get(&unit).and_then(|it| it.version);
        let newest = hosts.filter_map(|host| host.installed(unit).max(running(host))).max();
        if let Some(newest) = newest.filter(|newest| Some(*newest) > wanted) {
            sim.edit(|file| file.set(&format!("{unit}.version"), newest.to_string()))
                .expect("a valid version");
        }
    }
}
