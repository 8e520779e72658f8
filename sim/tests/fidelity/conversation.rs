//! Generates what one client sends: mostly sensible, with mistakes everywhere.

use std::time::Duration;

use pgshoal_sim::postgres::{ECHO_FUNCTION_OID, INT8_OID, Statement, Tag, Template};
use pgshoal_sim::rng::Rng;
use pgshoal_sim::wire::{self, Target};

/// A conversation must reach the server in one read of its 8 kB buffer. Otherwise timing would decide when
/// it looks for notifications, and whether it closes on unread input, which resets the connection.
const ENOUGH_BYTES: usize = 3_000;

/// The last value of each is one that the server refuses.
const SETTINGS: &[(&str, &[&str])] = &[
    ("client_encoding", &["utf-8", "UTF8", "latin1", "sql_ascii", "klingon"]),
    ("DateStyle", &["iso", "German", "sql, dmy", "ymd", "Postgres,MDY", "", "iso, sql"]),
    ("timezone", &["utc", "europe/berlin", "Asia/Tokyo", "America/New_York", "GMT", "Nowhere"]),
    ("IntervalStyle", &["ISO_8601", "postgres", "sql_standard", "postgres_verbose", "odd"]),
    ("standard_conforming_strings", &["off", "true", "0", "YES", "maybe"]),
    ("default_transaction_read_only", &["off", "on", "false", "2"]),
    ("ignore_system_indexes", &["off", "0", "2"]),
    ("extra_float_digits", &["3", "-15", "+2", "4"]),
];
const FREE_TEXT_SETTINGS: &[&str] = &["application_name", "search_path"];
const FREE_TEXTS: &[&str] = &["", "app", "a, b", "a,", "\"a\"\"b\" ,c", "It's; \"so\"", "\"$user\", public"];

const SWAP_SETTING: &str = "SELECT pg_catalog.set_config('pgshoal.' OPERATOR(pg_catalog.||) $1, \
    pg_catalog.current_setting($1), true), pg_catalog.set_config($1, $2, true)";
const RESTORE_SETTING: &str = "SELECT pg_catalog.set_config($1, \
    pg_catalog.current_setting('pgshoal.' OPERATOR(pg_catalog.||) $1), true)";

pub(crate) struct Conversation {
    rng: Rng,
    bytes: Vec<u8>,
    last_tag: Tag,
    /// From version 18 on, an Execute makes the rest of its batch a transaction block. So SET LOCAL does not
    /// warn there, and a Query or FunctionCall does not commit. The model follows the earlier versions.
    batches_are_blocks: bool,
    may_have_executed: bool,
}

impl Conversation {
    pub(crate) fn generate(seed: u32, batches_are_blocks: bool) -> Vec<u8> {
        let mut this = Self {
            rng: Rng::new(seed.into()),
            bytes: Vec::new(),
            last_tag: Tag { client: seed, request: 0 },
            batches_are_blocks,
            may_have_executed: false,
        };
        this.startup();
        while this.bytes.len() < ENOUGH_BYTES {
            this.scene();
        }
        match this.rng.below(10) {
            0..4 => this.bytes.truncate(this.rng.below(this.bytes.len() as u64) as usize),
            4 => this.garbage(),
            5 => wire::terminate(&mut this.bytes),
            // Never flushed, so that the replies end where the send buffer overflowed.
            6 => this.extended(&Statement::Rows { count: 4, bytes: 3_000 }),
            _ => {}
        }
        this.bytes
    }

    fn startup(&mut self) {
        let mut parameters = vec![("user", "alice"), ("database", "postgres")];
        if self.rng.chance(0.3) {
            parameters.push(self.setting());
        }
        wire::startup(&mut self.bytes, wire::PROTOCOL_3_0, &parameters);
    }

