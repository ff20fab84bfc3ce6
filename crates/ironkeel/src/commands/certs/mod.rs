//! `certs list` and `certs renew`.

pub mod rotate;

use std::process::ExitCode;

use ironkeel_core::base::text::{date, span};
use ironkeel_core::finding::Finding;
use ironkeel_core::model::cert::{Authority, CertInfo, Subject};
use ironkeel_core::plan::{Intent, Options, Survey};
use ironkeel_core::state::history::Run;
use serde::Serialize;
use serde_json::json;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use crate::cli::Consent;
use crate::engine::history::History;
use crate::engine::{connect, converge};
use crate::failure::Outcome;
use crate::output::{Output, table};
use crate::project::Project;
use crate::remote::fleet::Fleet;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Entry<'a> {
    /// Absent for a CA, which every controller holds.
    node: Option<&'a str>,
    name: &'static str,
    path: String,
    /// Absent for the user's own certificate.
    authority: Option<Authority>,
    purpose: &'static str,
    #[serde(flatten)]
    subject: &'a Subject,
    not_after: String,
    seconds_left: i64,
    fault: Option<&'a str>,
}

pub async fn list(project: &Project, output: &Output) -> Outcome {
    let fleet = Fleet::connect(project).await;
    let (world, history) = tokio::join!(fleet.observe_hosts(), History::of(&fleet));
    let survey = Survey::new(Intent::of(&project.cluster), &world);
    let mut findings: Vec<Finding> =
        world.hosts.values().filter_map(|host| host.as_ref().err()).cloned().collect();
    if survey.cluster_id.is_none() {
        findings.push(survey.not_installed());
        return Err(findings.into());
    }
    let entry =
        |node, name, path, authority: Authority, purpose, info: &'_ CertInfo, subject, fault| {
            Entry {
                node,
                name,
                path,
                authority: Some(authority),
                purpose,
                subject,
                not_after: OffsetDateTime::from_unix_timestamp(info.not_after)
                    .ok()
                    .and_then(|time| time.format(&Rfc3339).ok())
                    .unwrap_or_default(),
                seconds_left: info.not_after - ironkeel_wire::system::now(),
                fault,
            }
        };
    let mut entries = Vec::new();
    for (ca, signer) in survey.keyring.iter().flat_map(|(_, keys)| &keys.authorities) {
        entries.push(entry(
            None,
            ca.name(),
            ca.trust_path().to_owned(),
            *ca,
            ca.purpose(),
            &signer.info,
            &signer.info.subject,
            None,
        ));
    }
    if let Some(info) = survey.keyring.and_then(|(_, keys)| keys.api_certificate.as_ref()) {
        let (path, purpose) = (
            ironkeel_core::model::layout::API_CERTIFICATE.to_owned(),
            "your own, for the API's public name",
        );
        entries.push(Entry {
            authority: None,
            ..entry(
                None,
                "api-public",
                path,
                Authority::ClusterCa,
                purpose,
                info,
                &info.subject,
                None,
            )
        });
    }
    for (node, found) in world.all_seen() {
        for (leaf, held) in &found.certs {
            let profile = leaf.profile();
            entries.push(entry(
                Some(node),
                profile.stem,
                leaf.cert_path(),
                profile.authority,
                profile.purpose,
                &held.info,
                &held.info.subject,
                held.fault.as_deref(),
            ));
        }
    }
    let issued = Vec::from_iter(
        history.runs.iter().filter(|it| it.expires > Some(ironkeel_wire::system::now())),
    );
    let kubeconfig = |it: &&Run| json!({"subject": it.summary, "issuedBy": it.user, "host": it.host, "issued": it.started, "expires": it.expires});
    let kubeconfigs = Vec::from_iter(issued.iter().map(kubeconfig));
    output.result(
        &json!({"certificates": entries, "kubeconfigs": kubeconfigs, "findings": findings}),
        || describe(&entries) + &describe_kubeconfigs(&issued),
    );
    output.findings(&findings);
    let sound = findings.is_empty()
        && entries.iter().all(|entry| entry.fault.is_none() && entry.seconds_left > 0);
    Ok(if sound { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The rounds of `apply`, in which today's certificates count as unfit.
pub async fn renew(
    project: &Project,
    output: &Output,
    names: &[String],
    consent: Consent,
) -> Outcome {
    let (fleet, world) = connect::begin_installed(project, "certs renew").await?;
    connect::known(project, &world, names)?;
    let chosen =
        world.all_seen().filter(|(name, _)| names.is_empty() || names.iter().any(|it| it == name));
    let mut options = Options::new();
    options.renew = chosen
        .flat_map(|(_, found)| found.certs.values())
        .map(|held| held.digest.clone())
        .collect();
    converge::carry_out(project, output, fleet, world, options, consent).await
}

fn describe(entries: &[Entry]) -> String {
    let mut rows =
        vec![table::heading(&["NODE", "CERTIFICATE", "CA", "EXPIRES", "LEFT", "PURPOSE"])];
    rows.extend(entries.iter().map(|entry| {
        let left = match entry.seconds_left {
            ..=0 => "EXPIRED".to_owned(),
            seconds => span(seconds),
        };
        vec![
            entry.node.unwrap_or("-").to_owned(),
            entry.name.to_owned(),
            entry.authority.map_or("-", Authority::name).to_owned(),
            entry.not_after.chars().take(10).collect(),
            left,
            entry.fault.map_or(entry.purpose.to_owned(), |fault| format!("BROKEN: {fault}")),
        ]
    }));
    table::render(&rows)
}

fn describe_kubeconfigs(issued: &[&Run]) -> String {
    let mut rows = vec![table::heading(&["KUBECONFIG FOR", "ISSUED BY", "ISSUED", "EXPIRES"])];
    rows.extend(issued.iter().map(|it| {
        vec![
            it.summary.clone(),
            format!("{}@{}", it.user, it.host),
            date(it.started),
            date(it.expires.unwrap_or_default()),
        ]
    }));
    if issued.is_empty() { String::new() } else { format!("\n{}", table::render(&rows)) }
}
