//! Taking prepared statements to another process. Their keys and steps are worked out anew there.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use super::statement::{Definition, Shape, Statement, digest};
use super::unnamed::Unnamed;
use super::{Allowance, Prepared, Statements};
use crate::handover::records;
use crate::relay::Settings;
use crate::sql::Dialect;

/// Statements that were one in the old process become one again, or they would each count against the node.
pub(crate) struct Interner {
    pub(super) allowance: Arc<Allowance>,
    known: BTreeMap<u64, Weak<Statement>>,
}

impl Interner {
    pub(crate) fn new(allowance: Arc<Allowance>) -> Self {
        Self { allowance, known: BTreeMap::new() }
    }

    pub(crate) fn clear(&mut self) {
        self.known.clear();
    }

    /// `id` is its client's for it.
    pub(super) fn restore(&mut self, record: records::Statement, id: u32) -> Arc<Statement> {
        let place = self.known.entry(digest(&record)).or_default();
        if let Some(known) = place.upgrade().filter(|known| known.record() == record) {
            return known;
        }
        let context = Settings::restore(&record.context);
        let definition = Definition::new(&record.definition, context.dialect(), &self.allowance);
        let shape = record.shape.map(Shape::restore);
        let statement = match record.reading {
            _ if record.is_provisional => return Statement::provisional(id, definition, context, shape),
            Some(reading) => Statement::used_under(&Settings::restore(&reading), definition, context, shape),
            None => Statement::new(definition, context, shape),
        };
        *place = Arc::downgrade(&statement);
        statement
    }
}

impl Shape {
    pub(super) fn record(&self) -> records::Shape {
        records::Shape { parameters: self.parameters.clone(), rows: self.rows }
    }

    pub(super) fn restore(records::Shape { parameters, rows }: records::Shape) -> Self {
        Self { parameters, rows }
    }
}

impl Statement {
    pub(super) fn record(&self) -> records::Statement {
        records::Statement {
            definition: self.definition.bytes.to_vec(),
            context: self.context.record(),
            reading: self.reading.as_ref().map(Settings::record),
            shape: self.shape.as_ref().map(Shape::record),
            is_provisional: self.is_provisional,
        }
    }
}

impl Statements {
    pub(in crate::relay) fn into_record(self) -> records::Statements {
        let named = self.by_name.into_iter();
        records::Statements {
            named: named.map(|(name, known)| (name.into(), known.statement.record(), known.epoch)).collect(),
            unnamed: self.unnamed.into_record(),
        }
    }

    pub(in crate::relay) fn restore(
        record: records::Statements,
        dialect: Dialect,
        interner: &mut Interner,
    ) -> Box<Self> {
        let mut statements = Self::new(&interner.allowance);
        for (name, statement, epoch) in record.named.into_iter().filter(|(name, ..)| !name.is_empty()) {
            let id = statements.new_id();
            let statement = interner.restore(statement, id);
            statements.forget(&name);
            statements.named_bytes += statement.definition.weight();
            statements.has_steps |= !statement.definition.steps.is_empty();
            statements.by_name.insert(name.into(), Prepared { id, statement, epoch });
        }
        statements.unnamed =
            record.unnamed.map(|record| Unnamed::restore(record, dialect)).unwrap_or_default();
        statements.has_steps |= !statements.unnamed.steps().is_empty();
        statements.recharge();
        statements
    }
}
