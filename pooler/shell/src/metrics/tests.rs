//! On tokio's paused clock, with a stand-in for the node.

use std::cell::Cell;

use tokio::io::{DuplexStream, duplex};
use tokio::time::{Instant, sleep};

use super::survey::PAUSE;
use super::*;

const CENSUS_TIME: Duration = Duration::from_millis(10);
const SCRAPE: &str = "GET /metrics HTTP/1.1\r\n\r\n";

#[derive(Default)]
struct StandIn {
    censuses: Cell<u32>,
    is_stuck: Cell<bool>,
    is_shutting_down: Cell<bool>,
}

impl Source for StandIn {
    type Census = u32;

    fn is_shutting_down(&self) -> bool {
        self.is_shutting_down.get()
    }

    async fn census(&self) -> Option<u32> {
        self.censuses.set(self.censuses.get() + 1);
        sleep(CENSUS_TIME).await;
        (!self.is_stuck.get()).then(|| self.censuses.get())
    }

    fn render(&self, census: &u32) -> String {
        format!("census {census}")
    }
}

/// It takes 16 bytes at a time, in each direction.
fn connection() -> (DuplexStream, DuplexStream) {
    duplex(16)
}

async fn ask(survey: &Survey<StandIn>, request: &str) -> String {
    let (client, server) = connection();
    let (mut reader, mut writer) = tokio::io::split(client);
    let send = async {
        writer.write_all(request.as_bytes()).await.unwrap();
        writer.shutdown().await.unwrap();
    };
    let mut answer = String::new();
    tokio::join!(attend(server, survey), send, reader.read_to_string(&mut answer)).2.unwrap();
    answer
}

async fn status(survey: &Survey<StandIn>, request: &str) -> u16 {
    ask(survey, request).await[9..12].parse().unwrap()
}

async fn statuses(survey: &Survey<StandIn>) -> [u16; 3] {
    let of = async |path| status(survey, &format!("GET {path} HTTP/1.0\r\n\r\n")).await;
    [of("/metrics?a=b").await, of("/healthz").await, of("/readyz").await]
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_fails_readiness_and_a_stuck_worker_fails_everything() {
    let survey = Survey::new(StandIn::default());
    assert_eq!(statuses(&survey).await, [200, 200, 200]);
    survey.source.is_stuck.set(true);
    assert_eq!(statuses(&survey).await, [503, 503, 503]);
    survey.source.is_stuck.set(false);
    survey.source.is_shutting_down.set(true);
    assert_eq!(statuses(&survey).await, [200, 200, 503]);
}

#[tokio::test(start_paused = true)]
async fn what_is_no_scrape_or_probe_is_refused_without_a_census() {
    let survey = Survey::new(StandIn::default());
    let with_headers = |headers: String| format!("GET /metrics HTTP/1.1\r\n{headers}\r\n");
    for (request, expected) in [
        ("GET / HTTP/1.1\r\n\r\n".into(), 404),
        ("POST /metrics HTTP/1.1\r\nContent-Length: 20\r\n\r\n01234567890123456789".into(), 405),
        ("\x16\x03\x01".into(), 400),
        ("PRI * HTTP/2.0\r\n\r\n".into(), 400),
        (with_headers(format!("A: {}\r\n", "b".repeat(REQUEST_BYTES_MAX))), 431),
        (with_headers("A: b\r\n".repeat(65)), 431),
    ] {
        assert_eq!(status(&survey, &request).await, expected, "{request:.40}");
    }
    assert_eq!(ask(&survey, "GET /metr").await, "");
    assert_eq!(survey.source.censuses.get(), 0);
}

#[tokio::test(start_paused = true)]
async fn head_gets_the_length_and_no_body() {
    let survey = Survey::new(StandIn::default());
    let head = ask(&survey, "HEAD /metrics HTTP/1.1\r\n\r\n").await;
    assert!(head.contains("\r\nContent-Length: 8\r\n") && head.contains("version=0.0.4"), "{head}");
    assert_eq!(ask(&survey, SCRAPE).await, head + "census 2");
}

#[tokio::test(start_paused = true)]
async fn those_who_come_during_a_census_share_the_next_after_a_pause() {
    let (survey, start) = (Survey::new(StandIn::default()), Instant::now());
    let page_after = async |delay| {
        sleep(delay).await;
        survey.page().await.unwrap()
    };
    let pages = tokio::join!(page_after(Duration::ZERO), page_after(CENSUS_TIME / 2), page_after(PAUSE / 2));
    assert_eq!(pages, ("census 1".into(), "census 2".into(), "census 2".into()));
    assert_eq!(start.elapsed(), CENSUS_TIME + PAUSE + CENSUS_TIME);
}

#[tokio::test(start_paused = true)]
async fn a_peer_that_stalls_holds_nobody_up_and_is_dropped() {
    for request in ["GET /met", SCRAPE] {
        let (survey, start) = (Survey::new(StandIn::default()), Instant::now());
        let (mut stalled, server) = connection();
        let other = async {
            stalled.write_all(request.as_bytes()).await.unwrap();
            sleep(PAUSE).await;
            assert_eq!(status(&survey, SCRAPE).await, 200);
            assert!(start.elapsed() < 2 * PAUSE);
        };
        tokio::join!(attend(server, &survey), other);
        assert_eq!(start.elapsed(), CONNECTION_TIMEOUT);
    }
}
