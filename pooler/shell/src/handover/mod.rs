//! What it takes to pass connections from one process to another. The core says what passes, and when.

mod claim;
mod labels;
mod link;
mod links;
mod parking;
mod relay;
#[cfg(test)]
mod tests;

pub(crate) use claim::{Predecessor, Whereabouts};
pub(crate) use labels::Facts;
pub(crate) use links::Links;
pub(crate) use parking::Parking;
