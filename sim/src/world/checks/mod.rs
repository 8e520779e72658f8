//! The checkers. They judge from outside: by what clients sent and heard, what the database saw, and what an
//! observer of the wires could tell. Each file has the rules of one promise.

mod cancels;
mod capacity;
mod eras;
mod failover;
mod harm;
mod holdings;
mod hosts;
mod identity;
mod isolation;
mod limits;
mod logins;
mod narration;
mod notifications;
mod orders;
mod partings;
mod replies;
mod requests;
mod sharing;
mod statements;
mod statistics;
mod succession;
mod targets;
mod timeouts;

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use pgshoal_core::Shutdown;
use pgshoal_core::config::{Address, PoolMode};

pub(super) use self::succession::Moment;
use super::script::{Part, Planned, Replication, Request, Terms};
use super::startup::Startup;
use crate::database::{Database, Sight};
use crate::network::{Network, Side, WireId};
use crate::postgres::{Event, Holdings, Outcome, SessionId, Settings, Tag, Width};
use crate::scenario::{Climate, Fault, Scenario, resets_everything};
use crate::trace::{Party, Trace};
use crate::wire::Message;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Promise {
    Cancel = 1,
    Limits,
    Capacity,
    Replies,
    Isolation,
    Identity,
    Containment,
}

