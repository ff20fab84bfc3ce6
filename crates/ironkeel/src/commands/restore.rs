//! `restore`: stages the data on every member, stops the cluster, swaps the data in, and leaves the
//! rest to the rounds of `apply`. If it is cut short, it is run again from the start.

use std::path::Path;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use ironkeel_core::base::text::{date, list, span};
use ironkeel_core::base::version::Versions;
use ironkeel_core::finding::{Finding, Id};
use ironkeel_core::model::artifact::{Program, Release};
use ironkeel_core::model::{Cluster, Role, layout};
use ironkeel_core::observed::World;
use ironkeel_core::plan::step::Action;
use ironkeel_core::plan::{self, Intent, Options, Survey, restore};
use ironkeel_core::render;
use ironkeel_core::state::backup::{self, ArchiveManifest, Snapshot};
use ironkeel_core::state::history::StoredRun;
use ironkeel_core::state::keyring::Keyring;
use ironkeel_core::state::record::{self, Membership, Record};
use ironkeel_wire::archive::{self, Archive, Contents};
use ironkeel_wire::protocol::{RestoredMember, Staging, request};
use serde_json::json;

use crate::cli::{Consent, Identities};
use crate::engine::history::History;
use crate::engine::snapshots::{self, Source, stored, trial};
use crate::engine::{connect, converge};
use crate::failure::{Failure, Outcome};
use crate::output::Output;
use crate::project::Project;
use crate::remote::delivery;
use crate::remote::fleet::Fleet;

const SHOWN_RUNS: usize = 10;

struct Restore<'a> {
    project: &'a Project,
    output: &'a Output,
    fleet: Fleet,
    world: World,
    origin: Record,
    keyring: Keyring,
    /// When the data was taken, if it is of an archive on this machine.
    copy: Option<i64>,
    history: Vec<StoredRun>,
}

pub async fn from_file(
    project: &Project,
    output: &Output,
    path: &Path,
    identities: &Identities,
    consent: Consent,
) -> Outcome {
    let is_bare = archive::is_bare_snapshot(path);
    let opened =
        if is_bare { None } else { Some(snapshots::open(project, path, identities).await?) };
    let (mut fleet, world) = connect::begin(project, "restore").await?;
    let mut archive = match opened {
        Some(archive) => archive,
        None => with_held_keys(&fleet, &world, path).await?,
    };
    let Contents { manifest, record, keyring, history, .. } = archive.contents.clone();
    let copy = (!is_bare && !snapshots::is_stored(path)).then_some(manifest.taken);
    let (written, mut project) =
        (project.cluster.pins.resolve(Some(&record.versions)), project.clone());
    project.cluster.pins = restore::pins(&project.cluster, &world, &record);
    fleet.project = project.clone().into();
    let run =
        Restore { project: &project, output, fleet, world, origin: record, keyring, copy, history };
    run.admit(manifest.snapshot.bytes).await?;
    let snapshot = run.try_out(&mut archive).await.map_err(Failure::unchanged)?;
    let what = if is_bare {
        output.note(&format!(
            "This is a bare snapshot of etcd. It gets the keys that the control plane nodes hold, and is taken to be of Kubernetes {}, as the file says.",
            manifest.versions.kubernetes
        ));
        format!("the data of {}", path.display())
    } else {
        format!("the backup of {}", date(manifest.taken))
    };
    let edits = run.versions_to_write(written);
    let losses = if is_bare { Vec::new() } else { run.losses(manifest.taken).await };
    run.ask(&what, &[losses, Vec::from_iter(edits.clone())].concat(), consent).await?;
    run.admit_again(None).await?;
    let staged = async {
        run.prepare().await?;
        run.stage(snapshot, Source::Archive(Box::new(archive.snapshot()?))).await
    };
    staged.await.map_err(|error| Failure::from(error).closing("Nothing was stopped."))?;
    let outcome = run.finish().await;
    let warning = |fix| {
        Finding::warning(Id::VersionDiffers, "the file names other versions than the backup has")
            .fix(fix)
    };
    output.findings(&Vec::from_iter(edits.map(warning)));
    outcome
}

