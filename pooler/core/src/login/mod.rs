//! Logging clients in, and logging in to servers.
