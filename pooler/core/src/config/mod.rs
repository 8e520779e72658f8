//! The configuration as plain data, and its parsers.

mod secret;

pub use secret::{AuthType, ScramVerifier, Secret, Users};
