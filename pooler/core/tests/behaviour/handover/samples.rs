//! What each released version of the format says is understood for good.
//!
//! A new version gets a new file, from `SAMPLE=path cargo test samples`. No file is ever written again.

use std::collections::BTreeMap;
use std::fmt::Write;

use pgshoal_core::{Claim, ClaimStep, Command, Frame, Handover, NodeRequest, SocketName};

use super::connections::{execute, prepare};
use super::line::{LISTENER, Line, OWNER, config};
use crate::cluster::{B, C};
use crate::rig::cluster::Member;
use crate::rig::network::Fault;
use crate::rig::wire::{Backend, cancel, message, query};
use crate::rig::{Rig, Server, Socket, SocketId};
use crate::stage::{ROW, TICK, in_words, seconds};

const SAMPLES: [&str; 1] = [include_str!("version-1.txt")];

/// A node of a fleet whose other node is silent.
const LINES: &str = "admin_users = u0\nlimit_scope = fleet\npeer_id = 1\npeer_secret = the secret of this fleet\n\
                     default_pool_size = 40\n[peers]\n1 = host=192.0.2.8\n2 = host=192.0.2.9\n\
                     [databases]\n* = host=192.0.2.1\ns = host=192.0.2.1 pool_mode=session\n\
                     w = host=192.0.2.2,192.0.2.3 target_session_attrs=primary\n";
const PEER: &str = "192.0.2.9";
const LINK: SocketName = SocketName(u64::MAX - 1);

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn unhex(text: &str) -> Vec<u8> {
    (0..text.len()).step_by(2).map(|at| u8::from_str_radix(&text[at..at + 2], 16).unwrap()).collect()
}

/// A line is `old` or `new` for the sender, a frame, and a name for each of its sockets.
fn record() -> String {
    let mut line = Line::start(LINES);
    line.network.faults.insert(PEER, Fault::Silent);
    let [prepared, tenant, pinned, leaver] = [(); 4].map(|()| line.client());
    let (session, console, paused) = (line.client_of("s"), line.client_of("pgbouncer"), line.client_of("p"));
    let primary = |timeline| Member { timeline, position: 10, ..Member::default() };
    line.network.members.extend([(B, primary(1)), (C, primary(2))]);
    let (listener, writer) = (line.listener("c"), line.client_of("w"));
    line.say(prepared, &[prepare("s", "SELECT 1"), prepare("", "SELECT 2")].concat());
    line.ask(tenant, "SET app.tenant = 1");
    line.ask(pinned, "CREATE TEMP TABLE t ()");
    line.ask(session, "SELECT");
    line.say(console, &prepare("s", "RESUME p"));
    assert_eq!([line.ask(console, "PAUSE p"), line.ask(console, "DISABLE x")], ["CZ", "CZ"]);
    line.ask(paused, "SELECT");
    assert_eq!([leaver, listener].map(|client| line.ask(client, "BEGIN")), ["CZ", "CZ"]);
    line.notify("c", "early");
    line.sockets[tenant].has_tls = true;

    line.replace(LINES);
    line.cancel_at(1, leaver);
    line.ask(console, "ENABLE y");
    line.ask(leaver, "CREATE TEMP TABLE t ()");
    line.run_for(TICK);
    line.with(0, |rig| rig.hang_up(leaver));
    line.ask(listener, "COMMIT");
    // Its dial to the peer has to time out.
    line.run_for(seconds(20));
    assert!(line.has_finished(0));

    let clients = [prepared, tenant, pinned, session, console, paused, listener, writer];
    let names = ["prepared", "tenant", "pinned", "session", "console", "paused", "listener", "writer"];
    let name = |socket: &SocketName| match socket.0 as SocketId {
        _ if *socket == LISTENER => "port",
        id if line.hubs().contains(&id) => "hub",
        id if line.sockets[id].server.as_ref().is_some_and(|server| server.host == C) => "deposer",
        id => clients.iter().position(|&client| client == id).map_or("server", |place| names[place]),
    };
    let mut text = format!("request {}\n", hex(&Claim::new(&config(LINES), 101).request()));
    for (is_for_newer, frame) in &line.tape {
        let words = [if *is_for_newer { "old" } else { "new" }.into(), hex(&frame.bytes)];
        let words: Vec<String> =
            words.into_iter().chain(frame.sockets.iter().map(|id| name(id).into())).collect();
        writeln!(text, "{}", words.join(" ")).unwrap();
    }
    writeln!(text, "key {}", hex(&line.keys[&paused])).unwrap();
    text
}

/// Today's process, after it has taken over from the one that wrote a sample.
struct Heir<'a> {
    rig: Rig,
    sockets: BTreeMap<&'a str, SocketId>,
    key: Vec<u8>,
}

impl<'a> Heir<'a> {
    fn of(sample: &'a str) -> Self {
        let mut heir = Self { rig: Rig::new(config(LINES), 2), sockets: BTreeMap::new(), key: Vec::new() };
        heir.rig.network.faults.insert(PEER, Fault::Silent);
        heir.rig.network.members.insert(B, Member { timeline: 1, position: 10, ..Member::default() });
        heir.rig.network.faults.insert(C, Fault::Refusing);
        heir.rig.now = heir.rig.now + seconds(21);
        let mut claim = Some(Claim::new(&config(LINES), 101));
        for line in sample.lines() {
            match line.split(' ').collect::<Vec<_>>()[..] {
                ["old", bytes, ref names @ ..] => {
                    let sockets = names.iter().map(|name| heir.park(name)).collect();
                    heir.hear(&mut claim, Frame { bytes: unhex(bytes), sockets });
                }
                ["key", key] => heir.key = unhex(key),
                _ => {}
            }
        }
        heir.rig.drive_node(|node, now| node.handle_link_closed(now, LINK, Vec::new()));
        heir.rig.run_for(TICK);
        heir
    }

