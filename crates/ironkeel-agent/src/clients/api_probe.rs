//! Asks one API server whether it is ready, over a connection that is kept alive.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::path::Path;

use anyhow::Result;
use ironkeel_core::services::balancer::{CHECK_TIMEOUT, Check};
use ironkeel_wire::https;
use reqwest::{Client, StatusCode};

pub struct Probe {
    url: String,
    /// With the trust bundle that it was built from.
    client: Option<(Vec<u8>, Client)>,
}

impl Probe {
    pub fn new(api: SocketAddr) -> Self {
        Self { url: format!("https://{api}/readyz"), client: None }
    }

    /// Makes one check, trusting what `ca_file` holds now.
    pub async fn check(&mut self, ca_file: &Path) -> Check {
        let client = match self.client(ca_file) {
            Ok(client) => client,
            Err(error) => return Check::NotReady(format!("{error:#}")),
        };
        let mut answer = self.ask(&client).await;
        // The server may just have closed the kept connection, which says nothing about its health.
        if answer.as_ref().is_err_and(|error| !error.is_timeout() && !error.is_connect()) {
            answer = self.ask(&client).await;
        }
        match answer {
            Ok((StatusCode::OK, _)) => Check::Ready,
            Ok((status, body)) => not_ready(status, &body),
            Err(error) if is_silence(&error) => Check::Silent(https::cause(&error)),
            Err(error) => Check::NotReady(https::cause(&error)),
        }
    }

    fn client(&mut self, ca_file: &Path) -> Result<Client> {
        let bundle = std::fs::read(ca_file).unwrap_or_default();
        match &self.client {
            Some((known, client)) if *known == bundle => Ok(client.clone()),
            _ => Ok(self.client.insert((bundle, https::client(ca_file, None)?)).1.clone()),
        }
    }

    async fn ask(&self, client: &Client) -> reqwest::Result<(StatusCode, String)> {
        let response = client.get(&self.url).timeout(CHECK_TIMEOUT).send().await?;
        Ok((response.status(), response.text().await?))
    }
}

fn is_silence(error: &reqwest::Error) -> bool {
    let unreachable = [ErrorKind::HostUnreachable, ErrorKind::NetworkUnreachable];
    error.is_timeout()
        || std::iter::successors(error.source(), |&error| error.source())
            .filter_map(|error| error.downcast_ref::<io::Error>())
            .any(|error| unreachable.contains(&error.kind()))
}

/// Names the first of the server's own checks that failed.
fn not_ready(status: StatusCode, body: &str) -> Check {
    let failing = body.lines().filter_map(|line| line.strip_prefix("[-]")?.split(' ').next());
    match Vec::from_iter(failing).as_slice() {
        checks if checks.contains(&"shutdown") => Check::Stopping,
        [check, ..] => Check::NotReady(format!("not ready: its check {check} fails")),
        [] => Check::NotReady(format!("not ready: {status}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_failing_check_is_named() {
        let body = "[+]ping ok\n[-]etcd failed: reason withheld\nreadyz check failed\n";
        let status = StatusCode::INTERNAL_SERVER_ERROR;
        assert_eq!(not_ready(status, body).error(), Some("not ready: its check etcd fails"));
        assert_eq!(not_ready(status, &format!("{body}[-]shutdown failed")), Check::Stopping);
        assert_eq!(
            not_ready(StatusCode::UNAUTHORIZED, "{}").error(),
            Some("not ready: 401 Unauthorized")
        );
    }
}
