//! Making and dropping what is bound to a backend, and answering the pooler's probes for it.

use std::rc::Rc;

use super::Backend;
use crate::postgres::error::{Error, Result};
use crate::postgres::session::Context;
use crate::postgres::sql::Rows;
use crate::postgres::{Event, Holding, Probe};

impl Backend {
    /// Returns the command tag.
    pub(super) fn acquire(&mut self, holding: Holding) -> Result<&'static str> {
        let is_held = self.data.holdings().has(holding);
        let tag = match holding {
            Holding::AdvisoryLock => "DO",
            Holding::TemporaryTable => {
                self.transaction.check_writable()?;
                refuse_if(is_held, Error::new("42P07", "relation \"kept\" already exists"))?;
                "CREATE TABLE"
            }
            Holding::HeldCursor => {
                refuse_if(is_held, Error::new("42P03", "cursor \"kept\" already exists"))?;
                "DECLARE CURSOR"
            }
            Holding::SqlPrepare => {
                let error = Error::new("42P05", "prepared statement \"kept\" already exists");
                refuse_if(is_held, error.raised_in("StorePreparedStatement"))?;
                "PREPARE"
            }
            Holding::Library => {
                let is_plain = self.settings().plain_role().is_some();
                refuse_if(is_plain, Error::new("42501", "access to library \"plpgsql\" is not allowed"))?;
                "LOAD"
            }
        };
        self.data.acquire(holding);
        Ok(tag)
    }

    /// Returns the command tag.
    pub(super) fn release(&mut self, holding: Holding, context: &mut Context<'_>) -> Result<&'static str> {
        let (holdings, role) = (self.data.holdings(), self.settings().plain_role());
        let is_missing = !holdings.has(holding);
        let tag = match holding {
            Holding::AdvisoryLock | Holding::Library => {
                if is_missing {
                    let warning = Error::new("01000", "you don't own a lock of type ExclusiveLock");
                    context.outbox.notice("WARNING", &warning);
                }
                "SELECT 1"
            }
            Holding::TemporaryTable => {
                self.transaction.check_writable()?;
                refuse_if(is_missing, Error::new("42P01", "table \"kept\" does not exist"))?;
                let is_foreign = role.is_some() && holdings.table != Some(role);
                refuse_if(is_foreign, Error::new("42501", "must be owner of table kept"))?;
                "DROP TABLE"
            }
            Holding::HeldCursor => {
                refuse_if(is_missing, Error::new("34000", "cursor \"kept\" does not exist"))?;
                "CLOSE CURSOR"
            }
            Holding::SqlPrepare => {
                let error = Error::new("26000", "prepared statement \"kept\" does not exist");
                refuse_if(is_missing, error.raised_in("FetchPreparedStatement"))?;
                "DEALLOCATE"
            }
        };
        self.data.release(holding);
        Ok(tag)
    }

    pub(super) fn tell_holdings(&mut self, context: &mut Context<'_>) {
        let holdings = self.data.holdings();
        if std::mem::replace(&mut self.told_holdings, holdings) != holdings {
            context.emit(Event::Holds { session: context.session, holdings });
        }
    }

    /// At its Bind.
    pub(super) fn admit_probe(&self, probe: Probe) -> Result<()> {
        let is_barred = probe.is_restricted() && self.settings().is_guest();
        refuse_if(is_barred, Error::new("42501", "permission denied for view"))
    }

    pub(super) fn answer_probe(&self, probe: Probe, parameter: Option<&str>) -> Rows {
        let truth = |is_so| Rows::one(Some(if is_so { "t" } else { "f" }.into()));
        match probe {
            Probe::Value => Rows::one(parameter.and_then(|name| self.data.read(name))),
            Probe::Holds(holding) => truth(self.data.holdings().has(holding)),
            Probe::Listens => truth(self.listener.is_listening()),
            Probe::Sources => {
                let names = parameter.unwrap_or_default().split(',');
                let sourced = names.filter_map(|name| Some((Rc::from(name), self.data.source(name)?.into())));
                let mut pairs: Vec<_> = sourced.collect();
                pairs.sort();
                pairs.dedup();
                pairs.reverse();
                Rows { count: pairs.len() as u32, pairs, ..Rows::one(None) }
            }
        }
    }
}

fn refuse_if(is_refused: bool, error: Error) -> Result<()> {
    if is_refused { Err(error) } else { Ok(()) }
}
