//! Turns a seed into a conversation. A new kind of step is a function and a line in [`MOVES`].

mod state;

use std::collections::BTreeMap;

use crate::conversation::Request::{self, *};
use crate::conversation::{Claim, Conversation, Name, Pool, Step, Turn};
use crate::dice::Dice;
use crate::differences::avoided::{self, Scope};
use crate::sql;
use crate::state::{BOUND_NAME, name_and_value};

const TURNS: usize = 160;
const PORTALS: [Name; 4] = ["", "", "p", "a"];
const INT4PL: u32 = 177;
const TYPE_OIDS: [u32; 5] = [0, 20, 23, 25, 999_999];

type Move = fn(&mut Generator);

const MOVES: [(usize, Move); 22] = [
    (24, Generator::run),
    (10, Generator::prepare),
    (8, Generator::prepare_and_run),
    (8, Generator::simple_query),
    (3, Generator::prepare_again),
    (4, Generator::stray_message),
    (2, Generator::fetch_in_pieces),
    (3, |this| this.query_about(sql::transaction)),
    (3, |this| this.query_about(sql::set)),
    (3, Generator::migrate),
    (2, Generator::copy_in),
    (1, Generator::savepoint),
    (2, Generator::prepare_behind_a_set),
    (1, Generator::function_call),
    (1, Generator::malformed),
    (1, Generator::query_in_place_of_sync),
    (1, Generator::fail_at_sync),
    (7, Generator::change_state),
    (4, Generator::change_state_in_transaction),
    (5, Generator::notify),
    (3, Generator::pin),
    (5, |this| this.query_about(|_| sql::SHOW_SETTINGS.to_owned())),
];

const MALFORMED: [(char, &[u8]); 20] = [
    ('P', b""),
    ('P', b"a\0select 1\0"),
    ('P', b"\0select 1\0\0\x01"),
    ('P', b"b\0select 1\0\0\0surplus"),
    ('P', b"c\0select '\xff'\0\0\0"),
    ('B', b"\0a"),
    ('B', b"\0a\0"),
    ('B', b"\0b\0\0\0\0\0\0\0surplus"),
    ('D', b""),
    ('D', b"Xa\0"),
    ('D', b"Sa\0surplus"),
    ('C', b"Xa\0"),
    ('C', b"Sa\0surplus"),
    ('C', b"Sb"),
    ('E', b"p\0"),
    ('Q', b"deallocate a"),
    ('Q', b"reset all\0surplus"),
    ('S', b"surplus"),
    ('H', b"surplus"),
    ('F', b"\0\0"),
];

pub(crate) fn conversation(seed: u64) -> Conversation {
    let mut dice = Dice::new(seed);
    let size = dice.pick(&[1, 2, 2, 3]);
    let scope = Scope { listens: dice.one_in(2), has_literals: dice.one_in(2) };
    let mut clients: Vec<_> = (0..size + dice.between(1..=3)).map(|_| sql::startup(&mut dice)).collect();
    for (_, value) in clients.iter_mut().flatten().filter(|_| scope.listens) {
        *value = value.replace("LATIN1", "UTF8");
    }
    let (mode, size) = if seed % 10 == 9 { ("session", clients.len()) } else { ("transaction", size) };
    let pool = Pool {
        mode,
        size,
        workers: dice.between(2..=4),
        max_prepared_statements: dice.pick(&[1, 2, 3, 5, 200]),
        round_robin: !dice.one_in(4),
    };
    let mut generator = Generator {
        moves: dice.skew(&MOVES),
        topics: dice.skew(&sql::TOPICS),
        guesses: clients.iter().map(|_| Guess::default()).collect(),
        scope,
        client: 0,
        steps: Vec::new(),
        dice,
    };
    let turns = (0..TURNS).map(|_| generator.turn()).collect();
    Conversation { pool, clients, turns }
}

/// What a client's session would hold if nothing had failed. It only steers: wrong guesses make the errors.
#[derive(Default)]
struct Guess {
    statements: BTreeMap<Name, String>,
    in_transaction: bool,
    has_copied: bool,
    /// What it will do with its pin, the last first.
    plans: Vec<&'static str>,
}

struct Generator {
    dice: Dice,
    moves: Vec<(usize, Move)>,
    topics: Vec<(usize, sql::Topic)>,
    guesses: Vec<Guess>,
    scope: Scope,
    client: usize,
    steps: Vec<Step>,
}

