//! Generated HBA files and regular expressions, judged by our parsers and by PostgreSQL.

use std::collections::BTreeSet;
use std::fs;

use pgshoal_core::config::{Attempt, Hba, Idents, Method, Replication, parse_hba, parse_idents};
use pgshoal_tests::{Address, Client, Login, Postgres, wait_until};
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};

const NAMES: [&str; 10] = ["a", "ab", "A", "all", "sameuser", "replication", "a b", "a,\"#", "+a", "é"];
const SOURCES: [&str; 4] = ["127.0.0.1", "127.0.0.2", "127.0.1.2", "127.200.0.3"];

const WORDS: [&str; 16] = [
    "all",
    "all",
    "ALL",
    "a",
    "ab",
    "A",
    "é",
    "sameuser",
    "replication",
    r#""all""#,
    r#"a"ll""#,
    r#""replication""#,
    r#"a" "b"#,
    r##""a,""#""##,
    r#""+a""#,
    "@lists/names",
];
/// PostgreSQL has had these since 16.
const PATTERNS: [&str; 4] = ["/^a", "/^..$", r#""/^a[ ,]""#, "/(?i)^A$"];
const RANGES: [&str; 9] = [
    "all",
    "0.0.0.0/0",
    "::/0",
    "::ffff:127.0.0.0/104",
    "127.0.0.1/32",
    r#""127.0.0.3/31""#,
    "127.0.9.9/16",
    "127.128.0.0 255.128.0.0",
    "127.0.0.2 255.0.0.255",
];

struct Dice(ChaCha8Rng);

impl Dice {
    fn new() -> Self {
        Self(ChaCha8Rng::seed_from_u64(1))
    }

    fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.0.next_u32() as usize % options.len()]
    }

    /// From 1 to `most` pieces.
    fn join(&mut self, most: u32, separators: &[&str], mut piece: impl FnMut(&mut Self) -> String) -> String {
        let mut text = piece(self);
        for _ in 0..self.0.next_u32() % most {
            text = text + self.pick(separators) + &piece(self);
        }
        text
    }

    fn hba_line(&mut self, words: &[&str]) -> String {
        let kind = self.pick(&["local", "local", "host", "host", "hostssl", "hostnossl", "hostnogssenc"]);
        let mut fields = vec![kind.to_owned()];
        fields.extend(
            [(); 2].map(|()| self.join(5, &[",", ", ", ",,", ",\\\n"], |dice| dice.pick(words).into())),
        );
        fields.extend((kind != "local").then(|| self.pick(&RANGES).into()));
        fields.push(self.pick(&["trust", "reject", "password", "\"md5\"", "scram-sha-256"]).into());
        let line = fields.join(self.pick(&[" ", "\t", " \\\r\n ", " , "]));
        line + self.pick(&["\n", "\r\n", "#\"\n", " # and \\\nlocal all all reject\n", "\n\n"])
    }

    fn attempt(&mut self) -> Attempt<'static> {
        let address = self.pick(&[false, true, true]).then(|| self.pick(&SOURCES).parse().unwrap());
        let replication = self.pick(&[None, None, Some(Replication::Logical), Some(Replication::Physical)]);
        Attempt { address, is_tls: false, database: self.pick(&NAMES), user: self.pick(&NAMES), replication }
    }

    fn pattern(&mut self, depth: u32) -> String {
        const ATOMS: [&str; 20] = [
            "a",
            "a",
            "b",
            "b",
            "B",
            ".",
            ".",
            "é",
            "{",
            "]",
            r"\.",
            r"\<",
            r"\w",
            r"\S",
            "[ab]",
            "[^a]",
            "[]a-]",
            "[A-a]",
            r"[^\d[:upper:]]",
            r"[a&&b~~\W]",
        ];
        const REPEATS: [&str; 12] = ["", "", "", "", "", "*", "+", "?", "{2}", "{0,2}", "{1,}", "*?"];
        self.join(3, &["", "", "", "", "", "|"], |dice| {
            let atom = match dice.pick(&["", "", "", "", "(", "(?:"]) {
                opening if depth > 0 && !opening.is_empty() => {
                    format!("{opening}{})", dice.pattern(depth - 1))
                }
                _ => dice.pick(&ATOMS).into(),
            };
            atom + dice.pick(&REPEATS)
        })
    }
}

fn our_verdict(hba: &Hba, attempt: &Attempt<'_>) -> Option<Method> {
    hba.find(attempt).map(|rule| rule.method.clone())
}

/// The server's first message shows the method, whether or not the user exists.
fn servers_verdict(postgres: &Postgres, attempt: &Attempt<'_>) -> Option<Method> {
    let site = postgres.site();
    let address =
        attempt.address.map_or(Address::Unix(site.socket_path()), |ip| site.address_from(&ip.to_string()));
    let replication = match attempt.replication {
        None => "false",
        Some(Replication::Physical) => "true",
        Some(Replication::Logical) => "database",
    };
    let mut client = Client::open(&address);
    client.send(
        &Login::new(attempt.user, attempt.database).parameter("replication", replication).startup_packet(),
    );
    let first = client.read().unwrap();
    match (first.error().map(|error| error.message), first.body[3]) {
        (Some(message), _) if message.starts_with("no pg_hba.conf entry") => None,
        (Some(message), _) if message.starts_with("pg_hba.conf rejects") => Some(Method::Reject),
        (None, 0) => Some(Method::Trust),
        (None, 3) => Some(Method::Password),
        (None, 5) => Some(Method::Md5),
        (None, 10) => Some(Method::Scram),
        _ => panic!("{first:?}"),
    }
}

