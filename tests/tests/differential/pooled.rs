//! Plays a transcript through pgshoal, and stops at the first reply that differs.

use std::io::{self, BufReader, Read, Write};
use std::thread::sleep;
use std::time::{Duration, Instant};

use pgshoal_tests::{Address, Client, Message, Reply};
use socket2::Socket;

use crate::conversation::Conversation;
use crate::coverage::{self, Counts};
use crate::differences::allowed::{self, EarlyReports, Listener, Verdict};
use crate::direct::{self, Action, Event, Talk, Transcript};
use crate::notifications::Inbox;
use crate::session::Exchange;
use crate::state;

/// Makes it likely that two writes are two reads. Nothing depends on it.
const BETWEEN_WRITES: Duration = Duration::from_micros(50);

pub(crate) enum Stop {
    /// An intended difference, after which the two sessions are in different states.
    Diverged,
    Differs(Difference),
}

pub(crate) struct Difference {
    /// How many events were played.
    pub(crate) events: usize,
    pub(crate) subject: String,
    pub(crate) direct: Reply,
    pub(crate) pooled: Reply,
}

impl Difference {
    /// Enough to tell one bug from another, most of the time.
    pub(crate) fn kind(&self) -> [Option<(u8, Option<String>)>; 2] {
        self.first_messages().map(|message| message.map(|it| (it.tag, it.error().map(|error| error.code))))
    }

    /// The first pair that is not equal: PostgreSQL's message, then pgshoal's.
    pub(crate) fn first_messages(&self) -> [Option<&Message>; 2] {
        let same = self.direct.0.iter().zip(&self.pooled.0).take_while(|(one, other)| one == other).count();
        [self.direct.0.get(same), self.pooled.0.get(same)]
    }
}

pub(crate) struct Player<'a> {
    pub(crate) conversation: &'a Conversation,
    pub(crate) address: Address,
    pub(crate) observer: &'a mut Client,
    pub(crate) patience: Duration,
    pub(crate) counts: &'a mut Counts,
}

impl Player<'_> {
    pub(crate) fn play(&mut self, Transcript(events): &Transcript) -> Result<(), Stop> {
        let mut lines: Vec<Option<Line>> = self.conversation.clients.iter().map(|_| None).collect();
        for (index, event) in events.iter().enumerate() {
            if let Some(Event { client, action: Action::Talk(next) }) = events.get(index + 1)
                && next.queues
            {
                lines[*client].as_ref().expect("a login").send(next);
            }
            let line = &mut lines[event.client];
            let played = match &event.action {
                Action::LogIn(greeting, locks) => {
                    self.log_in(event.client, line, greeting).and_then(|()| self.await_locks(locks))
                }
                Action::Talk(talk) => self.talk(line.as_mut().expect("a login"), talk),
            };
            played.map_err(|stop| match stop {
                Stop::Differs(difference) => Stop::Differs(Difference { events: index + 1, ..difference }),
                Stop::Diverged => Stop::Diverged,
            })?;
            self.counts.note(event, self.is_shared());
        }
        Ok(())
    }

    fn log_in(&mut self, client: usize, line: &mut Option<Line>, direct: &Reply) -> Result<(), Stop> {
        *line = None;
        let (connection, pooled) = direct::log_in(&self.conversation.clients[client], &self.address);
        let socket = connection.socket().try_clone().expect("a second descriptor");
        socket.set_read_timeout(Some(self.patience)).expect("a timeout");
        line.insert(Line::new(socket)).reports.remember(direct);
        if allowed::greetings_agree(direct, &pooled) {
            return Ok(());
        }
        Err(differs("the login", direct.clone(), pooled))
    }

    /// The server of a client that has left is cleaned in the background.
    fn await_locks(&mut self, direct: &Reply) -> Result<(), Stop> {
        let start = Instant::now();
        loop {
            match self.observer.run(state::ADVISORY_LOCKS) {
                pooled if pooled == *direct => return Ok(()),
                pooled if start.elapsed() > self.patience => {
                    return Err(differs(state::ADVISORY_LOCKS, direct.clone(), pooled));
                }
                _ => sleep(Duration::from_millis(1)),
            }
        }
    }

    fn is_shared(&self) -> bool {
        self.conversation.pool.mode == "transaction"
    }

    fn talk(&mut self, line: &mut Line, talk: &Talk) -> Result<(), Stop> {
        let Some(first) = talk.exchanges.first() else { return Ok(()) };
        // These came while the client was idle, so they must come with no request from it.
        let waiting = if talk.begins_idle && !talk.queues { first.early } else { 0 };
        first.notifications[..waiting].iter().for_each(|it| line.inbox.expect(it, true));
        if !talk.queues {
            if talk.begins_idle {
                self.await_notifications(line)?;
            }
            line.send(talk);
        }
        line.listener.expect(talk, waiting, &mut line.inbox);
        talk.exchanges.iter().try_for_each(|exchange| {
            let pooled = line.read_like(&exchange.reply);
            self.compare(exchange, line.reports.postpone(exchange, pooled))
        })?;
        self.compare_notifications(line)
    }

    fn await_notifications(&mut self, line: &mut Line) -> Result<(), Stop> {
        while let Some(owed) = line.inbox.owed().cloned() {
            match line.read() {
                Ok(message) if message.tag == b'A' => self.compare_notifications(line)?,
                other => {
                    return Err(differs("nothing", Reply(vec![owed]), Reply(other.into_iter().collect())));
                }
            }
        }
        Ok(())
    }

    fn compare_notifications(&mut self, line: &mut Line) -> Result<(), Stop> {
        if let Some(message) = line.untimely.take() {
            return Err(differs("a request inside a transaction", Reply::default(), Reply(vec![message])));
        }
        let count = line.inbox.match_received().map_err(|surplus| {
            differs("nothing", Reply(line.inbox.owed().cloned().into_iter().collect()), Reply(vec![surplus]))
        })?;
        self.counts.add(coverage::NOTIFICATIONS, if self.is_shared() { count } else { 0 });
        Ok(())
    }

    fn compare(&mut self, exchange: &Exchange, pooled: Reply) -> Result<(), Stop> {
        match allowed::judge(exchange, &pooled) {
            Verdict::Same => Ok(()),
            Verdict::Intended { name, diverges } => {
                self.counts.add(name, 1);
                if diverges { Err(Stop::Diverged) } else { Ok(()) }
            }
            Verdict::Wrong => Err(differs(&exchange.request.show(), exchange.reply.clone(), pooled)),
        }
    }
}