impl Generator {
    fn turn(&mut self) -> Turn {
        let is_busy = self.guess().in_transaction || !self.guess().plans.is_empty();
        let stays = if is_busy { !self.dice.one_in(3) } else { self.dice.one_in(5) };
        if !stays {
            self.client = self.dice.between(0..=self.guesses.len() - 1);
        }
        let reconnects = self.dice.one_in(80);
        if reconnects {
            *self.guess() = Guess::default();
        }
        self.follow_plan();
        for _ in 0..self.dice.pick(&[1, 1, 1, 2, 2, 3, 6]) {
            if self.guess().in_transaction && self.dice.one_in(5) {
                self.query_about(|dice| dice.pick(&["commit", "rollback"]).to_owned());
            }
            self.dice.weighted(&self.moves)(self);
            self.end_batch();
        }
        let cuts = (0..self.dice.pick(&[0, 0, 0, 1, 2, 8])).map(|_| self.dice.between(0..=99_999)).collect();
        let steps = std::mem::take(&mut self.steps);
        Turn { client: self.client, reconnects, steps, cuts, commits_others: !self.dice.one_in(3) }
    }

    fn guess(&mut self) -> &mut Guess {
        &mut self.guesses[self.client]
    }

    fn say(&mut self, step: impl Into<Step>) {
        self.steps.push(step.into());
    }

    fn end_batch(&mut self) {
        let last = self.steps.last().and_then(|step| step.requests.last());
        let is_open = last.is_some_and(|request| b"PBDEC".contains(&request.tag()));
        match self.dice.between(1..=12) {
            1 => self.say(Flush),
            2 => self.say(Sync),
            3 | 4 => {}
            _ if is_open => self.say(Sync),
            _ => {}
        }
    }

    fn text(&mut self) -> String {
        let topics = self.topics.clone();
        self.admitted(|dice| dice.weighted(&topics)(dice))
    }

    fn admitted(&mut self, topic: impl Fn(&mut Dice) -> String) -> String {
        let scope = self.scope;
        std::iter::repeat_with(|| topic(&mut self.dice)).find(|text| scope.admits(text)).expect("no end")
    }

    fn any_name(&mut self) -> Name {
        match self.dice.between(1..=4) {
            1 => "",
            2 => self.dice.pick(&sql::STATEMENT_NAMES),
            _ => self.dice.pick(&sql::STATEMENT_NAMES[..4]),
        }
    }

    fn name_and_text(&mut self) -> (Name, String) {
        loop {
            // Clients share a server's statements only where their texts are the same.
            let taken: Vec<&String> =
                self.guesses.iter().flat_map(|guess| guess.statements.values()).collect();
            let shared = (!taken.is_empty() && self.dice.one_in(4)).then(|| self.dice.pick(&taken).clone());
            let (name, text) = (self.any_name(), shared.unwrap_or_else(|| self.text()));
            if avoided::may_be_prepared(name, &text) && !sql::is_indirect(&text) {
                return (name, text);
            }
        }
    }

    fn known_name(&mut self) -> Name {
        let known: Vec<Name> = self.guess().statements.keys().copied().collect();
        if known.is_empty() || self.dice.one_in(15) { self.any_name() } else { self.dice.pick(&known) }
    }

    fn value(&mut self, text: &str, number: usize) -> String {
        match number {
            1 if text.starts_with("insert") => format!("client {}", self.client),
            1 if text.contains("length($1") && self.dice.one_in(4) => "x".repeat(70_000),
            _ => self.dice.pick(&["1", "1", "1", "1", "7", "7", "5000000000", "x"]).to_owned(),
        }
    }

    fn values(&mut self, text: &str, count: usize) -> Vec<String> {
        if text == BOUND_NAME && count == 2 {
            let (name, value) = Some(name_and_value(&mut self.dice))
                .filter(|(name, _)| self.scope.admits(name))
                .unwrap_or(("app.user", "Ann"));
            return vec![name.to_owned(), value.to_owned()];
        }
        (1..=count).map(|number| self.value(text, number)).collect()
    }

    fn with_literals(&mut self, text: &str) -> String {
        match text {
            BOUND_NAME => "select set_config('app.tenant', 'eight', false)".to_owned(),
            _ => text.replace("$1", &format!("'{}'", self.value("insert", 1))).replace("$2", "2"),
        }
    }

