//! The `tcp_*` settings.

use std::io;
use std::time::Duration;

use pgshoal_core::config::Config;
use socket2::{Domain, Socket, TcpKeepalive, Type};

use super::system;

/// Zero leaves a value to the system.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct TcpOptions {
    defer_accept: bool,
    keepalive: bool,
    probes: Probes,
    buffer_bytes: usize,
    user_timeout: Duration,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Probes {
    count: u32,
    idle: Duration,
    interval: Duration,
}

impl TcpOptions {
    /// Tries them on a socket, so that they do not fail on a listener or at each connect.
    pub(crate) fn of(config: &Config) -> Result<Self, String> {
        let options = Self {
            defer_accept: config.tcp_defer_accept,
            keepalive: config.tcp_keepalive,
            probes: Probes {
                count: config.tcp_keepcnt,
                idle: Duration::from_secs(config.tcp_keepidle.into()),
                interval: Duration::from_secs(config.tcp_keepintvl.into()),
            },
            buffer_bytes: config.tcp_socket_buffer as usize,
            user_timeout: Duration::from_millis(config.tcp_user_timeout.into()),
        };
        // A process that is confined to Unix sockets has no use for them.
        let tried = new_socket().map_or(Ok(()), |socket| options.set_before_connect(&socket));
        tried.map(|()| options).map_err(|error| format!("the system refuses the tcp_* settings: {error}"))
    }

    pub(super) fn set_before_connect(&self, socket: &Socket) -> io::Result<()> {
        self.set_inherited(socket, &Self::default())?;
        self.set_after_accept(socket)
    }

    /// Each socket that it accepts inherits them. `former` are those that it has now.
    pub(super) fn set_on_listener(&self, listener: &Socket, former: &Self) -> io::Result<()> {
        self.set_inherited(listener, former)?;
        match self.defer_accept == former.defer_accept {
            true => Ok(()),
            false => system::set_defer_accept(listener, self.defer_accept),
        }
    }

    /// For one whose former options are not known: it is taken to differ in each.
    pub(super) fn set_on_shared_listener(&self, listener: &Socket) -> io::Result<()> {
        let probes = Probes { count: u32::MAX, ..self.probes };
        let other = Self { defer_accept: !self.defer_accept, probes, user_timeout: Duration::MAX, ..*self };
        self.set_on_listener(listener, &other)
    }

    /// A listener whose buffers had a size could not go back to having them sized by the kernel.
    pub(super) fn set_after_accept(&self, socket: &Socket) -> io::Result<()> {
        if self.buffer_bytes > 0 {
            socket.set_send_buffer_size(self.buffer_bytes)?;
            socket.set_recv_buffer_size(self.buffer_bytes)?;
        }
        Ok(())
    }

    fn set_inherited(&self, socket: &Socket, former: &Self) -> io::Result<()> {
        socket.set_tcp_nodelay(true)?;
        // Zero cannot be set, so the way back to the system's value is to ask a new socket for it.
        let Probes { count, idle, interval } = match former.probes == Probes::default() {
            true => self.probes,
            false => self.probes.or(Probes::of(&new_socket()?)?),
        };
        let mut probes = TcpKeepalive::new();
        probes = if count == 0 { probes } else { probes.with_retries(count) };
        probes = if idle.is_zero() { probes } else { probes.with_time(idle) };
        probes = if interval.is_zero() { probes } else { probes.with_interval(interval) };
        socket.set_tcp_keepalive(&probes)?;
        if !self.keepalive {
            socket.set_keepalive(false)?;
        }
        if self.user_timeout != former.user_timeout {
            system::set_user_timeout(socket, self.user_timeout)?;
        }
        Ok(())
    }
}

impl Probes {
    fn of(socket: &Socket) -> io::Result<Self> {
        Ok(Self {
            count: socket.tcp_keepalive_retries()?,
            idle: socket.tcp_keepalive_time()?,
            interval: socket.tcp_keepalive_interval()?,
        })
    }

    fn or(self, other: Self) -> Self {
        Self {
            count: if self.count == 0 { other.count } else { self.count },
            idle: if self.idle.is_zero() { other.idle } else { self.idle },
            interval: if self.interval.is_zero() { other.interval } else { self.interval },
        }
    }
}

fn new_socket() -> io::Result<Socket> {
    Socket::new(Domain::IPV4, Type::STREAM, None)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::io::Write;
    use std::net::{TcpListener, TcpStream};

    use super::*;

    fn describe(socket: &Socket) -> String {
        let Probes { count, idle, interval } = Probes::of(socket).unwrap();
        let (nodelay, keepalive) = (socket.tcp_nodelay().unwrap(), socket.keepalive().unwrap());
        format!(
            "{nodelay} {keepalive} {count} {idle:?} {interval:?} {:?}",
            socket.tcp_user_timeout().unwrap()
        )
    }

    fn accept(listener: &Socket, options: &TcpOptions) -> Socket {
        let mut client = TcpStream::connect(listener.local_addr().unwrap().as_socket().unwrap()).unwrap();
        client.write_all(b"x").unwrap();
        let (accepted, _) = listener.accept().unwrap();
        options.set_after_accept(&accepted).unwrap();
        accepted
    }

    #[test]
    fn options_reach_both_legs_and_can_be_taken_back() {
        let config = Config {
            tcp_keepcnt: 3,
            tcp_keepidle: 40,
            tcp_keepintvl: 5,
            tcp_user_timeout: 6000,
            tcp_socket_buffer: 20_000,
            ..Config::default()
        };
        let tuned = TcpOptions::of(&config).unwrap();
        let listener = Socket::from(TcpListener::bind("127.0.0.1:0").unwrap());
        tuned.set_on_listener(&listener, &TcpOptions::default()).unwrap();
        let outgoing = new_socket().unwrap();
        tuned.set_before_connect(&outgoing).unwrap();
        for socket in [accept(&listener, &tuned), outgoing] {
            assert_eq!(describe(&socket), "true true 3 40s 5s Some(6s)");
            // Linux doubles what it is asked for.
            assert_eq!(
                [socket.send_buffer_size(), socket.recv_buffer_size()].map(Result::unwrap),
                [40_000; 2]
            );
        }

        let plain = TcpOptions::of(&Config { tcp_keepalive: false, ..Config::default() }).unwrap();
        plain.set_on_listener(&listener, &tuned).unwrap();
        let (accepted, untouched) = (accept(&listener, &plain), new_socket().unwrap());
        untouched.set_tcp_nodelay(true).unwrap();
        assert_eq!(describe(&accepted), describe(&untouched));
        assert_ne!(accepted.recv_buffer_size().unwrap(), 40_000);
    }
}
