//! A deterministic simulator for pgshoal.