    fn note_effect(&mut self, text: &str) {
        let (text, guess) = (text.to_lowercase(), self.guess());
        match text.as_str() {
            "commit" | "rollback" => guess.in_transaction = false,
            "deallocate all" | "deallocate prepare all" | "discard all" => guess.statements.clear(),
            _ => guess.in_transaction |= text.starts_with("begin"),
        }
        guess.statements.retain(|name, _| text != format!("deallocate {name}"));
    }

    fn parse(&mut self, name: Name, text: String) {
        let odds = if self.guess().statements.contains_key(name) { 8 } else { 2 };
        if !name.is_empty() && !self.dice.one_in(odds) {
            self.say(CloseStatement(name));
        }
        let declared = if text.contains("$1") && self.dice.one_in(5) { self.dice.between(1..=2) } else { 0 };
        let types = (0..declared).map(|_| self.dice.pick(&TYPE_OIDS)).collect();
        if sql::UNPREPARABLE.contains(&text.as_str()) {
            self.guess().statements.remove(name);
        } else {
            self.guess().statements.insert(name, text.clone());
        }
        self.say(avoided::parse(name, text, types));
        if self.dice.one_in(3) {
            self.say(DescribeStatement(name));
        }
    }

    fn bind(&mut self, portal: Name, statement: Name) {
        let text = self.guess().statements.get(statement).cloned().unwrap_or_default();
        let count = if text.contains("$2") { 2 } else { usize::from(text.contains("$1")) };
        let count = count + usize::from(self.dice.one_in(40));
        let values = self.values(&text, count);
        let binary = self.dice.one_in(6);
        self.say(Bind { portal, statement, values, binary });
        self.note_effect(&text);
    }

    fn run_named(&mut self, statement: Name) {
        let portal = if self.dice.one_in(5) { self.dice.pick(&PORTALS) } else { "" };
        self.bind(portal, statement);
        if self.dice.one_in(3) {
            self.say(DescribePortal(portal));
        }
        let row_limit = self.dice.pick(&[0, 0, 0, 0, 1, 2]);
        self.say(Execute(portal, row_limit));
    }

    fn prepare(&mut self) {
        let (name, text) = self.name_and_text();
        self.parse(name, text);
    }

    fn run(&mut self) {
        if self.guess().statements.is_empty() {
            return self.prepare_and_run();
        }
        let name = self.known_name();
        self.run_named(name);
    }

    fn prepare_and_run(&mut self) {
        let (name, text) = self.name_and_text();
        self.parse(name, text);
        self.run_named(name);
    }

    /// As a driver does after an error, or to learn of a new shape.
    fn prepare_again(&mut self) {
        let name = self.known_name();
        let text = self.guess().statements.get(name).cloned().unwrap_or_default();
        self.parse(name, text);
    }

    /// The server has not reported the change yet when it reads the literals, or looks the table up.
    fn prepare_behind_a_set(&mut self) {
        let name = self.dice.pick(&sql::STATEMENT_NAMES[..4]);
        let (text, set) = match self.scope.has_literals {
            true => (self.dice.pick(&sql::LITERALS), self.admitted(sql::set).replace("set local", "set")),
            false => (
                "select * from places",
                self.dice.pick(&["set schema 'other'", "set schema 'public'"]).into(),
            ),
        };
        self.guess().statements.extend([(name, text.to_owned()), ("", set.clone())]);
        let change = [Request::parse("", &set), Request::bind("", ""), Execute("", 0)];
        self.say([&[Sync], &change[..], &[CloseStatement(name), Request::parse(name, text), Sync]].concat());
    }

    fn stray_message(&mut self) {
        let (name, portal) = (self.known_name(), self.dice.pick(&PORTALS));
        match self.dice.between(1..=9) {
            1 => self.bind(portal, name),
            2 => self.say(DescribePortal(portal)),
            3 => self.say(Execute(portal, 1)),
            4 => self.say(ClosePortal(portal)),
            5 | 6 => {
                self.guess().statements.remove(name);
                self.say(CloseStatement(name));
            }
            _ => self.say(DescribeStatement(name)),
        }
    }

