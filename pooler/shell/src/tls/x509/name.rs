//! Distinguished names: comparing them, and writing them as PostgreSQL does.

use std::fmt::Write;

use x509_cert::attr::AttributeTypeAndValue;
use x509_cert::der::oid::ObjectIdentifier;
use x509_cert::der::{Any, Encode, Tag, Tagged};
use x509_cert::name::Name as Encoded;

const COMMON_NAME: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.4.3");
const EMAIL: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.9.1");

const MAX_SHOWN_BYTES: u32 = 320;

/// OpenSSL's short names.
const ATTRIBUTES: [(&str, &str); 29] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.4", "SN"),
    ("2.5.4.5", "serialNumber"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "street"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("2.5.4.12", "title"),
    ("2.5.4.13", "description"),
    ("2.5.4.15", "businessCategory"),
    ("2.5.4.17", "postalCode"),
    ("2.5.4.41", "name"),
    ("2.5.4.42", "GN"),
    ("2.5.4.43", "initials"),
    ("2.5.4.44", "generationQualifier"),
    ("2.5.4.46", "dnQualifier"),
    ("2.5.4.65", "pseudonym"),
    ("2.5.4.72", "role"),
    ("2.5.4.97", "organizationIdentifier"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.3", "mail"),
    ("0.9.2342.19200300.100.1.25", "DC"),
    ("1.2.840.113549.1.9.1", "emailAddress"),
    ("1.2.840.113549.1.9.2", "unstructuredName"),
    ("1.3.6.1.4.1.311.60.2.1.1", "jurisdictionL"),
    ("1.3.6.1.4.1.311.60.2.1.2", "jurisdictionST"),
    ("1.3.6.1.4.1.311.60.2.1.3", "jurisdictionC"),
];

/// A name in the form in which it is compared: the kind of string, ASCII case and runs of spaces do not count.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Name(Vec<Vec<(ObjectIdentifier, Value)>>);

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Value {
    Text(String),
    Other(Vec<u8>),
}

impl Name {
    pub(super) fn new(name: &Encoded) -> Self {
        let value = |value: &Any| match text(value) {
            Some(text) => {
                Value::Text(text.to_ascii_lowercase().split_ascii_whitespace().collect::<Vec<_>>().join(" "))
            }
            None => Value::Other(value.to_der().unwrap_or_default()),
        };
        let parts = name.iter_rdn().map(|part| {
            let mut attributes: Vec<_> = part.iter().map(|each| (each.oid, value(&each.value))).collect();
            attributes.sort();
            attributes
        });
        Self(parts.collect())
    }

    pub(super) fn is_under(&self, base: &Self) -> bool {
        self.0.starts_with(&base.0)
    }
}

/// `None` stands for one that is not text, or has a NUL.
pub(super) fn common_names(name: &Encoded) -> impl Iterator<Item = Option<String>> {
    values(name, COMMON_NAME)
}

pub(super) fn emails(name: &Encoded) -> impl Iterator<Item = Option<String>> {
    values(name, EMAIL)
}

fn values(name: &Encoded, id: ObjectIdentifier) -> impl Iterator<Item = Option<String>> {
    let found = name.iter().filter(move |attribute| attribute.oid == id);
    found.map(|attribute| text(&attribute.value).filter(|text| !text.contains('\0')))
}

/// As `openssl x509 -nameopt RFC2253` prints it. It is all printable ASCII.
pub(super) fn rfc2253(name: &Encoded) -> String {
    let reversed = |mut items: Vec<String>, separator| {
        items.reverse();
        items.join(separator)
    };
    reversed(name.iter_rdn().map(|part| reversed(part.iter().map(attribute).collect(), "+")).collect(), ",")
}

/// For a message, at a cost and length that a stranger cannot choose.
pub(super) fn brief(name: &Encoded) -> String {
    match name.encoded_len().map(u32::from) {
        Ok(..=MAX_SHOWN_BYTES) => rfc2253(name),
        _ => "(a very long name)".to_owned(),
    }
}

fn attribute(attribute: &AttributeTypeAndValue) -> String {
    let id = attribute.oid.to_string();
    let label = ATTRIBUTES.iter().find(|(known, _)| *known == id).map(|(_, label)| *label);
    let mut out = format!("{}=", label.unwrap_or(&id));
    let Some(text) = label.and(text(&attribute.value)) else {
        let der = attribute.value.to_der().unwrap_or_default();
        return der.iter().fold(out + "#", |out, byte| out + &format!("{byte:02X}"));
    };
    for (index, byte) in text.bytes().enumerate() {
        let is_special = b",+\"\\<>;".contains(&byte)
            || (index == 0 && b"# ".contains(&byte))
            || (index + 1 == text.len() && byte == b' ');
        match byte {
            b' '..=b'~' => out.extend(is_special.then_some('\\').into_iter().chain([char::from(byte)])),
            _ => write!(out, "\\{byte:02X}").expect("a string takes all"),
        }
    }
    out
}

fn text(value: &Any) -> Option<String> {
    let bytes = value.value();
    match value.tag() {
        Tag::Utf8String => String::from_utf8(bytes.to_vec()).ok(),
        Tag::PrintableString
        | Tag::Ia5String
        | Tag::TeletexString
        | Tag::VisibleString
        | Tag::NumericString => Some(bytes.iter().copied().map(char::from).collect()),
        Tag::BmpString => match bytes.as_chunks() {
            (units, []) => {
                units.iter().map(|unit| char::from_u32(u16::from_be_bytes(*unit).into())).collect()
            }
            _ => None,
        },
        _ => None,
    }
}