fn differs(subject: &str, direct: Reply, pooled: Reply) -> Stop {
    Stop::Differs(Difference { events: 0, subject: subject.to_owned(), direct, pooled })
}

/// A connection on which silence or a close is a difference to report, and not a panic.
struct Line {
    socket: BufReader<Socket>,
    reports: EarlyReports,
    inbox: Inbox,
    listener: Listener,
    /// The last reply was a ReadyForQuery or a tag that may have ended a transaction.
    may_be_idle: bool,
    /// A notification that has come otherwise, unless such a ReadyForQuery follows it.
    doubtful: Option<Message>,
    untimely: Option<Message>,
}

impl Line {
    fn new(socket: Socket) -> Self {
        let (reports, inbox, listener, doubtful, untimely) = Default::default();
        Self {
            socket: BufReader::new(socket),
            reports,
            inbox,
            listener,
            may_be_idle: true,
            doubtful,
            untimely,
        }
    }

    fn send(&self, talk: &Talk) {
        let bytes =
            talk.exchanges.iter().map(|exchange| exchange.request.bytes()).collect::<Vec<_>>().concat();
        let mut cuts: Vec<usize> = talk.cuts.iter().filter_map(|cut| cut.checked_rem(bytes.len())).collect();
        cuts.extend([0, bytes.len()]);
        cuts.sort_unstable();
        for (index, piece) in cuts.windows(2).enumerate() {
            if index > 0 {
                sleep(BETWEEN_WRITES);
            }
            // A closed connection shows when the replies are read.
            let _ = self.socket.get_ref().write_all(&bytes[piece[0]..piece[1]]);
        }
    }

    /// Reads as many messages as `model` has, or up to one of another type. ParameterStatus does not count.
    fn read_like(&mut self, model: &Reply) -> Reply {
        let mut reply = Reply::default();
        let mut expected = model.0.iter().map(|message| message.tag).filter(|&tag| tag != b'S').peekable();
        while expected.peek().is_some()
            && let Ok(message) = self.read()
        {
            let tag = message.tag;
            reply.0.extend((tag != b'A').then_some(message));
            if !b"SA".contains(&tag) && expected.next() != Some(tag) {
                break;
            }
        }
        reply
    }

    fn read(&mut self) -> io::Result<Message> {
        let mut header = [0; 5];
        self.socket.read_exact(&mut header)?;
        let [tag, length @ ..] = header;
        let mut body = Vec::new();
        (&mut self.socket)
            .take(u64::from(u32::from_be_bytes(length).saturating_sub(4)))
            .read_to_end(&mut body)?;
        let message = Message { tag, body };
        self.note(&message);
        Ok(message)
    }

    fn note(&mut self, message: &Message) {
        match (message.tag, &message.body[..]) {
            (b'A', _) => {
                self.inbox.receive(message.clone());
                self.doubtful = (!self.may_be_idle).then(|| message.clone());
            }
            (b'S', _) => {}
            (b'Z', b"I") => (self.may_be_idle, self.doubtful) = (true, None),
            (tag, body) => {
                self.untimely = self.untimely.take().or(self.doubtful.take());
                self.may_be_idle =
                    tag == b'C' && [&b"COMMIT\0"[..], b"ROLLBACK\0", b"DISCARD ALL\0"].contains(&body);
            }
        }
    }
}
