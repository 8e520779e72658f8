//! Anything happens to a node of up to three workers, in any order.

use crate::rig::{Rig, Setup, identity, request};
use crate::script::Act::{
    Answer, Eof, Flood, Garble, Message, Raw, ReadAgain, Reset, Stock, StopReading, Throttle,
};
use crate::script::Op::{
    Accept, Cancel, Client, Command, ConnectFailed, Connected, Console, HoldMail, Join, JoinConsole, LogIn,
    PassLetter, Reload, Serve, Server, ShutDown, Wait,
};
use crate::script::{Language, Step};

#[rustfmt::skip]
const LANGUAGE: Language = Language(&[
    Accept, Join, Cancel, Connected, ConnectFailed, LogIn, Serve, HoldMail, PassLetter, Wait, ShutDown,
    Client(Answer), Client(Garble), Client(Stock), Client(Flood), Client(Message), Client(Raw),
    Client(Throttle), Client(StopReading), Client(ReadAgain), Client(Eof), Client(Reset),
    Server(Answer), Server(Garble), Server(Stock), Server(Flood), Server(Message), Server(Raw),
    Server(Throttle), Server(StopReading), Server(ReadAgain), Server(Eof), Server(Reset),
    Command, Reload, JoinConsole, Console,
]);

pub fn run(input: &[u8]) {
    let Some((setup, steps)) = LANGUAGE.decode(input) else { return };
    let mut rig = Rig::new(setup, None);
    steps.into_iter().for_each(|step| rig.play(step));
    rig.wind_down();
}

