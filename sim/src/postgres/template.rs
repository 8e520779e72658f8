//! Statements that are prepared once and run many times, and the table that a migration changes.

pub(super) const BOOL_OID: u32 = 16;
pub const INT8_OID: u32 = 20;
pub const INT4_OID: u32 = 23;
pub const TEXT_OID: u32 = 25;

/// The type of the one column of `public.shapes`, whose one row holds that type's size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Width {
    #[default]
    Int4 = 4,
    Int8 = 8,
}

impl Width {
    pub fn oid(self) -> u32 {
        if self == Self::Int4 { INT4_OID } else { INT8_OID }
    }

    pub fn other(self) -> Self {
        if self == Self::Int4 { Self::Int8 } else { Self::Int4 }
    }

    /// What takes a real server to this width.
    pub fn migration_sql(self) -> String {
        format!("ALTER TABLE shapes ALTER id TYPE int{0} USING {0}", self as u8)
    }
}

/// Its text has no tag, so clients can share it. It is bound to a tag and the number 1. A query's one row is that
/// tag and a number that tells which statement ran, as it was understood when it was parsed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Template {
    /// The label plus the size of the second parameter's type.
    Sum { label: u32 },
    /// 1 more than [`new_year`] in the time zone of its Parse.
    Instant,
    /// 1 more than the table's width, and of that type: it goes stale in a migration.
    Shaped,
    /// The size of the second parameter's type, which is inferred from the table and then stays.
    Keyed,
    /// Writes the tag, and returns no rows.
    Write,
}

impl Template {
    pub fn to_sql(self) -> String {
        let number = match self {
            Self::Sum { label } => &format!("pg_column_size(nullif($2, 0)) + {label}"),
            Self::Instant => "$2::int4 + extract(epoch FROM timestamptz '2000-01-01')::int4",
            Self::Shaped => "$2::int4 + id FROM public.shapes",
            Self::Keyed => "pg_column_size(nullif($2, id)) FROM public.shapes",
            Self::Write => return "INSERT INTO public.writes SELECT $1::text WHERE $2 = 1".into(),
        };
        ["SELECT $1::text, ", number].concat()
    }
}

/// When the year 2000 began in a time zone, in seconds since 1970.
pub fn new_year(zone: &str) -> u32 {
    let hours_ahead = match zone {
        "Europe/Berlin" => 1,
        "Asia/Tokyo" => 9,
        "America/New_York" => -5,
        _ => 0,
    };
    946_684_800_u32.wrapping_add_signed(-3600 * hours_ahead)
}
