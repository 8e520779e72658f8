//! Plays a transcript through pgshoal, and stops at the first reply that differs.

use std::io::{self, BufReader, Read, Write};
use std::thread::sleep;
use std::time::Duration;

use pgshoal_tests::{Address, Message, Reply};
use socket2::Socket;

use crate::conversation::Conversation;
use crate::coverage::Counts;
use crate::differences::allowed::{self, EarlyReports, Verdict};
use crate::direct::{self, Action, Event, Talk, Transcript};
use crate::session::Exchange;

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
                Action::LogIn(greeting) => self.log_in(event.client, line, greeting),
                Action::Talk(talk) => self.talk(line.as_mut().expect("a login"), talk),
            };
            played.map_err(|stop| match stop {
                Stop::Differs(difference) => Stop::Differs(Difference { events: index + 1, ..difference }),
                Stop::Diverged => Stop::Diverged,
            })?;
            self.counts.note(event);
        }
        Ok(())
    }

    fn log_in(&mut self, client: usize, line: &mut Option<Line>, direct: &Reply) -> Result<(), Stop> {
        *line = None;
        let (connection, pooled) = direct::log_in(&self.conversation.clients[client], &self.address);
        let socket = connection.socket().try_clone().expect("a second descriptor");
        socket.set_read_timeout(Some(self.patience)).expect("a timeout");
        line.insert(Line { socket: BufReader::new(socket), reports: EarlyReports::default() })
            .reports
            .remember(direct);
        if allowed::greetings_agree(direct, &pooled) {
            return Ok(());
        }
        Err(Stop::Differs(Difference {
            events: 0,
            subject: "the login".into(),
            direct: direct.clone(),
            pooled,
        }))
    }

    fn talk(&mut self, line: &mut Line, talk: &Talk) -> Result<(), Stop> {
        if !talk.queues {
            line.send(talk);
        }
        talk.exchanges.iter().try_for_each(|exchange| {
            let pooled = line.read_like(&exchange.reply);
            self.compare(exchange, line.reports.postpone(exchange, pooled))
        })
    }

    fn compare(&mut self, exchange: &Exchange, pooled: Reply) -> Result<(), Stop> {
        match allowed::judge(exchange, &pooled) {
            Verdict::Same => Ok(()),
            Verdict::Intended { name, diverges } => {
                self.counts.add(name, 1);
                if diverges { Err(Stop::Diverged) } else { Ok(()) }
            }
            Verdict::Wrong => {
                let (subject, direct) = (exchange.request.show(), exchange.reply.clone());
                Err(Stop::Differs(Difference { events: 0, subject, direct, pooled }))
            }
        }
    }
}

/// A connection on which silence or a close is a difference to report, and not a panic.
struct Line {
    socket: BufReader<Socket>,
    reports: EarlyReports,
}

impl Line {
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
            reply.0.push(message);
            if tag != b'S' && expected.next() != Some(tag) {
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
        Ok(Message { tag, body })
    }
}
