//! Asks Linux whose socket the other end of a local connection is, as `ss` does.

use std::{io, net::SocketAddr};

use netlink_packet_core::{NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use netlink_packet_sock_diag::{
    SockDiagMessage,
    constants::{AF_INET, AF_INET6, IPPROTO_TCP, TCP_LISTEN},
    inet::{ExtensionFlags, InetRequest, SocketId, StateFlags},
};
use netlink_sys::protocols::NETLINK_SOCK_DIAG;

pub(super) struct Socket {
    pub user: u32,
    pub inode: u32,
}

pub(super) fn of(client: SocketAddr, server: SocketAddr) -> io::Result<Socket> {
    let mut request = NetlinkMessage::from(SockDiagMessage::InetRequest(InetRequest {
        family: if client.is_ipv4() { AF_INET } else { AF_INET6 },
        protocol: IPPROTO_TCP,
        extensions: ExtensionFlags::empty(),
        states: StateFlags::all(),
        socket_id: SocketId {
            source_address: client.ip(),
            source_port: client.port(),
            destination_address: server.ip(),
            destination_port: server.port(),
            interface_id: 0,
            // Stands for any.
            cookie: [0xff; 8],
        },
    }));
    request.header.flags = NLM_F_REQUEST;
    request.finalize();
    let mut bytes = vec![0; request.buffer_len()];
    request.serialize(&mut bytes);

    let kernel = netlink_sys::Socket::new(NETLINK_SOCK_DIAG)?;
    // The kernel has answered by the time that the request is sent.
    kernel.set_non_blocking(true)?;
    kernel.send(&bytes, 0)?;
    let (answer, _) = kernel.recv_from_full()?;
    let found = match NetlinkMessage::deserialize(&answer).map_err(io::Error::other)?.payload {
        NetlinkPayload::InnerMessage(SockDiagMessage::InetResponse(found)) => found.header,
        NetlinkPayload::Error(error) => return Err(error.to_io()),
        _ => return Err(io::ErrorKind::InvalidData.into()),
    };
    // A socket that its program has closed has no inode, and is shown as root's. Where there is none at all, the
    // kernel gives the one that listens on that port.
    if found.inode == 0 || found.state == TCP_LISTEN {
        return Err(io::ErrorKind::NotConnected.into());
    }
    Ok(Socket { user: found.uid, inode: found.inode })
}
