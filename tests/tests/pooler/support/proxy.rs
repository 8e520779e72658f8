//! A relay between the pooler and PostgreSQL that makes the server late, silent or wrong on demand.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;

use pgshoal_tests::{PoolerBuilder, Postgres, Site, request, wait_until};

/// What happens to the connections that are opened from now on.
#[derive(Clone, Default)]
pub(crate) enum Fault {
    #[default]
    None,
    /// The server's messages are passed on a byte at a time.
    Trickle,
    NoBackendKey,
    /// The startup packet is held back until [`Proxy::release`] finds another fault set.
    HoldLogin,
    /// The startup packet is answered with these bytes, and nothing follows.
    Answer(Vec<u8>),
    /// A startup packet of any version but 3.0 is answered with these bytes and a close.
    RefuseNewProtocol(Vec<u8>),
}

#[derive(Default)]
struct State {
    fault: Fault,
    logins: usize,
    minor_versions: Vec<u8>,
    cancels: usize,
    /// Nothing reaches the server, not even a close, from the logins numbered below this.
    frozen_logins: usize,
    hold_cancels: bool,
    held: usize,
    bytes_to_server: usize,
    stopped: bool,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

pub(crate) struct Proxy {
    shared: Arc<Shared>,
    site: Site,
}

impl Proxy {
    pub(crate) fn to(postgres: &Postgres) -> Self {
        let (site, shared) = (Site::reserve(), Arc::new(Shared::default()));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, site.port())).unwrap();
        let (server_port, accepting) = (postgres.port(), shared.clone());
        thread::spawn(move || {
            for pooler in listener.incoming().flatten().take_while(|_| !accepting.state().stopped) {
                let shared = accepting.clone();
                thread::spawn(move || shared.relay(pooler, server_port));
            }
        });
        Self { shared, site }
    }

    /// Points every database at the proxy.
    pub(crate) fn insert(&self, pooler: PoolerBuilder) -> PoolerBuilder {
        pooler.entry("databases", "*", &format!("host=127.0.0.1 port={}", self.site.port()))
    }

    pub(crate) fn set_fault(&self, fault: Fault) {
        self.shared.state().fault = fault;
    }

    /// Holds back what the pooler sends on the connections that are open now.
    pub(crate) fn freeze(&self) {
        let mut state = self.shared.state();
        state.frozen_logins = state.logins;
    }

    pub(crate) fn hold_cancels(&self) {
        self.shared.state().hold_cancels = true;
    }

    #[track_caller]
    pub(crate) fn wait_until_holding(&self) {
        wait_until("the proxy holds something back", || self.shared.state().held > 0);
    }

    /// Delivers all that was held back.
    pub(crate) fn release(&self) {
        let mut state = self.shared.state();
        (state.frozen_logins, state.hold_cancels) = (0, false);
        self.shared.changed.notify_all();
    }

    pub(crate) fn logins(&self) -> usize {
        self.shared.state().logins
    }

    /// What each login asked for.
    pub(crate) fn minor_versions(&self) -> Vec<u8> {
        self.shared.state().minor_versions.clone()
    }

    pub(crate) fn cancels(&self) -> usize {
        self.shared.state().cancels
    }

    /// Not counting startup packets.
    pub(crate) fn bytes_to_server(&self) -> usize {
        self.shared.state().bytes_to_server
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.state().stopped = true;
        self.release();
        // Wakes the accepting thread.
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.site.port()));
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn relay(&self, mut pooler: TcpStream, server_port: u16) -> io::Result<()> {
        let mut packet = read_sized(&mut pooler)?;
        if packet == request::ssl_request() {
            pooler.write_all(b"N")?;
            packet = read_sized(&mut pooler)?;
        }
        let (login, fault) = self.admit(&packet);
        match &fault {
            Fault::Answer(bytes) => {
                pooler.write_all(bytes)?;
                return io::copy(&mut pooler, &mut io::sink()).map(drop);
            }
            Fault::RefuseNewProtocol(bytes) if packet[7] != 0 => return pooler.write_all(bytes),
            Fault::HoldLogin => self.hold_while(|state| matches!(state.fault, Fault::HoldLogin)),
            _ => {}
        }
        let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, server_port))?;
        server.set_nodelay(true)?;
        pooler.set_nodelay(true)?;
        server.write_all(&packet)?;
        thread::scope(|scope| {
            scope.spawn(|| {
                let _ = self.pass_requests(login, &pooler, &server);
                server.shutdown(Shutdown::Write)
            });
            let _ = pass_replies(&fault, &server, &pooler);
            pooler.shutdown(Shutdown::Both)
        })
    }

    /// Counts a connection, and gives the number of its login unless it is a cancel.
    fn admit(&self, packet: &[u8]) -> (Option<usize>, Fault) {
        let mut state = self.state();
        if packet[4..8] == request::cancel_request(&[])[4..8] {
            state.cancels += 1;
            drop(state);
            self.hold_while(|state| state.hold_cancels);
            return (None, Fault::None);
        }
        state.logins += 1;
        state.minor_versions.push(packet[7]);
        (Some(state.logins - 1), state.fault.clone())
    }

    fn pass_requests(
        &self,
        login: Option<usize>,
        mut from: &TcpStream,
        mut to: &TcpStream,
    ) -> io::Result<()> {
        let mut buffer = [0; 16 * 1024];
        loop {
            let length = from.read(&mut buffer).unwrap_or(0);
            self.hold_while(|state| login.is_some_and(|login| login < state.frozen_logins));
            if length == 0 {
                return Ok(());
            }
            self.state().bytes_to_server += length;
            to.write_all(&buffer[..length])?;
        }
    }

    fn hold_while(&self, condition: impl Fn(&State) -> bool) {
        let mut state = self.state();
        state.held += 1;
        self.changed.wait_while(state, |state| condition(state)).unwrap().held -= 1;
    }
}

fn pass_replies(fault: &Fault, mut from: &TcpStream, mut to: &TcpStream) -> io::Result<()> {
    loop {
        let mut tag = [0];
        from.read_exact(&mut tag)?;
        let message = [&tag[..], &read_sized(&mut from)?].concat();
        match fault {
            Fault::NoBackendKey if tag == *b"K" => {}
            Fault::Trickle => message.chunks(1).try_for_each(|byte| to.write_all(byte))?,
            _ => to.write_all(&message)?,
        }
    }
}

/// A length word and the bytes that it counts.
fn read_sized(from: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    from.read_exact(&mut length)?;
    let mut bytes = length.to_vec();
    bytes.resize(u32::from_be_bytes(length) as usize, 0);
    from.read_exact(&mut bytes[4..])?;
    Ok(bytes)
}
