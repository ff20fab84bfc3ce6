//! What runs inside the pods of `verify`: a page that says who serves it, and a way to fetch one.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ironkeel_wire::protocol::PROBE_PORT;

const TIMEOUT: Duration = Duration::from_secs(3);
const SILENCE: Duration = Duration::from_millis(800);
/// Many full packets, which a wrong MTU would not let through.
const PADDING: usize = 64 * 1024;

pub fn serve(name: &str) -> Result<()> {
    // The first takes both families, where the kernel has both.
    let everywhere =
        [(Ipv6Addr::UNSPECIFIED, PROBE_PORT).into(), (Ipv4Addr::UNSPECIFIED, PROBE_PORT).into()];
    let listener = TcpListener::bind::<&[SocketAddr]>(&everywhere)?;
    println!("serving {name}");
    let page = format!("HTTP/1.0 200 OK\r\n\r\n{name}\n{}", ".".repeat(PADDING));
    for mut client in listener.incoming().flatten() {
        // A client that goes away is its own problem.
        let _ = set_timeouts(&client)
            .and_then(|()| client.read(&mut [0; 1024]))
            .and_then(|_| client.write_all(page.as_bytes()));
    }
    Ok(())
}

/// Some AppArmor profiles refuse this, and a shell's `timeout` or a database's workers then hang.
pub fn signal_a_child() -> Result<()> {
    let mut child =
        Command::new("/ironkeel").args(["agent", "probe-wait"]).stdin(Stdio::piped()).spawn()?;
    child.kill().context(
        "a process may not signal its own child; see the node's `dmesg` for AppArmor's denial",
    )?;
    Ok(child.wait().map(drop)?)
}

/// Succeeds only if an attempt to connect gets no answer at all, as under a NetworkPolicy.
pub fn expect_silence(address: SocketAddr) -> Result<()> {
    match TcpStream::connect_timeout(&address, SILENCE) {
        Ok(_) => bail!("{address} still answers"),
        Err(error) if error.kind() == ErrorKind::TimedOut => Ok(()),
        Err(error) => Err(error).with_context(|| format!("cannot connect to {address}")),
    }
}

pub fn get(target: &str) -> Result<()> {
    let resolved =
        target.to_socket_addrs().with_context(|| format!("cannot resolve {target}"))?.next();
    let address = resolved.with_context(|| format!("{target} has no address"))?;
    let mut server = TcpStream::connect_timeout(&address, TIMEOUT)
        .with_context(|| format!("cannot connect to {address}"))?;
    set_timeouts(&server)?;
    server.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
    let mut page = String::new();
    server.read_to_string(&mut page).with_context(|| {
        format!("{address} accepts connections, but full-size packets do not arrive: check the MTU")
    })?;
    ensure!(page.len() > PADDING, "the page from {address} was cut short");
    println!("{}", page.lines().nth(2).unwrap_or_default());
    Ok(())
}

fn set_timeouts(stream: &TcpStream) -> std::io::Result<()> {
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.set_write_timeout(Some(TIMEOUT))
}
