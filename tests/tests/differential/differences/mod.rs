//! Every way in which pgshoal is meant to differ from PostgreSQL. All else must be equal byte for byte.

pub(crate) mod allowed;
pub(crate) mod avoided;
