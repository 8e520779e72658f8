//! Frames between two processes on a Unix stream socket. The descriptors of a frame ride on its first byte.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use pgshoal_core::Frame;
use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use socket2::SockRef;
use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio::time::sleep;

use crate::os::system;

/// More than any frame has.
const SOCKETS_MAX: usize = 16;
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(SOCKETS_MAX));
/// A length is believed only this far ahead of the bytes that have come.
const STEP_BYTES: usize = 1 << 20;
/// Nothing tells a process that it has a descriptor to spare again.
const SHORTAGE_PAUSE: Duration = Duration::from_millis(20);
const SHORTAGE_TRIES: u32 = 500;

/// One frame can be on its way in each direction.
pub(super) struct Link(pub(super) UnixStream);

impl Link {
    /// Returns how many bytes went with the sockets. If it is dropped, or fails, nothing has gone.
    pub(super) async fn begin(&self, bytes: &[u8], sockets: &[impl AsFd]) -> io::Result<usize> {
        let send = || {
            let sockets: Vec<_> = sockets.iter().map(AsFd::as_fd).collect();
            let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
            let mut control = SendAncillaryBuffer::new(&mut space);
            let fits = sockets.is_empty() || control.push(SendAncillaryMessage::ScmRights(&sockets));
            assert!(fits, "a frame has few sockets");
            Ok(sendmsg(&self.0, &[IoSlice::new(bytes)], &mut control, SendFlags::empty())?)
        };
        loop {
            match self.0.async_io(Interest::WRITABLE, send).await {
                // The user has more descriptors on their way than it may have open.
                Err(error) if Errno::from_io_error(&error) == Some(Errno::TOOMANYREFS) => {
                    sleep(SHORTAGE_PAUSE).await
                }
                outcome => return outcome,
            }
        }
    }

    pub(super) async fn write(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let write = || Ok(rustix::io::write(&self.0, bytes)?);
            bytes = &bytes[self.0.async_io(Interest::WRITABLE, write).await?..];
        }
        Ok(())
    }

    /// The sockets are those that came. If it is dropped, the link is of no more use.
    pub(super) async fn receive(&self) -> io::Result<(Vec<u8>, Vec<OwnedFd>)> {
        let mut sockets = self.peek_sockets().await?;
        let mut header = [0; Frame::HEADER_BYTES];
        let (count, had_sockets) = self.read_start(&mut header).await?;
        // A peek runs on to the first descriptors that are waiting, even if they are a later frame's.
        sockets.retain(|_| had_sockets);
        self.read(&mut header[count..]).await?;
        let nonsense = || io::Error::new(io::ErrorKind::InvalidData, "it sent something other than a frame");
        let (length, mut bytes) = (Frame::length(header).ok_or_else(nonsense)?, header.to_vec());
        while bytes.len() < length {
            let start = bytes.len();
            bytes.resize(length.min(start + STEP_BYTES), 0);
            self.read(&mut bytes[start..]).await?;
        }
        Ok((bytes, sockets))
    }

    /// A read closes the sockets that it finds no descriptor for. A peek leaves them to be tried again.
    async fn peek_sockets(&self) -> io::Result<Vec<OwnedFd>> {
        let peek = || {
            let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let flags = RecvFlags::PEEK | system::CLOSE_ON_EXEC;
            let received = recvmsg(&self.0, &mut [IoSliceMut::new(&mut [0])], &mut control, flags)?;
            let mut sockets = Vec::new();
            for message in control.drain() {
                if let RecvAncillaryMessage::ScmRights(rights) = message {
                    sockets.extend(rights);
                }
            }
            Ok((!received.flags.contains(ReturnFlags::CTRUNC)).then_some(sockets))
        };
        for tries in 0..SHORTAGE_TRIES {
            if let Some(sockets) = self.0.async_io(Interest::READABLE, peek).await? {
                return Ok(sockets);
            }
            if tries == 0 {
                tracing::warn!("out of file descriptors, so the hand-over waits");
            }
            sleep(SHORTAGE_PAUSE).await;
        }
        tracing::error!("still out of file descriptors, so the hand-over may lose a connection");
        Ok(Vec::new())
    }

    /// Returns how many bytes it has read, and whether it has dropped descriptors that came with them.
    async fn read_start(&self, bytes: &mut [u8]) -> io::Result<(usize, bool)> {
        let read = || {
            let (mut bytes, mut no_room) = ([IoSliceMut::new(bytes)], RecvAncillaryBuffer::default());
            let received = recvmsg(&self.0, &mut bytes, &mut no_room, RecvFlags::empty())?;
            Ok((received.bytes, received.flags.contains(ReturnFlags::CTRUNC)))
        };
        self.0.async_io(Interest::READABLE, read).await
    }

    async fn read(&self, mut bytes: &mut [u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match self.0.async_io(Interest::READABLE, || Ok(rustix::io::read(&self.0, &mut *bytes)?)).await? {
                0 => return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it closed the connection")),
                length => bytes = &mut bytes[length..],
            }
        }
        Ok(())
    }

    /// Returns when the other side has closed too.
    pub(super) async fn part(&self) {
        drop(SockRef::from(&self.0).shutdown(Shutdown::Write));
        while self.read(&mut [0; 256]).await.is_ok() {}
    }
}