    fn park(&mut self, name: &'a str) -> SocketName {
        let server = matches!(name, "server" | "hub" | "deposer").then(|| Server {
            database: "d".into(),
            user: "u0".into(),
            host: "192.0.2.1".into(),
            is_stuck: false,
            backend: Backend::logged_in(),
        });
        self.sockets.insert(name, self.rig.sockets.len());
        self.rig.sockets.push(Socket::parked(server));
        SocketName(self.sockets[name] as u64)
    }

    fn hear(&mut self, claim: &mut Option<Claim>, frame: Frame) {
        let Some(asking) = claim else {
            self.rig.drive_node(|node, now| node.handle_frame(now, LINK, frame));
            return self.rig.settle();
        };
        if let ClaimStep::Granted(estate) = asking.hear(frame).unwrap() {
            *claim = None;
            self.rig.drive_node(|node, now| node.take_over(now, LINK, estate));
        }
    }

    fn say(&mut self, name: &str, bytes: &[u8]) -> String {
        self.rig.write(self.sockets[name], bytes);
        self.rig.run_for(TICK * 10);
        in_words(&self.rig.take(self.sockets[name]))
    }

    fn sent_to_servers(&self) -> Vec<String> {
        let backends =
            self.rig.sockets.iter().flat_map(|socket| &socket.server).map(|server| &server.backend);
        backends.flat_map(|backend| backend.parsed.iter().chain(&backend.queries)).cloned().collect()
    }
}

fn assert_understood(sample: &str) {
    let mut heir = Heir::of(sample);
    while let Some(request) = heir.rig.node.poll_request() {
        assert!(!matches!(request, NodeRequest::Handover(Handover::Close(_))), "a connection was dropped");
    }
    assert_eq!(heir.rig.node.clients(), 7);
    for name in ["pinned", "session"] {
        assert_eq!(heir.say(name, &query(name)), ROW);
        let own = &heir.rig.sockets[heir.sockets[name] + 1].server;
        assert_eq!(own.as_ref().unwrap().backend.queries, [name], "it has kept its server");
    }

    heir.rig.write(heir.sockets["hub"], &message(b'A', b"\0\0\0\0c\0late\0"));
    assert!(heir.say("listener", b"").ends_with('A'));

    assert_eq!(heir.say("paused", b""), "");
    let packet = cancel(&heir.key);
    heir.rig.accept(0, OWNER, &packet);
    assert_eq!(heir.say("paused", b""), "57014: canceling statement due to user requestZ");
    assert_eq!(heir.say("paused", &query("SELECT")), "");
    assert_eq!([heir.say("console", &execute("s")), heir.say("paused", b"")], ["2CZ", ROW]);
    let refused = heir.rig.knock("x", "u0");
    heir.rig.settle();
    assert_eq!(in_words(&heir.rig.take(refused)), "57P03: database \"x\" is disabled");

    heir.rig.hang_up(heir.sockets["deposer"]);
    heir.rig.run_for(seconds(2));
    assert_eq!(heir.say("writer", &query("INSERT")), "", "the primary that is left has been deposed");

    heir.rig.drive_node(|node, now| node.command(now, Command::Reconnect(Some("d".into()))));
    assert_eq!(heir.say("prepared", &[execute("s"), execute("")].concat()), "2DCZ2DCZ");
    assert!(["SELECT 1", "SELECT 2"].iter().all(|&sql| heir.sent_to_servers().contains(&sql.into())));
    let replays = heir.rig.marks().count(pgshoal_core::Mark::SettingsReplayed);
    assert_eq!(heir.say("tenant", &query("SELECT")), ROW);
    assert_eq!(heir.rig.marks().count(pgshoal_core::Mark::SettingsReplayed), replays + 1);
}

#[test]
fn the_sample_of_each_version_is_understood() {
    SAMPLES.into_iter().for_each(assert_understood);
}

#[test]
fn a_new_sample_would_be_understood_too() {
    let sample = record();
    std::env::var_os("SAMPLE").into_iter().for_each(|path| std::fs::write(path, &sample).unwrap());
    assert_understood(&sample);
}

/// Of the new process's frames, these are the ones without which no hand-over begins.
#[test]
fn the_request_and_the_readiness_of_each_version_are_understood() {
    for sample in SAMPLES {
        let first = |word| unhex(sample.lines().find_map(|line| line.strip_prefix(word)).unwrap());
        let mut rig = Rig::new(config(LINES), 1);
        rig.network.faults.insert(PEER, Fault::Silent);
        let link = SocketName(rig.accept(0, OWNER, &first("request ")) as u64);
        rig.settle();
        let offer = pgshoal_core::Offer { pid: 100, clock_origin: TICK, listeners: Vec::new() };
        rig.drive_node(|node, now| node.offer(now, link, offer));
        rig.drive_node(|node, now| {
            node.handle_frame(now, link, Frame { bytes: first("new "), sockets: Vec::new() })
        });
        let mut requests = std::iter::from_fn(|| rig.node.poll_request());
        assert!(
            requests.any(|request| matches!(
                request,
                NodeRequest::Handover(Handover::StopAccepting { pid: 101 })
            ))
        );
    }
}
