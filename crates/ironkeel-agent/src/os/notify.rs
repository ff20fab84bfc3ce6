//! What a service owes systemd: a word when it is ready, and an ear for the order to stop.

use std::io;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};

/// Tells systemd that the service is ready. Outside systemd it does nothing.
pub fn ready() -> Result<()> {
    let Ok(name) = std::env::var("NOTIFY_SOCKET") else { return Ok(()) };
    address(&name)
        .and_then(|address| UnixDatagram::unbound()?.send_to_addr(b"READY=1", &address))
        .with_context(|| format!("cannot notify systemd at {name}"))?;
    Ok(())
}

fn address(name: &str) -> io::Result<SocketAddr> {
    #[cfg(target_os = "linux")]
    if let Some(name) = name.strip_prefix('@') {
        use std::os::linux::net::SocketAddrExt;
        return SocketAddr::from_abstract_name(name);
    }
    SocketAddr::from_pathname(name)
}

/// Resolves at SIGTERM or SIGINT. They are caught from this call on, not from the first poll.
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
