//! Clients that keep the pool busy with the driver's statement names, and check that it does them no harm.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use pgshoal_tests::request::{bind, execute, parse, sync};
use pgshoal_tests::{Address, Client, Login};

const STATEMENTS: usize = 6;
/// So often, each starts afresh with DEALLOCATE ALL, which empties a server under the driver.
const ROUNDS_BETWEEN_RESETS: usize = 100;
const HOLD_SECONDS: f64 = 0.003;

/// Its clients stop when it is dropped.
pub(crate) struct Churn {
    stop: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

impl Churn {
    pub(crate) fn start(clients: usize, login: &Login, address: &Address, statement_names: &str) -> Self {
        let mut churn = Self { stop: Arc::default(), threads: Vec::new() };
        for number in 0..clients {
            let (name, work_mem) = (format!("churner{number}"), format!("{}MB", 20 + number));
            let login = login.clone().parameter("application_name", &name).parameter("work_mem", &work_mem);
            let churner = Churner {
                client: login.connect(address),
                statement_names: statement_names.to_owned(),
                settings: format!("{name} {work_mem}"),
            };
            let stop = churn.stop.clone();
            churn.threads.push(thread::spawn(move || churner.run(&stop)));
        }
        churn
    }

    pub(crate) fn finish(mut self) {
        assert!(self.stop_all(), "another client got a wrong reply");
    }

    fn stop_all(&mut self) -> bool {
        self.stop.store(true, Ordering::Relaxed);
        self.threads.drain(..).filter_map(|thread| thread.join().err()).count() == 0
    }
}

impl Drop for Churn {
    fn drop(&mut self) {
        self.stop_all();
    }
}

struct Churner {
    client: Client,
    statement_names: String,
    settings: String,
}

impl Churner {
    fn run(mut self, stop: &AtomicBool) {
        loop {
            for round in 0..ROUNDS_BETWEEN_RESETS {
                let is_last = stop.load(Ordering::Relaxed);
                self.execute(round);
                if is_last {
                    return self.client.terminate();
                }
            }
            self.client.run("deallocate all");
        }
    }

    fn execute(&mut self, round: usize) {
        let name = self.statement_names.replace("{}", &(round % STATEMENTS).to_string());
        let mark = format!("{name} of {}", self.settings);
        let sql = format!("select '{mark}', $1::text, settings() from pg_sleep({HOLD_SECONDS})");
        let prepare = if round < STATEMENTS { parse(&name, &sql) } else { Vec::new() };
        let value = round.to_string();
        self.client.send(&[prepare, bind("", &name, &[&value]), execute("", 0), sync()].concat());
        let reply = self.client.read_reply();
        assert_eq!(reply.rows(), [[mark, value, self.settings.clone()]], "{reply:?}");
        assert_eq!((reply.error(), reply.status()), (None, Some('I')), "{reply:?}");
    }
}
