//! What cannot be compared with a real server without depending on timing, and the evidence for checkers.

use std::ops::Range;

use super::*;
use crate::wire::{self, Splitter};

const TAG: Tag = Tag { client: 1, request: 1 };
const NEXT_TAG: Tag = Tag { client: 2, request: 2 };

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn exactly(millis: u64) -> Range<Duration> {
    ms(millis)..ms(millis)
}

struct Rig {
    model: Postgres,
    now: Duration,
    received: BTreeMap<SessionId, Splitter>,
    closed: Vec<SessionId>,
    events: Vec<Event>,
    keys: BTreeMap<SessionId, Vec<u8>>,
}

impl Rig {
    fn new(options: Options) -> Self {
        let (received, closed, events, keys) = Default::default();
        Self { model: Postgres::new(options), now: Duration::ZERO, received, closed, events, keys }
    }

    fn with_session(options: Options) -> (Self, SessionId) {
        let mut rig = Self::new(options);
        let id = rig.log_in();
        (rig, id)
    }

    fn connect(&mut self) -> SessionId {
        let id = self.model.accept(self.now);
        self.send(id, |out| wire::startup(out, wire::PROTOCOL_3_0, &[("user", "postgres")]));
        id
    }

    fn log_in(&mut self) -> SessionId {
        let id = self.connect();
        assert!(self.replies(id).ends_with("K ZI"));
        self.events.clear();
        id
    }

    fn send(&mut self, id: SessionId, encode: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = Vec::new();
        encode(&mut bytes);
        self.model.handle_bytes(self.now, id, &bytes);
        self.drain();
    }

    fn query(&mut self, id: SessionId, statement: Statement) {
        self.send(id, |out| wire::query(out, &statement.to_sql(TAG)));
    }

    fn cancel(&mut self, target: SessionId) -> SessionId {
        let (connection, key) = (self.model.accept(self.now), self.keys[&target].clone());
        self.send(connection, |out| wire::cancel(out, &key));
        connection
    }

    fn advance_to(&mut self, millis: u64) {
        self.drain();
        while let Some(deadline) = self.model.next_deadline().filter(|deadline| *deadline <= ms(millis)) {
            self.model.handle_timeout(deadline);
            self.drain();
        }
        self.now = ms(millis);
    }

    fn drain(&mut self) {
        while let Some(output) = self.model.poll_output() {
            match output {
                Output::Send(id, bytes) => self.received.entry(id).or_default().push(&bytes),
                Output::Close(id) => self.closed.push(id),
            }
        }
        self.events.extend(std::iter::from_fn(|| self.model.poll_event()));
    }

    /// The new messages, such as `T E57014 ZI`.
    fn replies(&mut self, id: SessionId) -> String {
        self.drain();
        let mut words = Vec::new();
        while let Some(message) = self.received.entry(id).or_default().next_message().unwrap() {
            if message.kind == b'K' {
                self.keys.insert(id, message.body.to_vec());
            }
            let mut word = String::from(char::from(message.kind));
            word.extend(message.sqlstate());
            word.extend(message.transaction_status().map(char::from));
            words.push(word);
        }
        words.join(" ")
    }

    #[track_caller]
    fn assert_saw(&mut self, event: Event) {
        self.drain();
        assert!(self.events.contains(&event), "no {event:?} in {:#?}", self.events);
    }
}

#[test]
fn a_late_cancel_hits_whatever_runs_then_and_closes_only_afterwards() {
    let (mut rig, session) = Rig::with_session(Options { cancel_delay: exactly(10), ..Options::default() });
    rig.query(session, Statement::Sleep(ms(5)));
    rig.send(session, |out| wire::query(out, &Statement::Sleep(ms(50)).to_sql(NEXT_TAG)));
    rig.query(session, Statement::Echo);
    let connection = rig.cancel(session);
    rig.model.handle_reset(rig.now, connection);
    rig.assert_saw(Event::CancelReceived { connection, target: Some(session) });
    rig.advance_to(9);
    assert_eq!((rig.replies(session).as_str(), rig.closed.len()), ("T D C ZI", 0));
    rig.advance_to(10);
    rig.assert_saw(Event::CancelHit { connection, session, tag: Some(NEXT_TAG), is_interjection: false });
    assert_eq!(rig.replies(session), "T E57014 ZI T D C ZI");
    assert_eq!((rig.closed, rig.model.next_deadline()), (vec![connection], None));
}

#[test]
fn a_cancel_misses_an_idle_backend_and_needs_the_right_key() {
    let (mut rig, session) = Rig::with_session(Options::default());
    let connection = rig.cancel(session);
    rig.assert_saw(Event::CancelMissed { connection, target: Some(session) });
    rig.query(session, Statement::Sleep(ms(5)));
    rig.keys.get_mut(&session).unwrap()[7] ^= 1;
    let connection = rig.cancel(session);
    rig.assert_saw(Event::CancelMissed { connection, target: None });
    rig.advance_to(5);
    assert_eq!(rig.replies(session), "T D C ZI");
}

