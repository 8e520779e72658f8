//! The building blocks of peer messages. Numbers are big-endian, and a list or a text follows its length.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::budget::Scope;
use crate::wire::{Reader, WireError};

pub(super) trait Encode {
    fn encode(&self, out: &mut Vec<u8>);
}

pub(super) trait Decode: Sized {
    fn decode(reader: &mut Reader<'_>) -> Result<Self, WireError>;
}

impl<const N: usize> Encode for [u8; N] {
    fn encode(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self);
    }
}

impl<const N: usize> Decode for [u8; N] {
    fn decode(reader: &mut Reader<'_>) -> Result<Self, WireError> {
        reader.bytes(N)?.try_into().map_err(|_| WireError::Format)
    }
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl Encode for $number {
            fn encode(&self, out: &mut Vec<u8>) {
                self.to_be_bytes().encode(out);
            }
        }

        impl Decode for $number {
            fn decode(reader: &mut Reader<'_>) -> Result<Self, WireError> {
                Decode::decode(reader).map(Self::from_be_bytes)
            }
        }
    )*};
}

numbers!(u8, u16, u32, u64);

impl<A: Encode, B: Encode> Encode for (A, B) {
    fn encode(&self, out: &mut Vec<u8>) {
        self.0.encode(out);
        self.1.encode(out);
    }
}

impl<A: Decode, B: Decode> Decode for (A, B) {
    fn decode(reader: &mut Reader<'_>) -> Result<Self, WireError> {
        Ok((A::decode(reader)?, B::decode(reader)?))
    }
}

impl<T: Encode> Encode for Arc<T> {
    fn encode(&self, out: &mut Vec<u8>) {
        T::encode(self, out);
    }
}

impl<T: Decode> Decode for Arc<T> {
    fn decode(reader: &mut Reader<'_>) -> Result<Self, WireError> {
        T::decode(reader).map(Arc::new)
    }
}

impl<T: Encode> Encode for Option<T> {
    fn encode(&self, out: &mut Vec<u8>) {
        out.push(self.is_some().into());
        self.iter().for_each(|value| value.encode(out));
    }
}

impl<T: Decode> Decode for Option<T> {
    fn decode(reader: &mut Reader<'_>) -> Result<Self, WireError> {
        match reader.u8()? {
            0 => Ok(None),
            1 => T::decode(reader).map(Some),
            _ => Err(WireError::Format),
        }
    }
}

impl<T: Encode> Encode for Vec<T> {
    fn encode(&self, out: &mut Vec<u8>) {
        (self.len() as u32).encode(out);
        self.iter().for_each(|item| item.encode(out));
    }
}

/// It grows with what is there, never by what is declared.
impl<T: Decode> Decode for Vec<T> {
    fn decode(reader: &mut Reader<'_>) -> Result<Self, WireError> {
        (0..reader.u32()?).map(|_| T::decode(reader)).collect()
    }
}

impl<T: Encode> Encode for BTreeMap<String, T> {
    fn encode(&self, out: &mut Vec<u8>) {
        (self.len() as u32).encode(out);
        for (name, value) in self {
            name.encode(out);
            value.encode(out);
        }
    }
}

impl<T: Decode> Decode for BTreeMap<String, T> {
    fn decode(reader: &mut Reader<'_>) -> Result<Self, WireError> {
        Vec::<(String, T)>::decode(reader).map(Self::from_iter)
    }
}

/// No name comes near the longest.
impl Encode for String {
    fn encode(&self, out: &mut Vec<u8>) {
        let text = &self[..self.floor_char_boundary(u16::MAX.into())];
        (text.len() as u16).encode(out);
        out.extend_from_slice(text.as_bytes());
    }
}

impl Decode for String {
    fn decode(reader: &mut Reader<'_>) -> Result<Self, WireError> {
        let length = u16::decode(reader)?;
        Self::from_utf8(reader.bytes(length.into())?.into()).map_err(|_| WireError::Format)
    }
}

impl Encode for Scope {
    fn encode(&self, out: &mut Vec<u8>) {
        let (kind, first, second) = match self {
            Self::Database(name) => (b'd', name, None),
            Self::User(name) => (b'u', name, None),
            Self::Server(name) => (b's', name, None),
            Self::Pool(database, user) => (b'p', database, Some(user)),
            Self::Reserve(database, user) => (b'r', database, Some(user)),
        };
        out.push(kind);
        [first].into_iter().chain(second).for_each(|name| name.encode(out));
    }
}

impl Decode for Scope {
    fn decode(reader: &mut Reader<'_>) -> Result<Self, WireError> {
        let (kind, name) = Decode::decode(reader)?;
        Ok(match kind {
            b'd' => Self::Database(name),
            b'u' => Self::User(name),
            b's' => Self::Server(name),
            b'p' => Self::Pool(name, String::decode(reader)?),
            b'r' => Self::Reserve(name, String::decode(reader)?),
            _ => return Err(WireError::Format),
        })
    }
}
