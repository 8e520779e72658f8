//! The extended query protocol: prepared statements and portals.

use std::rc::Rc;

use super::Backend;
use super::execute::Origin;
use super::transaction::{Block, aborted};
use crate::postgres::Tag;
use crate::postgres::error::{Error, Result, decode};
use crate::postgres::session::Context;
use crate::postgres::sql::{Command, Parsed, Rows, Select};
use crate::wire::{Reader, Target};

const NAME_OID: u32 = 19;
const INT4_OID: u32 = 23;
const TEXT_OID: u32 = 25;

pub(super) struct Prepared {
    parsed: Parsed,
    parameter_count: usize,
}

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
        if let (Some(Select::Parameter), [Some(echoed)]) = (parsed.command.select(), parameters.as_slice()) {
            parsed.tag = Tag::parse(echoed).or(parsed.tag);
        }
        Self { parsed, parameters, progress: Progress::Fresh }
    }
}

impl Backend {
    pub(super) fn parse(&mut self, body: &[u8], context: &mut Context<'_>) -> Result<()> {
        let (name, sql, declared) = decode(body, |reader| {
            let (name, sql, declared) = (reader.string()?, reader.string()?, usize::from(reader.u16()?));
            reader.bytes(4 * declared).map(|_| (name, sql, declared))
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
        if self.statements.contains_key(name) {
            return Err(Error::new("42P05", format!("prepared statement \"{name}\" already exists")));
        }
        let parameter_count = declared.max(parsed.command.parameter_count());
        self.statements.insert(name.to_owned(), Prepared { parsed, parameter_count });
        context.outbox.empty(b'1');
        Ok(())
    }

    pub(super) fn bind(&mut self, body: &[u8], context: &mut Context<'_>) -> Result<()> {
        let (name, statement, parameters, result_formats) = decode(body, |reader| {
            Some((reader.string()?, reader.string()?, read_values(reader)?, read_formats(reader)?))
        })?;
        let prepared = self.statement(statement)?;
        if parameters.len() != prepared.parameter_count {
            return Err(Error::protocol("bind message supplies the wrong number of parameters"));
        }
        if result_formats.iter().any(|byte| *byte != 0) {
            return Err(Error::new("0A000", "the model server sends results only as text"));
        }
        let portal = Portal::new(prepared.parsed.clone(), parameters);
        self.begin_implicitly();
        self.admit(&portal.parsed, context)?;
        if !name.is_empty() && self.portals.contains_key(name) {
            return Err(Error::new("42P03", format!("cursor \"{name}\" already exists")));
        }
        self.portals.insert(name.to_owned(), portal);
        context.outbox.empty(b'2');
        Ok(())
    }

    pub(super) fn describe(&mut self, body: &[u8], context: &mut Context<'_>) -> Result<()> {
        let (target, name) = decode(body, read_target)?;
        self.begin_implicitly();
        let (parsed, parameter_count) = match target {
            Target::Statement => {
                self.statement(name).map(|found| (&found.parsed, Some(found.parameter_count)))?
            }
            Target::Portal => (&self.portal(name)?.parsed, None),
        };
        let select = parsed.command.select();
        if select.is_some() && self.transaction.block == Block::Failed {
            return Err(aborted());
        }
        if let Some(count) = parameter_count {
            context
                .outbox
                .message(b't', |body| (0..count).fold(body.u16(count as u16), |body, _| body.u32(TEXT_OID)));
        }
        describe_rows(select, context);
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

    /// The unnamed statement survives.
    pub(super) fn deallocate_all(&mut self) {
        self.statements.retain(|name, _| name.is_empty());
    }

    fn statement(&self, name: &str) -> Result<&Prepared> {
        let missing = || Error::new("26000", format!("prepared statement \"{name}\" does not exist"));
        self.statements.get(name).ok_or_else(missing)
    }

    fn portal(&self, name: &str) -> Result<&Portal> {
        self.portals.get(name).ok_or_else(|| Error::new("34000", format!("portal \"{name}\" does not exist")))
    }
}

/// Sends RowDescription, or NoData.
pub(super) fn describe_rows(select: Option<&Select>, context: &mut Context<'_>) {
    let Some(select) = select else { return context.outbox.empty(b'n') };
    let text = |name| (name, TEXT_OID, u16::MAX);
    let (name, type_oid, type_length) = match select {
        Select::Constant { .. } => text("?column?"),
        Select::Integer(_) => ("?column?", INT4_OID, 4),
        Select::Parameter => text("text"),
        Select::Padded(_) => text("rpad"),
        Select::Fail(_) => text("fail"),
        Select::Notice(_) => text("notice"),
        Select::Setting(_) => text("current_setting"),
        Select::SetConfig => text("set_config"),
        Select::CurrentUser => ("current_user", NAME_OID, 64),
    };
    context.outbox.message(b'T', |body| {
        // No table or column of origin, no type modifier, and text format.
        body.u16(1).string(name).u32(0).u16(0).u32(type_oid).u16(type_length).u32(u32::MAX).u16(0)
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
