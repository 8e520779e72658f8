//! Work, notifications and two hand-overs, with every letter, frame and reply delayed at random.

use proptest::collection::vec;
use proptest::prelude::any;

use super::line::Line;
use crate::rig::runner;
use crate::rig::wire::{messages, query};
use crate::stage::{TICK, seconds};

const LINES: &str = "default_pool_size = 2\nmax_db_connections = 3\n";
const SCRIPT: [&str; 4] = ["SELECT", "BEGIN", "SELECT", "COMMIT"];

#[derive(Default)]
struct Client {
    asked: usize,
    heard: Vec<u8>,
}

impl Client {
    fn count(&self, tag: u8) -> usize {
        messages(&self.heard).filter(|&(heard, _)| heard == tag).count()
    }
}

#[test]
fn nothing_is_lost_repeated_or_above_a_limit() {
    let outcome = runner(150).run(&vec(any::<[u8; 2]>(), 400), |steps| {
        play(&steps);
        Ok(())
    });
    outcome.unwrap();
}

fn play(steps: &[[u8; 2]]) {
    let mut line = Line::start(LINES);
    let sockets = [line.listener("c"), line.listener("c"), line.client(), line.client(), line.client()];
    let (mut clients, mut sent) = (sockets.map(|_| Client::default()), Vec::new());
    for (number, &[kind, pick]) in steps.iter().enumerate() {
        let pick = usize::from(pick);
        if [100, 200].contains(&number) {
            line.begin_replacing(LINES, pick as u16 % 3 + 1);
        }
        let process = pick % line.processes.len();
        match kind % 16 {
            0..=2 => {
                let (socket, client) = (sockets[pick % 5], &mut clients[pick % 5]);
                client.heard.extend(line.take(socket));
                if client.asked < client.count(b'Z') + 2 {
                    line.write(socket, &query(SCRIPT[client.asked % 4]));
                    client.asked += 1;
                }
            }
            3 => {
                sent.push(number.to_string());
                line.notify("c", &number.to_string());
            }
            4 => line.advance(TICK),
            5..=6 => line.with(process, |rig| {
                let busy = rig.busy_servers();
                busy.get(pick / 3 % busy.len().max(1)).inspect(|&&server| rig.run_server(server));
            }),
            7..=9 => {
                let busy = line.busy_links();
                busy.get(pick % busy.len().max(1)).inspect(|&&(link, end)| line.pass_frame(link, end));
            }
            _ => line.with(process, |rig| {
                (pick / 3).checked_rem(rig.busy_lanes()).into_iter().for_each(|lane| rig.deliver(lane))
            }),
        }
    }
    for (&socket, client) in sockets.iter().zip(&mut clients) {
        (client.asked..client.asked.next_multiple_of(4))
            .for_each(|turn| line.write(socket, &query(SCRIPT[turn % 4])));
    }
    line.run_for(seconds(1));
    for (number, (&socket, client)) in sockets.iter().zip(&mut clients).enumerate() {
        client.heard.extend(line.take(socket));
        assert_eq!((client.count(b'Z'), client.count(b'E')), (client.asked.next_multiple_of(4), 0));
        let notifications = messages(&client.heard).filter(|&(tag, _)| tag == b'A');
        let payloads: Vec<_> =
            notifications.map(|(_, body)| String::from_utf8_lossy(&body[6..body.len() - 1])).collect();
        assert_eq!(payloads, if number < 2 { &sent[..] } else { &[] });
        assert_eq!(line.holder_of(socket), Some(2));
    }
    assert!(line.has_finished(0) && line.has_finished(1) && line.most_servers <= 3);
    let node = &line.processes[2].rig.node;
    assert_eq!((node.clients(), node.permits()), (5, line.servers().len()));
}
