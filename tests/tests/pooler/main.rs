//! The pgshoal binary against real PostgreSQL, seen from outside. One module per topic.

mod authentication;
mod back_pressure;
mod cancel;
mod configuration;
mod copy;
mod disconnect;
mod driver_patterns;
mod hba_oracle;
mod limits;
mod listeners;
mod modes;
mod parameters;
mod pgbench;
mod queries;
mod replication;
mod resets;
mod servers;
mod shutdown;
mod startup;
mod statement_limits;
mod statement_meaning;
mod statements;
mod support;
mod upstream;
mod variants;
