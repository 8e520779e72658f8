//! Starts real PostgreSQL servers and pgshoal processes, and talks to them.