#[test]
fn a_cancel_can_hit_an_untagged_begin() {
    let (mut rig, session) = Rig::with_session(Options { running_time: exactly(1), ..Options::default() });
    rig.send(session, |out| wire::query(out, "BEGIN"));
    let connection = rig.cancel(session);
    rig.assert_saw(Event::CancelHit { connection, session, tag: None, is_interjection: false });
    assert_eq!(rig.replies(session), "E57014 ZI");
}

#[test]
fn a_cancelled_copy_fails_when_data_arrives() {
    let (mut rig, session) = Rig::with_session(Options::default());
    rig.query(session, Statement::CopyIn);
    let connection = rig.cancel(session);
    rig.assert_saw(Event::CancelHit { connection, session, tag: Some(TAG), is_interjection: false });
    assert_eq!(rig.replies(session), "G");
    rig.send(session, |out| wire::copy_data(out, b"c1 r1\n"));
    assert_eq!(rig.replies(session), "E57014 ZI");
}

#[test]
fn after_a_reset_the_running_query_commits_and_the_next_never_starts() {
    let (mut rig, session) = Rig::with_session(Options { running_time: exactly(5), ..Options::default() });
    rig.query(session, Statement::Write);
    rig.query(session, Statement::Write);
    rig.model.handle_reset(rig.now, session);
    rig.advance_to(4);
    assert_eq!(
        rig.model.sessions().map(|info| info.state).collect::<Vec<_>>(),
        [SessionState::Running(Some(TAG))]
    );
    rig.events.clear();
    rig.advance_to(100);
    let finished = Event::Finished { session, tag: Some(TAG), outcome: Outcome::Completed };
    assert_eq!(
        rig.events,
        [Event::Committed { session, writes: vec![TAG] }, finished, Event::Gone { session }]
    );
    assert_eq!(rig.replies(session), "");
}

#[test]
fn after_a_reset_a_flush_in_mid_query_rolls_back() {
    let (mut rig, session) = Rig::with_session(Options { running_time: exactly(5), ..Options::default() });
    let sql = Statement::join([(&Statement::Write, TAG), (&Statement::Notice, NEXT_TAG)]);
    rig.send(session, |out| wire::query(out, &sql));
    rig.model.handle_reset(rig.now, session);
    rig.advance_to(100);
    rig.assert_saw(Event::Finished { session, tag: Some(NEXT_TAG), outcome: Outcome::Abandoned });
    rig.assert_saw(Event::RolledBack { session, writes: vec![TAG] });
}

#[test]
fn a_full_socket_stops_a_long_reply_and_what_follows_it() {
    let (mut rig, session) = Rig::with_session(Options::default());
    let mut bytes = Vec::new();
    wire::query(&mut bytes, &Statement::Rows { count: 100, bytes: 1_000 }.to_sql(TAG));
    wire::query(&mut bytes, &Statement::Write.to_sql(NEXT_TAG));
    rig.model.handle_bytes(rig.now, session, &bytes);
    rig.model.set_writable(rig.now, session, false);
    assert_eq!(rig.replies(session), format!("T{}", " D".repeat(8)));
    assert_eq!((rig.model.wants_input(session), rig.events.len()), (false, 1));
    rig.model.set_writable(rig.now, session, true);
    assert_eq!(rig.replies(session), format!("{}C ZI C ZI", "D ".repeat(92)));
    assert!(rig.model.wants_input(session));
}

#[test]
fn a_slot_is_held_until_its_backend_is_gone_and_cancels_need_none() {
    let (mut rig, first) =
        Rig::with_session(Options { max_connections: 1, exit_delay: exactly(5), ..Options::default() });
    let connection = rig.cancel(first);
    rig.assert_saw(Event::CancelReceived { connection, target: Some(first) });
    rig.send(first, wire::terminate);
    rig.advance_to(4);
    let refused = rig.connect();
    assert_eq!(rig.replies(refused), "E53300");
    rig.advance_to(5);
    assert_eq!(rig.closed, [connection, first]);
    rig.log_in();
}

#[test]
fn terminate_ends_a_running_query_with_a_fatal_error() {
    let (mut rig, session) = Rig::with_session(Options::default());
    rig.query(session, Statement::Sleep(ms(5)));
    rig.model.terminate(rig.now, session);
    assert_eq!(rig.replies(session), "T E57P01");
    rig.assert_saw(Event::Finished { session, tag: Some(TAG), outcome: Outcome::Failed("57P01") });
    assert_eq!((rig.closed, rig.model.next_deadline()), (vec![session], None));
}