/// The postmaster tells its children and reads the HBA file in one go, and accepts nobody in between.
fn reload(observer: &mut Client) {
    let before = observer.value("select pg_conf_load_time()");
    observer.run("select pg_reload_conf()");
    wait_until("PostgreSQL reloads", || observer.value("select pg_conf_load_time()") != before);
}

#[test]
fn generated_hba_files_choose_the_method_that_postgres_chooses() {
    // Closed walsenders may take a moment to give up their places.
    let server = Postgres::builder().set("password_encryption", "md5").set("max_wal_senders", 60);
    let postgres = server.start();
    let (site, mut observer, mut dice) = (postgres.site(), postgres.connect(), Dice::new());
    let is_16 = observer.value("show server_version_num").parse::<u32>().unwrap() >= 160_000;
    let words = [&WORDS[..], if is_16 { &PATTERNS } else { &[] }].concat();
    fs::create_dir(site.dir().join("data/lists")).unwrap();
    site.write("data/lists/names", "ab, \"a b\" # a\n@more\n");
    site.write("data/lists/more", "sameuser");

    let mut verdicts = BTreeSet::new();
    for _ in 0..20 {
        let [start, end] = [(); 2].map(|()| (0..5).map(|_| dice.hba_line(&words)).collect::<String>());
        site.write("data/end", &end);
        let text = start + if is_16 { "include_if_exists none\ninclude end" } else { &end };
        let path = site.write("data/pg_hba.conf", &text);
        let hba = parse_hba(&path.to_string_lossy(), &mut |path| fs::read(path), &Idents::default()).unwrap();
        reload(&mut observer);
        for attempt in (0..30).map(|_| dice.attempt()) {
            let expected = servers_verdict(&postgres, &attempt);
            assert_eq!(our_verdict(&hba, &attempt), expected, "{attempt:?}\n{text}\n--- end\n{end}");
            verdicts.insert(format!("{expected:?}"));
        }
    }
    assert_eq!(verdicts.len(), 6, "every verdict comes up: {verdicts:?}");
}

/// `None` if we refuse the pattern.
fn map_of(pattern: &str, user: &str) -> Option<Idents> {
    parse_idents("ident", &mut |_| Ok(format!("m \"/{pattern}\" {user}").into())).ok()
}

#[test]
fn patterns_that_we_accept_match_and_capture_as_in_postgres() {
    let postgres = Postgres::start();
    // The conditions under which PostgreSQL matches names at a login.
    postgres.connect().run("create database bytes encoding 'SQL_ASCII' locale 'C' template template0");
    let (mut server, mut dice) = (Login::new("postgres", "bytes").connect(&postgres.address()), Dice::new());
    let (mut matches, mut captures) = (0, 0);
    for _ in 0..3000 {
        let [before, after] =
            [(); 2].map(|()| if dice.pick(&[true, false]) { dice.pattern(1) } else { "".into() });
        let (start, end) = (dice.pick(&["", "^", "^", "(?i)^"]), dice.pick(&["", "$", "$"]));
        let pattern = format!("{start}{before}({}){after}{end}", dice.pattern(1));
        let Some(matching) = map_of(&pattern, "all") else { continue };
        let capturing = map_of(&pattern, r"<\1>");

        let letters = ["a", "a", "a", "b", "b", "b", "B", ".", "é", "1", "\n", "&", "]"];
        let names = [(); 12].map(|()| dice.join(5, &[""], |dice| dice.pick(&letters).into()));
        let sql = format!(
            "select name ~ '{pattern}', encode(textsend(coalesce((regexp_match(name, '{pattern}'))[1], '')), 'hex') \
             from unnest(array['{}']) name",
            names.join("','")
        );
        for (name, row) in names.iter().zip(server.run(&sql).rows()) {
            let is_match = row[0] == "t";
            assert_eq!(matching.allows("m", name, "anyone"), is_match, "{pattern} on {name:?}");
            matches += usize::from(is_match);
            if let (Some(map), Some(group), true) = (&capturing, from_hex(&row[1]), is_match) {
                assert!(
                    map.allows("m", name, &format!("<{group}>")),
                    "{pattern} on {name:?} gives {group:?}"
                );
                captures += 1;
            }
        }
    }
    assert!(matches > 3000 && captures > 500, "too few cases: {matches} matches, {captures} captures");
}

/// `None` if a character was cut in two.
fn from_hex(digits: &str) -> Option<String> {
    let bytes = (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap());
    String::from_utf8(bytes.collect()).ok()
}
