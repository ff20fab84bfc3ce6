//! `kubeconfig`: a new key for a person, made here and signed by a controller.

use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use ironkeel_core::base::text::span;
use ironkeel_core::base::yaml;
use ironkeel_core::finding::{Finding, Id};
use ironkeel_core::model::cert::{Authority, CertSpec, EMERGENCY_GROUP, Subject, Usage};
use ironkeel_core::model::{Cluster, Node, Role};
use ironkeel_core::plan::{Intent, Survey};
use ironkeel_core::render::kubeconfig;
use ironkeel_pki::Key;
use ironkeel_wire::protocol::request;
use serde_json::{Value, json};

use crate::cli::Kubeconfig;
use crate::engine::history::History;
use crate::failure::{Failure, Outcome};
use crate::output::Output;
use crate::project::Project;
use crate::remote::fleet::Fleet;

const SHARING: std::time::Duration = std::time::Duration::from_secs(2);

pub async fn run(project: &Project, output: &Output, wish: &Kubeconfig) -> Outcome {
    if wish.oidc && project.cluster.security.oidc.is_none() {
        return Err(Failure::usage(
            Finding::error(Id::NoOidc, "the file names no identity provider")
                .fix("set `oidc`, and run `ironkeel apply`"),
        ));
    }
    let spec = person(&project.cluster, wish);
    let document = obtain(project, &spec, wish).await?;
    if spec
        .subject
        .organization
        .iter()
        .chain(&spec.subject.more_groups)
        .any(|group| group == EMERGENCY_GROUP || group == ironkeel_core::model::cert::ADMIN_GROUP)
    {
        let message = format!(
            "for {}, this kubeconfig can do anything, and only a new cluster CA revokes it",
            span(spec.lifetime_seconds)
        );
        output.findings(&[Finding::warning(Id::Irrevocable, message)]);
    }
    if wish.merge {
        let path = merge_into_own(&document)?;
        let context = document["current-context"].as_str().unwrap_or_default();
        output.result(&json!({"path": path, "context": context}), || {
            format!("{context} is now the current context in {}.", path.display())
        });
    } else {
        output.result(&document, || yaml::to_string(&document));
    }
    Ok(ExitCode::SUCCESS)
}

fn person(cluster: &Cluster, wish: &Kubeconfig) -> CertSpec {
    let mut groups = wish.group.clone();
    let (name, seconds) = if wish.emergency {
        groups.push(EMERGENCY_GROUP.to_owned());
        (wish.user.as_deref().unwrap_or("ironkeel:emergency"), 3600)
    } else if let Some(user) = &wish.user {
        (user.as_str(), 8 * 3600)
    } else {
        groups.push(cluster.admin_group());
        ("ironkeel:admin", cluster.leaf_lifetime_seconds)
    };
    let mut groups = groups.into_iter();
    let subject = Subject {
        common_name: name.to_owned(),
        organization: groups.next(),
        more_groups: groups.collect(),
        ..Subject::default()
    };
    CertSpec {
        authority: Authority::ClusterCa,
        usage: Usage::Client,
        subject,
        lifetime_seconds: wish.ttl.unwrap_or(seconds),
    }
}

/// From the first controller that can sign. It needs no running API.
async fn obtain(project: &Project, spec: &CertSpec, wish: &Kubeconfig) -> Outcome<Value> {
    let cluster = &project.cluster;
    let mut findings = Vec::new();
    for node in cluster.with_role(Role::Controller) {
        let mut fleet = Fleet::connect_to(project, [node]).await;
        fleet.require_root("kubeconfig")?;
        let world = fleet.observe_hosts().await;
        let survey = Survey::new(Intent::of(cluster), &world);
        match survey.keyring.and_then(|(_, keys)| keys.authorities.get(&Authority::ClusterCa)) {
            Some(signer) => {
                let document = issue(&fleet, node, &signer.trust, spec, wish).await?;
                // Otherwise the next change does it. A controller that is down must not hold this up.
                let _ = tokio::time::timeout(SHARING, share_history(&mut fleet, node)).await;
                return Ok(document);
            }
            None => findings.push(
                world
                    .hosts
                    .values()
                    .find_map(|host| host.clone().err())
                    .unwrap_or_else(|| survey.not_installed()),
            ),
        }
    }
    findings.dedup();
    Err(findings.into())
}