    fn scene(&mut self) {
        match self.rng.below(100) {
            0..28 => {
                let count = *self.rng.pick(&[1, 1, 1, 2, 3, 4]);
                let statements: Vec<_> = (0..count).map(|_| self.statement()).collect();
                self.query(&statements);
            }
            28..34 => self.query(&[Statement::Begin]),
            34..44 => {
                let end = self.rng.pick(&[Statement::Commit, Statement::Rollback]).clone();
                self.query(&[end]);
            }
            44..62 => self.batch(),
            62..70 => self.templates(),
            70..72 => self.borrow_setting(),
            72..80 => self.copy_in(),
            80..85 => self.replay_settings(),
            85..88 => self.function_call(),
            88..91 => self.skipped_query(),
            91..94 => {
                let channel = self.channel();
                self.query(&[Statement::Listen { channel }]);
            }
            _ => self.stray_message(),
        }
    }

    fn query(&mut self, statements: &[Statement]) {
        self.leave_batch();
        let tagged: Vec<_> = statements.iter().map(|statement| (statement, self.tag())).collect();
        wire::query(&mut self.bytes, &Statement::join(tagged));
    }

    fn function_call(&mut self) {
        self.leave_batch();
        let argument = self.tag().to_string();
        let function = if self.rng.chance(0.8) { ECHO_FUNCTION_OID } else { 1 };
        let arguments: &[_] = match self.rng.below(8) {
            0 => &[],
            1 => &[None],
            _ => &[Some(argument.as_str())],
        };
        wire::function_call(&mut self.bytes, function, arguments);
    }

    fn skipped_query(&mut self) {
        wire::execute(&mut self.bytes, "missing", 0);
        let sql = Statement::Write.to_sql(self.tag());
        wire::query(&mut self.bytes, &sql);
        self.sync();
    }

    fn batch(&mut self) {
        for _ in 0..self.rng.range(1..4) {
            let statement = match self.statement() {
                Statement::SetLocal { .. } if self.batches_are_blocks => Statement::Echo,
                statement => statement,
            };
            self.extended(&statement);
            if self.rng.chance(0.15) {
                self.stray_message();
            }
        }
        if self.rng.chance(0.85) {
            self.sync();
        }
    }

    fn extended(&mut self, statement: &Statement) {
        let (name, portal, tag) = (self.name(), self.name(), self.tag());
        if !name.is_empty() && self.rng.chance(0.7) {
            wire::close(&mut self.bytes, Target::Statement, name);
        }
        if self.rng.chance(0.9) {
            wire::parse(&mut self.bytes, name, &statement.to_sql(tag));
        }
        if self.rng.chance(0.2) {
            wire::describe(&mut self.bytes, Target::Statement, name);
        }
        let argument = tag.to_string();
        let parameters: &[_] =
            if *statement == Statement::EchoParameter { &[Some(argument.as_str())] } else { &[] };
        wire::bind(&mut self.bytes, portal, name, parameters);
        if self.rng.chance(0.4) {
            wire::describe(&mut self.bytes, Target::Portal, portal);
        }
        for _ in 0..*self.rng.pick(&[0, 1, 1, 1, 1, 1, 1, 2, 3]) {
            self.execute(portal);
        }
    }

    /// Statements are used long after their Parse, and under other settings.
    fn templates(&mut self) {
        use Template::{Instant, Keyed, Shaped, Sum, Write};
        let name = *self.rng.pick(&["t", "t", "u"]);
        if self.rng.chance(0.6) {
            let template =
                *self.rng.pick(&[Sum { label: 100 }, Instant, Instant, Instant, Shaped, Keyed, Write]);
            let types = *self.rng.pick::<&[u32]>(&[&[], &[], &[0], &[0, INT8_OID]]);
            wire::close(&mut self.bytes, Target::Statement, name);
            wire::parse_typed(&mut self.bytes, name, &template.to_sql(), types);
        }
        if self.rng.chance(0.5) {
            let (name, value) = *self.rng.pick(&[
                ("TimeZone", "Asia/Tokyo"),
                ("TimeZone", "America/New_York"),
                ("search_path", "app"),
            ]);
            self.query(&[Statement::Set { name: name.into(), value: value.into() }]);
        }
        if self.rng.chance(0.5) {
            wire::describe(&mut self.bytes, Target::Statement, name);
        }
        let tag = self.tag().to_string();
        wire::bind(&mut self.bytes, "", name, &[Some(&tag), Some("1")]);
        self.execute("");
        self.sync();
    }

