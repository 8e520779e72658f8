//! The Unix sockets between processes. They keep their order, and end only with one of their processes.

use std::collections::VecDeque;
use std::time::Duration;

use pgshoal_core::{Frame, SocketName};

use crate::rng::Rng;

/// One direction of a link.
struct Lane {
    link: SocketName,
    from: usize,
    to: usize,
    /// `None` is the end.
    frames: VecDeque<(Duration, Option<Frame>)>,
}

#[derive(Default)]
pub(super) struct Links(Vec<Lane>);

/// What is left of a link for the process that outlives it.
pub(super) struct Remains {
    pub(super) link: SocketName,
    pub(super) survivor: usize,
    /// What the other had written.
    pub(super) unread: Vec<Frame>,
    /// Its own, of which it had written nothing.
    pub(super) unsent: Vec<Frame>,
    pub(super) lost: Vec<Frame>,
}

impl Links {
    pub(super) fn open(&mut self, link: SocketName, older: usize, newer: usize) {
        let lane = |(from, to)| Lane { link, from, to, frames: VecDeque::new() };
        self.0.extend([(older, newer), (newer, older)].map(lane));
    }

    /// Gives the frame back if there is no such link.
    pub(super) fn send(
        &mut self,
        link: SocketName,
        from: usize,
        time: Duration,
        frame: Frame,
    ) -> Option<Frame> {
        let Some(lane) = self.lane(link, from) else { return Some(frame) };
        lane.push(time, Some(frame));
        None
    }

    /// The process hears nothing more of it. Returns whether it is a link.
    pub(super) fn close(&mut self, link: SocketName, by: usize, time: Duration) -> bool {
        self.0
            .iter_mut()
            .filter(|lane| (lane.link, lane.to) == (link, by))
            .for_each(|lane| lane.to = usize::MAX);
        self.lane(link, by).map(|lane| lane.push(time, None)).is_some()
    }

    fn lane(&mut self, link: SocketName, from: usize) -> Option<&mut Lane> {
        self.0.iter_mut().find(|lane| (lane.link, lane.from) == (link, from))
    }

    pub(super) fn next_deadline(&self) -> Option<Duration> {
        self.0.iter().filter_map(|lane| Some(lane.frames.front()?.0)).min()
    }

    /// The next frame whose time has come, with its recipient. `None` in its place is the end of the link.
    pub(super) fn poll(&mut self, now: Duration) -> Option<(SocketName, usize, Option<Frame>)> {
        let lane =
            self.0.iter_mut().find(|lane| lane.frames.front().is_some_and(|(time, _)| *time <= now))?;
        let (link, to, (_, frame)) = (lane.link, lane.to, lane.frames.pop_front()?);
        if frame.is_none() {
            self.0.retain(|lane| lane.link != link);
        }
        Some((link, to, frame))
    }

    /// Ends one link of a process that is gone. One that was killed may not have written all that it had sent.
    pub(super) fn sever(&mut self, gone: usize, was_killed: bool, rng: &mut Rng) -> Option<Remains> {
        let outward = self.0.remove(self.0.iter().position(|lane| lane.from == gone)?);
        let inward = self.0.remove(self.0.iter().position(|lane| lane.link == outward.link)?);
        let (link, survivor) = (outward.link, outward.to);
        let [mut unread, mut lost] = [outward, inward]
            .map(|lane| lane.frames.into_iter().filter_map(|(_, frame)| frame).collect::<Vec<_>>());
        let unsent = lost.split_off(rng.below(lost.len() as u64 + 1) as usize);
        if was_killed {
            lost.extend(unread.split_off(rng.below(unread.len() as u64 + 1) as usize));
        }
        Some(Remains { link, survivor, unread, unsent, lost })
    }
}

impl Lane {
    fn push(&mut self, time: Duration, frame: Option<Frame>) {
        self.frames.push_back((self.frames.back().map_or(time, |(last, _)| time.max(*last)), frame));
    }
}
