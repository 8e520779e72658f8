//! Generates a conversation that leaves state in its session, with the pooler's probes in between.

use pgshoal_sim::postgres::{HIDDEN_SETTING, Holding, Naming, PROBES, Probe, ROLES, Statement, Tag};
use pgshoal_sim::rng::Rng;
use pgshoal_sim::wire::{self, Target};

/// With the last scene, it still reaches the server in one read.
const ENOUGH_BYTES: usize = 6_000;

const SETTINGS: &[(&str, &[&str])] = &[
    ("app.tenant", &["one", "it's", ""]),
    ("app.region", &["north"]),
    ("role", &[ROLES[0], ROLES[1], "none", "nobody"]),
    ("session_authorization", &ROLES),
    ("session_replication_role", &["local", "ORIGIN", "odd"]),
    ("search_path", &["app"]),
    ("extra_float_digits", &["1", "2"]),
];

pub(crate) fn generate(seed: u32) -> Vec<u8> {
    let (rng, mut bytes) = (&mut Rng::new(seed.into()), Vec::new());
    let mut tags = (0..).map(|request| Tag { client: seed, request });
    let parameters = [("user", "alice"), ("database", "postgres"), ("extra_float_digits", "3")];
    wire::startup(&mut bytes, wire::PROTOCOL_3_0, &parameters[..rng.range(2..4) as usize]);
    while bytes.len() < ENOUGH_BYTES {
        let statements: Vec<_> = (0..*rng.pick(&[1, 1, 1, 2, 3])).map(|_| statement(rng)).collect();
        match statements.iter().find(|statement| statement.parameter().is_some()) {
            Some(bound) => run(&mut bytes, &bound.to_sql(tags.next().unwrap()), &[bound.parameter()]),
            None => wire::query(&mut bytes, &Statement::join(statements.iter().zip(&mut tags))),
        }
        match rng.below(12) {
            0..4 => probe(rng, &mut bytes),
            4 => {
                let (name, value) = setting(rng);
                let sql = "SELECT pg_catalog.set_config($1, $2, false)";
                run(&mut bytes, sql, &[Some(name), rng.chance(0.5).then_some(value)]);
            }
            _ => {}
        }
    }
    bytes
}

fn run(bytes: &mut Vec<u8>, sql: &str, parameters: &[Option<&str>]) {
    wire::parse(bytes, "", sql);
    wire::bind(bytes, "", "", parameters);
    wire::describe(bytes, Target::Portal, "");
    wire::execute(bytes, "", 0);
    wire::sync(bytes);
}

fn probe(rng: &mut Rng, bytes: &mut Vec<u8>) {
    let probes = if rng.chance(0.4) { &PROBES[..2] } else { &PROBES };
    let (probe, sql) = *rng.pick(probes);
    let names: Vec<_> = SETTINGS.iter().map(|(name, _)| *name).chain([HIDDEN_SETTING, "no_such"]).collect();
    let parameter = if probe == Probe::Sources { &names.join(",") } else { *rng.pick(&names) };
    wire::parse(bytes, "", sql);
    wire::bind(bytes, "", "", &[Some(parameter)][..probe.takes_parameter().into()]);
    wire::execute(bytes, "", 0);
    wire::sync(bytes);
}

fn setting(rng: &mut Rng) -> (&'static str, &'static str) {
    let (name, values) = *rng.pick(SETTINGS);
    (name, *rng.pick(values))
}

fn statement(rng: &mut Rng) -> Statement {
    let (name, value) = setting(rng);
    let (name, value) = (name.to_owned(), value.to_owned());
    let (channel, savepoint) = ((*rng.pick(&["news", "sport"])).to_owned(), *rng.pick(&["a", "a", "b"]));
    match rng.below(56) {
        0..4 => Statement::Begin,
        4..7 => Statement::Commit,
        7 => Statement::Rollback,
        8..12 => Statement::Savepoint(savepoint),
        12..16 => Statement::RollbackTo(savepoint),
        16 => Statement::ReleaseSavepoint(savepoint),
        17..23 => Statement::Set { name, value },
        23 => Statement::SetLocal { name, value },
        24..28 => {
            let naming = *rng.pick(&[Naming::Literal, Naming::Bound, Naming::Computed]);
            Statement::SetConfig { name, value, naming, is_local: rng.chance(0.3) }
        }
        28..31 => Statement::Reset { name },
        31 => rng.pick(&[Statement::ResetAll, Statement::DiscardAll, Statement::DeallocateAll]).clone(),
        32 => rng.pick(&[Statement::SetOutOfSight, Statement::LockInBlock]).clone(),
        33..39 => Statement::Acquire(*rng.pick(&Holding::ALL)),
        39..43 => Statement::Release(*rng.pick(&Holding::ALL[..4])),
        43..46 => Statement::Listen { channel },
        46 => Statement::Unlisten { channel },
        47..50 => Statement::Notify { channel },
        50 => Statement::RuntimeError,
        51 | 52 => Statement::CurrentUser,
        _ => Statement::Write,
    }
}
