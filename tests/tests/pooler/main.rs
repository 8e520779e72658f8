//! The pgshoal binary against real PostgreSQL, seen from outside. One module per topic.

mod authentication;
mod back_pressure;
mod cancel;
mod configuration;
mod copy;
mod disconnect;
mod hba_oracle;
mod limits;
mod listeners;
mod modes;
mod parameters;
mod pgbench;
mod queries;
mod replication;
mod servers;
mod shutdown;
mod startup;
mod support;
mod upstream;
mod variants;
