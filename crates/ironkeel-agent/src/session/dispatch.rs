//! Hands each request to the module that answers it.

use std::sync::mpsc::Receiver;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use ironkeel_core::model::layout;
use ironkeel_wire::protocol::{Call, Request, SILENCE, request};
use ironkeel_wire::system::held;
use serde_json::Value;
use tokio::task::spawn_blocking;

use super::{Session, perform};
use crate::actions::artifacts::sharing;
use crate::actions::{
    addons, adoption, artifacts, backups, images, install, load, quiesce, reset, restore, verify,
};
use crate::clients::etcd::{self, snapshot};
use crate::clients::kubernetes::{self, Api};
use crate::inspect::examine::paths::ProbeListeners;
use crate::inspect::{barriers, endpoints, examine, journal, observe, support_files, trace, work};
use crate::os::incoming::Upload;
use crate::state::{self, certs, history, lock};
use ironkeel_core::observed::kubeadm;

/// A `match` on a request, in which each arm must give that request's type of reply.
macro_rules! answers {
    ($request:expr; $($name:ident $(($($item:tt)*))? $({$($field:tt)*})? => $answer:expr,)* ; $others:pat => $error:literal) => {
        match $request {
            $(Request::$name(request::$name $(($($item)*))? $({$($field)*})?) => {
                let reply: Result<<request::$name as Call>::Reply> = $answer;
                Ok(serde_json::to_value(reply?)?)
            })*
            $others => anyhow::bail!($error),
        }
    };
}

/// Whether chunks follow the request, so that it is for [`receive`].
pub fn takes_upload(request: &Request) -> bool {
    matches!(
        request,
        Request::Receive(_)
            | Request::ReceiveParcel(_)
            | Request::WriteImage(_)
            | Request::StageSnapshot(_)
    )
}

pub fn receive(request: Request, chunks: Receiver<Vec<u8>>) -> Result<Value> {
    answers! { request;
        Receive { artifact, digest } => artifacts::receive(&artifact, &digest, chunks),
        ReceiveParcel { artifact, manifest } => {
            artifacts::receive_parcel(&artifact, &manifest, Upload::new(chunks))
        },
        WriteImage(order) => install::install(&order, chunks),
        StageSnapshot(staging) => restore::stage(&staging, chunks),
        ; _ => "this request takes no upload"
    }
}

