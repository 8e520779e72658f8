//! Columns and rows, and their form on the wire.

use crate::config::Config;
use crate::wire::encode;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Type {
    Text,
    Int4,
    Int8,
    Numeric,
}

pub(super) type Heading = (&'static str, Type);

/// No number that the console shows is negative.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Cell {
    Null,
    Text(String),
    Number(u64),
}

/// A column of a table whose rows are made from an `R` each.
pub(super) struct Column<R>(pub(super) &'static str, pub(super) Type, pub(super) fn(&R, &Config) -> Cell);

pub(super) fn headings<R>(columns: &[Column<R>]) -> Vec<Heading> {
    columns.iter().map(|&Column(name, kind, _)| (name, kind)).collect()
}

pub(super) fn cells<R>(columns: &[Column<R>], row: &R, config: &Config) -> Vec<Cell> {
    columns.iter().map(|Column(_, _, value)| value(row, config)).collect()
}

/// The columns of one result, each with whether the client wants it in binary.
#[derive(Debug, Clone, Default)]
pub(super) struct Layout(Vec<(Heading, bool)>);

impl Layout {
    pub(super) fn text(headings: Vec<Heading>) -> Self {
        Self(headings.into_iter().map(|heading| (heading, false)).collect())
    }

    /// As in a Bind, `binary` has no item, one for all columns, or one for each.
    pub(super) fn new(headings: Vec<Heading>, binary: &[bool]) -> Option<Self> {
        let fits = binary.len() <= 1 || binary.len() == headings.len() || headings.is_empty();
        let binary = binary.iter().copied().cycle().chain(std::iter::repeat(false));
        fits.then(|| Self(headings.into_iter().zip(binary).collect()))
    }

    /// RowDescription, or NoData.
    pub(super) fn describe(&self, out: &mut Vec<u8>) {
        if self.0.is_empty() {
            return encode::message(out, b'n', |_| {});
        }
        encode::message(out, b'T', |out| {
            out.extend((self.0.len() as u16).to_be_bytes());
            for &((name, kind), is_binary) in &self.0 {
                let (oid, length): (u32, i16) = match kind {
                    Type::Text => (25, -1),
                    Type::Int4 => (23, 4),
                    Type::Int8 => (20, 8),
                    Type::Numeric => (1700, -1),
                };
                encode::c_string(out, name.as_bytes());
                // It is no column of a table, and its type has no modifier.
                out.extend([0; 6]);
                out.extend(oid.to_be_bytes());
                out.extend(length.to_be_bytes());
                out.extend((-1i32).to_be_bytes());
                out.extend(u16::from(is_binary).to_be_bytes());
            }
        });
    }

    pub(super) fn encode_row(&self, cells: &[Cell], out: &mut Vec<u8>) {
        assert_eq!(cells.len(), self.0.len(), "a row has a cell for each column");
        encode::message(out, b'D', |out| {
            out.extend((cells.len() as u16).to_be_bytes());
            for (cell, &((_, kind), is_binary)) in cells.iter().zip(&self.0) {
                match cell {
                    Cell::Null => out.extend(NULL),
                    Cell::Text(text) => encode_value(text.as_bytes(), out),
                    Cell::Number(number) => encode_number(*number, kind, is_binary, out),
                }
            }
        });
    }
}

const NULL: [u8; 4] = (-1i32).to_be_bytes();

fn encode_value(value: &[u8], out: &mut Vec<u8>) {
    out.extend((value.len() as u32).to_be_bytes());
    out.extend_from_slice(value);
}

/// One that its type cannot hold is still whole as text. In binary it is NULL, since any other id would be another's.
fn encode_number(number: u64, kind: Type, is_binary: bool, out: &mut Vec<u8>) {
    match (kind, is_binary) {
        (Type::Text, _) | (_, false) => encode_value(number.to_string().as_bytes(), out),
        (Type::Int4, true) if i32::try_from(number).is_ok() => encode_value(&number.to_be_bytes()[4..], out),
        (Type::Int8, true) if i64::try_from(number).is_ok() => encode_value(&number.to_be_bytes(), out),
        (Type::Int4 | Type::Int8, true) => out.extend(NULL),
        (Type::Numeric, true) => encode_value(&binary_numeric(number), out),
    }
}

/// The count of digits in base 10,000, the power of the first, the sign, the scale, and the digits.
fn binary_numeric(number: u64) -> Vec<u8> {
    let remainders = std::iter::successors(Some(number), |rest| Some(rest / 10_000));
    let mut digits: Vec<_> =
        remainders.take_while(|&rest| rest > 0).map(|rest| (rest % 10_000) as u16).collect();
    let weight = digits.len().saturating_sub(1) as u16;
    digits.drain(..digits.iter().take_while(|&&digit| digit == 0).count());
    let head = [digits.len() as u16, weight, 0, 0];
    head.into_iter().chain(digits.into_iter().rev()).flat_map(u16::to_be_bytes).collect()
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<usize> for Cell {
    fn from(count: usize) -> Self {
        Self::Number(count as u64)
    }
}

impl<T: Into<Self>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, T::into)
    }
}

macro_rules! cells_from_numbers {
    ($($number:ty),*) => {$(
        impl From<$number> for Cell {
            fn from(number: $number) -> Self {
                Self::Number(number.into())
            }
        }
    )*};
}
cells_from_numbers!(bool, u16, u32, u64);
