//! The extended query protocol: prepared statements and portals.

use std::rc::Rc;

use super::Backend;
use super::execute::Origin;
use super::transaction::{Block, aborted};
use crate::postgres::error::{Error, Result, decode};
use crate::postgres::session::Context;
use crate::postgres::sql::{Command, Parsed, Rows, Select};
use crate::postgres::template::BOOL_OID;
use crate::postgres::{INT4_OID, Probe, TEXT_OID, Tag, Template};
use crate::wire::{Reader, Target};

const NAME_OID: u32 = 19;

#[derive(Clone)]
pub(super) struct Portal {
    pub(super) parsed: Parsed,
    pub(super) parameters: Vec<Option<Rc<str>>>,
    pub(super) progress: Progress,
}

#[derive(Clone)]
pub(super) enum Progress {
    Fresh,
    /// A SELECT that has run, with the rows that it has yet to send.
    Rows(Rows),
    /// Any other statement that has run.
    Done,
    /// Its transaction has failed.
    Aborted,
}

impl Portal {
    pub(super) fn new(mut parsed: Parsed, parameters: Vec<Option<Rc<str>>>) -> Self {
        let is_tagged_by_parameter =
            parsed.command.is_template() || matches!(parsed.command.select(), Some(Select::Parameter));
        if let (true, [Some(echoed), ..]) = (is_tagged_by_parameter, parameters.as_slice()) {
            parsed.tag = Tag::parse(echoed).or(parsed.tag);
        }
        Self { parsed, parameters, progress: Progress::Fresh }
    }
}

impl Backend {
    pub(super) fn parse(&mut self, body: &[u8], context: &mut Context<'_>) -> Result<()> {
        let (name, sql, declared) = decode(body, |reader| {
            let (name, sql, declared) = (reader.string()?, reader.string()?, reader.u16()?);
            Some((name, sql, (0..declared).map(|_| reader.u32()).collect::<Option<Vec<_>>>()?))
        })?;
        self.begin_implicitly();
        if name.is_empty() {
            self.statements.remove(name);
        }
        self.parse_script(sql, context)?;
        let Some(parsed) = self.script.pop().filter(|_| self.script.is_empty()) else {
            return Err(Error::new("42601", "cannot insert multiple commands into a prepared statement"));
        };
        if !matches!(parsed.command, Command::Empty) {
            self.admit(&parsed, context)?;
        }
        let prepared = self.analyse(parsed, &declared, sql.len(), context);
        self.store(name, prepared, context)?;
        context.outbox.empty(b'1');
        Ok(())
    }

    pub(super) fn bind(&mut self, body: &[u8], context: &mut Context<'_>) -> Result<()> {
        let (name, statement, parameters, result_formats) = decode(body, |reader| {
            Some((reader.string()?, reader.string()?, read_values(reader)?, read_formats(reader)?))
        })?;
        let prepared = self.statement(statement)?;
        if parameters.len() != prepared.parameter_types.len() {
            return Err(Error::protocol("bind message supplies the wrong number of parameters"));
        }
        if result_formats.iter().any(|byte| *byte != 0) {
            return Err(Error::new("0A000", "the model server sends results only as text"));
        }
        let mut portal = Portal::new(prepared.parsed.clone(), parameters);
        self.begin_implicitly();
        self.admit(&portal.parsed, context)?;
        if !name.is_empty() && self.portals.contains_key(name) {
            return Err(Error::new("42P03", format!("cursor \"{name}\" already exists")));
        }
        if let Some(&Select::Probe(probe)) = portal.parsed.command.select() {
            self.admit_probe(probe)?;
        }
        if portal.parsed.command.is_template() {
            self.revalidate(statement, context)?;
            portal.parsed.command = self.statement(statement)?.parsed.command.clone();
        }
        self.portals.insert(name.to_owned(), portal);
        context.outbox.empty(b'2');
        Ok(())
    }

    pub(super) fn describe(&mut self, body: &[u8], context: &mut Context<'_>) -> Result<()> {
        let (target, name) = decode(body, read_target)?;
        self.begin_implicitly();
        let (parsed, parameter_types) = match target {
            Target::Statement => {
                self.statement(name).map(|found| (&found.parsed, Some(&found.parameter_types)))?
            }
            Target::Portal => (&self.portal(name)?.parsed, None),
        };
        let select = parsed.command.select().cloned();
        if select.is_some() && self.transaction.block == Block::Failed {
            return Err(aborted());
        }
        if let Some(types) = parameter_types {
            context.outbox.message(b't', |body| {
                types.iter().fold(body.u16(types.len() as u16), |body, oid| body.u32(*oid))
            });
            self.revalidate(name, context)?;
        }
        describe_rows(select.as_ref(), context);
        Ok(())
    }