    /// What the pooler sends inside a client's batch: around a Parse, and after a RESET.
    fn borrow_setting(&mut self) {
        let (name, value) = self.setting();
        let scope = *self.rng.pick(&["t", "f"]);
        let steps: [(_, &[_]); 3] = [
            (SWAP_SETTING, &[Some(name), Some(value)]),
            (RESTORE_SETTING, &[Some(name)]),
            ("SELECT pg_catalog.set_config($1, $2, $3)", &[Some(name), Some(value), Some(scope)]),
        ];
        for (sql, parameters) in steps {
            if self.rng.chance(0.8) {
                wire::close(&mut self.bytes, Target::Statement, "own");
                wire::parse(&mut self.bytes, "own", sql);
                wire::describe(&mut self.bytes, Target::Statement, "own");
                wire::bind(&mut self.bytes, "own", "own", parameters);
                self.execute("own");
                wire::close(&mut self.bytes, Target::Portal, "own");
            }
        }
        self.sync();
    }

    fn copy_in(&mut self) {
        let statement = if self.rng.chance(0.8) { Statement::CopyIn } else { Statement::CopyInFailingEarly };
        let extended = self.rng.chance(0.5);
        if extended {
            let sql = statement.to_sql(self.tag());
            wire::parse(&mut self.bytes, "", &sql);
            wire::bind(&mut self.bytes, "", "", &[]);
            self.execute("");
            // As libpq does. The server ignores it if the COPY is under way, so the batch may stay open.
            wire::sync(&mut self.bytes);
            self.copy_rows();
            self.sync();
            // A later Bind of it would start a COPY without data, and so end the conversation early.
            wire::close(&mut self.bytes, Target::Statement, "");
        } else if self.rng.chance(0.3) {
            self.query(&[Statement::Write, statement, Statement::CopyIn, Statement::Echo]);
            self.copy_rows();
            self.copy_rows();
        } else {
            self.query(&[statement]);
            self.copy_rows();
        }
    }

    fn copy_rows(&mut self) {
        let mut data = String::new();
        for _ in 0..self.rng.below(4) {
            data += &if self.rng.chance(0.1) { "bad\n".to_owned() } else { format!("{}\n", self.tag()) };
        }
        if self.rng.chance(0.2) {
            data.pop();
        }
        for piece in data.as_bytes().chunks(self.rng.range(4..30) as usize) {
            wire::copy_data(&mut self.bytes, piece);
            match self.rng.below(20) {
                0 => wire::flush(&mut self.bytes),
                1 => wire::sync(&mut self.bytes),
                _ => {}
            }
        }
        match self.rng.below(50) {
            0 => self.garbage(),
            1 => wire::close(&mut self.bytes, Target::Portal, ""),
            2..10 => return wire::copy_fail(&mut self.bytes, "no more"),
            _ => {}
        }
        wire::copy_done(&mut self.bytes);
    }

    /// What the pooler sends to give a server its client's settings, and then its fence.
    fn replay_settings(&mut self) {
        wire::parse(&mut self.bytes, "", "SELECT pg_catalog.set_config($1, $2, false)");
        for _ in 0..self.rng.range(1..4) {
            let (name, value) = self.setting();
            let value = self.rng.chance(0.7).then_some(value);
            wire::bind(&mut self.bytes, "", "", &[Some(&name.to_lowercase()), value]);
            wire::execute(&mut self.bytes, "", 0);
        }
        self.sync();
        wire::close(&mut self.bytes, Target::Portal, "missing");
        self.sync();
    }

