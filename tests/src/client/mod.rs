//! A blocking client that speaks the wire protocol message by message.

mod login;

use std::collections::BTreeMap;
use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use socket2::{Domain, SockAddr, Socket, Type};

pub use self::login::Login;
use crate::{DEADLINE, Message, Reply, request};

#[derive(Clone, Debug)]
pub enum Address {
    Tcp(SocketAddr),
    /// Reached from another address of this machine, such as 127.0.0.2.
    TcpFrom(IpAddr, SocketAddr),
    Unix(PathBuf),
}

/// The body of BackendKeyData: a process id and a secret.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct CancelKey(pub Vec<u8>);

impl CancelKey {
    /// Sends a CancelRequest and, as libpq does, waits for the other side to close without a reply.
    #[track_caller]
    pub fn cancel(&self, address: &Address) {
        let mut connection = Client::open(address);
        connection.send(&request::cancel_request(&self.0));
        assert_eq!(connection.read_to_end(), Reply::default(), "a cancel gets no reply");
    }
}

/// Dropping it closes the socket with no Terminate, like a client that crashed.
#[derive(Debug)]
pub struct Client {
    reader: BufReader<Socket>,
    address: Address,
    key: CancelKey,
    parameters: BTreeMap<String, String>,
}

impl Client {
    /// A connection on which nothing has been sent. [`Login`] gives one that is logged in.
    #[track_caller]
    pub fn open(address: &Address) -> Self {
        match Self::try_open(address) {
            Ok(client) => client,
            Err(error) => panic!("connect to {address:?}: {error}"),
        }
    }

    pub fn try_open(address: &Address) -> io::Result<Self> {
        let (domain, target) = match address {
            Address::Tcp(address) | Address::TcpFrom(_, address) => {
                (Domain::for_address(*address), SockAddr::from(*address))
            }
            Address::Unix(path) => (Domain::UNIX, SockAddr::unix(path)?),
        };
        let socket = Socket::new(domain, Type::STREAM, None)?;
        if let Address::TcpFrom(source, _) = address {
            socket.bind(&SocketAddr::new(*source, 0).into())?;
        }
        socket.connect(&target)?;
        if domain != Domain::UNIX {
            socket.set_tcp_nodelay(true)?;
        }
        socket.set_read_timeout(Some(DEADLINE))?;
        socket.set_write_timeout(Some(DEADLINE))?;
        Ok(Self {
            reader: BufReader::new(socket),
            address: address.clone(),
            key: CancelKey::default(),
            parameters: BTreeMap::new(),
        })
    }

    pub fn socket(&self) -> &Socket {
        self.reader.get_ref()
    }

    pub fn key(&self) -> &CancelKey {
        &self.key
    }

    /// The latest value of every ParameterStatus read so far.
    pub fn parameters(&self) -> &BTreeMap<String, String> {
        &self.parameters
    }

    /// Sends bytes made with [`request`].
    #[track_caller]
    pub fn send(&mut self, bytes: &[u8]) {
        self.socket().write_all(bytes).expect("send");
    }

    /// Runs a simple Query, whatever comes of it.
    #[track_caller]
    pub fn query(&mut self, sql: &str) -> Reply {
        self.send(&request::query(sql));
        self.read_reply()
    }

    /// Runs a simple Query that must succeed.
    #[track_caller]
    pub fn run(&mut self, sql: &str) -> Reply {
        let reply = self.query(sql);
        assert!(reply.error().is_none() && reply.status().is_some(), "{sql}: {reply:?}");
        reply
    }

    /// Runs a simple Query that must give one value.
    #[track_caller]
    pub fn value(&mut self, sql: &str) -> String {
        self.run(sql).value()
    }

    /// Cancels this client's request, through the address it connected to.
    #[track_caller]
    pub fn cancel(&self) {
        self.key.cancel(&self.address);
    }

    /// Sends Terminate and closes.
    #[track_caller]
    pub fn terminate(mut self) {
        self.send(&request::terminate());
    }

    /// Reads through the next ReadyForQuery, or until the connection closes.
    #[track_caller]
    pub fn read_reply(&mut self) -> Reply {
        self.read_through(b'Z')
    }

    /// Reads through the next message of this type, or until the connection closes.
    #[track_caller]
    pub fn read_through(&mut self, tag: u8) -> Reply {
        self.read_until(Some(tag))
    }

    /// Reads until the connection closes.
    #[track_caller]
    pub fn read_to_end(&mut self) -> Reply {
        self.read_until(None)
    }

    /// The next message, or `None` if the connection was closed or reset.
    #[track_caller]
    pub fn read(&mut self) -> Option<Message> {
        self.try_read().expect("read a message")
    }

    /// Raw bytes, for the answer to an SSLRequest or a message too large to hold.
    #[track_caller]
    pub fn read_bytes(&mut self, buffer: &mut [u8]) {
        self.reader.read_exact(buffer).expect("read bytes");
    }

    #[track_caller]
    fn read_until(&mut self, last: Option<u8>) -> Reply {
        let mut reply = Reply::default();
        while last.is_none() || reply.0.last().map(|message| message.tag) != last {
            match self.try_read() {
                Ok(Some(message)) => reply.0.push(message),
                Ok(None) => break,
                Err(error) => panic!("no further message ({error}) after {reply:?}"),
            }
        }
        reply
    }

    fn try_read(&mut self) -> io::Result<Option<Message>> {
        let (mut tag, mut length) = ([0], [0; 4]);
        match self.reader.read_exact(&mut tag) {
            Err(e) if matches!(e.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => {
                return Ok(None);
            }
            result => result?,
        }
        self.reader.read_exact(&mut length)?;
        let length = u32::from_be_bytes(length).checked_sub(4).ok_or(ErrorKind::InvalidData)?;
        let mut message = Message { tag: tag[0], body: vec![0; length as usize] };
        self.reader.read_exact(&mut message.body)?;
        self.remember(&message);
        Ok(Some(message))
    }

    fn remember(&mut self, message: &Message) {
        match message.tag {
            b'K' => self.key = CancelKey(message.body.clone()),
            b'S' => {
                let [name, value] = message.strings().try_into().expect("a name and a value");
                self.parameters.insert(name, value);
            }
            _ => {}
        }
    }
}
