//! The CAs, certificates and secrets that the file points to. Each is needed only when it is new to
//! the cluster, so a second operator can do without them.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use ironkeel_core::base::digest;
use ironkeel_core::base::secret::Secret;
use ironkeel_core::finding::{Finding, Id};
use ironkeel_core::model::boot::Login;
use ironkeel_core::model::cert::Authority;
use ironkeel_core::model::{KeyFiles, SecretSource, SuppliedSecret, layout};
use ironkeel_core::state::keyring::{KeyringInfo, Signer};
use ironkeel_wire::archive::Encryption;

use super::Project;
use crate::failure::{Failure, Outcome};

fn unusable(key: &str, why: String) -> Finding {
    Finding::error(Id::OwnKeyUnusable, format!("cannot use `{key}`"))
        .cause(why)
        .fix("correct it, or what it points to")
}

fn read(project: &Project, files: &KeyFiles) -> Result<(String, Secret), String> {
    Ok((project.text(&files.cert)?, project.long_secret(&files.key)?))
}

/// Those among `wanted` that the file names, checked beside each other and those that the cluster has.
pub fn authorities(
    project: &Project,
    wanted: &[Authority],
    held: Option<&KeyringInfo>,
) -> Result<BTreeMap<Authority, Signer>, Finding> {
    let mut own = BTreeMap::new();
    for (ca, files) in project.cluster.authorities.iter().filter(|(ca, _)| wanted.contains(ca)) {
        let adopt = |(cert, key): (String, Secret)| {
            ironkeel_pki::adopt_authority(&cert, &key, ironkeel_wire::system::now())
        };
        let signer =
            read(project, files).and_then(adopt).map_err(|why| unusable(ca.config_key(), why))?;
        // During a rotation each is trusted beside the others' old ones too.
        let mut held_beside = BTreeMap::from_iter(
            held.iter().flat_map(|keys| &keys.authorities).map(|(ca, it)| (*ca, it.cert.clone())),
        );
        if held_beside.insert(*ca, signer.cert.clone()).as_ref() == Some(&signer.cert) {
            let message = format!("`{}` names the CA that is in use", ca.config_key());
            return Err(Finding::error(Id::CaUnchanged, message)
                .fix("name its successor there; or remove the key, and Ironkeel makes one"));
        }
        ironkeel_pki::keep_apart(&held_beside).map_err(|why| unusable(ca.config_key(), why))?;
        own.insert(*ca, signer);
    }
    let certs = own.iter().map(|(ca, signer)| (*ca, signer.cert.clone())).collect();
    ironkeel_pki::keep_apart(&certs).map_err(|why| unusable("pki", why))?;
    Ok(own)
}

/// `apply` never changes a CA, so it says where the file and the cluster disagree.
pub fn differing(project: &Project, held: &KeyringInfo) -> Vec<Finding> {
    let differs = |(ca, files): (&Authority, &KeyFiles)| {
        let named = ironkeel_pki::certificates_in(&project.text(&files.cert).ok()?);
        let message = format!("`{}` names another CA than the cluster has", ca.config_key());
        (held.rotation.is_none() && !named.contains(&held.authorities.get(ca)?.cert)).then(|| {
            Finding::warning(Id::CaDiffers, message)
                .fix(format!("to move to it, run `ironkeel certs rotate {}`", ca.name()))
        })
    };
    project.cluster.authorities.iter().filter_map(differs).collect()
}

fn line(project: &Project, key: &str, source: &SecretSource) -> Result<Secret, SuppliedSecret> {
    let filled = |secret: Secret| {
        if secret.expose().trim().is_empty() { Err("it is empty".to_owned()) } else { Ok(secret) }
    };
    project
        .secret(source)
        .and_then(filled)
        .map_err(|why| SuppliedSecret::Absent(unusable(key, why)))
}

/// In Docker's format, which the kubelet reads.
fn registry_logins(
    project: &Project,
    logins: &[(&String, &Login)],
) -> Result<Secret, SuppliedSecret> {
    let mut auths = serde_json::Map::new();
    for (host, login) in logins {
        let password = line(project, &format!("registries: {host}: password"), &login.password)?;
        let auth = BASE64_STANDARD.encode(format!("{}:{}", login.user, password.expose()));
        auths.insert((*host).clone(), serde_json::json!({"auth": auth}));
    }
    Ok(Secret::new(serde_json::json!({"auths": auths}).to_string()))
}

