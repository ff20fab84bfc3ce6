//! The local balancer, through which a node's programs reach whichever API server is well.

mod pool;
mod relay;

use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use listenfd::ListenFd;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use crate::os::notify;
use crate::os::service_files::{log_change, read_settings};
use pool::Pool;

const REREAD: Duration = Duration::from_millis(500);
const DRAIN: Duration = Duration::from_secs(3);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Serves the socket that systemd passed, until SIGTERM.
///
/// Fails if there is no such socket, or if the settings are unusable at the start. Settings that
/// become unusable later are logged, and the last good ones stay in force.
pub async fn run(settings: &Path) -> Result<()> {
    let first = read_settings(settings)?;
    let listener = inherited_listener()?;
    let mut stop = pin!(notify::stop_signal()?);
    let pool = Pool::start(first);
    notify::ready()?;

    // Each connection holds a receiver, so the sender also learns when the last has ended.
    let draining = watch::Sender::new(false);
    let mut reread = interval(REREAD);
    reread.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut accept_error, mut settings_error) = (None, None);
    loop {
        tokio::select! {
            biased;
            () = &mut stop => break,
            _ = reread.tick() => {
                let error = read_settings(settings).map(|new| pool.configure(new)).err();
                log_change("settings", &mut settings_error, error.map(|e| format!("{e:#}")));
            }
            accepted = listener.accept() => {
                let served = accepted.map(|(client, _)| {
                    tokio::spawn(relay::serve(client, Arc::clone(&pool), draining.subscribe()))
                });
                log_change("accepting", &mut accept_error, served.err().map(|e| e.to_string()));
                if accept_error.is_some() {
                    // Out of descriptors, most likely: trying again at once would spin.
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }

    drop(listener);
    tracing::info!("stopping: draining {} connections", draining.receiver_count());
    draining.send_replace(true);
    if timeout(DRAIN, draining.closed()).await.is_err() {
        tracing::info!("stopping: closing {} busy connections", draining.receiver_count());
    }
    Ok(())
}

fn inherited_listener() -> Result<TcpListener> {
    let listener = ListenFd::from_env()
        .take_tcp_listener(0)
        .context("the socket that systemd passed is not a TCP listener")?
        .context("no socket was passed: start the balancer through its socket unit")?;
    listener.set_nonblocking(true)?;
    Ok(TcpListener::from_std(listener)?)
}
