//! On every node: asks for a turn while the OS wants a reboot, and takes it up.
//!
//! What must outlive a restart of the service is kept in /run, where it ends with the boot.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ironkeel_core::model::layout;
use ironkeel_core::rules::reboot::{PATIENCE_SECONDS, RebootAnnotations, TurnStage};
use tokio::sync::mpsc::Receiver;

use super::fleet_lock::{Call, Operation};

use super::{Log, departure, settings};
use crate::actions::updaters::{age, client, has_sentinel};
use crate::clients::kubernetes::{Api, views};
use crate::os::{disk, systemd};
use crate::state;

const EVERY: Duration = Duration::from_secs(3);
const API_TIMEOUT: Duration = Duration::from_secs(10);
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
/// No reboot is set off this close to the moment at which the turn is given back.
const MARGIN_SECONDS: i64 = 3 * 60;

#[derive(Default)]
struct Requester {
    /// Whether the Node is known to hold no request, which spares reading it.
    withdrawn: bool,
    rebooting: bool,
    waiting: Log,
}

pub async fn run(mut inbox: Receiver<Call>) {
    let (mut requester, mut log) = (Requester::default(), Log::default());
    loop {
        match tokio::time::timeout(EVERY, inbox.recv()).await {
            Ok(Some(call)) => {
                let result = requester.answer(call.operation, &call.id).await;
                log.outcome(&result);
                let _ = call.reply.send(result);
            }
            Ok(None) => return,
            Err(_) => log.outcome(&requester.tick().await),
        }
    }
}

impl Requester {
    async fn tick(&mut self) -> Result<()> {
        let on = settings()?.is_some();
        if age(layout::REBOOT_STARTED).is_some_and(|age| !on || age >= PATIENCE_SECONDS) {
            self.call_off().await?;
        }
        // Zincati's update takes effect only if Zincati itself reboots.
        let zincati = client()?.is_some();
        let refusal = self.ask(on && (zincati || has_sentinel()), !zincati).await?;
        if refusal.is_none() && !zincati && !self.rebooting {
            departure::prepare().await?;
            tracing::info!("reboots: rebooting");
            systemd::systemctl(&["reboot"]).await?;
            self.rebooting = true;
        }
        Ok(())
    }

    /// Returns why the client is refused, if it is.
    async fn answer(&mut self, operation: Operation, id: &str) -> Result<Option<String>> {
        let owner = client()?;
        match operation {
            Operation::Unlock if owner.as_deref() == Some(id) => {
                self.call_off().await?;
                disk::remove(layout::REBOOT_ASKED)?;
                Ok(None)
            }
            Operation::Unlock => Ok(None),
            Operation::Lock if owner.is_some_and(|owner| owner != id) => {
                Ok(Some("another client on this node has asked".to_owned()))
            }
            Operation::Lock => {
                note(layout::REBOOT_ASKED, id)?;
                if settings()?.is_none() {
                    return Ok(Some("reboots are held: use `ironkeel node reboot`".to_owned()));
                }
                let refusal = self.ask(true, true).await?;
                if refusal.is_none() {
                    departure::prepare().await?;
                }
                Ok(refusal)
            }
        }
    }

    /// Brings the Node's request up to date and, if `ready`, takes up a grant. Returns why this
    /// node may not go down now, or `None` if it may.
    async fn ask(&mut self, wants: bool, ready: bool) -> Result<Option<String>> {
        // Before any call: this node's API server may be the only one, and stopped.
        if let Some(age) = age(layout::REBOOT_STARTED) {
            let late = age >= PATIENCE_SECONDS - MARGIN_SECONDS;
            return Ok(late.then(|| "its turn is running out".to_owned()));
        }
        if !wants && self.withdrawn {
            return Ok(Some("no reboot is wanted".to_owned()));
        }
        self.withdrawn = false;
        let boot_id = disk::read(BOOT_ID)?.context("there is no boot id")?.trim().to_owned();
        let api = Api::as_kubelet(API_TIMEOUT)?;
        let node = api.node(&state::node_name()?).await.context("cannot read its Node")?;
        let node = node.context("it has no Node")?;
        let found = RebootAnnotations::read(&views::node_fields(&node));
        let waiting = found.waiting.as_ref().filter(|_| wants);
        self.waiting.state(waiting.map(|why| format!("this node's reboot waits: {why}")));

        let stage = found.stage(&boot_id);
        let starts = wants && ready && stage == Some(TurnStage::Granted);
        let annotations = match stage {
            _ if starts => found.at(TurnStage::Started),
            // It was called off, or the reply to the write that started it was lost.
            Some(TurnStage::Started) => {
                found.given_up(ironkeel_wire::system::now(), "it did not reboot".to_owned())
            }
            _ => found.clone(),
        };
        let annotations = RebootAnnotations { wanted: wants.then_some(boot_id), ..annotations };
        if annotations != found {
            let written = api.edit_node(&node, |fields| annotations.impose(fields)).await;
            ensure!(written.context("cannot write its Node")?, "its Node changed meanwhile");
        }
        self.withdrawn = !wants;
        if starts {
            note(layout::REBOOT_STARTED, "")?;
            return Ok(None);
        }
        Ok(Some(annotations.waiting.unwrap_or_else(|| "it is not this node's turn yet".to_owned())))
    }

    async fn call_off(&mut self) -> Result<()> {
        if age(layout::REBOOT_STARTED).is_some() {
            departure::call_off().await?;
            disk::remove(layout::REBOOT_STARTED)?;
            self.rebooting = false;
            tracing::info!("reboots: the reboot did not happen, so this node goes back to work");
        }
        Ok(())
    }
}

fn note(path: &str, text: &str) -> Result<()> {
    std::fs::create_dir_all(layout::RUN)?;
    std::fs::write(path, text).with_context(|| format!("cannot write {path}"))
}