    fn stray_message(&mut self) {
        let (name, target) = (self.name(), *self.rng.pick(&[Target::Statement, Target::Portal]));
        match self.rng.below(13) {
            0 => self.sync(),
            1 | 2 => wire::flush(&mut self.bytes),
            // Not the unnamed portal: executing what a failed Query left there can crash a real backend.
            3 => self.execute("a"),
            4 => self.execute("b"),
            5 => wire::describe(&mut self.bytes, target, name),
            6 => wire::close(&mut self.bytes, target, name),
            7 => wire::copy_data(&mut self.bytes, b"stray\n"),
            8 => wire::copy_done(&mut self.bytes),
            9 => wire::copy_fail(&mut self.bytes, "stray"),
            10 => wire::parse(&mut self.bytes, name, "select 1; select 2"),
            11 => wire::parse(&mut self.bytes, name, "select 1;"),
            _ => {
                wire::message(&mut self.bytes, *self.rng.pick(b"QPDECH"), |body| body.bytes(b"unterminated"))
            }
        }
    }

    fn garbage(&mut self) {
        let messages: [&[u8]; 4] = [b"?\0\0\0\x04", b"p", b"d\0\0\0\x03", b"S\0\x01\0\0"];
        self.bytes.extend_from_slice(self.rng.pick::<&[u8]>(&messages));
    }

    fn execute(&mut self, portal: &str) {
        wire::execute(&mut self.bytes, portal, *self.rng.pick(&[0, 0, 0, 1, 2]));
        self.may_have_executed = true;
    }

    fn sync(&mut self) {
        wire::sync(&mut self.bytes);
        self.may_have_executed = false;
    }

    fn leave_batch(&mut self) {
        if self.batches_are_blocks && self.may_have_executed {
            self.sync();
        }
    }

    fn statement(&mut self) -> Statement {
        let (name, value) = self.setting();
        let (name, value, channel) = (name.to_owned(), value.to_owned(), self.channel());
        // From version 17 on, a single message that overflows the send buffer is sent whole, so no row does.
        let (count, bytes) = (self.rng.below(7) as u32, *self.rng.pick(&[0, 20, 3_000]));
        match self.rng.below(46) {
            0..2 => Statement::Echo,
            2 => Statement::EchoParameter,
            3..7 => Statement::Rows { count, bytes },
            7 => Statement::Sleep(Duration::from_micros(10)),
            8..14 => Statement::Write,
            14 => Statement::WriteFailingAtCommit,
            15 => Statement::RuntimeError,
            16 => Statement::SyntaxError,
            17 => Statement::Notice,
            18..20 => Statement::Begin,
            20..22 => Statement::Commit,
            22 => Statement::CommitAndChain,
            23 => Statement::Rollback,
            24..27 => Statement::Set { name, value },
            27..29 => Statement::SetLocal { name, value },
            29 => Statement::Reset { name },
            30 => Statement::ResetAll,
            31 => Statement::DiscardAll,
            32 => Statement::DeallocateAll,
            33..36 => Statement::ReadSetting { name },
            36 => Statement::CurrentUser,
            37 => Statement::Listen { channel },
            38 => Statement::UnlistenAll,
            39..42 => Statement::Notify { channel },
            42 => Statement::CopyOut { count, bytes },
            43..45 => Statement::Deallocate { name: self.rng.pick::<&str>(&["a", "B", "\"t\"", "\"T\""]) },
            _ => Statement::Empty,
        }
    }

    fn setting(&mut self) -> (&'static str, &'static str) {
        match self.rng.below(40) {
            0 => ("no_such_setting", "1"),
            1 => ("integer_datetimes", "off"),
            2..12 => (*self.rng.pick(FREE_TEXT_SETTINGS), *self.rng.pick(FREE_TEXTS)),
            _ => {
                let (name, values) = *self.rng.pick(SETTINGS);
                (name, *self.rng.pick(values))
            }
        }
    }

    fn name(&mut self) -> &'static str {
        self.rng.pick::<&str>(&["", "", "", "a", "b"])
    }

    fn channel(&mut self) -> String {
        (*self.rng.pick(&["news", "news", "sport"])).to_owned()
    }

    fn tag(&mut self) -> Tag {
        self.last_tag.request += 1;
        self.last_tag
    }
}
