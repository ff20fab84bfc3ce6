//! The checks of what Ironkeel adds to a plain cluster's network: NetworkPolicy and LoadBalancers.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Result, bail, ensure};
use ironkeel_core::base::text::count;
use ironkeel_core::plan::{Intent, Survey};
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
        let is_taken = create(false).await?;
        if !self.all_have_nft {
            ensure!(
                !is_taken,
                "a node lacks `nft`, and the API took a NetworkPolicy: run `ironkeel apply`"
            );
            return Ok("the API refuses NetworkPolicies, since a node lacks `nft`".to_owned());
        }
        let before = |index: usize| (index + addresses.len() - 1) % addresses.len();
        ensure!(
            is_taken,
            "the API refuses NetworkPolicies: if every node has `nft`, run `ironkeel apply`"
        );
        self.on_each(async |index| {
            for address in &addresses[index] {
                let target = SocketAddr::new(address.parse()?, PROBE_PORT).to_string();
                self.probe(before(index), &["probe-silence", &target], SETTLE).await?;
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
            let survey = Survey::new(Intent::of(self.cluster), &world);
            let announcer = |address: &IpAddr| match survey.announcers(*address).as_deref() {
                Some([name]) => Ok((*address, (*name).to_owned())),
                Some(all) => bail!("{} announce {address}", count(all.len(), "node")),
                None => bail!("no node that answers announces {address}"),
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