pub async fn answer(session: &Session, request: Request) -> Result<Value> {
    answers! { request;
        Observe => observe::node(&session.cache).await,
        ObserveApi { paths, detail, holders, isolated, ask_dns } => {
            let api = Api::local()?;
            let mut view = api.observe(&paths, detail, &mut *session.nodes.lock().await).await?;
            if std::path::Path::new(layout::ADOPTION).exists() && !crate::os::caller::is_read_only() {
                view.lacks_proxy = api.object(kubeadm::PROXY).await?.is_null();
            }
            if ask_dns {
                api.ask_dns(&mut view.dns_pods).await;
            }
            if isolated && view.network_policy.is_some() {
                view.isolated_pods = Some(api.policy_objects().await?.isolated_pods());
            }
            if holders {
                view.holders = Some(api.holders(None).await?);
            }
            Ok(view)
        },
        ReadPolicyObjects => Ok(Api::local()?.policy_objects().await?),
        CredentialPods => Api::local()?.holders(None).await,
        DeprecatedApis => Api::local()?.deprecated().await,
        Clock => Ok(ironkeel_wire::system::now_millis()),
        Examine(brief) => examine::node(*brief).await,
        FindDamaged(folders) => spawn_blocking(move || artifacts::find_damaged(&folders)).await?,
        ExamineDisks(brief) => examine::only_disks(*brief).await,
        Listen(brief) => {
            let listeners = ProbeListeners::open(&brief).await?;
            *held(&session.listeners) = Some(listeners);
            Ok(())
        },
        TryPaths(brief) => examine::paths::try_all(&brief).await,
        StopListening => {
            let listeners = held(&session.listeners).take().context("it was not listening")?;
            listeners.close().await
        },
        OpenStandIns(brief) => session.ends.lock().await.open(&brief).await,
        CloseStandIns => session.ends.lock().await.close().await,
        TryContainer(runc) => Ok(work::container::attempt(&runc).await),
        TryFlows(flows) => session.ends.lock().await.try_all(&flows).await,
        Watch { node, flows } => {
            let watch = trace::Watch::start(node, flows).await?;
            *held(&session.watch) = Some(watch);
            Ok(())
        },
        StopWatching => {
            let watch = held(&session.watch).take().context("it was not watching")?;
            watch.stop().await
        },
        TryApi { servers, kubelets } => Api::local()?.try_work(&servers, &kubelets).await,
        SupportFiles => support_files::collect().await,
        LockHolder => lock::holder(),
        CurrentUsage => load::usage(),
        RecentLog(unit) => journal::recent(unit).await,
        Lock { holder } => session.take_lock(&holder).await,
        Perform(action) => perform::perform(session, *action).await,
        RollBack(unit) => perform::roll_back(session, unit).await,
        DryRun { pods, service_account } => {
            Api::local()?.denial(&pods, service_account).await
        },
        ListRuns => history::list(),
        ReadRuns(ids) => Ok(history::read(&ids)),
        WriteRuns(cluster, runs) => match state::record()? {
            Some(record) if record.name == cluster => history::write(&runs),
            _ => Ok(()),
        },
        StartCommand(words) => session.command.start(&words).await,
        StartLog { unit, follow, since } => session.command.start_log(&unit, follow, since).await,
        ReadCommand => session.command.read().await,
        BackUpNow => backups::now().await,
        StopPods { nodes, seconds } => Api::local()?.stop_pods(&nodes, seconds).await,
        PowerOff => quiesce::go_down("poweroff").await,
        Share(address) => match &mut *held(&session.offer) {
            Some(offer) => Ok(offer.server.clone()),
            none => Ok(none.insert(sharing::offer(address)?).server.clone()),
        },
        StopSharing => {
            held(&session.offer).take();
            Ok(())
        },
        Download { artifact, from } => artifacts::download(artifact, *from).await,
        Fetch { artifact, manifest, from } => {
            spawn_blocking(move || sharing::fetch(&artifact, &manifest, &from)).await?
        },
        ListHardware => spawn_blocking(install::hardware).await?,
        BootFromNetwork(macs) => spawn_blocking(move || install::boot_from_network(&macs)).await?,
        ReadMarker(disk) => {
            spawn_blocking(move || install::marker_on(&disk)).await?
        },
        ReadKubeadm => {
            let addresses = observe::addresses()?.iter().map(ipnet::IpNet::addr).collect();
            Ok(adoption::read().await?.map(|host| kubeadm::Host { addresses, ..host }))
        },
        ReadKubeadmObjects { stored } => adoption::objects(stored).await,
        ReadKubeadmKeys => adoption::keys().await,
        AdoptKeys(keys) => state::adopt_keys(*keys),
        Leave => adoption::leave(),
        ReadKeyring => state::require_keyring(),
        WriteKeyring(keyring) => state::write_keyring(&keyring),
        CreateKeys(own) => state::create_keys(own),
        SupplyKeys(secrets) => state::supply_keys(secrets),
        BeginRotation { targets, own } => state::begin_rotation(targets, own),
        SignForPerson(spec, key) => certs::sign_for_person(&spec, &key),
        PublicKeys(leaves) => certs::new_keys(&leaves, &mut held(&session.keys)),
        Sign(requests) => certs::sign(&requests),
        InstallCerts(certs) => {
            certs::install(&certs, &std::mem::take(&mut held(&session.keys)))
        },
        ReadEtcdStore => etcd::Etcd::local(SILENCE)?.store().await,
        MaintainEtcd(chore) => etcd::perform(chore).await,
        EtcdBytes => Ok(std::fs::metadata(layout::ETCD_DATABASE)?.len()),
        Room(folder) => ironkeel_wire::system::room(folder.as_ref()),
        OpenSnapshot(stopped) => {
            let reader = match stopped {
                Some(etcd) => snapshot::Reader::stopped(etcd).await?,
                None if state::record()?
                    .is_some_and(|it| !it.fixed_settings.etcd_endpoints.is_empty()) =>
                {
                    snapshot::Reader::live(&etcd::Etcd::led(SILENCE).await?).await?
                }
                None => snapshot::Reader::live(&etcd::Etcd::local(SILENCE)?).await?,
            };
            Ok(session.snapshot.lock().await.insert(reader).snapshot)
        },
        ReadSnapshot => {
            let mut reader = session.snapshot.lock().await;
            let piece = reader.as_mut().context("no snapshot is open")?.next().await?;
            Ok(BASE64_STANDARD.encode(piece))
        },
        ListBackups { start, places } => Ok(backups::list_all(&start, places).await),
        OpenBackup(place, name) => backups::open(&place, &name).await,
        ReadBackup => backups::read().await,
        NoteBackupCopy(taken) => backups::note_copy(taken),
        SecretSamples { external } => backups::secret_samples(external).await,
        InspectStaged(etcd) => restore::inspect(etcd).await,
        DiscardStaged => restore::discard().await,
        StopForRestore { mark } => restore::halt(mark).await,
        SwapInStaged { data, state } => restore::swap(data, state.as_deref()),
        ClearRestoreMark => restore::unmark(),
        Log { unit, exited } => {
            let log = journal::last_lines(unit, exited).await?;
            spawn_blocking(move || barriers::of(unit, &log).map(|barriers| (log, barriers))).await?
        },
        PodLog { namespace, name } => Api::local()?.pod_log(&namespace, &name).await,
        CreateProbeService { namespace, is_load_balancer } => verify::create_service(&namespace, is_load_balancer).await,
        CreateProbePod { namespace, name, node } => verify::create_pod(&namespace, &name, &node).await,
        CreateProbePolicy { namespace, allow } => verify::set_policy(&namespace, allow).await,
        ReadProbes(namespace) => verify::read(&namespace).await,
        DeleteProbes(namespace) => verify::delete(&namespace).await,
        Kubectl(args) => kubernetes::kubectl(&args).await,
        LoadProbeImage(socket) => images::load_probe(socket.as_deref()).await,
        RemoveProbeImage(socket) => images::remove_probe(socket.as_deref()).await,
        AddonInventories => addons::inventories().await,
        PreviewAddon(addon) => addons::preview(&addon).await,
        PreviewAddonRemoval(removal) => addons::preview_removal(&removal).await,
        UnblockAddon(name) => addons::unblock(&name).await,
        ApplyAddon(addon) => addons::apply(&addon).await,
        AddonProblem(name) => addons::problem(&name).await,
        PruneAddon(removal, helm) => addons::prune(&removal, helm).await,
        ReadPolicies => Api::local()?.policies().await,
        ProbeEndpoint(call, secrets) => Ok(endpoints::run(&call, &secrets).await.err()),
        ReadSecret(path) => {
            anyhow::ensure!(
                layout::WORKER_SECRETS.contains(&path.as_str()),
                "{path} stays on the control plane nodes"
            );
            Ok(state::require_keyring()?.file(&path))
        },
        HoldSecret(path, secret) => {
            held(&session.secrets).insert(path, secret);
            Ok(())
        },
        Reset => reset::reset().await,
        ; Request::Receive(_) | Request::ReceiveParcel(_) | Request::WriteImage(_) | Request::StageSnapshot(_) => "an upload is not a plain request"
    }
}