    pub(super) fn execute(&mut self, body: &[u8], context: &mut Context<'_>) -> Result<()> {
        let (name, limit) = decode(body, |reader| Some((reader.string()?, reader.u32()?)))?;
        let portal = self.portal(name)?.clone();
        let Parsed { tag, command } = &portal.parsed;
        match portal.progress {
            _ if matches!(command, Command::Empty) => {}
            Progress::Aborted => return Err(self.refuse(*tag, aborted(), context)),
            Progress::Done => return Err(Error::new("55000", format!("portal \"{name}\" cannot be run"))),
            Progress::Fresh | Progress::Rows(_) => {}
        }
        let limit = Some(limit).filter(|limit| limit.cast_signed() > 0);
        self.start(portal, Origin::Execute { portal: name.to_owned(), limit }, context);
        Ok(())
    }

    pub(super) fn close(&mut self, body: &[u8], context: &mut Context<'_>) -> Result<()> {
        match decode(body, read_target)? {
            (Target::Statement, name) => drop(self.statements.remove(name)),
            (Target::Portal, name) => drop(self.portals.remove(name)),
        }
        context.outbox.empty(b'3');
        Ok(())
    }

    fn portal(&self, name: &str) -> Result<&Portal> {
        self.portals.get(name).ok_or_else(|| Error::new("34000", format!("portal \"{name}\" does not exist")))
    }
}

/// Sends RowDescription, or NoData.
pub(super) fn describe_rows(select: Option<&Select>, context: &mut Context<'_>) {
    let Some(select) = select else { return context.outbox.empty(b'n') };
    let text = |name| (name, TEXT_OID, u16::MAX);
    let first = match select {
        Select::Constant { .. } | Select::Assign { .. } | Select::Lock { .. } => text("?column?"),
        Select::Hide(_) => text("hide"),
        Select::Probe(Probe::Value) => text("current_setting"),
        Select::Probe(Probe::Sources) => text("lower"),
        Select::Probe(_) => ("exists", BOOL_OID, 1),
        Select::Integer(_) => ("?column?", INT4_OID, 4),
        Select::Parameter => text("text"),
        Select::Padded(_) => text("rpad"),
        Select::Fail(_) => text("fail"),
        Select::Notice(_) => text("notice"),
        Select::Setting(_) => text("current_setting"),
        Select::SetConfig { .. } | Select::SwapSetting | Select::RestoreSetting => text("set_config"),
        Select::Numbered { .. } => text("text"),
        Select::CurrentUser => ("current_user", NAME_OID, 64),
        Select::Secret => text("secret_of"),
    };
    let second = match select {
        Select::SwapSetting | Select::Secret => Some(first),
        Select::Probe(Probe::Sources) => Some(text("source")),
        Select::Numbered { template: Template::Keyed, .. } => Some(("pg_column_size", INT4_OID, 4)),
        Select::Numbered { width, .. } => Some(("?column?", width.oid(), *width as u16)),
        _ => None,
    };
    context.outbox.message(b'T', |body| {
        body.u16(1 + u16::from(second.is_some()));
        [first].into_iter().chain(second).fold(body, |body, (name, type_oid, type_length)| {
            // No table or column of origin, no type modifier, and text format.
            body.string(name).u32(0).u16(0).u32(type_oid).u16(type_length).u32(u32::MAX).u16(0)
        })
    });
}

/// The values of a Bind or FunctionCall. Their formats do not matter: text is the same in both.
pub(super) fn read_values(reader: &mut Reader<'_>) -> Option<Vec<Option<Rc<str>>>> {
    read_formats(reader)?;
    (0..reader.u16()?).map(|_| Some(reader.value()?.map(Rc::from))).collect()
}

fn read_formats<'a>(reader: &mut Reader<'a>) -> Option<&'a [u8]> {
    let count = usize::from(reader.u16()?);
    reader.bytes(2 * count)
}

fn read_target<'a>(reader: &mut Reader<'a>) -> Option<(Target, &'a str)> {
    let target = match reader.u8()? {
        b'S' => Target::Statement,
        b'P' => Target::Portal,
        _ => return None,
    };
    Some((target, reader.string()?))
}
