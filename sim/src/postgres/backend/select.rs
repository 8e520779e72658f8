//! What each kind of SELECT returns.

use std::rc::Rc;

use super::Backend;
use crate::postgres::error::{Error, Result};
use crate::postgres::session::Context;
use crate::postgres::sql::{Rows, Select};
use crate::postgres::{Event, Password};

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
            Select::Setting(name) => Some(self.settings().read(&name)?),
            Select::SetConfig { has_scope } => {
                let is_local = has_scope && matches!(parameters[2].as_deref(), Some("t" | "true"));
                Some(self.set_config(name()?, parameters[1].as_deref(), is_local)?)
            }
            Select::SwapSetting => {
                let old = self.settings().read(name()?)?;
                self.settings.set_custom(&format!("pgshoal.{}", name()?), old.clone());
                second_column = Some(Some(self.set_config(name()?, parameters[1].as_deref(), true)?));
                Some(old)
            }
            Select::RestoreSetting => {
                let old = self.settings.read_custom(&format!("pgshoal.{}", name()?))?;
                Some(self.set_config(name()?, Some(&old), true)?)
            }
            Select::CurrentUser => Some(self.user.clone()),
        };
        Ok(Rows { value, second_column, count: 1 })
    }

    fn set_config(&mut self, name: &str, value: Option<&str>, is_local: bool) -> Result<Rc<str>> {
        self.settings.set(name, value, is_local)?;
        self.settings().read(name)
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
    Rows { value: Some(name.into()), second_column: Some(secret), count }
}
