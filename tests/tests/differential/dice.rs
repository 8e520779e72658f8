//! Seeded choices.

use std::ops::RangeInclusive;

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};

pub(crate) struct Dice(ChaCha8Rng);

impl Dice {
    pub(crate) fn new(seed: u64) -> Self {
        Self(ChaCha8Rng::seed_from_u64(seed))
    }

    pub(crate) fn between(&mut self, range: RangeInclusive<usize>) -> usize {
        range.start() + self.0.next_u32() as usize % (range.end() - range.start() + 1)
    }

    pub(crate) fn one_in(&mut self, chances: usize) -> bool {
        self.between(1..=chances) == 1
    }

    pub(crate) fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.between(0..=items.len() - 1)].clone()
    }

    pub(crate) fn weighted<T: Copy>(&mut self, choices: &[(usize, T)]) -> T {
        let mut ticket = self.between(1..=choices.iter().map(|choice| choice.0).sum());
        for &(weight, choice) in choices {
            if ticket <= weight {
                return choice;
            }
            ticket -= weight;
        }
        unreachable!("the ticket is within the sum")
    }

    /// Leaves some choices out and makes others common, so that no two seeds have the same mix. The first stays.
    pub(crate) fn skew<T: Copy>(&mut self, choices: &[(usize, T)]) -> Vec<(usize, T)> {
        let others = choices[1..].iter().map(|&(weight, choice)| (weight * self.pick(&[0, 1, 1, 3]), choice));
        choices[..1].iter().copied().chain(others).collect()
    }
}
