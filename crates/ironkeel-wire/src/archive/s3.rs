//! Backups in an S3 bucket. No error quotes a URL, since each carries a signature.

use std::io::Read;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use ironkeel_core::model::backup::BackupLocation;
use ironkeel_core::state::backup::{BackupKind, StoredBackup};
use md5::{Digest, Md5};
use reqwest::{Client, RequestBuilder, Response};
use rusty_s3::actions::ListObjectsV2;
use rusty_s3::{Credentials, S3Action, UrlStyle};

use super::PIECE;
use crate::https;

const SIGNED_FOR: Duration = Duration::from_secs(900);
const BRIEF: Duration = Duration::from_secs(30);
const UPLOAD: Duration = Duration::from_secs(3600);
/// Of a thousand names each.
const MOST_PAGES: usize = 100;

pub struct Bucket {
    bucket: rusty_s3::Bucket,
    prefix: String,
    login: Credentials,
    client: Client,
}

impl Bucket {
    /// `login` is the JSON list of the access key and the secret key. `trust` has more CAs in PEM.
    pub fn new(place: &BackupLocation, login: &str, trust: &str) -> Result<Self> {
        let BackupLocation::S3 { endpoint, region, bucket, prefix } = place else {
            bail!("{place} is no bucket")
        };
        let [access, secret]: [String; 2] =
            serde_json::from_str(login).ok().context("the S3 login is damaged")?;
        let bucket = rusty_s3::Bucket::new(
            format!("{endpoint}/").parse()?,
            UrlStyle::Path,
            bucket.clone(),
            region.clone(),
        );
        let mut client = Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(BRIEF / 3);
        if endpoint.starts_with("http://") {
            // The host need have no roots then.
            client = client.tls_certs_only([]);
        } else {
            client =
                client.tls_certs_merge(reqwest::Certificate::from_pem_bundle(trust.as_bytes())?);
        }
        Ok(Self {
            bucket: bucket.map_err(|error| anyhow!("{endpoint}: {error:?}"))?,
            prefix: prefix.clone(),
            login: Credentials::new(access, secret),
            client: client.build()?,
        })
    }

    /// The archives whose names begin with `start`.
    pub async fn list(&self, start: &str) -> Result<Vec<StoredBackup>> {
        let (mut files, mut token) = (Vec::new(), None::<String>);
        for _ in 0..MOST_PAGES {
            let mut action = self.bucket.list_objects_v2(Some(&self.login));
            action.with_prefix(format!("{}{start}", self.prefix));
            token.into_iter().for_each(|token| action.with_continuation_token(token));
            let text = send(self.client.get(action.sign(SIGNED_FOR)).timeout(BRIEF)).await?;
            let page = ListObjectsV2::parse_response(&text)
                .map_err(|_| anyhow!("the server's answer is no S3 listing"))?;
            let named = page
                .contents
                .iter()
                .filter_map(|it| StoredBackup::read(it.key.rsplit('/').next()?, it.size?))
                .filter(|it| it.kind == BackupKind::Scheduled);
            files.extend(named);
            token = page.next_continuation_token;
            if token.is_none() {
                return Ok(files);
            }
        }
        bail!("the listing does not end")
    }

    /// With its MD5, by which the server refuses a damaged upload. Object Lock demands it.
    pub async fn put(&self, name: &str, path: &Path) -> Result<()> {
        let (key, file) = (format!("{}{name}", self.prefix), tokio::fs::File::open(path).await?);
        let (md5, mut action) = (md5_of(path)?, self.bucket.put_object(Some(&self.login), &key));
        action.headers_mut().insert("content-md5", md5.clone());
        let url = action.sign(SIGNED_FOR);
        let length = file.metadata().await?.len();
        send(
            self.client
                .put(url)
                .header(reqwest::header::CONTENT_LENGTH, length)
                .header("content-md5", md5)
                .body(file)
                .timeout(UPLOAD),
        )
        .await
        .map(drop)
    }

    pub async fn get(&self, name: &str) -> Result<Download> {
        let key = format!("{}{name}", self.prefix);
        let url = self.bucket.get_object(Some(&self.login), &key).sign(SIGNED_FOR);
        let answer = tokio::time::timeout(BRIEF, accepted(self.client.get(url))).await;
        Ok(Download(answer.context("no answer in time")??))
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        let key = format!("{}{name}", self.prefix);
        let url = self.bucket.delete_object(Some(&self.login), &key).sign(SIGNED_FOR);
        send(self.client.delete(url).timeout(BRIEF)).await.map(drop)
    }
}

/// An object that is arriving.
pub struct Download(Response);

impl Download {
    /// Empty at the end.
    pub async fn next(&mut self) -> Result<Vec<u8>> {
        let mut piece = Vec::new();
        while piece.len() < PIECE {
            let chunk = tokio::time::timeout(BRIEF, self.0.chunk()).await;
            match chunk.context("the server fell silent")?.map_err(cause)? {
                Some(bytes) => piece.extend_from_slice(&bytes),
                None => break,
            }
        }
        Ok(piece)
    }
}

/// In base64.
fn md5_of(path: &Path) -> Result<String> {
    let (mut file, mut md5, mut buffer) = (std::fs::File::open(path)?, Md5::new(), vec![0; PIECE]);
    while let length @ 1.. = file.read(&mut buffer)? {
        md5.update(&buffer[..length]);
    }
    Ok(BASE64_STANDARD.encode(md5.finalize()))
}

fn cause(error: reqwest::Error) -> anyhow::Error {
    anyhow!(https::cause(&error.without_url()))
}

async fn send(request: RequestBuilder) -> Result<String> {
    accepted(request).await?.text().await.map_err(cause)
}

async fn accepted(request: RequestBuilder) -> Result<Response> {
    let response = request.send().await.map_err(cause)?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let text = response.text().await.map_err(cause)?;
    // The rest of it may repeat the request.
    let code = text
        .split_once("<Code>")
        .and_then(|(_, rest)| rest.split_once('<'))
        .map_or("", |(code, _)| code);
    bail!("the server says {status} {code}")
}