/// So that the note of this kubeconfig outlasts its signer.
async fn share_history(fleet: &mut Fleet, signer: &Node) {
    let project = fleet.project.clone();
    let others = project.cluster.with_role(Role::Controller).filter(|it| it.name != signer.name);
    fleet.add(&Vec::from_iter(others.cloned())).await;
    History::of(fleet).await.share(&project.cluster.name, &[]).await;
}

async fn issue(
    fleet: &Fleet,
    signer: &Node,
    trust: &str,
    spec: &CertSpec,
    wish: &Kubeconfig,
) -> Result<Value> {
    let (project, key) = (&fleet.project, Key::generate()?);
    let cluster = &project.cluster;
    let trust = match &cluster.api.certificate {
        Some(own) => own
            .ca
            .as_ref()
            .map(|path| project.text(path))
            .transpose()
            .map_err(anyhow::Error::msg)?,
        None => Some(trust.to_owned()),
    };
    let data = |pem: &str| BASE64_STANDARD.encode(pem);
    let mut server = json!({"server": cluster.api_url(signer)});
    // Only certificates, whatever else is in the user's file.
    if let Some(trust) = trust.map(|pem| ironkeel_pki::certificates_in(&pem)) {
        anyhow::ensure!(!trust.is_empty(), "`api.certificate.ca` holds no certificate in PEM");
        server["certificate-authority-data"] = json!(data(&trust));
    }
    let (name, user) = match cluster.security.oidc.as_ref().filter(|_| wish.oidc) {
        Some(oidc) => {
            cluster.user_files.unreadable().next().map_or(Ok(()), Err)?;
            // Given any CA, kubelogin ignores the machine's own roots, so `trustedCAs` stay out.
            let ca = oidc.ca.as_ref().map(|path| {
                cluster
                    .user_files
                    .text(ironkeel_core::model::user_files::FileKind::Certificates, path)
            });
            ("oidc", kubeconfig::signing_in(oidc, &data(ca.unwrap_or_default())))
        }
        None => {
            let request = request::SignForPerson(Box::new(spec.clone()), key.public_pem());
            let cert: String = fleet.link(&signer.name)?.call(request).await?;
            (
                spec.subject.common_name.as_str(),
                json!({"client-certificate-data": data(&cert), "client-key-data": data(key.pem().expose())}),
            )
        }
    };

    // A person's context has a name of its own, so that merging it leaves the admin's alone.
    let is_admin = wish.user.is_none() && !wish.emergency && !wish.oidc;
    let own_name = format!("{name}@{}", cluster.name);
    let (context, user_name) = if is_admin {
        (cluster.name.clone(), format!("{}-admin", cluster.name))
    } else {
        (own_name.clone(), own_name)
    };
    let mut document = kubeconfig::document(&cluster.name, &user_name, server, user);
    document["contexts"][0]["name"] = json!(context);
    document["current-context"] = json!(context);
    Ok(document)
}

/// Into the file that kubectl would write: the first of `KUBECONFIG`, else `~/.kube/config`.
fn merge_into_own(document: &Value) -> Result<PathBuf> {
    let named = std::env::var_os("KUBECONFIG")
        .and_then(|paths| std::env::split_paths(&paths).find(|path| !path.as_os_str().is_empty()));
    let path = named
        .or_else(|| Some(std::env::home_dir()?.join(".kube/config")))
        .context("there is no home directory: set KUBECONFIG")?;
    // A link to the real file stays a link.
    let path = path.canonicalize().or_else(|_| std::path::absolute(&path))?;
    let merge = || -> Result<()> {
        let text = match std::fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            read => crate::files::decode(&read?).map_err(anyhow::Error::msg)?,
        };
        let mut own = match text.trim() {
            "" => Value::Null,
            // The parser's own message would quote the file, which holds keys.
            _ => serde_saphyr::from_str(&text).map_err(|_| anyhow!("it is not valid YAML"))?,
        };
        kubeconfig::merge(&mut own, document).map_err(anyhow::Error::msg)?;
        let folder = path.parent().context("it has no directory")?;
        std::fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(yaml::to_string(&own).as_bytes())?;
        if let Ok(meta) = path.metadata() {
            // Under sudo the file must stay its owner's. Anyone else owns it already.
            use std::os::unix::fs::MetadataExt;
            let _ = std::os::unix::fs::fchown(&file, Some(meta.uid()), Some(meta.gid()));
        }
        file.as_file().sync_all()?;
        file.persist(&path)?;
        Ok(())
    };
    merge().with_context(|| format!("cannot merge into {}, which is unchanged", path.display()))?;
    Ok(path)
}
