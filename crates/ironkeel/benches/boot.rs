//! 200 machines boot at once from one `boot serve`: each takes its address, its loader by TFTP, and
//! its script, kernel, initrd and Ignition config by HTTP. It needs root.
//!
//! `cargo bench --bench boot`

#[allow(dead_code, unused_imports, unused_macros, reason = "the tests use more of it")]
#[path = "../tests/lab/harness/mod.rs"]
mod harness;

use std::fs::{self, File};
use std::net::{Ipv4Addr, UdpSocket};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ironkeel_boot::dhcp::packet::{Packet, kind, option};
use serde_json::json;

use harness::{BRIDGE, Lab};

const CLIENTS: std::ops::Range<u8> = 30..230;
const LOADER: u64 = 300_000;
const KERNEL: u64 = 12_000_000;
const INITRD: u64 = 60_000_000;
const WAIT: Duration = Duration::from_secs(10);

fn main() -> Result<()> {
    // `cargo bench` passes this, and `cargo test --all-targets` does not.
    if !std::env::args().any(|arg| arg == "--bench") {
        return Ok(());
    }
    let lab = Lab::hosts("--controllers 1 --workers 0");
    prepare(&lab)?;
    let server = lab.served("boot serve -o json").spawn();
    server.await_event("serving");

    let (network, started) = (lab.network_of("cp1"), Instant::now());
    let leases = network.run(take_addresses)?;
    let lost: Vec<anyhow::Error> = network.run(|| {
        std::thread::scope(|scope| {
            let clients = Vec::from_iter(leases.iter().map(|lease| scope.spawn(|| boot(lease))));
            clients
                .into_iter()
                .filter_map(|client| client.join().expect("no panic").err())
                .collect()
        })
    });
    let status = fs::read_to_string(format!("/proc/{}/status", server.id()))?;
    let peak = status.lines().find_map(|line| {
        line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<f64>().ok()
    });
    println!(
        "{} of {} clients booted in {:.1} s. The server's peak was {:.0} MB.",
        leases.len() - lost.len(),
        CLIENTS.len(),
        started.elapsed().as_secs_f64(),
        peak.context("no peak")? * 1024.0 / 1e6
    );
    lost.into_iter().next().map_or(Ok(()), Err)
}

fn prepare(lab: &Lab) -> Result<()> {
    for (name, size) in [("snponly.efi", LOADER), ("kernel", KERNEL), ("initrd", INITRD)] {
        File::create(lab.dir().join(name))?.set_len(size)?;
    }
    lab.add_section(&format!(
        "boot: {{interface: ironkeel-lab, dhcp: server, loaders: ., keys: state/id_ed25519.pub, link: {{gateway: {BRIDGE}}}, \
         profiles: {{name: os, os: cloud-init, image: {{file: initrd}}, kernel: {{file: kernel}}, initrd: {{file: initrd}}}}}}"
    ));
    let node = |n| {
        format!(
            "  - {{name: n{n}, address: 198.51.100.{n}, roles: worker, mac: '02:00:00:00:00:{n:02x}', disk: {{serial: s}}}}\n"
        )
    };
    lab.set_file(&(lab.file() + &String::from_iter(CLIENTS.map(node))));
    let armed = |n| {
        (format!("n{n}"), json!({"phase": "armed", "ticket": format!("t{n}"), "reinstall": false}))
    };
    let state = json!({"format": 1, "machines": serde_json::Map::from_iter(CLIENTS.map(armed))});
    fs::write(lab.dir().join("lab.boot.json"), state.to_string())?;
    let addresses = CLIENTS.map(|n| format!("address add 198.51.100.{n}/24 dev eth0\n"));
    lab.exec("cp1", "ip -batch -").input(String::from_iter(addresses)).ok();
    Ok(())
}

/// All ask in one burst, and none asks twice.
fn take_addresses() -> Result<Vec<Packet>> {
    let socket = UdpSocket::bind("0.0.0.0:68")?;
    socket.set_broadcast(true)?;
    socket.set_read_timeout(Some(WAIT))?;
    nix::sys::socket::setsockopt(&socket, nix::sys::socket::sockopt::RcvBufForce, &(4 << 20))?;
    let ask = |mac, kind, wanted: Option<Ipv4Addr>| {
        let mut request = Packet::new(mac, kind);
        request.set(option::VENDOR_CLASS, "PXEClient");
        request.set(option::FIRMWARE, [0, 7]);
        request.set(option::REQUESTED, Vec::from_iter(wanted.iter().flat_map(Ipv4Addr::octets)));
        socket.send_to(&request.encode(), "255.255.255.255:67").map(drop)
    };
    CLIENTS.into_iter().try_for_each(|n| ask([2, 0, 0, 0, 0, n], kind::DISCOVER, None))?;
    let (mut leases, mut buffer) = (Vec::new(), [0; 1500]);
    while leases.len() < CLIENTS.len() {
        let length = socket
            .recv(&mut buffer)
            .with_context(|| format!("only {} got an address", leases.len()))?;
        let reply = Packet::decode(&buffer[..length]).context("a malformed reply")?;
        match reply.get(option::KIND) {
            [kind::OFFER] => ask(reply.mac, kind::REQUEST, Some(reply.offered))?,
            _ => leases.push(reply),
        }
    }
    Ok(leases)
}

fn boot(lease: &Packet) -> Result<()> {
    ensure!(tftp(lease)? == LOADER, "the loader was cut short");
    let client = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .local_address(Some(lease.offered.into()))
        .read_timeout(3 * WAIT)
        .build()?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let get = async |url: &str| client.get(url).send().await?.error_for_status();
        let script =
            get(&format!("http://{BRIDGE}:8480/script?mac=02:00:00:00:00:{:02x}", lease.mac[5]))
                .await?
                .text()
                .await?;
        let mut sizes = Vec::new();
        for url in script.split_whitespace().filter_map(|word| Some(&word[word.find("http://")?..]))
        {
            let (mut response, size) = (get(url).await?, sizes.push_mut(0));
            while let Some(chunk) = response.chunk().await? {
                *size += chunk.len() as u64;
            }
        }
        ensure!(matches!(sizes[..], [KERNEL, (1..), INITRD]), "it got {sizes:?}");
        Ok(())
    })
}

/// Returns the loader's size.
fn tftp(lease: &Packet) -> Result<u64> {
    let socket = UdpSocket::bind((lease.offered, 0))?;
    socket.set_read_timeout(Some(WAIT))?;
    socket.send_to(
        &[b"\0\x01", &lease.file[..], b"\0octet\0blksize\x001400\0"].concat(),
        (lease.next_server, 69),
    )?;
    let (mut size, mut buffer) = (0, [0; 1500]);
    loop {
        let (length, server) = socket.recv_from(&mut buffer).context("TFTP fell silent")?;
        match buffer[..length] {
            [0, 6, ..] => drop(socket.send_to(&[0, 4, 0, 0], server)?),
            [0, 3, high, low, ref data @ ..] => {
                socket.send_to(&[0, 4, high, low], server)?;
                size = size.max(
                    (u64::from(u16::from_be_bytes([high, low])) - 1) * 1400 + data.len() as u64,
                );
                if data.len() < 1400 {
                    return Ok(size);
                }
            }
            _ => anyhow::bail!("TFTP refused"),
        }
    }
}
