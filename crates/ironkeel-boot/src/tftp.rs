//! TFTP: the loaders and GRUB's first script, from memory, and nothing else.

use std::net::{SocketAddr, UdpSocket};
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use async_tftp::packet::Error;
use async_tftp::server::{Handler, TftpServerBuilder};
use bytes::Bytes;
use futures_util::io::{AsyncRead, Cursor, Sink};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::shared::Shared;

pub const PORT: u16 = 69;
/// Each holds a socket.
const TRANSFERS: usize = 400;
/// It fits one frame, also inside a VLAN or a tunnel. Cards do not join fragments.
const BLOCK: u16 = 1408;

struct Loaders {
    shared: Arc<Shared>,
    places: Arc<Semaphore>,
}

struct Transfer {
    content: Cursor<Bytes>,
    _place: OwnedSemaphorePermit,
}

impl AsyncRead for Transfer {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<std::io::Result<usize>> {
        Pin::new(&mut self.content).poll_read(context, buffer)
    }
}

impl Handler for Loaders {
    type Reader = Transfer;
    type Writer = Sink;

    async fn read_req_open(
        &mut self,
        client: &SocketAddr,
        path: &Path,
    ) -> Result<(Transfer, Option<u64>), Error> {
        // Some cards leave a stray byte at the end of the name.
        let path = path.to_string_lossy();
        let path = path.trim_end_matches(|c: char| !c.is_ascii_graphic());
        let content = self.shared.loader(path, client.ip()).ok_or(Error::FileNotFound)?;
        let busy = |_| Error::Msg("too many transfers".to_owned());
        let place = self.places.clone().try_acquire_owned().map_err(busy)?;
        Ok((
            Transfer { content: Cursor::new(content.clone()), _place: place },
            Some(content.len() as u64),
        ))
    }

    async fn write_req_open(
        &mut self,
        _: &SocketAddr,
        _: &Path,
        _: Option<u64>,
    ) -> Result<Sink, Error> {
        Err(Error::PermissionDenied)
    }
}

pub async fn serve(shared: Arc<Shared>, socket: UdpSocket) -> anyhow::Result<()> {
    let server = TftpServerBuilder::with_handler(Loaders {
        shared,
        places: Arc::new(Semaphore::new(TRANSFERS)),
    })
    .std_socket(socket)?
    .block_size_limit(BLOCK)
    .window_size_limit(16)
    .timeout(Duration::from_secs(1))
    .ignore_client_timeout()
    .max_send_retries(10);
    Ok(server.build().await?.serve().await?)
}
