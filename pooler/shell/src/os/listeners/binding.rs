//! From a configuration, and the sockets of systemd or of a predecessor, to the set of listeners.
//!
//! A listener that is closed resets the connections in its queue. So all that a predecessor has on an address
//! are kept, however many workers there are now.

use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::os::fd::OwnedFd;

use pgshoal_core::config::Config;
use rustix::io::Errno;
use socket2::{Domain, SockAddr, Socket, Type};

use super::{Kind, Listener, Porter};
use crate::os::socket_file::SocketFile;
use crate::os::stream::port_of;
use crate::os::{TcpOptions, identity, system};

const METRICS_BACKLOG: i32 = 128;

struct Binder<'a> {
    config: &'a Config,
    options: TcpOptions,
    workers: usize,
    /// Each is retired until the configuration is found to want it.
    given: Vec<(SockAddr, Listener)>,
    bound: Vec<Listener>,
    /// They would take clients from a predecessor, so they listen only when nothing else can fail.
    late: Vec<Listener>,
}

pub(super) fn bind(
    config: &Config,
    options: TcpOptions,
    workers: usize,
    given: Vec<(Kind, OwnedFd)>,
) -> Result<Vec<Listener>, String> {
    let take = |(kind, socket): (Kind, OwnedFd)| {
        let giver = if kind == Kind::Activated { "systemd" } else { "the running process" };
        take(kind, socket.into()).map_err(|error| format!("cannot use a socket from {giver}: {error}"))
    };
    let given = given.into_iter().map(take).collect::<Result<_, _>>()?;
    let mut binder = Binder { config, options, workers, given, bound: Vec::new(), late: Vec::new() };
    if !binder.use_activated() {
        binder.bind_for_clients()?;
    }
    let address = &config.metrics_addr;
    binder.bind_metrics().map_err(|error| format!("cannot listen on metrics_addr {address}: {error}"))?;

    let Binder { given, bound, late, .. } = binder;
    for listener in &late {
        let backlog = if listener.kind == Kind::Metrics { METRICS_BACKLOG } else { backlog(config) };
        listener.socket.listen(backlog).map_err(|error| format!("cannot add a listener: {error}"))?;
    }
    let retired = given.iter().filter(|(_, listener)| listener.is_retired);
    for name in retired.map(|(address, _)| describe(address)).collect::<BTreeSet<_>>() {
        tracing::info!("listening on {name} only until the old process has handed everything over");
    }
    Ok(given.into_iter().map(|(_, listener)| listener).chain(bound).chain(late).collect())
}

fn take(kind: Kind, socket: Socket) -> io::Result<(SockAddr, Listener)> {
    if socket.r#type()? != Type::STREAM || !system::is_listening(&socket)? {
        return Err(io::Error::other("expected ListenStream, with Accept=no"));
    }
    socket.set_nonblocking(true)?;
    let address = socket.local_addr()?;
    if address.as_socket().is_none() && !address.is_unix() {
        return Err(io::Error::other("expected TCP or a Unix socket"));
    }
    let path = address.as_pathname().filter(|_| kind == Kind::Own);
    let file = path.and_then(|path| SocketFile::of_predecessor(path.to_str()?));
    let porter = if kind == Kind::Metrics { Porter::Metrics } else { Porter::Dealer };
    let listener = new_listener(socket, kind, porter);
    Ok((
        address.clone(),
        Listener { file, is_tcp: !address.is_unix(), is_shared: true, is_retired: true, ..listener },
    ))
}

fn new_listener(socket: Socket, kind: Kind, porter: Porter) -> Listener {
    let sign = Default::default();
    Listener { file: None, socket, kind, porter, is_tcp: true, is_shared: false, is_retired: false, sign }
}

fn describe(address: &SockAddr) -> String {
    match (address.as_socket(), address.as_pathname()) {
        (Some(address), _) => address.to_string(),
        (None, Some(path)) => path.display().to_string(),
        (None, None) => "an abstract socket".to_owned(),
    }
}