#[test]
fn a_crash_is_silent_and_logins_fail_until_the_server_is_up() {
    let (mut rig, session) = Rig::with_session(Options { max_connections: 1, ..Options::default() });
    rig.query(session, Statement::Begin);
    rig.query(session, Statement::Write);
    rig.query(session, Statement::Sleep(ms(5)));
    rig.model.crash(rig.now);
    rig.assert_saw(Event::RolledBack { session, writes: vec![TAG] });
    rig.assert_saw(Event::Gone { session });
    assert_eq!((rig.closed.len(), rig.model.next_deadline()), (0, None));
    rig.model.set_starting_up(true);
    let early = rig.connect();
    assert_eq!(rig.replies(early), "E57P03");
    rig.model.set_starting_up(false);
    rig.log_in();
}

#[test]
fn md5_login_comes_after_the_delay_and_checks_the_password() {
    // md5(md5("secret" + "postgres") + "salt"), computed by another implementation.
    assert_eq!(wire::md5_answer("postgres", "secret", b"salt"), "md584c038d2ecb3d1025e697333e1660011");
    for (password, ending) in [("secret", "K ZI"), ("wrong", "E28P01")] {
        let users = vec![User::new("postgres", Auth::Md5("secret".to_owned()))];
        let mut rig = Rig::new(Options { users, login_delay: exactly(3), ..Options::default() });
        let id = rig.connect();
        assert_eq!(rig.replies(id), "");
        rig.advance_to(3);
        let request = rig.received.get_mut(&id).unwrap().next_message().unwrap().unwrap();
        let (code, salt) = request.authentication().unwrap();
        assert_eq!(code, 5);
        let answer = wire::md5_answer("postgres", password, salt);
        rig.send(id, |out| wire::password(out, &answer));
        assert!(rig.replies(id).ends_with(ending));
    }
}

#[test]
fn a_notification_reaches_other_listeners_between_their_transactions() {
    let (mut rig, sender) = Rig::with_session(Options::default());
    let (idle, busy) = (rig.log_in(), rig.log_in());
    for id in [idle, busy] {
        rig.query(id, Statement::Listen { channel: "news".to_owned() });
    }
    rig.query(busy, Statement::Begin);
    rig.query(sender, Statement::Notify { channel: "news".to_owned() });
    rig.query(busy, Statement::Commit);
    assert_eq!([sender, idle, busy].map(|id| rig.replies(id)), ["C ZI", "C ZI A", "C ZI C ZT C A ZI"]);
}

#[test]
fn a_statement_shows_whose_transaction_and_settings_it_meets() {
    let (mut rig, session) = Rig::with_session(Options::default());
    let started = |transaction, settings| Event::Started {
        session,
        tag: Some(NEXT_TAG),
        transaction,
        settings,
        resumed: false,
    };
    let echo = |out: &mut Vec<u8>| wire::query(out, &Statement::Echo.to_sql(NEXT_TAG));
    let defaults = Settings::defaults("postgres");
    rig.query(session, Statement::Begin);
    rig.query(session, Statement::Set { name: "DateStyle".to_owned(), value: "german".to_owned() });
    rig.send(session, echo);
    rig.assert_saw(started(Some(TAG), defaults.with("datestyle", "German, DMY").unwrap()));
    rig.query(session, Statement::RuntimeError);
    rig.send(session, echo);
    rig.assert_saw(started(Some(TAG), defaults.clone()));
    rig.assert_saw(Event::Finished { session, tag: Some(NEXT_TAG), outcome: Outcome::Failed("25P02") });
    rig.query(session, Statement::Rollback);
    rig.send(session, echo);
    rig.assert_saw(started(None, defaults));
}

#[test]
fn input_may_arrive_a_byte_at_a_time() {
    let mut rig = Rig::new(Options::default());
    let id = rig.model.accept(rig.now);
    let mut bytes = Vec::new();
    wire::ssl_request(&mut bytes);
    wire::startup(&mut bytes, wire::PROTOCOL_3_0, &[("user", "postgres")]);
    wire::query(&mut bytes, &Statement::CopyIn.to_sql(TAG));
    wire::copy_data(&mut bytes, b"c2 r2\n");
    wire::copy_done(&mut bytes);
    bytes.chunks(1).for_each(|byte| rig.model.handle_bytes(rig.now, id, byte));
    assert_eq!(rig.model.poll_output(), Some(Output::Send(id, b"N".to_vec())));
    assert!(rig.replies(id).ends_with("K ZI G C ZI"));
    rig.assert_saw(Event::Committed { session: id, writes: vec![NEXT_TAG] });
}
