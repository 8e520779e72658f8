//! Acting on what the monitors have found.

use super::Node;
use crate::marks::Mark;
use crate::time::Instant;

impl Node {
    pub(super) fn mind_hosts(&mut self, now: Instant) {
        while self.broker.needs_minding() {
            if self.broker.review_watches(now) {
                self.enforce(now);
            } else if self.broker.has_revised() {
                self.tend_fleet(now);
                self.broker.review_revised(now);
            }
            for name in self.broker.take_doubted_names() {
                self.marks.hit(Mark::NameDoubted);
                self.look_up_again(name);
            }
        }
    }
}