/// By the path that each gets on the controllers.
fn for_nodes(project: &Project) -> BTreeMap<String, Result<Secret, SuppliedSecret>> {
    let mut all = BTreeMap::new();
    if let Some(own) = &project.cluster.api.certificate {
        let key = "api.certificate";
        let adopted = read(project, &own.files)
            .map_err(|why| SuppliedSecret::Absent(unusable(key, why)))
            .and_then(|(cert, secret)| {
                ironkeel_pki::adopt_certificate(&cert, &secret, &own.name)
                    .map_err(|why| SuppliedSecret::Unfit(unusable(key, why)))
            });
        all.insert(layout::API_CERTIFICATE.to_owned(), adopted);
    }
    if let Some([access, secret]) = &project.cluster.backup.s3_login {
        let part = |key: &str, source| Ok(line(project, key, source)?.expose().trim().to_owned());
        let login = part("backup.s3.accessKey", access)
            .and_then(|access| Ok([access, part("backup.s3.secretKey", secret)?]));
        all.insert(
            layout::S3_LOGIN.to_owned(),
            login.map(|login| Secret::new(serde_json::json!(login).to_string())),
        );
    }
    let cluster = &project.cluster;
    if let Some(etcd) = &cluster.external_etcd {
        let pair = read(project, &etcd.client)
            .map_err(|why| SuppliedSecret::Absent(unusable("etcd.external", why)));
        let adopt = |(cert, key): (String, Secret)| {
            ironkeel_pki::adopt_pair(&cert, &key)
                .map_err(|why| SuppliedSecret::Unfit(unusable("etcd.external", why)))
        };
        all.insert(layout::EXTERNAL_ETCD_LOGIN.to_owned(), pair.and_then(adopt));
    }
    if let Some((proxy, login)) =
        cluster.outbound.proxy.as_ref().and_then(|proxy| Some((proxy, proxy.login.as_ref()?)))
    {
        let variables = line(project, "proxy.password", &login.password)
            .map(|password| proxy.with_login(&login.user, &password));
        all.insert(layout::PROXY_LOGIN.to_owned(), variables);
    }
    let logins = Vec::from_iter(
        cluster.outbound.registries.iter().filter_map(|it| Some((&it.host, it.login.as_ref()?))),
    );
    if !logins.is_empty() {
        all.insert(layout::REGISTRY_LOGINS.to_owned(), registry_logins(project, &logins));
    }
    all
}

pub fn supplies(project: &Project) -> BTreeMap<String, SuppliedSecret> {
    let describe = |secret: Secret| SuppliedSecret::Read { digest: digest::of(secret.expose()) };
    for_nodes(project)
        .into_iter()
        .map(|(path, read)| (path, read.map_or_else(|lack| lack, describe)))
        .collect()
}

/// `None` for one that cannot be read here.
pub fn secrets(project: &Project) -> BTreeMap<String, Option<Secret>> {
    for_nodes(project).into_iter().map(|(path, read)| (path, read.ok())).collect()
}

/// A mistyped key would make backups that nobody can open, or none.
pub fn check_recipients(project: &Project) -> Outcome<()> {
    match &project.cluster.backup.recipients[..] {
        [] => Ok(()),
        keys => Encryption::recipients(keys)
            .map(drop)
            .map_err(|error| Failure::usage(unusable("backup.recipients", error.to_string()))),
    }
}

/// All that would stop a first install.
pub fn problems(project: &Project) -> Vec<Finding> {
    let lacking = project.cluster.supplies.values().filter_map(|supply| match supply {
        SuppliedSecret::Read { .. } => None,
        SuppliedSecret::Absent(finding) | SuppliedSecret::Unfit(finding) => Some(finding.clone()),
    });
    authorities(project, &Authority::ALL, None)
        .err()
        .into_iter()
        .chain(lacking)
        .chain(project.cluster.user_files.unreadable())
        .collect()
}