impl Binder<'_> {
    /// Takes those that fit out of retirement.
    fn keep(
        &mut self,
        kind: Kind,
        fits: impl Fn(&SockAddr, &Listener) -> bool,
    ) -> Vec<&mut (SockAddr, Listener)> {
        let fitting =
            self.given.iter_mut().filter(|(at, listener)| listener.kind == kind && fits(at, listener));
        let mut kept: Vec<_> = fitting.collect();
        kept.iter_mut().for_each(|(_, listener)| listener.is_retired = false);
        kept
    }

    fn given_on(&self, kind: Kind, port: u16) -> impl Iterator<Item = &Listener> {
        let is_on_port = move |address: &SockAddr| address.as_socket().is_some_and(|at| at.port() == port);
        let fitting = self.given.iter().filter(move |(at, listener)| listener.kind == kind && is_on_port(at));
        fitting.map(|(_, listener)| listener)
    }

    /// Returns whether there are any. They take the place of all that the configuration has for clients.
    fn use_activated(&mut self) -> bool {
        let config = self.config;
        let activated = self.keep(Kind::Activated, |_, _| true);
        activated
            .iter()
            .for_each(|(address, _)| tracing::info!("listening on {}, from systemd", describe(address)));
        let ports: Vec<_> = activated.iter().filter_map(|(_, listener)| port_of(&listener.socket)).collect();
        for port in config.ports.keys().filter(|port| !activated.is_empty() && !ports.contains(port)) {
            tracing::warn!("not listening on port {port}: systemd has passed no socket for it");
        }
        !activated.is_empty()
    }

    fn bind_for_clients(&mut self) -> Result<(), String> {
        let mut has_tcp = false;
        for address in listen_addresses(self.config)? {
            match self.bind_tcp(address) {
                Ok(()) => {
                    has_tcp = true;
                    tracing::info!("listening on {address}");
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
        if !self.config.listen_addr.is_empty() && !has_tcp {
            return Err("cannot listen on any address of listen_addr".into());
        }
        for name in self.config.unix_socket_paths() {
            identity::socket_group(self.config)?;
            self.bind_unix(&name).map_err(|error| format!("cannot listen on {name}: {error}"))?;
            tracing::info!("listening on {name}");
        }
        Ok(())
    }

    /// On a new port the first socket is the probe: unless sharing was asked for it listens without
    /// `SO_REUSEPORT`, which fails if another process has the port. It then stays, so that two cannot both pass.
    fn bind_tcp(&mut self, address: SocketAddr) -> io::Result<()> {
        let (config, options) = (self.config, self.options);
        let porters: Vec<_> = match system::REUSEPORT_BALANCES {
            true => (0..self.workers).map(Porter::Worker).collect(),
            false => vec![Porter::Dealer],
        };
        let mut porters = porters.into_iter();
        let kept = self.keep(Kind::Own, |at, _| at.as_socket() == Some(address));
        kept.into_iter().zip(&mut porters).for_each(|((_, listener), porter)| listener.porter = porter);

        let is_in_use = self.given_on(Kind::Own, address.port()).next().is_some();
        for (index, porter) in porters.enumerate() {
            let socket = bind_socket(address, is_in_use || index > 0 || config.so_reuseport, true)?;
            options.set_on_listener(&socket, &TcpOptions::default())?;
            if is_in_use {
                self.late.push(new_listener(socket, Kind::Own, porter));
            } else {
                socket.listen(backlog(config))?;
                socket.set_reuse_port(system::REUSEPORT_BALANCES || config.so_reuseport)?;
                self.bound.push(new_listener(socket, Kind::Own, porter));
            }
        }
        Ok(())
    }

    fn bind_unix(&mut self, name: &str) -> io::Result<()> {
        let address = SockAddr::unix(system::unix_path(name)?)?;
        let is_it = |given: &SockAddr, listener: &Listener| match &listener.file {
            Some(file) => file.is_at(name),
            None => name.starts_with('@') && *given == address,
        };
        if !self.keep(Kind::Own, is_it).is_empty() {
            return Ok(());
        }
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        socket.set_nonblocking(true)?;
        let file = match name.starts_with('@') {
            true => socket.bind(&address).map(|()| None)?,
            false => Some(SocketFile::create(&socket, name, self.config)?),
        };
        socket.listen(backlog(self.config))?;
        self.bound.push(Listener { file, is_tcp: false, ..new_listener(socket, Kind::Own, Porter::Dealer) });
        Ok(())
    }

    /// On the first address of the name that can be had.
    fn bind_metrics(&mut self) -> io::Result<()> {
        if self.config.metrics_addr.is_empty() {
            return Ok(());
        }
        let addresses: Vec<_> = self.config.metrics_addr.to_socket_addrs()?.collect();
        let kept = self.keep(Kind::Metrics, |at, _| at.as_socket().is_some_and(|at| addresses.contains(&at)));
        let mut outcome =
            kept.first().map(|(at, _)| at.clone()).ok_or(io::ErrorKind::AddrNotAvailable.into());
        for address in addresses {
            outcome = outcome.or_else(|_| self.bind_metrics_to(address));
        }
        outcome.map(|address| tracing::info!("serving metrics on {}", describe(&address)))
    }

    fn bind_metrics_to(&mut self, address: SocketAddr) -> io::Result<SockAddr> {
        // One of the two addresses may be a wildcard, and both listen for a while.
        let neighbours: Vec<_> = self.given_on(Kind::Metrics, address.port()).collect();
        neighbours.iter().try_for_each(|listener| listener.socket.set_reuse_port(true))?;
        let is_in_use = !neighbours.is_empty();
        let listener = new_listener(bind_socket(address, is_in_use, false)?, Kind::Metrics, Porter::Metrics);
        let address = listener.socket.local_addr();
        if is_in_use {
            self.late.push(listener);
        } else {
            listener.socket.listen(METRICS_BACKLOG)?;
            self.bound.push(listener);
        }
        address
    }
}

fn bind_socket(address: SocketAddr, shares_port: bool, is_one_family: bool) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_reuse_port(shares_port)?;
    if address.is_ipv6() && is_one_family {
        socket.set_only_v6(true)?;
    }
    socket.set_nonblocking(true)?;
    socket.bind(&address.into()).map(|()| socket)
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

pub(super) fn backlog(config: &Config) -> i32 {
    i32::try_from(config.listen_backlog).unwrap_or(i32::MAX)
}
