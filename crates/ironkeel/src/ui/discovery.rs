//! The machines that ask to boot: as a running `boot serve` lists them, or else as heard here.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use ironkeel_boot::site::{self, Site};
use ironkeel_boot::{Server, Store};
use ironkeel_core::model::boot::{Dhcp, HTTP_PORT};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{App, refusal};
use crate::engine::provision::serving::{BootMonitor, failed};
use crate::failure::Outcome;

/// The ports are given back once the page has not asked for so long.
const IDLE: Duration = Duration::from_secs(10);

/// With when it was last asked.
#[derive(Default)]
pub struct Discovery(RefCell<Option<(Server, Instant)>>);

#[derive(Deserialize)]
pub struct Wish {
    interface: String,
    port: Option<u16>,
}

impl Discovery {
    /// Returns once its ports are free.
    pub async fn close(&self) {
        if let Some((server, _)) = self.0.take() {
            server.stop().await;
        }
    }

    pub async fn close_if_idle(&self) {
        if self.0.borrow().as_ref().is_some_and(|(_, asked)| asked.elapsed() > IDLE) {
            self.close().await;
        }
    }
}

pub async fn list(app: &Rc<App>, Wish { interface, port }: Wish) -> Outcome<Value> {
    if let Some((server, asked)) = app.discovery.0.borrow_mut().as_mut()
        && server.site().interface == interface
    {
        *asked = Instant::now();
        return Ok(json!(server.seen().map_err(failed)?.discovered));
    }
    app.discovery.close().await;
    let (net, http_port) =
        (ironkeel_boot::address_of(&interface).map_err(failed)?, port.unwrap_or(HTTP_PORT));
    if let Ok(seen) = BootMonitor::other(net.addr(), http_port)?.seen().await {
        return Ok(json!(seen.discovered));
    } else if app.runs.is_active() {
        return Err(refusal("a run is under way, and may need the boot server's ports"));
    }
    // It knows no machine, so it answers none and has no use for its store.
    let site = Site {
        interface,
        net,
        dhcp: Dhcp::Proxy,
        http_port,
        loaders: BTreeMap::new(),
        machines: Vec::new(),
        discovery: site::Discovery::Off,
    };
    let server =
        Server::start(site, Store { path: app.file.path.with_extension("ui") }).map_err(failed)?;
    app.discovery.0.replace(Some((server, Instant::now())));
    Ok(json!([]))
}
