//! The node's listening sockets. They are a set of their own, and whoever accepts on one has a copy of it.

use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::sync::{Mutex, MutexGuard};

use pgshoal_core::config::Config;
use rustix::io::Errno;
use socket2::{Domain, SockAddr, Socket, Type};

use super::socket_file::SocketFile;
use super::{TcpOptions, identity, system};

pub(crate) struct Listeners(Mutex<Set>);

#[derive(Default)]
struct Set {
    /// Declared first, so that they are dropped before their sockets.
    files: Vec<SocketFile>,
    unix: Vec<Socket>,
    /// For each address, one for each worker. The kernel spreads the clients.
    spread: Vec<Vec<Socket>>,
    /// Each is alone on its address, so its clients have to be dealt to the workers.
    single: Vec<Socket>,
    options: TcpOptions,
    is_draining: bool,
}

impl Listeners {
    pub(crate) fn bind(config: &Config, options: TcpOptions, workers: usize) -> Result<Self, String> {
        let mut set = Set { options, ..Set::default() };
        for address in listen_addresses(config)? {
            match set.bind_tcp(address, config, workers) {
                Ok(()) => tracing::info!("listening on {address}"),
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
        if !config.listen_addr.is_empty() && set.tcp().next().is_none() {
            return Err("cannot listen on any address of listen_addr".into());
        }
        for name in config.unix_socket_paths() {
            let group = identity::socket_group(config)?;
            set.bind_unix(&name, group, config)
                .map_err(|error| format!("cannot listen on {name}: {error}"))?;
            tracing::info!("listening on {name}");
        }
        Ok(Self(Mutex::new(set)))
    }

    /// Takes sockets that listen already. Their files stay their maker's.
    pub(crate) fn inherit(
        sockets: Vec<OwnedFd>,
        config: &Config,
        options: TcpOptions,
    ) -> Result<Self, String> {
        let mut set = Set { options, ..Set::default() };
        for socket in sockets {
            set.inherit(socket.into())
                .map_err(|error| format!("cannot use a socket from systemd: {error}"))?;
        }
        let given: Vec<_> = set.single.iter().chain(&set.unix).filter_map(super::stream::port_of).collect();
        for port in config.ports.keys().filter(|port| !given.contains(port)) {
            tracing::warn!("not listening on port {port}: systemd has passed no socket for it");
        }
        Ok(Self(Mutex::new(set)))
    }

    pub(crate) fn of_worker(&self, index: usize) -> io::Result<Vec<TcpListener>> {
        copies(self.set().spread.iter().map(|group| &group[index]))
    }

    /// Those that belong to no worker.
    pub(crate) fn to_deal_from(&self) -> io::Result<(Vec<TcpListener>, Vec<UnixListener>)> {
        let set = self.set();
        Ok((copies(&set.single)?, copies(&set.unix)?))
    }

    pub(super) fn tune(&self, options: TcpOptions) {
        let mut set = self.set();
        let former = std::mem::replace(&mut set.options, options);
        if options != former
            && let Err(error) = set.tcp().try_for_each(|socket| options.set_on_listener(socket, &former))
        {
            tracing::warn!("cannot apply the tcp_* settings to a listener: {error}");
        }
    }

    /// Makes way for a successor. A TCP listener is closed once its copies are.
    pub(crate) fn begin_drain(&self) {
        let mut set = self.set();
        if !std::mem::replace(&mut set.is_draining, true) {
            set.files.iter().for_each(SocketFile::offer_to_successor);
            set.spread.clear();
            set.single.clear();
        }
    }

    /// For the exit, which does not wait for all who share the set.
    pub(crate) fn remove_file(&self) {
        self.set().files.clear();
    }

    fn set(&self) -> MutexGuard<'_, Set> {
        self.0.lock().expect("a panic ends the process")
    }
}

impl Set {
    fn tcp(&self) -> impl Iterator<Item = &Socket> {
        self.spread.iter().flatten().chain(&self.single)
    }

