//! The file of the Unix socket, and who may replace it.
//!
//! A process that is shutting down keeps its socket open for admins and cancels, but must not keep its
//! successor from starting. It says so with a second name for the socket, which cannot come to mean another.

use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::{fs, io};

use pgshoal_core::config::Config;
use socket2::{Domain, SockAddr, Socket, Type};

use super::identity;

/// It must be dropped while its socket is open: until then no other file can get its inode.
pub(super) struct SocketFile {
    path: String,
    id: (u64, u64),
    /// False while another process is in charge of the socket.
    pub(super) is_ours: bool,
}

impl SocketFile {
    /// Binds `socket`. Nobody can connect before it listens, so the mode does not come too late.
    pub(super) fn create(socket: &Socket, path: &str, config: &Config) -> io::Result<Self> {
        if socket_at(path).is_some_and(|id| socket_at(&marker(path)) == Some(id) || is_dead(path)) {
            remove(&marker(path))?;
            remove(path)?;
        }
        socket.bind(&SockAddr::unix(path)?)?;
        let id = socket_at(path).ok_or(io::ErrorKind::NotFound)?;
        let file = Self { path: path.to_owned(), id, is_ours: true };
        file.set_access(config).map(|()| file)
    }

    pub(super) fn of_predecessor(path: &str) -> Option<Self> {
        Some(Self { path: path.to_owned(), id: socket_at(path)?, is_ours: false })
    }

    /// However the path is spelled.
    pub(super) fn is_at(&self, path: &str) -> bool {
        socket_at(path) == Some(self.id)
    }

    pub(super) fn set_access(&self, config: &Config) -> io::Result<()> {
        if let group @ Some(_) = identity::socket_group(config).map_err(io::Error::other)? {
            std::os::unix::fs::lchown(&self.path, None, group)
                .map_err(|error| io::Error::other(format!("unix_socket_group: {error}")))?;
        }
        fs::set_permissions(&self.path, fs::Permissions::from_mode(config.unix_socket_mode))
    }

    pub(super) fn offer_to_successor(&self) {
        let marker = marker(&self.path);
        if self.is_ours
            && self.is_at(&self.path)
            && let Err(error) = remove(&marker).and_then(|()| fs::hard_link(&self.path, &marker))
        {
            tracing::warn!("no successor can start until this process exits: cannot make {marker}: {error}");
        }
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        for path in [&self.path, &marker(&self.path)] {
            if self.is_ours
                && self.is_at(path)
                && let Err(error) = remove(path)
            {
                tracing::warn!("cannot remove {path}: {error}");
            }
        }
    }
}

fn marker(path: &str) -> String {
    format!("{path}.draining")
}

fn socket_at(path: &str) -> Option<(u64, u64)> {
    let metadata = fs::symlink_metadata(path).ok().filter(|metadata| metadata.file_type().is_socket())?;
    Some((metadata.dev(), metadata.ino()))
}

/// Does not wait for an owner whose backlog is full.
fn is_dead(path: &str) -> bool {
    let knock = || {
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        socket.set_nonblocking(true)?;
        socket.connect(&SockAddr::unix(path)?)
    };
    knock().is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
}

fn remove(path: &str) -> io::Result<()> {
    fs::remove_file(path)
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