impl fmt::Display for Promise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match self {
            Self::Cancel => "a cancel hits only its sender",
            Self::Limits => "limits hold",
            Self::Capacity => "capacity follows demand",
            Self::Replies => "replies reach their asker",
            Self::Isolation => "no state crosses between clients",
            Self::Identity => "a client acts only as the user it proved to be",
            Self::Containment => "one connection's input harms only that connection",
        };
        write!(f, "promise {}: {text}", *self as u8)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Violation {
    pub(crate) promise: Promise,
    pub(crate) at: Duration,
    pub(crate) what: String,
    pub(crate) involved: Vec<Party>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Tally {
    /// Those whose end a client heard.
    pub(crate) transactions: u64,
    pub(crate) cancels: u64,
    pub(crate) faults: u64,
    /// In a fleet: what its nodes sent each other, and for how long they ran in all.
    pub(crate) peer_messages: u64,
    pub(crate) peer_bytes: u64,
    pub(crate) node_time: Duration,
}

/// What is known about one client connection.
struct Client {
    wire: WireId,
    connected_at: Duration,
    /// Its place in the scenario's list, if it is in there.
    database: Option<usize>,
    /// As its greeting said.
    mode: PoolMode,
    login: logins::Attempt,
    version: u32,
    negotiated: Option<u32>,
    replication: Option<Replication>,
    /// The pooler keeps track of its statements.
    is_tracked: bool,
    /// It shares servers, and the pooler follows its session state.
    is_followed: bool,
    greeted_at: Option<Duration>,
    heard_at: Option<Duration>,
    has_left: bool,
    /// It sent Terminate behind requests that were still to run.
    has_left_work: bool,
    /// When it vanished, if the pooler could see that at once.
    vanished_at: Option<Duration>,
    is_babbling: bool,
    was_told_why: bool,
    /// It was told that it is closed between transactions.
    has_parted: bool,
    may_be_killed: bool,
    /// When it last heard something after waiting long enough for the reserve.
    waited_long_at: Option<Duration>,
    was_served: bool,
    has_begun_block: bool,
    /// From its last ReadyForQuery.
    status: u8,
    statements: Vec<Statement>,
    last_started: Option<u32>,
    awaited: VecDeque<requests::Awaited>,
    /// ReadyForQuery messages that a failed COPY may still be owed.
    spare_readies: u32,
    /// When that COPY was asked for. Its closing Sync may be waiting for a server.
    spare_since: Duration,
    has_copy_begun: bool,
    state: isolation::OwnState,
    claims: holdings::Claims,
    subscriptions: notifications::Subscriptions,
    prepared: statements::OwnStatements,
    cancels: cancels::Cancels,
    custody: targets::Custody,
    clocks: timeouts::Clocks,
    stake: failover::Stake,
}

#[derive(Clone, Default)]
struct Statement {
    begin: Option<u32>,
    asked_at: Option<Duration>,
    has_started: bool,
    is_rollback: bool,
    /// A later request had reached the pooler before any cancel that could hit this one.
    was_followed: bool,
    ran_under: Option<Settings>,
    ran_with: Holdings,
    outcome: Option<Outcome>,
    finished_at: Option<Duration>,
    may_commit: bool,
    is_committed: bool,
}

/// A logged-in backend that is not gone yet.
struct Backend {
    wire: WireId,
    pool: usize,
    address: Address,
    /// That address as the configuration spells it.
    server: Address,
    dialled_at: Duration,
    logged_in_at: Duration,
    has_run_own_statement: bool,
    is_replication: bool,
    last_client: Option<u32>,
    holdings: Holdings,
    idle_since: Option<Duration>,
    last_missed_cancel: Option<Duration>,
}

pub(super) struct Judge {
    scenario: Scenario,
    pools: Vec<eras::Pool>,
    eras: Vec<eras::Era>,
    orders: orders::Orders,
    replacements: succession::Replacements,
    /// By database.
    counts: Vec<statistics::Counts>,
    /// When DNS last changed, and to what.
    last_move: Option<(Duration, Vec<IpAddr>)>,
    /// A client that had been greeted.
    has_dismissed: bool,
    clients: Vec<Client>,
    backends: BTreeMap<SessionId, Backend>,
    keys: BTreeMap<Vec<u8>, u32>,
    former_roles: Vec<logins::FormerRole>,
    /// Empty without a cluster.
    spells: Vec<hosts::Spell>,
    service: failover::Service,
    waits: capacity::Waits,
    table: statements::Table,
    standard: isolation::Standard,
    notifications: Vec<notifications::Notification>,
    /// A fault has happened, so connections may break and timeouts may pass.
    is_disturbed: bool,
    is_signalled: bool,
    signal: Option<(Duration, Shutdown)>,
    pub(super) tally: Tally,
    pub(super) trace: Trace,
    pub(super) violation: Option<Violation>,
}

impl Judge {
    pub(super) fn new(scenario: &Scenario, record: bool) -> Self {
        let pools = eras::possible_pools(scenario);
        Self {
            eras: vec![eras::Era::new(Rc::new(scenario.config.clone()), scenario, &pools)],
            orders: orders::Orders::default(),
            replacements: Default::default(),
            counts: vec![Default::default(); scenario.databases.len()],
            last_move: None,
            has_dismissed: false,
            waits: capacity::Waits::new(pools.len()),
            pools,
            former_roles: Vec::new(),
            spells: hosts::first_spells(scenario),
            service: failover::Service::new(),
            table: statements::Table::default(),
            standard: isolation::Standard::of(scenario),
            notifications: Vec::new(),
            clients: Vec::new(),
            backends: BTreeMap::new(),
            keys: BTreeMap::new(),
            is_disturbed: scenario.failover.is_some(),
            is_signalled: false,
            signal: None,
            tally: Tally::default(),
            trace: Trace::new(record),
            violation: None,
            // With a cluster, monitors and hosts decide who waits, however orderly the clients are.
            scenario: Scenario {
                climate: scenario.failover.as_ref().map_or(scenario.climate, |_| Climate::Faulty),
                ..scenario.clone()
            },
        }
    }

    /// Only the first is kept: the rest would be its consequences.
    fn accuse(&mut self, at: Duration, promise: Promise, involved: &[Party], what: fmt::Arguments<'_>) {
        self.violation.get_or_insert_with(|| Violation {
            promise,
            at,
            what: what.to_string(),
            involved: involved.to_vec(),
        });
    }

    fn client(&mut self, id: u32) -> &mut Client {
        &mut self.clients[id as usize]
    }

    fn statement(&mut self, tag: Tag) -> Option<&mut Statement> {
        self.clients.get_mut(tag.client as usize)?.statements.get_mut(tag.request as usize)
    }

    fn note_sent(&mut self, now: Duration, id: u32, text: impl FnOnce() -> String) {
        self.trace.note(now, Party::Client(id), Party::Pooler, text);
    }

    pub(super) fn next_client(&self) -> u32 {
        self.clients.len() as u32
    }

    pub(super) fn client_connected(
        &mut self,
        net: &Network,
        now: Duration,
        wire: WireId,
        startup: &Startup<'_>,
    ) {
        let Startup { database, version, replication, .. } = *startup;
        let worker = net.worker(wire).unwrap_or_default();
        self.note_sent(now, self.next_client(), || format!("connects to worker {worker} {startup}"));
        self.clients.push(Client {
            wire,
            connected_at: now,
            database: self.scenario.databases.iter().position(|name| name == database),
            mode: PoolMode::Transaction,
            login: logins::Attempt::new(&self.scenario.entrance, startup),
            version,
            negotiated: None,
            replication,
            is_tracked: false,
            is_followed: false,
            greeted_at: None,
            heard_at: None,
            may_be_killed: false,
            waited_long_at: None,
            has_left: false,
            has_left_work: false,
            vanished_at: None,
            is_babbling: false,
            was_told_why: false,
            has_parted: false,
            was_served: false,
            has_begun_block: false,
            status: b'I',
            statements: Vec::new(),
            last_started: None,
            awaited: VecDeque::new(),
            spare_readies: 0,
            spare_since: Duration::ZERO,
            has_copy_begun: false,
            state: isolation::OwnState::new(self.standard, startup.settings()),
            claims: Default::default(),
            subscriptions: Default::default(),
            prepared: statements::OwnStatements::default(),
            cancels: cancels::Cancels::default(),
            custody: targets::Custody::new(now),
            clocks: timeouts::Clocks::default(),
            stake: failover::Stake::default(),
        });
        self.counts_of(self.next_client() - 1).into_iter().for_each(statistics::Counts::connected);
    }

    /// From its greeting on.
    pub(super) fn terms_of(&self, id: u32) -> Terms {
        let Client { mode, is_tracked, is_followed, replication, .. } = self.clients[id as usize];
        let owns_its_session = mode == PoolMode::Session && resets_everything(&self.scenario.config);
        let is_exact = self.standard == isolation::Standard::Exact;
        Terms {
            mode,
            owns_its_session,
            keeps_statements: is_tracked || owns_its_session,
            may_leave_state: owns_its_session || mode != PoolMode::Session,
            keeps_state: owns_its_session || (is_followed && is_exact),
            hides_state: self.scenario.cleans_on_handover(),
            may_load: is_followed && is_exact,
            replication,
        }
    }

    pub(super) fn client_planned(&mut self, id: u32, planned: impl Iterator<Item = Planned>) {
        self.client(id).statements.extend(planned.map(|begin| Statement { begin, ..Statement::default() }));
    }

    pub(super) fn client_asks(&mut self, now: Duration, id: u32, request: Request) {
        self.note_request(now, id, &request);
        self.begin_wait(now, id, &request);
        self.counts_of(id).into_iter().for_each(|counts| counts.asked(&request));
        let client = self.client(id);
        client.follow_custody(now, &request);
        client.follow_stake(now, &request);
        request.numbers().for_each(|number| client.statements[number as usize].asked_at = Some(now));
        for statement in request.parts.iter().filter_map(Part::statement) {
            client.has_begun_block |= *statement == crate::postgres::Statement::Begin;
            client.subscriptions.has_asked |= matches!(statement, crate::postgres::Statement::Listen { .. });
            client.state.allow(statement);
            client.claims.allow(statement);
        }
        for part in &request.parts {
            if let &Part::Run(crate::postgres::Statement::Rollback, number) = part {
                client.statements[number as usize].is_rollback = true;
            }
        }
        client.has_copy_begun = false;
        let was_alone = client.awaited.is_empty() && client.spare_readies == 0;
        client.awaited.push_back(requests::Awaited::new(request, now, was_alone));
    }

    pub(super) fn client_babbles(&mut self, now: Duration, id: u32) {
        self.note_sent(now, id, || "sends garbage".into());
        self.client(id).is_babbling = true;
        self.counts_of(id).into_iter().for_each(|counts| counts.has_garbage = true);
    }

    pub(super) fn client_says_goodbye(&mut self, now: Duration, id: u32) {
        self.note_sent(now, id, || "Terminate".into());
        self.end_pin(now, id);
        self.client(id).has_left_work = self.is_awaiting(id);
        self.client(id).has_left = true;
    }

    pub(super) fn client_vanishes(&mut self, net: &Network, now: Duration, id: u32) {
        self.note_sent(now, id, || "closes its socket".into());
        self.end_pin(now, id);
        let client = self.client(id);
        let has_held_back = client.awaited.iter().any(|awaited| awaited.request.is_flood);
        let is_plain_to_see = !client.has_left && !has_held_back && net.is_drained(client.wire, Side::Far);
        (client.has_left, client.vanished_at) = (true, is_plain_to_see.then_some(now));
    }

    pub(super) fn client_heard(&mut self, net: &Network, now: Duration, id: u32, message: Message<'_>) {
        self.note_reply(now, id, message);
        self.watch_long_wait(now, id);
        self.client(id).heard_at = Some(now);
        if message.kind == b'N' && message.field(b'M').is_some_and(|text| text.ends_with("being queued")) {
            return self.judge_queue_notice(now, id);
        }
        self.end_wait(now, id, false);
        let is_greeted = self.client(id).greeted_at.is_some();
        match message.kind {
            b'E' if message.field(b'S') == Some("FATAL") => self.judge_dismissal(net, now, id, message),
            b'R' if !is_greeted => self.judge_authentication(now, id, message),
            b'v' if !is_greeted => self.client(id).negotiated = message.negotiated_version(),
            b'N' if !is_greeted
                && message.field(b'M') == Some(&self.scenario.config.login_notify_message) => {}
            b'K' => {
                self.keys.insert(message.body.to_vec(), id);
                self.judge_protocol(now, id, message.body);
            }
            b'A' => self.judge_notification(now, id, message),
            b'S' => match message.parameter_status() {
                Some(("pgbouncer.pool_mode", mode)) => self.judge_mode(now, id, mode),
                _ => self.note_setting(id, message),
            },
            b'Z' if !is_greeted => {
                self.client(id).greeted_at = Some(now);
                self.counts_of(id).into_iter().for_each(statistics::Counts::greeted);
                self.judge_client_limits(net, now, id);
                self.judge_disabled(now, id);
            }
            _ => self.judge_reply(net, now, id, message),
        }
    }

    pub(super) fn database_saw(&mut self, net: &Network, now: Duration, database: &Database, sight: Sight) {
        let event = match sight {
            Sight::Model(event) => event,
            Sight::Input(session) => {
                self.waits.last_input = now;
                return self.set_idle(session, None);
            }
            Sight::Cleartext(session) => return self.judge_cleartext(now, session),
            Sight::Idle(session) => return self.set_idle(session, Some(now)),
        };
        self.note_event(now, &event, |session| net.dialled(database.wire(session)).0.to_string());
        match event {
            Event::LoggedIn { session, user, database: name, is_replication, settings } => {
                let pool = self.pool_of_backend(&name, &user, &settings);
                let Some(pool) = pool else { return self.unknown_login(now, session, &user, &name) };
                let wire = database.wire(session);
                let (address, dialled_at) = net.dialled(wire).clone();
                let backend = Backend {
                    wire,
                    server: crate::scenario::hosts::as_spelled(&address),
                    address,
                    dialled_at,
                    logged_in_at: now,
                    has_run_own_statement: false,
                    pool,
                    is_replication,
                    last_client: None,
                    holdings: Holdings::default(),
                    idle_since: Some(now),
                    last_missed_cancel: None,
                };
                self.backends.insert(session, backend);
                self.judge_pause(net, now, session);
                self.judge_entitlement(now, session);
                self.judge_target(now, session);
                self.judge_server_limits(net, now, session);
                self.judge_reserve(now, session);
            }
            Event::Gone { session } => {
                if let Some(backend) = self.backends.remove(&session) {
                    self.judge_tenure(net, now, session, &backend);
                }
            }
            Event::Started { session, tag: None, .. } => {
                self.backends.get_mut(&session).into_iter().for_each(|it| it.has_run_own_statement = true)
            }
            Event::Started { session, tag: Some(tag), transaction, settings, resumed } => {
                self.judge_identity(now, session, tag);
                self.judge_isolation(now, session, tag, transaction, &settings);
                self.judge_foreign_holdings(now, session, tag);
                self.judge_replication(now, session, tag);
                self.judge_start(now, session, tag, resumed);
                self.judge_afterlife(net, now, session, tag);
                self.judge_freshness(now, session, tag);
                self.judge_overstay(now, tag);
                self.judge_fit(now, session, tag);
                self.judge_excess(net, now, session, tag);
                self.end_wait(now, tag.client, true);
                self.client(tag.client).clocks.running_since = Some(now);
            }
            Event::Finished { session, tag: Some(tag), outcome } => {
                self.statement(tag).into_iter().for_each(|statement| {
                    (statement.outcome, statement.finished_at) = (Some(outcome), Some(now))
                });
                self.judge_survival(now, session, tag, outcome);
                self.judge_running_time(net, now, (session, tag), outcome);
                self.clients_busy_until(now);
            }
            Event::Committed { session, writes } => {
                writes.into_iter().for_each(|tag| self.judge_commit(now, session, tag))
            }
            Event::Holds { session, holdings } => self.judge_holdings(net, now, session, holdings),
            Event::Subscribed { tag, channel, is_on } => self.subscribed(tag, channel, is_on),
            Event::Notified { session, channel, payload } => self.notified(now, session, channel, payload),
            Event::Prepared { session, named, templates, bytes } => {
                self.judge_statement_limits(now, session, [named, templates, bytes])
            }
            Event::CancelHit { session, tag, is_interjection, .. } => {
                self.judge_hit(net, now, session, tag, is_interjection)
            }
            Event::CancelReceived { connection, target: Some(session) } => {
                self.judge_cancel_channel(net, now, database.wire(connection), session)
            }
            Event::CancelMissed { target: Some(session), .. } => {
                self.backends
                    .get_mut(&session)
                    .into_iter()
                    .for_each(|backend| backend.last_missed_cancel = Some(now));
            }
            _ => {}
        }
    }

    pub(super) fn fault_started(&mut self, now: Duration, fault: &Fault) {
        self.trace
            .note(now, Party::Faults, Party::Faults, || format!("{:?} for {:.1?}", fault.kind, fault.lasts));
        self.is_disturbed = true;
        self.tally.faults += 1;
    }

    pub(super) fn migrated(&mut self, now: Duration, width: Width) {
        self.trace.note(now, Party::Faults, Party::Faults, || format!("a migration to {width:?}"));
        self.table = statements::Table { width, migrated_at: Some(now) };
    }

    pub(super) fn signalled(&mut self, now: Duration, mode: Shutdown) {
        self.trace.note(now, Party::Faults, Party::Faults, || format!("shutdown: {mode:?}"));
        self.is_signalled = true;
        self.signal = Some((now, mode));
    }

    pub(super) fn is_awaiting(&self, id: u32) -> bool {
        !self.clients[id as usize].awaited.is_empty()
    }

    /// Whether the last request that the client made has had its CopyInResponse.
    pub(super) fn has_copy_begun(&self, id: u32) -> bool {
        self.clients[id as usize].has_copy_begun
    }

    pub(super) fn was_served(&self, id: u32) -> bool {
        self.clients[id as usize].was_served
    }

    /// The least that passes in the world while the pooler's clock counts `span`.
    fn at_least(&self, span: Duration) -> Duration {
        self.scenario.drift.world_span(span).saturating_sub(self.scenario.slack() / 10)
    }
}