    /// The first socket is the probe: unless sharing was asked for it listens without `SO_REUSEPORT`, which
    /// fails if another process has the port. It then stays, so that two processes cannot both pass.
    fn bind_tcp(&mut self, address: SocketAddr, config: &Config, workers: usize) -> io::Result<()> {
        let bind = |shares_port: bool| {
            let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
            socket.set_reuse_address(true)?;
            socket.set_reuse_port(shares_port)?;
            if address.is_ipv6() {
                socket.set_only_v6(true)?;
            }
            self.options.set_on_listener(&socket, &TcpOptions::default())?;
            socket.set_nonblocking(true)?;
            socket.bind(&address.into())?;
            socket.listen(backlog(config)).map(|()| socket)
        };
        let first = bind(config.so_reuseport)?;
        if system::REUSEPORT_BALANCES {
            first.set_reuse_port(true)?;
            let group = [Ok(first)].into_iter().chain((1..workers).map(|_| bind(true)));
            self.spread.push(group.collect::<io::Result<_>>()?);
        } else {
            self.single.push(first);
        }
        Ok(())
    }

    fn bind_unix(&mut self, name: &str, group: Option<u32>, config: &Config) -> io::Result<()> {
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        socket.set_nonblocking(true)?;
        match name.starts_with('@') {
            true => socket.bind(&SockAddr::unix(system::unix_path(name)?)?)?,
            false => self.files.push(SocketFile::create(&socket, name, group, config)?),
        }
        socket.listen(backlog(config))?;
        self.unix.push(socket);
        Ok(())
    }

    fn inherit(&mut self, socket: Socket) -> io::Result<()> {
        if socket.r#type()? != Type::STREAM || !system::is_listening(&socket)? {
            return Err(io::Error::other("expected ListenStream, with Accept=no"));
        }
        socket.set_nonblocking(true)?;
        let address = socket.local_addr()?;
        if let Some(address) = address.as_socket() {
            self.options.set_on_listener(&socket, &TcpOptions::default())?;
            tracing::info!("listening on {address}, from systemd");
            self.single.push(socket);
        } else if address.is_unix() {
            let name =
                address.as_pathname().map_or("an abstract socket".into(), |path| path.to_string_lossy());
            tracing::info!("listening on {name}, from systemd");
            self.unix.push(socket);
        } else {
            return Err(io::Error::other("expected TCP or a Unix socket"));
        }
        Ok(())
    }
}

fn copies<'a, L: From<Socket>>(sockets: impl IntoIterator<Item = &'a Socket>) -> io::Result<Vec<L>> {
    sockets.into_iter().map(|socket| socket.try_clone().map(L::from)).collect()
}

pub(crate) fn listen_addresses(config: &Config) -> Result<BTreeSet<SocketAddr>, String> {
    let mut addresses = BTreeSet::new();
    for name in &config.listen_addr {
        if name == "*" {
            addresses
                .extend([(Ipv4Addr::UNSPECIFIED, 0).into(), SocketAddr::from((Ipv6Addr::UNSPECIFIED, 0))]);
        } else {
            let resolved = (name.as_str(), 0).to_socket_addrs();
            addresses
                .extend(resolved.map_err(|error| format!("cannot resolve listen_addr {name:?}: {error}"))?);
        }
    }
    // A wildcard already covers the other addresses of its family, and would collide with them.
    let wildcards: Vec<_> =
        addresses.iter().filter(|address| address.ip().is_unspecified()).copied().collect();
    addresses
        .retain(|address| wildcards.iter().all(|all| all == address || all.is_ipv6() != address.is_ipv6()));
    let on_each_port = |mut address: SocketAddr| {
        config.listen_ports().map(move |port| {
            address.set_port(port);
            address
        })
    };
    Ok(addresses.into_iter().flat_map(on_each_port).collect())
}

fn is_missing_family(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::AFNOSUPPORT | Errno::ADDRNOTAVAIL))
}

fn backlog(config: &Config) -> i32 {
    i32::try_from(config.listen_backlog).unwrap_or(i32::MAX)
}
