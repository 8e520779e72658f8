//! What each kind of SELECT returns.

use std::rc::Rc;

use super::Backend;
use crate::postgres::error::{Error, Result};
use crate::postgres::session::Context;
use crate::postgres::sql::{Rows, Select};
use crate::postgres::state::unrecognised;
use crate::postgres::{Event, HIDDEN_SETTING, Holding, Password};

impl Backend {
    pub(super) fn select(
        &mut self,
        select: Select,
        parameters: &[Option<Rc<str>>],
        context: &mut Context<'_>,
    ) -> Result<Rows> {
        let name =
            || parameters[0].as_deref().ok_or_else(|| Error::new("22004", "SET requires parameter name"));
        let mut second_column = None;
        let value = match select {
            Select::Padded(rows) => return Ok(rows),
            Select::Secret => return Ok(look_up(name()?, context)),
            Select::Parameter => parameters[0].clone(),
            Select::Numbered { number, .. } => {
                second_column = Some(Some(number.to_string().into()));
                parameters[0].clone()
            }
            Select::Fail(text) => return Err(Error::new("P0001", text.to_string())),
            Select::Constant { text, .. } | Select::Integer(text) => Some(text),
            Select::Notice(text) => {
                context.outbox.notice("NOTICE", &Error::new("00000", text.to_string()));
                Some(text)
            }
            Select::Setting(name) => Some(self.read_setting(&name)?),
            Select::SetConfig { has_scope } => {
                let is_local = has_scope && matches!(parameters[2].as_deref(), Some("t" | "true"));
                Some(self.set_config(name()?, parameters[1].as_deref(), is_local)?)
            }
            Select::SwapSetting => {
                let old = self.read_setting(name()?)?;
                self.data.set_scratch(format!("pgshoal.{}", name()?), old.clone());
                second_column = Some(Some(self.set_config(name()?, parameters[1].as_deref(), true)?));
                Some(old)
            }
            Select::RestoreSetting => {
                let old = self.data.read_scratch(&format!("pgshoal.{}", name()?))?;
                Some(self.set_config(name()?, Some(&old), true)?)
            }
            Select::CurrentUser => Some(self.settings().current_user().clone()),
            Select::Assign { text, name: given, value, local } => {
                self.data.set(given.as_deref().map_or_else(name, Ok)?, Some(&value), local)?;
                Some(text)
            }
            Select::Hide(text) => Some(self.set_config(HIDDEN_SETTING, Some(&text), false)?),
            Select::Lock { text, is_taken: true } => {
                self.acquire(Holding::AdvisoryLock).map(|_| Some(text))?
            }
            Select::Lock { text, .. } => self.release(Holding::AdvisoryLock, context).map(|_| Some(text))?,
            Select::Probe(probe) => {
                return Ok(self.answer_probe(probe, parameters.first().and_then(Option::as_deref)));
            }
        };
        Ok(Rows { second_column, ..Rows::one(value) })
    }

    fn set_config(&mut self, name: &str, value: Option<&str>, is_local: bool) -> Result<Rc<str>> {
        self.data.set(name, value, is_local)?;
        self.read_setting(name)
    }

    fn read_setting(&self, name: &str) -> Result<Rc<str>> {
        self.data.read(name).ok_or_else(|| unrecognised(name))
    }
}

fn look_up(name: &str, context: &mut Context<'_>) -> Rows {
    context.emit(Event::LookedUp { session: context.session, user: name.into() });
    let user = context.world.options.users.iter().find(|user| user.name == name);
    let (count, secret) = match user.map(|user| &user.password) {
        None | Some(Password::Hidden) => (0, None),
        Some(Password::Null) => (1, None),
        Some(Password::Stored(secret)) => (1, Some(secret.as_str().into())),
    };
    Rows { second_column: Some(secret), count, ..Rows::one(Some(name.into())) }
}
