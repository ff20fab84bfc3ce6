//! Follows the API, and works out in which addresses' elections this node takes part.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ironkeel_core::model::layout;
use ironkeel_core::services::election::Fitness;
use ironkeel_core::services::load_balancer::{Announcer, Candidacy, Service, candidacy};
use tokio::sync::watch::Sender;

use crate::clients::kubernetes::load_balancers::{self, Endpoints, OF_THAT_TYPE};
use crate::clients::kubernetes::{Api, Watched};
use crate::os::disk;
use crate::os::service_files::StatusFile;

/// For each address that this node may hold.
pub type Candidacies = BTreeMap<IpAddr, Candidacy>;

/// Those of an earlier run, which hold until the API answers.
pub fn remembered() -> Candidacies {
    let text = disk::read(layout::CANDIDACIES).ok().flatten();
    text.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default()
}

/// Keeps `current` so, with why it may be out of date. It never returns.
pub async fn follow(api: &Api, own: IpAddr, current: &Sender<(Candidacies, Option<String>)>) {
    let (services, nodes, slices) = (Sender::default(), Sender::default(), Sender::default());
    let converge = async {
        let (mut services, mut nodes) = (services.subscribe(), nodes.subscribe());
        let (mut slices, mut file) = (slices.subscribe(), StatusFile::new());
        loop {
            tokio::select! {
                _ = services.changed() => {}
                _ = nodes.changed() => {}
                _ = slices.changed() => {}
            }
            let (services, nodes, slices) =
                (&*services.borrow(), &*nodes.borrow(), &*slices.borrow());
            let known = work_out(own, services, nodes, slices);
            let known = known.unwrap_or_else(|| current.borrow().0.clone());
            file.publish(layout::CANDIDACIES.as_ref(), &known);
            let error = services.error.iter().chain(&nodes.error).chain(&slices.error).next();
            let new = (known, error.map(|why| format!("cannot follow Services: {why}")));
            current.send_if_modified(|old| std::mem::replace(old, new) != *old);
        }
    };
    tokio::join!(
        api.watch(OF_THAT_TYPE, load_balancers::service, &services),
        api.watch("", load_balancers::announcer, &nodes),
        api.watch("", load_balancers::endpoints, &slices),
        converge,
    );
}

/// `None` until everything is listed.
fn work_out(
    own: IpAddr,
    services: &Watched<Service>,
    nodes: &Watched<Option<Announcer>>,
    slices: &Watched<Option<Endpoints>>,
) -> Option<Candidacies> {
    let nodes = nodes.objects.as_ref()?.iter();
    let nodes = nodes.filter_map(|(name, it)| Some((name.as_str(), it.as_ref()?))).collect();
    let (slices, mut all) = (slices.objects.as_ref()?, Candidacies::new());
    for service in services.objects.as_ref()?.values() {
        let with = |pick: fn(&Endpoints) -> &BTreeSet<String>| {
            let own = slices.values().flatten().filter(|it| it.service == service.title);
            BTreeSet::from_iter(own.flat_map(pick).map(String::as_str))
        };
        // As kube-proxy does, it falls back on pods that terminate.
        let with_pods = service.is_local.then(|| {
            Some(with(|it| &it.ready))
                .filter(|it| !it.is_empty())
                .unwrap_or_else(|| with(|it| &it.draining))
        });
        let each =
            |address: &IpAddr| (*address, candidacy(*address, own, &nodes, with_pods.as_ref()));
        all.extend(
            service.assigned().iter().map(each).filter(|(_, it)| it.fitness != Fitness::Unfit),
        );
    }
    Some(all)
}
