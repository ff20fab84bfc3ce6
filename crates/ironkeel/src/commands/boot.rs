//! `boot build`, and `boot serve`: the boot server by itself, until it is stopped.

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::time::Duration;

use ipnet::Ipv4Net;
use ironkeel_boot::handoff;
use ironkeel_boot::site::Discovery;
use ironkeel_boot::watch::Seen;
use ironkeel_core::finding::{Finding, Id};
use ironkeel_core::model::boot::Dhcp;
use ironkeel_core::model::values;
use ironkeel_core::plan::install::stage::BootStage;
use serde_json::json;

use crate::downloads::{Downloads, debian};
use crate::engine::provision::{Assets, serving};
use crate::failure::{Failure, Outcome};
use crate::output::Output;
use crate::project::Project;

pub async fn build(
    project: &Project,
    output: &Output,
    refresh: bool,
    from: Option<String>,
) -> Outcome {
    let from = from.map(|text| values::url(&text)).transpose().map_err(|(message, hint)| {
        Failure::usage(Finding::error(Id::Failed, message).fix(hint.text))
    })?;
    let refresh = refresh || from.is_some();
    let profiles = project.cluster.boot.profiles.values().filter(|it| it.needs_build());
    let architectures = BTreeSet::from_iter(profiles.map(|it| it.arch));
    if architectures.is_empty() {
        let finding = Finding::error(Id::BootFile, "no profile of the file uses Debian");
        return Err(Failure::usage(
            finding.fix("add `{name: debian, os: debian}` to `boot.profiles`"),
        ));
    }
    let (mut built, mut text) = (Vec::new(), String::new());
    for arch in architectures {
        let is_new = refresh || !debian::folder(arch)?.exists();
        if is_new {
            output.note(&debian::announcement(arch));
        }
        let folder = debian::build(arch, refresh, from.as_deref()).await.map_err(|error| {
            Finding::error(Id::BootFile, format!("cannot build Debian for {arch}"))
                .cause(format!("{error:#}"))
        })?;
        text += &if is_new {
            format!("Built Debian for {arch} in {}.\n", folder.display())
        } else {
            format!(
                "{} has Debian for {arch} already; `--refresh` builds it again.\n",
                folder.display()
            )
        };
        built.push(json!({"architecture": arch, "folder": folder, "built": is_new}));
    }
    output.result(&json!({"systems": built}), || text);
    Ok(ExitCode::SUCCESS)
}

pub async fn serve(
    project: &Project,
    output: &Output,
    discover: Option<Option<Ipv4Net>>,
) -> Outcome {
    let dhcp = project.cluster.boot.dhcp;
    if discover == Some(None) && dhcp == Dhcp::Server {
        let finding = Finding::error(
            Id::BootServer,
            "with `dhcp: server`, discovery needs addresses to lend",
        );
        return Err(Failure::usage(
            finding.fix("name a free range, as in `--discover 203.0.113.224/27`"),
        ));
    }
    let (assets, downloads) = (Assets::read(project)?, Downloads::new(project));
    let discovery = discover.map_or(Discovery::Off, Discovery::On);
    let mut server =
        serving::start(project, output, &assets, &downloads, |_| true, discovery).await?;
    let site = server.site();
    serving::announce(output, site);
    if output.is_json() {
        let mut event =
            json!({"event": "serving", "interface": site.interface, "address": site.net.addr()});
        if dhcp == Dhcp::Off {
            (event["dnsmasq"], event["kea"]) = (json!(handoff::dnsmasq(site)), handoff::kea(site));
        }
        output.json_line(&event);
    } else if dhcp == Dhcp::Off {
        output.data(&serving::settings(site));
    }
    let mut before = Seen::default();
    loop {
        tokio::select! {
            () = tokio::time::sleep(Duration::from_millis(200)) => {}
            _ = tokio::signal::ctrl_c() => return Ok(ExitCode::SUCCESS),
        }
        let seen = server.seen().map_err(serving::failed)?;
        tell(output, &before, &seen);
        before = seen;
    }
}

fn tell(output: &Output, before: &Seen, seen: &Seen) {
    for (name, now) in &seen.nodes {
        if before
            .nodes
            .get(name)
            .is_some_and(|old| (old.stage, &old.trouble) == (now.stage, &now.trouble))
        {
            continue;
        }
        let falls_through = (now.stage == BootStage::Rebooting)
            .then_some("no install is armed, so it boots from its disk");
        let detail = now.trouble.as_deref().or(falls_through).unwrap_or_default();
        if output.is_json() {
            output.json_line(
                &json!({"event": "boot", "node": name, "stage": now.stage, "detail": detail}),
            );
        } else {
            output.note(&format!(
                "{name}  {}",
                if detail.is_empty() { now.stage.describe() } else { detail }
            ));
        }
    }
    let all = seen.discovered.iter().enumerate();
    for (_, stranger) in all.filter(|(index, it)| before.discovered.get(*index) != Some(it)) {
        if output.is_json() {
            let mut event = json!(stranger);
            event["event"] = json!("discovered");
            output.json_line(&event);
        } else {
            let is_known = before.discovered.iter().any(|it| it.mac == stranger.mac);
            output.note(if is_known {
                "It has said more of itself:"
            } else {
                "A machine that is not in the file asked to boot. Its entry for `nodes`:"
            });
            output.data(&serving::entry(stranger));
        }
    }
}