/// A bare snapshot of etcd as an archive, with the controllers' keys and the file's versions.
async fn with_held_keys(fleet: &Fleet, world: &World, path: &Path) -> Outcome<Archive> {
    let survey = Survey::new(Intent::of(&fleet.project.cluster), world);
    restore::keys_refusal(&survey).map_or(Ok(()), |it| Err(Failure::from(it).unchanged()))?;
    let record = survey.record.ok_or_else(|| survey.not_installed())?;
    let bytes = path.metadata().map_err(anyhow::Error::from)?.len();
    let manifest = ArchiveManifest {
        format: backup::FORMAT,
        cluster: record.name.clone(),
        cluster_id: record.cluster_id.clone(),
        taken: 0,
        node: String::new(),
        versions: survey.versions,
        snapshot: Snapshot { bytes, revision: 0 },
    };
    let contents = Contents {
        manifest,
        config: String::new(),
        history: Vec::new(),
        record: Record { versions: survey.versions, ..record.clone() },
        keyring: fleet.link(survey.key_holder())?.call(request::ReadKeyring).await?,
    };
    let name = path.display().to_string();
    Archive::around(path, contents).map_err(|error| snapshots::unreadable(&name, &error))
}

pub async fn from_node(
    project: &Project,
    output: &Output,
    name: &String,
    consent: Consent,
) -> Outcome {
    let (fleet, world) = connect::begin(project, "restore").await?;
    connect::known(project, &world, [name])?;
    let survey = Survey::new(Intent::of(&project.cluster), &world);
    if let Some(finding) = restore::survivor_refusal(&survey, name) {
        return Err(Failure::from(finding).unchanged());
    }
    let origin = survey.record.ok_or_else(|| survey.not_installed())?.clone();
    let keyring = fleet.link(survey.key_holder())?.call(request::ReadKeyring).await?;
    let bytes = fleet.link(name)?.call(request::EtcdBytes).await?;
    let run =
        Restore { project, output, fleet, world, origin, keyring, copy: None, history: Vec::new() };
    run.admit(bytes).await?;
    run.ask(&format!("the data of {name}"), &[], consent).await?;
    run.admit_again(Some(name)).await?;
    let staged = async {
        run.prepare().await?;
        let link = run.fleet.link(name)?;
        let snapshot = link.call(request::OpenSnapshot(Some(run.etcd()))).await?;
        run.stage(snapshot, Source::Node(link)).await
    };
    staged.await.map_err(|error| {
        Failure::from(error).closing(format!("No data was changed; etcd on {name} may be stopped."))
    })?;
    run.finish().await
}

