//! The checks of what Ironkeel adds to a plain cluster's network: NetworkPolicy and LoadBalancers.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Result, bail, ensure};
use ironkeel_core::base::text::count;
use ironkeel_core::observed::Observation;
use ironkeel_wire::protocol::{PROBE_PORT, request};

use super::{SETTLE, Trial, until};

impl Trial<'_> {
    /// Isolates the pods, and lets them through again.
    pub(super) async fn by_policy(&self, addresses: &[Vec<String>]) -> Result<String> {
        let create = async |allow| {
            self.api
                .call(request::CreateProbePolicy { namespace: self.namespace.clone(), allow })
                .await
        };
        if !self.all_have_nft {
            ensure!(
                create(false).await.is_err(),
                "a node lacks `nft`, and the API took a NetworkPolicy: run `ironkeel apply`"
            );
            return Ok("the API refuses NetworkPolicies, since a node lacks `nft`".to_owned());
        }
        let before = |index: usize| (index + addresses.len() - 1) % addresses.len();
        create(false).await?;
        self.on_each(async |index| {
            for address in &addresses[index] {
                let target = SocketAddr::new(address.parse()?, PROBE_PORT).to_string();
                self.probe(before(index), "probe-silence", &target, SETTLE).await?;
            }
            Ok(())
        })
        .await?;
        create(true).await?;
        self.on_each(async |index| {
            for address in &addresses[index] {
                self.fetch(before(index), address, Some(index), SETTLE).await?;
            }
            Ok(())
        })
        .await?;
        Ok("one NetworkPolicy cut each pod off, and another let it be reached again".to_owned())
    }

    /// A pod's request never leaves its node, so the announcing is checked apart. `None` if
    /// the pool is full, which is no fault.
    pub(super) async fn by_load_balancer(&self) -> Result<Option<String>> {
        let announced = until(SETTLE, async || {
            let service =
                self.api.call(request::ReadProbes(self.namespace.clone())).await?.load_balancer;
            ensure!(service.condition.is_some(), "no controller has seen the Service");
            let world = self.fleet.observe_hosts().await;
            let announcer = |address: &IpAddr| {
                let has = |found: &Observation| {
                    found.service.iter().any(|it| it.announced.contains(address))
                };
                match Vec::from_iter(world.all_seen().filter(|(_, found)| has(found)))[..] {
                    [(name, _)] => Ok((*address, name.to_owned())),
                    ref all => bail!("{} announce {address}", count(all.len(), "node")),
                }
            };
            service.assigned().iter().map(announcer).collect::<Result<Vec<_>>>()
        })
        .await?;
        let mut said = Vec::new();
        for (address, node) in announced {
            self.on_each(async |index| self.fetch(index, &address.to_string(), None, SETTLE).await)
                .await?;
            said.push(format!(
                "{node} announces {address}, and each pod fetched a page through it"
            ));
        }
        Ok((!said.is_empty()).then(|| said.join("; ")))
    }
}
