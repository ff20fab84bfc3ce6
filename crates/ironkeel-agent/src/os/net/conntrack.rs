//! Removes entries of the kernel's connection tracking.

use std::io;
use std::net::IpAddr;

use anyhow::{Context, Result};
use futures_util::StreamExt;
use netlink_packet_netfilter::conntrack::{ConntrackAttribute, ConntrackMessage, IPTuple, Tuple};
use netlink_packet_netfilter::{
    NetfilterHeader, NetfilterMessage, NetfilterMessageInner, NetfilterProtoFamily,
};
use rtnetlink::packet_core::{
    NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload,
};
use rtnetlink::proto::ConnectionHandle;
use rtnetlink::sys::SocketAddr;
use rtnetlink::sys::protocols::NETLINK_NETFILTER;

/// Forgets every connection from or to `address`.
pub async fn forget(address: IpAddr) -> Result<()> {
    let forget = async {
        let (connection, handle, _) = rtnetlink::proto::new_connection(NETLINK_NETFILTER)?;
        tokio::spawn(connection);
        let family =
            if address.is_ipv4() { NetfilterProtoFamily::IPv4 } else { NetfilterProtoFamily::IPv6 };
        let (kernel, mut entries) = (Kernel { handle, family }, Vec::new());
        let note = |mut entry: Vec<ConntrackAttribute>| {
            if entry.iter().any(|it| is_from(it, address)) {
                entry.retain(|it| matches!(it, ConntrackAttribute::CtaTupleOrig(_)));
                // A deletion that names no tuple empties the whole table.
                entries.extend((!entry.is_empty()).then_some(entry));
            }
        };
        kernel.ask(ConntrackMessage::Get(Vec::new()), NLM_F_DUMP, note).await?;
        for entry in entries {
            match kernel.ask(ConntrackMessage::Delete(entry), NLM_F_ACK, drop).await {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                deleted => deleted?,
            }
        }
        io::Result::Ok(())
    };
    forget.await.with_context(|| format!("cannot forget the connections of {address}"))
}

/// The sources of an entry's two tuples are the connection's real ends, whatever NAT did.
fn is_from(attribute: &ConntrackAttribute, address: IpAddr) -> bool {
    let (ConntrackAttribute::CtaTupleOrig(parts) | ConntrackAttribute::CtaTupleReply(parts)) =
        attribute
    else {
        return false;
    };
    let source = IPTuple::SourceAddress(address);
    parts.iter().any(|part| matches!(part, Tuple::Ip(ends) if ends.contains(&source)))
}

struct Kernel {
    handle: ConnectionHandle<NetfilterMessage>,
    family: NetfilterProtoFamily,
}

impl Kernel {
    async fn ask(
        &self,
        message: ConntrackMessage,
        flags: u16,
        mut each_entry: impl FnMut(Vec<ConntrackAttribute>),
    ) -> io::Result<()> {
        let header = NetfilterHeader::new(self.family, 0, 0);
        let mut request = NetlinkMessage::from(NetfilterMessage::new(header, message));
        request.header.flags = NLM_F_REQUEST | flags;
        let replies = self.handle.request(request, SocketAddr::new(0, 0));
        let mut replies = replies.map_err(|error| io::Error::other(error.to_string()))?;
        while let Some(reply) = replies.next().await {
            match reply.payload {
                NetlinkPayload::Error(error) if error.code.is_some() => return Err(error.to_io()),
                NetlinkPayload::InnerMessage(NetfilterMessage {
                    inner: NetfilterMessageInner::Conntrack(ConntrackMessage::New(entry)),
                    ..
                }) => each_entry(entry),
                _ => {}
            }
        }
        Ok(())
    }
}