impl Restore<'_> {
    fn cluster(&self) -> &Cluster {
        &self.project.cluster
    }

    fn members(&self) -> Vec<&str> {
        self.cluster().with_role(Role::Etcd).map(|node| node.name.as_str()).collect()
    }

    fn etcd(&self) -> Release {
        Program::Etcd.of(&self.cluster().pins.resolve(Some(&self.origin.versions)))
    }

    /// All that the hosts can refuse.
    async fn admit(&self, bytes: u64) -> Outcome<()> {
        let cluster = self.cluster();
        let survey = Survey::new(Intent::of(cluster), &self.world);
        let mut refusals = restore::refusals(&survey, &self.origin);
        if refusals.is_empty() {
            let deliveries = restore::deliveries(&survey);
            refusals.extend(
                crate::downloads::unavailable(&self.fleet.downloads, &self.world, &deliveries)
                    .await,
            );
        }
        if !refusals.is_empty() {
            return Err(Failure::from(refusals).unchanged());
        }
        let needed = backup::room_needed(bytes);
        try_join_all(
            self.members()
                .iter()
                .map(|node| snapshots::require_room(&self.fleet, node, layout::ETCD_DATA, needed)),
        )
        .await
        .map(drop)
    }

    /// The question may have stood for a long time, in which members may have come back.
    async fn admit_again(&self, survivor: Option<&str>) -> Outcome<()> {
        let world = self.fleet.observe_hosts().await;
        let survey = Survey::new(Intent::of(self.cluster()), &world);
        let mut refusals = restore::refusals(&survey, &self.origin);
        refusals.extend(survivor.and_then(|name| restore::survivor_refusal(&survey, name)));
        if refusals.is_empty() { Ok(()) } else { Err(Failure::from(refusals).unchanged()) }
    }

    /// Proves that the data restores and that the keys open it, and learns its revision.
    async fn try_out(&self, archive: &mut Archive) -> Outcome<Snapshot> {
        let node = trial::host(self.cluster().nodes.iter(), &self.world);
        let node = node.context("no control plane node or etcd member answers")?;
        self.output.note(&format!("Trying the data and its keys on {node}."));
        let (inventory, closed) =
            trial::run(&self.fleet, &self.world, node, self.etcd(), archive).await?;
        if !closed.is_empty() {
            let message = "the backup holds a Secret that its keys do not decrypt";
            let finding = Finding::warning(Id::BackupKeysWrong, message).cause(closed.join("; "));
            self.output.findings(&[finding]);
        }
        Ok(Snapshot { revision: inventory.revision, ..archive.contents.manifest.snapshot })
    }

    /// The edit that keeps the next `apply` from changing the restored versions, if the file needs one.
    fn versions_to_write(&self, written: Versions) -> Option<String> {
        let restored = self.cluster().pins.resolve(Some(&self.origin.versions));
        let differing = [
            ("kubernetes", written.kubernetes, restored.kubernetes),
            ("etcd", written.etcd, restored.etcd),
        ];
        let edits = list(
            differing
                .iter()
                .filter(|(_, a, b)| a != b)
                .map(|(key, _, it)| format!("`{key}.version: {it}`")),
        );
        (!edits.is_empty()).then(|| format!("Set {edits} in the file afterwards, or the next `apply` takes the cluster to the file's again."))
    }

    /// What the cluster has now, and will not have with the backup that was `taken` then.
    async fn losses(&self, taken: i64) -> Vec<String> {
        let age = span((ironkeel_wire::system::now() - taken).max(0));
        let mut lines = vec![format!(
            "Lost: every object that was made, changed or deleted in the {age} since."
        )];
        let restored = self.cluster().pins.resolve(Some(&self.origin.versions));
        if let Some(now) = plan::newest_record(self.cluster(), &self.world).map(|it| it.versions) {
            let both = [
                ("Kubernetes", now.kubernetes, restored.kubernetes),
                ("etcd", now.etcd, restored.etcd),
            ];
            let back = both.iter().filter(|(_, now, then)| then < now);
            lines.extend(back.map(|(name, now, then)| {
                format!("{name} goes back from {now} to {then}, on every node.")
            }));
        }
        let history = History::of(&self.fleet).await;
        let later =
            history.runs.iter().filter(|it| it.changed && it.ended.is_none_or(|at| at > taken));
        lines.extend(
            later.rev().take(SHOWN_RUNS).map(|it| format!("Since the backup: {}", it.title())),
        );
        lines
    }

    async fn ask(&self, what: &str, more: &[String], consent: Consent) -> Outcome<()> {
        let cluster = self.cluster();
        let mut lines = vec![format!(
            "This stops the API of {}, and gives {} {what}. Whatever is newer is lost to the cluster.\nPods go on running meanwhile. Old data is kept in {}/replaced-TIME.",
            cluster.name,
            list(self.members()),
            layout::ETCD_DATA,
        )];
        if cluster.external_etcd.is_some() {
            lines = vec![format!(
                "This stops the API of {}, and gives its control plane nodes the keys of {what}.\nThe external etcd's data stays as it is.",
                cluster.name
            )];
        }
        lines.extend(more.iter().filter(|_| cluster.external_etcd.is_none()).cloned());
        if self.world.all_seen().any(|(_, found)| found.facts.volume_folder.is_some()) {
            lines.push("Local volumes keep their data as it is now. The directories of newer PVCs stay, unused.".to_owned());
        }
        let dropped = list(self.origin.members.keys().filter(|name| cluster.node(name).is_none()));
        if !dropped.is_empty() {
            lines.push(format!("These are not in the file, and are members no more. Keep them off, or wipe them: {dropped}."));
        }
        let restored = ironkeel_pki::describe(&self.keyring).map_err(anyhow::Error::from)?;
        let mut held = self.world.all_seen().filter_map(|(_, found)| found.keyring.as_ref());
        if held.any(|keys| {
            keys.authorities != restored.authorities
                || keys.service_account_public != restored.service_account_public
                || keys.digests.get(layout::ENCRYPTION_CONFIG)
                    != restored.digests.get(layout::ENCRYPTION_CONFIG)
        }) {
            lines.push("Keys that were rotated since come back. Afterwards, restart the pods that use the API, and rotate again.".to_owned());
        }
        self.output.note(&lines.join("\n"));
        self.output
            .confirm_by_name(consent, "Type the cluster's name to restore it:", &cluster.name)
            .await
    }

    /// A blank host is enrolled first, so that what it gets is never taken for another installer's.
    async fn prepare(&self) -> Result<()> {
        let targets = self.cluster().nodes.iter().filter(|node| restore::is_target(node));
        let enrolments = targets.map(|node| {
            let membership = Membership {
                format: record::FORMAT,
                cluster_id: self.origin.cluster_id.clone(),
                cluster_name: self.origin.name.clone(),
                node: node.name.clone(),
            };
            async move {
                self.fleet.perform(&node.name, Action::Enrol(membership)).await?;
                // Mounted later, a data folder would hide what is staged.
                self.fleet
                    .perform(
                        &node.name,
                        Action::WriteFiles(render::data_mounts(self.cluster(), node)),
                    )
                    .await
            }
        });
        try_join_all(enrolments).await?;
        delivery::provide(&self.fleet, &self.world, &self.members(), self.etcd()).await
    }

    async fn stage(&self, snapshot: Snapshot, source: Source<'_>) -> Result<()> {
        self.output.note("Unpacking the data beside the old.");
        let seat = RestoredMember {
            name: String::new(),
            members: self
                .cluster()
                .with_role(Role::Etcd)
                .map(|node| (node.name.clone(), node.peer_url()))
                .collect(),
            token: ironkeel_pki::new_token()?,
            bump: restore::bump(snapshot.revision, ironkeel_wire::system::now()),
        };
        let order = |name: &str| Staging {
            etcd: self.etcd(),
            seat: Some(RestoredMember { name: name.to_owned(), ..seat.clone() }),
        };
        snapshots::stage(
            &self.fleet,
            self.members().into_iter().map(|name| (name, order(name))).collect(),
            source,
        )
        .await
    }

    async fn finish(mut self) -> Outcome {
        self.fleet.doubts_pods = true;
        let cut_short =
            "The restore is not finished, and the API may be down. Run the same command again.";
        self.swap().await.map_err(|error| Failure::from(error).closing(cut_short))?;
        if self.output.is_json() {
            self.output.json_line(&json!({"event": "restored", "members": self.members()}));
        }
        self.output.note("The data is in place. Starting the cluster.");
        self.output.findings(
            &History::of(&self.fleet).await.share(&self.origin.name, &self.history).await,
        );
        let hosts = self.fleet.observe_hosts().await;
        if let Some(taken) = self.copy {
            stored::note_copy(&self.fleet, &hosts, taken).await;
        }
        let started = converge::carry_out(
            self.project,
            self.output,
            self.fleet,
            hosts,
            Options::new(),
            Consent { yes: true },
        );
        started.await.map_err(|failure| {
            failure.closing("The data is restored. `ironkeel apply` goes on from here.")
        })
    }

    async fn call_on<C: ironkeel_wire::protocol::Call>(
        &self,
        name: &str,
        call: C,
    ) -> Result<C::Reply> {
        self.fleet.link(name)?.call(call).await.with_context(|| format!("on {name}"))
    }

    /// Each of its three parts is over on all nodes before the next begins.
    async fn swap(&self) -> Result<()> {
        let (cluster, world) = (self.cluster(), self.fleet.observe_hosts().await);
        let record = restore::record(cluster, &world, &self.origin);
        let keyring = restore::keyring(&world, &self.keyring);
        let targets = Vec::from_iter(cluster.nodes.iter().filter(|node| restore::is_target(node)));
        if let Some(node) = targets.iter().find(|node| world.seen(&node.name).is_none()) {
            anyhow::bail!("{} no longer answers", node.name);
        }
        self.output.note("Stopping the cluster.");
        try_join_all(restore::halted(cluster, &world).into_iter().map(|node| {
            self.call_on(&node.name, request::StopForRestore { mark: restore::is_target(node) })
        }))
        .await?;
        let swaps = targets.iter().map(|node| {
            let state =
                node.is(Role::Controller).then(|| Box::new((keyring.clone(), record.clone())));
            self.call_on(&node.name, request::SwapInStaged { data: node.is(Role::Etcd), state })
        });
        try_join_all(swaps).await?;
        try_join_all(targets.iter().map(|node| self.call_on(&node.name, request::ClearRestoreMark)))
            .await
            .map(drop)
    }
}

pub async fn run(project: &Project, output: &Output, wish: crate::cli::Restore) -> Outcome {
    match wish.from_node {
        Some(name) => from_node(project, output, &name, wish.consent).await,
        None => {
            from_file(
                project,
                output,
                &wish.file.unwrap_or_default(),
                &wish.identities,
                wish.consent,
            )
            .await
        }
    }
}
