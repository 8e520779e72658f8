//! The node's listening sockets, bound before any worker starts.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};

use pgshoal_core::config::Config;
use rustix::io::Errno;
use socket2::{Domain, SockAddr, SockRef, Socket, Type};

use super::stream::{set_tcp_options, unix_path};

pub(crate) struct Listeners {
    /// For each worker, one for each address.
    pub(crate) tcp: Vec<Vec<TcpListener>>,
    pub(crate) unix: Option<(UnixDoor, UnixListener)>,
}

impl Listeners {
    pub(crate) fn bind(config: &Config, workers: usize) -> Result<Self, String> {
        let mut tcp: Vec<_> = (0..workers).map(|_| Vec::new()).collect();
        for address in addresses(config)? {
            match bind_group(address, config, workers) {
                Ok(group) => {
                    tracing::info!("listening on {address}");
                    tcp.iter_mut().zip(group).for_each(|(own, listener)| own.push(listener));
                }
                Err(error) if address.is_ipv6() && is_missing_family(&error) => {
                    tracing::warn!("not listening on {address}: {error}");
                }
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                    return Err(format!(
                        "cannot listen on {address}: {error}; to share a port, set so_reuseport = 1"
                    ));
                }
                Err(error) => return Err(format!("cannot listen on {address}: {error}")),
            }
        }
        if !config.listen_addr.is_empty() && tcp.iter().all(Vec::is_empty) {
            return Err("cannot listen on any address of listen_addr".into());
        }
        let bind_unix = |name: String| {
            let bound =
                UnixDoor::bind(&name, config).map_err(|error| format!("cannot listen on {name}: {error}"));
            bound.inspect(|_| tracing::info!("listening on {name}"))
        };
        Ok(Self { tcp, unix: config.unix_socket_path().map(bind_unix).transpose()? })
    }
}

fn addresses(config: &Config) -> Result<BTreeSet<SocketAddr>, String> {
    let port = config.listen_port;
    let mut addresses = BTreeSet::new();
    for name in &config.listen_addr {
        if name == "*" {
            addresses.extend([
                (Ipv4Addr::UNSPECIFIED, port).into(),
                SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)),
            ]);
        } else {
            let resolved = (name.as_str(), port).to_socket_addrs();
            addresses
                .extend(resolved.map_err(|error| format!("cannot resolve listen_addr {name:?}: {error}"))?);
        }
    }
    // A wildcard already covers the other addresses of its family, and would collide with them.
    let wildcards: Vec<_> =
        addresses.iter().filter(|address| address.ip().is_unspecified()).copied().collect();
    addresses
        .retain(|address| wildcards.iter().all(|all| all == address || all.is_ipv6() != address.is_ipv6()));
    Ok(addresses)
}

fn is_missing_family(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::AFNOSUPPORT | Errno::ADDRNOTAVAIL))
}

/// The first socket is the probe: unless sharing was asked for it listens without `SO_REUSEPORT`, which fails
/// if another process has the port. It then stays, so that two processes cannot both pass.
fn bind_group(address: SocketAddr, config: &Config, workers: usize) -> io::Result<Vec<TcpListener>> {
    let bind = |index| {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        socket.set_reuse_port(config.so_reuseport || index > 0)?;
        if address.is_ipv6() {
            socket.set_only_v6(true)?;
        }
        set_tcp_options(SockRef::from(&socket))?;
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        socket.listen(backlog(config))?;
        socket.set_reuse_port(true)?;
        Ok(socket.into())
    };
    (0..workers).map(bind).collect()
}

fn backlog(config: &Config) -> i32 {
    i32::try_from(config.listen_backlog).unwrap_or(i32::MAX)
}

/// The file of a Unix socket. It is removed on drop.
pub(crate) struct UnixDoor(Option<String>);

impl UnixDoor {
    fn bind(name: &str, config: &Config) -> io::Result<(Self, UnixListener)> {
        let is_file = !name.starts_with('@');
        if is_file && is_left_over(name) {
            fs::remove_file(name)?;
        }
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        socket.set_nonblocking(true)?;
        socket.bind(&SockAddr::unix(unix_path(name))?)?;
        let door = Self(is_file.then(|| name.to_owned()));
        if is_file {
            fs::set_permissions(name, fs::Permissions::from_mode(config.unix_socket_mode))?;
        }
        socket.listen(backlog(config))?;
        Ok((door, std::os::fd::OwnedFd::from(socket).into()))
    }
}

/// A socket that nobody listens on any more.
fn is_left_over(path: &str) -> bool {
    fs::symlink_metadata(path).is_ok_and(|metadata| metadata.file_type().is_socket())
        && UnixStream::connect(path).is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
}

impl Drop for UnixDoor {
    fn drop(&mut self) {
        if let Some(path) = &self.0
            && let Err(error) = fs::remove_file(path)
        {
            tracing::warn!("cannot remove {path}: {error}");
        }
    }
}