    /// Other statements come and go while a portal is open.
    fn fetch_in_pieces(&mut self) {
        if self.dice.one_in(2) {
            self.query_about(|_| "begin".to_owned());
        }
        let name = self.any_name();
        self.parse(name, "select generate_series(1, 5)".to_owned());
        self.bind("p", name);
        for _ in 0..self.dice.between(1..=3) {
            self.say(Execute("p", 2));
            self.dice.weighted(&self.moves[..4])(self);
        }
    }

    fn savepoint(&mut self) {
        self.query_about(|_| "begin; savepoint s".to_owned());
        for _ in 0..self.dice.between(1..=3) {
            self.dice.weighted(&self.moves)(self);
            self.end_batch();
        }
        self.query_about(|_| "rollback to s".to_owned());
    }

    fn query_about(&mut self, topic: sql::Topic) {
        let text = self.admitted(topic);
        self.note_effect(&text);
        self.guess().statements.remove("");
        self.say(Query(text));
    }

    fn simple_query(&mut self) {
        let mut statements: Vec<String> = Vec::new();
        for _ in 0..self.dice.pick(&[1, 1, 1, 2, 3]) {
            let text = self.text();
            let text = self.with_literals(&text);
            if avoided::may_share_a_query(&statements, &text) {
                self.note_effect(&text);
                statements.push(text);
            }
        }
        self.guess().statements.remove("");
        let text = statements.join("\n; ");
        let is_long = self.dice.one_in(15);
        self.say(Query(if is_long { avoided::padded(&text) } else { text }));
    }

    fn migrate(&mut self) {
        let call = Query(format!("call migrate({})", self.dice.between(0..=sql::LAST_VERSION)));
        self.say(Step { requests: vec![call], claim: Claim::Database });
        let affected = self.guess().statements.iter().find(|(_, text)| text.contains("things"));
        if let Some((&name, _)) = affected
            && self.dice.one_in(2)
        {
            self.say(DescribeStatement(name));
        }
    }

    /// No other step can reach a COPY statement, because anything but its data would end the connection.
    fn copy_in(&mut self) {
        let into_view = self.dice.one_in(6);
        let text =
            format!("copy {} (client, note) from stdin", if into_view { "item_view" } else { "items" });
        let name = if into_view { "copy into view" } else { "copy" };
        let mut data = vec![CopyData(format!("client {}\t", self.client)), CopyData("copied\n".to_owned())];
        data.extend(self.dice.one_in(5).then(|| CopyData("too\tmany\tcolumns\n".to_owned())));
        data.push(if self.dice.one_in(5) { CopyFail } else { CopyDone });
        let (mut start, statement) = match self.dice.between(1..=5) {
            1 | 2 => return self.say([vec![Query(text)], data].concat()),
            3 => (vec![Request::parse("", &text)], ""),
            4 if self.guess().has_copied => (Vec::new(), name),
            _ => (vec![CloseStatement(name), Request::parse(name, &text), Sync], name),
        };
        self.guess().has_copied |= !statement.is_empty();
        start.extend([Request::bind("", statement), Execute("", 0)]);
        start.extend((!self.dice.one_in(3)).then_some(if into_view { Sync } else { SyncInCopy }));
        let end = if statement.is_empty() { vec![Sync, CloseStatement(""), Sync] } else { vec![Sync] };
        self.say([start, data, end].concat());
    }

    fn fail_at_sync(&mut self) {
        let name = self.any_name();
        self.parse(name, sql::DOOMED.to_owned());
        self.run_named(name);
        self.say(Sync);
    }

    fn function_call(&mut self) {
        let first = self.dice.pick(&["40", "40", "x"]);
        self.say(FunctionCall(INT4PL, [first, "2"]));
    }

    fn malformed(&mut self) {
        let (tag, body) = self.dice.pick(&MALFORMED);
        self.say(avoided::malformed(tag, body));
    }

    /// Safe only inside a transaction block, which this step makes sure of.
    fn query_in_place_of_sync(&mut self) {
        self.guess().in_transaction = true;
        let (name, topic) = (self.any_name(), self.dice.pick(&[sql::set, sql::reset, sql::deallocate]));
        self.guess().statements.insert(name, "select 1".to_owned());
        let run =
            [CloseStatement(name), Request::parse(name, "select 1"), Request::bind("", name), Execute("", 0)];
        let end = [Query(self.admitted(topic)), Sync];
        self.say([&[Request::query("begin")], &run[..], &end].concat());
    }
}
