//! The history of runs, put together from the controllers' copies.

pub mod recorder;

use std::collections::BTreeMap;

use anyhow::Result;
use futures_util::future::join_all;
use ironkeel_core::finding::{Finding, Id};
use ironkeel_core::state::history::{self, Run, StoredRun};
use ironkeel_wire::protocol::request;

use crate::remote::fleet::{Fleet, Links};

pub struct History {
    links: Links,
    /// What each controller lists, or why it does not.
    copies: BTreeMap<String, Result<Vec<Run>>>,
    /// The oldest first.
    pub runs: Vec<Run>,
}

impl History {
    pub async fn of(fleet: &Fleet) -> Self {
        Self::on(fleet.controller_links()).await
    }

    async fn on(links: Links) -> Self {
        let lists = join_all(links.values().map(|link| link.call(request::ListRuns))).await;
        let runs = history::merged(lists.iter().flatten().flatten().cloned());
        Self { copies: links.keys().cloned().zip(lists).collect(), links, runs }
    }

    /// Of the controllers that answered and could not list their copies.
    pub fn faults(&self) -> impl Iterator<Item = Finding> {
        self.copies.iter().filter_map(|(name, copy)| {
            let cause = format!("{:#}", copy.as_ref().err()?);
            Some(
                Finding::error(Id::Unobservable, format!("cannot read the history on {name}"))
                    .on(name)
                    .cause(cause),
            )
        })
    }

    fn has(&self, name: &str, run: &Run) -> bool {
        self.copies[name].as_ref().is_ok_and(|held| held.contains(run))
    }

    /// Each from a controller that has its latest copy. One that cannot be had is left out.
    pub async fn read(&self, runs: impl IntoIterator<Item = &Run>) -> Vec<StoredRun> {
        let mut by_holder = BTreeMap::<_, Vec<_>>::new();
        for run in runs {
            let holder = self.links.keys().find(|name| self.has(name, run));
            holder
                .into_iter()
                .for_each(|name| by_holder.entry(name).or_default().push(run.id.clone()));
        }
        let reads =
            by_holder.into_iter().map(|(name, ids)| self.links[name].call(request::ReadRuns(ids)));
        join_all(reads).await.into_iter().flatten().flatten().collect()
    }

    fn kept(&self) -> impl Iterator<Item = &Run> {
        let ids = history::kept(&self.runs, ironkeel_wire::system::now());
        self.runs.iter().filter(move |run| ids.contains(&*run.id))
    }

    /// For a backup.
    pub async fn all(&self) -> Vec<StoredRun> {
        self.read(self.kept()).await
    }

    /// Gives every controller the `new` runs, and those of the others that it lacks. Warns of each that fails.
    pub async fn share(&self, cluster: &str, new: &[StoredRun]) -> Vec<Finding> {
        let is_lacked = |run: &&Run| self.links.keys().any(|name| !self.has(name, run));
        let lacked = &self.read(self.kept().filter(is_lacked)).await;
        let writes = self.links.iter().map(async |(name, link)| {
            let runs = Vec::from_iter(
                lacked.iter().filter(|it| !self.has(name, &it.run)).chain(new).cloned(),
            );
            if runs.is_empty() {
                return None;
            }
            // One that has gone has its own finding.
            let error = link
                .call(request::WriteRuns(cluster.to_owned(), runs))
                .await
                .err()
                .filter(|_| link.is_open())?;
            let finding =
                Finding::warning(Id::NotRecorded, format!("cannot write the history on {name}"));
            Some(finding.on(name).cause(format!("{error:#}")))
        });
        join_all(writes).await.into_iter().flatten().collect()
    }
}
