//! What sets one application apart from another.

use crate::rng::Rng;
use crate::scenario::Themes;

/// Which kinds of work an application does. Most are off in any one run, which makes the rest dense.
#[derive(Clone, Debug)]
pub(in crate::world) struct Habits {
    pub(in crate::world) extended: f64,
    pub(in crate::world) prepares: f64,
    pub(in crate::world) blocks: f64,
    pub(in crate::world) errors: f64,
    pub(in crate::world) settings: f64,
    pub(in crate::world) sleeps: f64,
    pub(in crate::world) cancels: f64,
    pub(in crate::world) copies: f64,
    pub(in crate::world) pipelines: f64,
    pub(in crate::world) stalls: f64,
    pub(in crate::world) floods: f64,
    pub(in crate::world) vanishes: f64,
    pub(in crate::world) babbles: f64,
    pub(in crate::world) leaves: f64,
    /// Something is wrong with its login.
    pub(in crate::world) intrudes: f64,
    pub(in crate::world) state: Leanings,
}

/// How much of its work has to do with the state of its session.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::world) struct Leanings {
    pub(in crate::world) sets: f64,
    pub(in crate::world) holds: f64,
    pub(in crate::world) listens: f64,
    pub(in crate::world) notifies: f64,
    pub(in crate::world) nests: f64,
}

impl Leanings {
    fn generate(rng: &mut Rng, themes: Themes) -> Self {
        let mut leaning = |is_on: bool, share: f64, most: f64| {
            if is_on && rng.chance(share) { most * rng.range(2..11) as f64 / 10.0 } else { 0.0 }
        };
        Self {
            sets: leaning(themes.settings, 0.5, 0.3),
            holds: leaning(themes.pins, 0.5, 0.15),
            listens: leaning(themes.channels, 0.5, 0.3),
            notifies: leaning(themes.channels, 0.6, 0.5),
            nests: leaning(themes.settings || themes.pins || themes.channels, 0.5, 0.6),
        }
    }
}

impl Habits {
    pub(in crate::world) fn generate(rng: &mut Rng, is_orderly: bool, themes: Themes) -> Self {
        let state = Leanings::generate(rng, themes);
        // Applications that only ask and wait are the bystanders whom the others must not harm.
        let boldness = if rng.chance(0.35) { 0.0 } else { 1.0 };
        let mut habit = |share: f64, most: f64| {
            if rng.chance(share * boldness) { most * rng.range(2..11) as f64 / 10.0 } else { 0.0 }
        };
        let mut habits = Self {
            extended: habit(0.6, 1.0),
            prepares: habit(0.4, 1.0),
            blocks: habit(0.6, 0.3),
            errors: habit(0.4, 0.2),
            settings: habit(0.2, 0.12),
            sleeps: habit(0.5, if is_orderly { 0.6 } else { 0.15 }),
            cancels: habit(0.65, 0.2),
            leaves: habit(0.7, 0.05),
            state,
            ..Self::tame()
        };
        if themes.rivalry {
            (habits.state.holds, habits.blocks) = (0.25, 0.5);
        }
        if !is_orderly {
            (habits.copies, habits.pipelines, habits.stalls) =
                (habit(0.25, 0.2), habit(0.4, 0.9), habit(0.25, 0.1));
            (habits.floods, habits.vanishes, habits.babbles) =
                (habit(0.04, 0.03), habit(0.5, 0.12), habit(0.15, 0.05));
            (habits.intrudes, habits.leaves) =
                if rng.chance(0.05) { (0.9, 0.5) } else { (0.06, habits.leaves) };
        }
        habits
    }

    pub(in crate::world) fn tame() -> Self {
        let [extended, prepares, blocks, errors, settings, sleeps, cancels, copies] = [0.0; 8];
        let [pipelines, stalls, floods, vanishes, babbles, leaves, intrudes] = [0.0; 7];
        Self {
            extended,
            prepares,
            blocks,
            errors,
            settings,
            sleeps,
            cancels,
            copies,
            pipelines,
            stalls,
            floods,
            vanishes,
            babbles,
            leaves,
            intrudes,
            state: Leanings::default(),
        }
    }
}