pub fn seeds() -> Vec<Vec<u8>> {
    let step = Step::new;
    let ask = |who, batch, sql| step(Client(Stock), who, request(batch, sql));
    let (serve, log_in, answer) = (Step::of(Serve), Step::of(LogIn), Step::of(Server(Answer)));
    let (select, flood) = (ask(0, "Q", "SELECT"), step(Client(Flood), 0, 4));
    let hold_orders = step(HoldMail, 3, 0);
    let (console, say) = (Step::of(JoinConsole), |command| step(Console, 0, command));
    let (begin, commit) = (ask(1, "Q", "BEGIN"), ask(1, "Q", "COMMIT"));
    let (lock, listen) = (ask(0, "s", "SELECT pg_advisory_lock(1)"), ask(0, "s", "LISTEN channel"));
    let (set, notification) = (ask(0, "s", "SET a.b = 1"), step(Server(Stock), 0, 6));
    let scripts = [
        vec![set, serve, ask(1, "Q", "SELECT"), serve, ask(0, "r", "SELECT"), serve, set, log_in, answer],
        vec![
            set,
            log_in,
            answer,
            step(Cancel, 0, 0),
            step(Server(Stock), 0, 3),
            Step::of(Client(Eof)),
            serve,
        ],
        vec![lock, serve, begin, step(Command, 4, 0), ask(0, "s", "SELECT pg_advisory_unlock(1)"), serve],
        vec![lock, serve, ask(1, "s", "LOAD 'library'"), serve, Step::of(Client(Reset)), serve],
        vec![listen, serve, notification, ask(0, "s", "UNLISTEN *"), serve, step(Wait, 0, 6)],
        vec![listen, serve, ask(0, "Q", "BEGIN"), serve, notification, Step::of(Server(Eof)), serve],
        vec![listen, ask(1, "s", "LISTEN channel"), log_in, step(Command, 4, 0), step(ShutDown, 0, 1), serve],
        vec![begin, serve, step(Command, 4, 0), select, commit, serve, step(Command, 4, 1), serve],
        vec![begin, serve, select, step(Command, 0, 2), step(Command, 0, 5), step(Join, 0, 0), serve],
        vec![
            select,
            log_in,
            hold_orders,
            step(Command, 0, 3),
            step(Command, 3, 8),
            step(Command, 4, 7),
            serve,
        ],
        vec![begin, serve, select, step(Reload, 5, 0b1_1000), step(Reload, 6, 4), commit, serve, select],
        vec![
            begin,
            serve,
            select,
            step(Reload, 7, 0),
            step(Reload, 0, 2),
            step(Reload, 255, 0),
            commit,
            serve,
        ],
        vec![step(Reload, 3, 0b1110_0110), begin, select, serve, step(Wait, 0, 6), step(Reload, 2, 1), serve],
        vec![
            step(Reload, 4, 0b1110_0111),
            begin,
            serve,
            select,
            step(Wait, 0, 4),
            step(Reload, 1, 32),
            serve,
        ],
        vec![begin, serve, console, say(0), step(Cancel, 0, 1), say(12), say(10), say(5), say(6), serve],
        vec![select, log_in, console, say(13), say(9), say(4), say(7), say(11), step(ShutDown, 0, 1), serve],
        vec![select, serve, ask(1, "PBES", "SET"), serve, ask(2, "Q", "BEGIN"), serve, step(Wait, 0, 7)],
        vec![select, log_in, step(Cancel, 0, 1), Step::of(Connected), step(Cancel, 0, 0), answer, serve],
        vec![ask(1, "Q", "BEGIN"), serve, ask(0, "QQ", "BEGIN"), step(Cancel, 0, 0), step(Client(Eof), 1, 0)],
        vec![ask(2, "QQ", "SELECT"), log_in, step(Client(Reset), 2, 0), step(Wait, 0, 5), serve, select],
        vec![ask(1, "Q", "BEGIN"), serve, flood, flood, flood, Step::of(Client(Eof)), step(Wait, 0, 6)],
        vec![select, log_in, Step::of(Client(StopReading)), step(Server(Flood), 0, 4), answer, serve],
        vec![select, log_in, Step::of(Server(StopReading)), flood, flood, Step::of(Server(ReadAgain))],
        vec![hold_orders, ask(1, "Q", "SELECT"), step(PassLetter, 3, 0), Step::of(Server(Eof)), hold_orders],
        vec![Step::of(Server(Reset)), select, Step::of(ConnectFailed), step(Wait, 0, 3), serve],
        vec![ask(0, "PBES", "COPY"), serve, step(Server(Stock), 0, 2), ask(0, "dcS", "COPY"), serve],
        vec![step(Client(Throttle), 0, 7), select, log_in, step(Client(Throttle), 0, 0), ask(0, "QX", "SET")],
        vec![select, log_in, Step::of(Accept), step(ShutDown, 0, 1), serve],
        vec![step(Join, 0, identity(2, 1, 3)), step(Join, 1, identity(1, 2, 0)), log_in, Step::of(ShutDown)],
        vec![Step::of(Client(StopReading)), select, serve, ask(0, "QX", "SELECT"), step(Client(Reset), 0, 1)],
        vec![ask(0, "pbES", "SELECT"), serve, ask(1, "pS", "BEGIN"), serve, ask(0, "bES", "SELECT"), serve],
        vec![
            ask(0, "lS", "SELECT"),
            serve,
            ask(0, "Q", "SET"),
            serve,
            ask(1, "pS", "SELECT"),
            serve,
            ask(0, "tS", "SELECT"),
            serve,
        ],
        vec![
            ask(1, "Q", "BEGIN"),
            serve,
            ask(0, "pS", "SELECT"),
            step(Wait, 0, 3),
            ask(1, "Q", "COMMIT"),
            serve,
            ask(0, "bES", "SELECT"),
            step(Cancel, 0, 0),
            serve,
        ],
        vec![ask(0, "PuS", "SELECT"), serve, ask(1, "PBES", "SET"), serve, ask(0, "BES", "SELECT"), serve],
        vec![
            ask(1, "pS", "SELECT"),
            serve,
            ask(1, "a", "SELECT"),
            ask(1, "rQ", "SELECT"),
            serve,
            ask(1, "pbES", "DISCARD ALL"),
            serve,
        ],
    ];
    let opening =
        [step(Join, 0, 0), step(Join, 1, identity(0, 0, 2)), step(Join, 2, identity(0, 0, 1)), serve];
    let setups = [
        Setup::default(),
        Setup { workers: 1, limits: 0b01_0100, ..Setup::default() },
        Setup { workers: 2, client_auth: 3, server_auth: 3, limits: 1, switches: 3, ..Setup::default() },
        Setup { workers: 1, pool_mode: 0b1001_0000, limits: 1, ..Setup::default() },
        Setup { switches: 0b0101_0000, ..Setup::default() },
        Setup { workers: 1, pool_mode: 1, timeouts: 0b11_1111, ..Setup::default() },
    ];
    let encode = |setup, script: &[_]| LANGUAGE.encode(setup, &[&opening, script].concat());
    setups.into_iter().flat_map(|setup| scripts.iter().map(move |script| encode(setup, script))).collect()
}
