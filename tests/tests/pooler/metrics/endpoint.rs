//! A scraper, with a reader of the text format that shares no code with the writer.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};
use std::net::TcpStream;

use pgshoal_tests::{DEADLINE, PoolerBuilder, Site, wait_for};

use crate::support::Rig;

pub(crate) struct Endpoint(Site);

pub(crate) fn start(configure: impl FnOnce(PoolerBuilder) -> PoolerBuilder) -> (Rig, Endpoint) {
    let endpoint = Endpoint::reserve();
    (Rig::start(|pooler| configure(endpoint.insert(pooler))), endpoint)
}

impl Endpoint {
    pub(crate) fn reserve() -> Self {
        Self(Site::reserve())
    }

    pub(crate) fn insert(&self, pooler: PoolerBuilder) -> PoolerBuilder {
        pooler.set("metrics_addr", format!("127.0.0.1:{}", self.0.port()))
    }

    pub(super) fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(("127.0.0.1", self.0.port())).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        stream
    }

    /// The status and the body.
    pub(super) fn get(&self, path: &str) -> (u16, String) {
        let (mut stream, mut answer) = (self.connect(), String::new());
        write!(stream, "GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
        stream.read_to_string(&mut answer).unwrap();
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        assert!(head.contains(&format!("\r\nContent-Length: {}\r\n", body.len())), "{head}");
        (head[9..12].parse().unwrap(), body.to_owned())
    }

    pub(crate) fn scrape(&self) -> Scrape {
        let (status, page) = self.get("/metrics");
        assert_eq!(status, 200, "{page}");
        let families = page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' '));
        let samples: Vec<_> = page.lines().filter(|line| !line.starts_with('#')).map(Sample::parse).collect();
        let series: BTreeSet<_> = samples.iter().map(|sample| (&sample.name, &sample.labels)).collect();
        assert_eq!(series.len(), samples.len(), "a series is there twice:\n{page}");
        Scrape { families: families.map(|(name, kind)| (name.into(), kind.into())).collect(), samples }
    }

    #[track_caller]
    pub(crate) fn wait_for(&self, name: &str, labels: &str, value: f64) -> Scrape {
        wait_for(&format!("{name} {labels} is {value}"), || {
            Some(self.scrape()).filter(|scrape| scrape.sum(name, labels) == value)
        })
    }
}

pub(crate) struct Scrape {
    /// The type of each.
    pub(super) families: BTreeMap<String, String>,
    pub(super) samples: Vec<Sample>,
}

impl Scrape {
    /// Of the samples that have all of `labels`, written as `a=b,c=d`. There must be one.
    #[track_caller]
    pub(crate) fn sum(&self, name: &str, labels: &str) -> f64 {
        let is_wanted = |sample: &&Sample| {
            let mut labels = labels.split(',').filter_map(|label| label.split_once('='));
            sample.name == name && labels.all(|(label, value)| sample.labels[label] == value)
        };
        let sum = self.samples.iter().filter(is_wanted).map(|sample| sample.value).reduce(|a, b| a + b);
        sum.unwrap_or_else(|| panic!("no sample of {name} with {labels}"))
    }
}

pub(super) struct Sample {
    pub(super) name: String,
    pub(super) labels: BTreeMap<String, String>,
    value: f64,
}

impl Sample {
    fn parse(line: &str) -> Self {
        let (series, value) = line.rsplit_once(' ').unwrap();
        let (name, mut rest) = series.split_once('{').unwrap_or((series, ""));
        let mut labels = BTreeMap::new();
        while let Some((label, quoted)) = rest.split_once("=\"") {
            let (mut characters, mut text) = (quoted.chars(), String::new());
            loop {
                match characters.next().unwrap() {
                    '"' => break,
                    '\\' => text
                        .push(characters.next().map(|next| if next == 'n' { '\n' } else { next }).unwrap()),
                    character => text.push(character),
                }
            }
            assert!(matches!(characters.next(), Some(',' | '}')), "{line}");
            labels.insert(label.to_owned(), text);
            rest = characters.as_str();
        }
        assert_eq!(rest, "", "{line}");
        Self { name: name.to_owned(), labels, value: value.parse().unwrap() }
    }
}
