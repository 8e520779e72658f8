//! Carries each wire's packets between the hosts, over a turmoil connection of its own.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::net::Ipv4Addr;
use std::rc::Rc;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::spawn_local;
use turmoil::net::{TcpListener, TcpStream};

use super::{Shared, State, TICK};
use crate::network::{Packet, Segment, Side, WireId};

const PORT: u16 = 5432;

type Outgoing = Rc<RefCell<BTreeMap<WireId, (UnboundedSender<Segment>, Option<UnboundedReceiver<Segment>>)>>>;

pub(super) fn host_name(side: Side) -> &'static str {
    if side == Side::Pooler { "pooler" } else { "world" }
}

/// A host's main loop. It calls `step` every tick, and whenever something has happened.
pub(super) async fn run(shared: Rc<Shared>, side: Side, mut step: impl FnMut(&mut State)) -> turmoil::Result {
    let outgoing = Outgoing::default();
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, PORT)).await?;
    spawn_local(accept(shared.clone(), side, listener, outgoing.clone()));
    // Lets the other host bind before the first connect.
    tokio::time::sleep(TICK).await;
    loop {
        shared.with(&mut step);
        while let Some(Packet { wire, segment, .. }) =
            shared.with(|state| state.net.depart(state.now, side.other()))
        {
            if segment == Segment::Open {
                spawn_local(dial(shared.clone(), side, wire, outgoing.clone()));
            }
            drop(queue(&outgoing, wire, |(sender, _)| sender.send(segment)));
        }
        drop(tokio::time::timeout(TICK, shared.stirred[side as usize].notified()).await);
    }
}

fn queue<T>(
    outgoing: &Outgoing,
    wire: WireId,
    act: impl FnOnce(&mut (UnboundedSender<Segment>, Option<UnboundedReceiver<Segment>>)) -> T,
) -> T {
    act(outgoing.borrow_mut().entry(wire).or_insert_with(|| {
        let (sender, receiver) = mpsc::unbounded_channel();
        (sender, Some(receiver))
    }))
}

async fn dial(shared: Rc<Shared>, side: Side, wire: WireId, outgoing: Outgoing) {
    let mut stream =
        TcpStream::connect((host_name(side.other()), PORT)).await.expect("the other host listens");
    stream.write_u32(wire.0).await.expect("the carrier never breaks");
    carry(&shared, side, wire, stream, &outgoing).await;
}

async fn accept(shared: Rc<Shared>, side: Side, listener: TcpListener, outgoing: Outgoing) {
    loop {
        let (mut stream, _) = listener.accept().await.expect("the carrier never breaks");
        let (shared, outgoing) = (shared.clone(), outgoing.clone());
        spawn_local(async move {
            let wire = WireId(stream.read_u32().await.expect("the carrier never breaks"));
            carry(&shared, side, wire, stream, &outgoing).await;
        });
    }
}

async fn carry(shared: &Shared, side: Side, wire: WireId, stream: TcpStream, outgoing: &Outgoing) {
    let mut segments =
        queue(outgoing, wire, |(_, receiver)| receiver.take()).expect("a wire has one carrier");
    let (mut reader, mut writer) = stream.into_split();
    let sending = async {
        while let Some(segment) = segments.recv().await {
            writer.write_all(&encode(segment)).await.expect("the carrier never breaks");
        }
    };
    let receiving = async {
        while let Ok(segment) = decode(&mut reader).await {
            shared.with(|state| {
                if let (Segment::Open, Some(worker)) = (&segment, state.net.worker(wire)) {
                    state.doors[usize::from(worker)].knock(wire);
                }
                state.net.arrive(state.now, Packet { wire, to: side, segment });
            });
            shared.stir(side);
        }
    };
    tokio::join!(sending, receiving);
}

fn encode(segment: Segment) -> Vec<u8> {
    match segment {
        Segment::Open => vec![0],
        Segment::Accepted => vec![1],
        Segment::Fin => vec![2],
        Segment::Reset => vec![3],
        Segment::Data(bytes) => [&[4], &(bytes.len() as u32).to_be_bytes()[..], &bytes].concat(),
    }
}

async fn decode(reader: &mut (impl AsyncRead + Unpin)) -> io::Result<Segment> {
    Ok(match reader.read_u8().await? {
        0 => Segment::Open,
        1 => Segment::Accepted,
        2 => Segment::Fin,
        3 => Segment::Reset,
        _ => {
            let mut bytes = vec![0; reader.read_u32().await? as usize];
            reader.read_exact(&mut bytes).await?;
            Segment::Data(bytes)
        }
    })
}
