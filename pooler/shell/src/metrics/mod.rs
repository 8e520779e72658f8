//! Serves `metrics_addr` on the main thread. All that a request costs a worker is its share of one census.

mod http;
mod survey;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use pgshoal_core::{Census, Exporter};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::RwLock;
use tokio::task::JoinHandle;

use self::http::{REQUEST_BYTES_MAX, Request, Resource, Response};
use self::survey::{Source, Survey};
use crate::event_loop::ACCEPT_PAUSE;
use crate::os::{DetachedStream, Door, SystemClock};
use crate::switchboard::Switchboard;

const CONNECTIONS_MAX: usize = 64;
/// From the accept to the last byte of the answer.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
/// What is read and dropped after the answer, since closing with input unread would reset the connection.
const DRAINED_BYTES_MAX: u64 = 64 << 10;

/// The requests that are being served.
#[derive(Clone, Default)]
pub(crate) struct Scrapes(Arc<RwLock<()>>);

impl Scrapes {
    /// Each door gets a task, on the runtime that this is called in, which ends when it is closed.
    pub(crate) fn serve(
        doors: Vec<Door>,
        switchboard: &Arc<Switchboard<DetachedStream>>,
        clock: SystemClock,
    ) -> Self {
        let node = RunningNode { switchboard: switchboard.clone(), clock, exporter: Default::default() };
        let (scrapes, survey) = (Self::default(), Arc::new(Survey::new(node)));
        for door in doors {
            tokio::spawn(scrapes.clone().accept(door, survey.clone()));
        }
        scrapes
    }

    pub(crate) async fn outlast(&self) {
        drop(self.0.write().await);
    }

    async fn accept(self, door: Door, survey: Arc<Survey<RunningNode>>) {
        let mut connections = VecDeque::<JoinHandle<_>>::new();
        while let Some(accepted) = door.accept().await {
            let stream = match accepted {
                Ok((stream, _)) => stream,
                Err(error) => {
                    tracing::warn!("cannot accept a connection on metrics_addr: {error}");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                    continue;
                }
            };
            let under_way = self.0.clone().try_read_owned();
            // The head and the body are two writes. If this fails, the second may be late.
            drop(SockRef::from(&stream).set_tcp_nodelay(true));
            connections.retain(|connection| !connection.is_finished());
            // The oldest gives way: if the newest did, idle connections could fail a liveness probe.
            if let Some(oldest) =
                (connections.len() == CONNECTIONS_MAX).then(|| connections.pop_front()).flatten()
            {
                oldest.abort();
                drop(oldest.await);
            }
            let survey = survey.clone();
            connections.push_back(tokio::spawn(async move {
                attend(stream, &survey).await;
                drop(under_way);
            }));
        }
    }
}

/// A failure is the peer's, and nobody else hears of it.
async fn attend(mut stream: impl AsyncRead + AsyncWrite + Unpin, survey: &Survey<impl Source>) {
    let exchange = async {
        let Request { resource, wants_body } = read_request(&mut stream).await?;
        let response = match resource {
            Ok(Resource::Readiness) if survey.source.is_shutting_down() => Response::shutting_down(),
            Ok(Resource::Metrics) => survey.page().await.map_or_else(Response::unhealthy, Response::metrics),
            Ok(_) if survey.is_healthy().await => Response::healthy(),
            Ok(_) => Response::unhealthy(),
            Err(refusal) => refusal,
        };
        stream.write_all(response.head().as_bytes()).await?;
        if wants_body {
            stream.write_all(response.body.as_bytes()).await?;
        }
        drop(response);
        stream.shutdown().await?;
        tokio::io::copy(&mut (&mut stream).take(DRAINED_BYTES_MAX), &mut tokio::io::sink()).await
    };
    drop(tokio::time::timeout(CONNECTION_TIMEOUT, exchange).await);
}

async fn read_request(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Request> {
    let (mut bytes, mut filled) = (vec![0; REQUEST_BYTES_MAX], 0);
    loop {
        match stream.read(&mut bytes[filled..]).await? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => filled += count,
        }
        if let Some(request) = Request::parse(&bytes[..filled]) {
            return Ok(request);
        }
    }
}

struct RunningNode {
    switchboard: Arc<Switchboard<DetachedStream>>,
    clock: SystemClock,
    exporter: std::sync::Mutex<Exporter>,
}

impl Source for RunningNode {
    type Census = Box<Census>;

    fn is_shutting_down(&self) -> bool {
        self.switchboard.with_node(|node| node.is_shutting_down())
    }

    async fn census(&self) -> Option<Box<Census>> {
        self.switchboard.census(&self.clock).await
    }

    fn render(&self, census: &Self::Census) -> String {
        self.exporter.lock().expect("a panic ends the process").render(census)
    }
}
