// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The kernel's list of memory regions, from RDMA netlink. It needs no privilege.

use anyhow::{bail, Context, Result};
use netlink_packet_core::{
    parse_i32, parse_string, parse_u32, parse_u64, NetlinkBuffer, NlaBuffer, NlasIterator,
    NLM_F_DUMP, NLM_F_REQUEST,
};
use rs_peermem_bindings::verbs::*;
use rustix::net::{self, netlink, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use std::io;
use std::os::fd::OwnedFd;

/// A memory region that a program has registered.
pub struct Mr {
    pub nic: String,
    /// The thread that registered it. `None` if that has ended, or is in a PID namespace that ours
    /// does not contain.
    pub thread: Option<u64>,
    /// Some drivers leave it zero for a dma-buf.
    pub bytes: u64,
}

pub fn memory_regions() -> Result<Vec<Mr>> {
    let (family, kind) = (AddressFamily::NETLINK, SocketType::RAW);
    let socket = net::socket_with(family, kind, SocketFlags::CLOEXEC, Some(netlink::RDMA))?;
    let mut regions = Vec::new();
    for device in dump(&socket, RDMA_NLDEV_CMD_GET, None)? {
        let field = |kind| find(&device, kind)?.context("a device lacks an attribute");
        let nic = parse_string(field(RDMA_NLDEV_ATTR_DEV_NAME)?)?;
        let index = parse_u32(field(RDMA_NLDEV_ATTR_DEV_INDEX)?)?;
        for message in dump(&socket, RDMA_NLDEV_CMD_RES_MR_GET, Some(index))? {
            for entry in attributes(find(&message, RDMA_NLDEV_ATTR_RES_MR)?.unwrap_or_default())? {
                let field = |kind| find(entry.value(), kind);
                if field(RDMA_NLDEV_ATTR_RES_KERN_NAME)?.is_none() {
                    let pid = field(RDMA_NLDEV_ATTR_RES_PID)?.map(parse_u32).transpose()?;
                    regions.push(Mr {
                        nic: nic.clone(),
                        thread: pid.filter(|pid| *pid != 0).map(u64::from),
                        bytes: parse_u64(
                            field(RDMA_NLDEV_ATTR_RES_MRLEN)?.context("an MR has no length")?,
                        )?,
                    });
                }
            }
        }
    }
    Ok(regions)
}

fn attributes(bytes: &[u8]) -> Result<Vec<NlaBuffer<'_>>> {
    match bytes {
        [] => Ok(Vec::new()),
        _ => Ok(NlasIterator::new(bytes)?.collect()),
    }
}

fn find(bytes: &[u8], kind: u16) -> Result<Option<&[u8]>> {
    let found = attributes(bytes)?
        .into_iter()
        .find(|it| it.kind_bare() == kind);
    Ok(found.map(|it| it.value()))
}

/// The payload of each message in the answer.
fn dump(socket: &OwnedFd, command: u16, device: Option<u32>) -> Result<Vec<Vec<u8>>> {
    let mut request = vec![0; size_of::<libc::nlmsghdr>()];
    if let Some(index) = device {
        let length_and_kind = [8, RDMA_NLDEV_ATTR_DEV_INDEX].map(u16::to_ne_bytes);
        request.extend(length_and_kind.concat());
        request.extend(index.to_ne_bytes());
    }
    let header = [
        &(request.len() as u32).to_ne_bytes()[..],
        &((RDMA_NL_NLDEV << 10) + command).to_ne_bytes(),
        &(NLM_F_REQUEST | NLM_F_DUMP).to_ne_bytes(),
    ];
    request.splice(..8, header.concat());
    net::send(socket, &request, SendFlags::empty())?;

    let (mut payloads, mut datagram) = (Vec::new(), vec![0; 64 << 10]);
    loop {
        let (len, _) = net::recv(socket, &mut datagram[..], RecvFlags::empty())?;
        let mut rest = &datagram[..len];
        while !rest.is_empty() {
            let message = NetlinkBuffer::new(rest)?;
            if let libc::NLMSG_DONE | libc::NLMSG_ERROR = message.message_type().into() {
                match message.payload().get(..4).map(parse_i32).transpose()? {
                    Some(error @ ..0) => bail!(io::Error::from_raw_os_error(-error)),
                    _ => return Ok(payloads),
                }
            }
            payloads.push(message.payload().to_vec());
            rest = rest
                .get(message.length().next_multiple_of(4) as usize..)
                .unwrap_or_default();
        }
    }
}
