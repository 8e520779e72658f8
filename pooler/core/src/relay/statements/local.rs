//! Preparing and closing statements with no server. What a server would have refused fails at first use.

use super::statement::{Definition, Statement};
use super::{Prepared, Statements};
use crate::relay::Settings;
use crate::relay::incoming::{Incoming, Mention, text_of};
use crate::sql;
use crate::wire::{ErrorResponse, sqlstate};

impl Statements {
    pub(in crate::relay) fn parse_locally(
        &mut self,
        message: &Incoming<'_>,
        mention: &Mention<'_>,
        settings: &Settings,
    ) -> Result<(), ErrorResponse> {
        let (name, bytes) = (mention.name, message.definition(mention));
        if name.is_empty() {
            let steps = sql::scan_one(text_of(bytes), settings.dialect());
            self.has_steps |= !steps.is_empty();
            self.unnamed.define_locally(Some((bytes, steps)));
        } else if self.by_name.contains_key(name) {
            let text = [b"prepared statement \"", &message.body[mention.at.clone()], b"\" already exists"];
            let error = ErrorResponse::new(sqlstate::DUPLICATE_PREPARED_STATEMENT, "");
            return Err(error.with_field(b'M', text.concat()));
        } else {
            self.admit_whole(message)?;
            let definition = Definition::new(bytes, settings.dialect(), &self.charge.allowance);
            self.named_bytes += definition.weight();
            self.has_steps |= !definition.steps.is_empty();
            let context = settings.context();
            // Settings can be long, and are not counted for each statement.
            let context = self.local_context.take().filter(|last| *last == context).unwrap_or(context);
            let statement = Statement::new(definition, self.local_context.insert(context).clone(), None);
            let prepared = Prepared { id: self.new_id(), statement, epoch: self.charge.allowance.epoch() };
            self.by_name.insert(name.into(), prepared);
        }
        self.recharge();
        Ok(())
    }

    pub(in crate::relay) fn close_locally(&mut self, name: &[u8]) {
        match name {
            b"" => self.unnamed.define_locally(None),
            _ => self.forget(name),
        }
        self.recharge();
    }
}

pub(in crate::relay) fn too_long() -> ErrorResponse {
    ErrorResponse::new(sqlstate::PROGRAM_LIMIT_EXCEEDED, "a prepared statement or its name is too long")
}
