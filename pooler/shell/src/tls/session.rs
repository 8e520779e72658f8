//! Records in and out of a rustls connection, with no socket and no buffer of its own while it is idle.

use rustls::client::UnbufferedClientConnection;
use rustls::server::UnbufferedServerConnection;
use rustls::unbuffered::{
    ConnectionState, EncodeError, EncodeTlsData, EncryptError, UnbufferedStatus, WriteTraffic,
};
use rustls::{CommonState, Error};

pub(super) enum Connection {
    Accepted(UnbufferedServerConnection),
    Connected(UnbufferedClientConnection),
}

pub(super) struct Session {
    connection: Connection,
    /// The start of a record or handshake message. rustls keeps offsets into it, so every call is given it.
    pub(super) partial: Vec<u8>,
    /// Records that have to go out before any other.
    pub(super) unsent: Vec<u8>,
    /// The peer has sent close_notify.
    pub(super) has_ended: bool,
}

enum Outgoing<'a> {
    Data(&'a [u8]),
    CloseNotify,
}

enum Step {
    Again,
    Idle,
    Ended,
}

/// The two sides have the same methods, and no trait for them.
macro_rules! process {
    ($connection:expr, $records:expr, $status:ident => $body:expr) => {
        match &mut $connection {
            Connection::Accepted(connection) => {
                let $status = connection.process_tls_records($records);
                $body
            }
            Connection::Connected(connection) => {
                let $status = connection.process_tls_records($records);
                $body
            }
        }
    };
}

impl Session {
    pub(super) fn new(connection: Connection) -> Self {
        Self { connection, partial: Vec::new(), unsent: Vec::new(), has_ended: false }
    }

    pub(super) fn state(&self) -> &CommonState {
        match &self.connection {
            Connection::Accepted(connection) => connection,
            Connection::Connected(connection) => connection,
        }
    }

    /// Opens every whole record. `records` begins with what was `partial`, and its rest becomes that.
    ///
    /// After an error the session is of no more use, but for the alert in `unsent`.
    pub(super) fn open(&mut self, records: &mut [u8], mut deliver: impl FnMut(&[u8])) -> Result<(), Error> {
        let (mut done, mut failure) = (0, None);
        while failure.is_none() || self.state().wants_write() {
            let step = process!(self.connection, &mut records[done..], status => {
                done += status.discard;
                status.state.and_then(|state| advance(state, &mut self.unsent, &mut deliver))
            });
            match step {
                Ok(Step::Again) => {}
                Ok(Step::Ended) => {
                    self.has_ended = true;
                    break;
                }
                Ok(Step::Idle) => break,
                Err(_) if failure.is_some() => break,
                Err(error) => failure = Some(error),
            }
        }
        self.partial = records[done..].to_vec();
        failure.map_or(Ok(()), Err)
    }

    /// Returns the length of the records that it put in `records`.
    pub(super) fn seal(&mut self, bytes: &[u8], records: &mut [u8]) -> Result<usize, Error> {
        process!(self.connection, &mut self.partial, status => seal(status, Outgoing::Data(bytes), records))
    }

    pub(super) fn seal_end(&mut self, records: &mut [u8]) -> Result<usize, Error> {
        process!(self.connection, &mut self.partial, status => seal(status, Outgoing::CloseNotify, records))
    }
}

fn advance<Side>(
    state: ConnectionState<'_, '_, Side>,
    unsent: &mut Vec<u8>,
    deliver: &mut impl FnMut(&[u8]),
) -> Result<Step, Error> {
    match state {
        ConnectionState::ReadTraffic(mut traffic) => {
            while let Some(record) = traffic.next_record() {
                deliver(record?.payload);
            }
        }
        ConnectionState::EncodeTlsData(record) => append(record, unsent)?,
        ConnectionState::TransmitTlsData(records) => records.done(),
        ConnectionState::BlockedHandshake | ConnectionState::WriteTraffic(_) => return Ok(Step::Idle),
        ConnectionState::PeerClosed | ConnectionState::Closed => return Ok(Step::Ended),
        other => return Err(Error::General(format!("{other:?} is not expected"))),
    }
    Ok(Step::Again)
}

fn append<Side>(mut record: EncodeTlsData<'_, Side>, unsent: &mut Vec<u8>) -> Result<(), Error> {
    let start = unsent.len();
    loop {
        match record.encode(&mut unsent[start..]) {
            Ok(_) => return Ok(()),
            Err(EncodeError::InsufficientSize(room)) => unsent.resize(start + room.required_size, 0),
            Err(error) => return Err(Error::General(error.to_string())),
        }
    }
}

/// `open` leaves no whole record behind, so there is nothing to do before writing.
fn seal<Side>(
    status: UnbufferedStatus<'_, '_, Side>,
    outgoing: Outgoing<'_>,
    records: &mut [u8],
) -> Result<usize, Error> {
    match status.state? {
        ConnectionState::WriteTraffic(traffic) if status.discard == 0 => {
            encrypt(traffic, outgoing, records).map_err(|error| Error::General(error.to_string()))
        }
        other => Err(Error::General(format!("cannot write in the state {other:?}"))),
    }
}

fn encrypt<Side>(
    mut traffic: WriteTraffic<'_, Side>,
    outgoing: Outgoing<'_>,
    records: &mut [u8],
) -> Result<usize, EncryptError> {
    match outgoing {
        Outgoing::Data(bytes) => traffic.encrypt(bytes, records),
        Outgoing::CloseNotify => traffic.queue_close_notify(records),
    }
}
