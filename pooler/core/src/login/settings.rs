//! The settings that a client asks for at startup, directly or through `options`.

use super::{options, violation};
use crate::config::{Replication, Variant};
use crate::wire::ErrorResponse;

pub(super) const PROTOCOL_OPTION_PREFIX: &str = "_pq_.";
pub(super) const INVALID_PARAMETER_VALUE: &str = "22023";
const UNDEFINED_OBJECT: &str = "42704";

/// Bounds what a client can make us hold before it has authenticated. Drivers send fewer than ten.
const MAX_SETTINGS: usize = 256;

/// What `set_config` on a server that is logged in cannot do as the startup packet does.
const CONNECT_TIME: [&str; 14] = [
    // It is refused.
    "ignore_system_indexes",
    "jit_debugging_support",
    "jit_profiling_support",
    "log_connections",
    "log_disconnections",
    "post_auth_delay",
    // It loads nothing.
    "local_preload_libraries",
    "session_preload_libraries",
    // It is refused once an earlier client has used a temporary table.
    "temp_buffers",
    // It is stricter, or has an effect that the startup packet has not.
    "session_authorization",
    "temp_tablespaces",
    "transaction_deferrable",
    "transaction_isolation",
    "transaction_read_only",
];

/// Lower-case names, each once, in the order in which PostgreSQL would apply them.
pub(super) type Settings = Vec<(String, Vec<u8>)>;

pub(super) fn merge(options: &[u8], direct: &[(&[u8], &[u8])]) -> Result<Settings, ErrorResponse> {
    let mut settings = Settings::new();
    let options = options::parse(options)?;
    let options = options.iter().map(|(name, value)| (&name[..], &value[..]));
    for (name, value) in options.chain(direct.iter().copied()) {
        set(&mut settings, setting_name(name)?, value)?;
    }
    Ok(settings)
}

/// Takes out of `settings` those that must be in the server's own startup packet.
pub(crate) fn take_variant(settings: &mut Settings, replication: Option<Replication>) -> Variant {
    let mut parameters: Settings = settings
        .extract_if(.., |(name, _)| replication.is_some() || CONNECT_TIME.contains(&&**name))
        .collect();
    if replication.is_none() {
        parameters.sort();
    }
    Variant { replication, parameters, ..Variant::default() }
}

fn setting_name(name: &[u8]) -> Result<String, ErrorResponse> {
    let name =
        str::from_utf8(name).map_err(|_| violation("a startup parameter's name is not valid UTF-8"))?;
    Ok(name.to_ascii_lowercase())
}

fn set(settings: &mut Settings, name: String, value: &[u8]) -> Result<(), ErrorResponse> {
    // Passed on to a server as settings, these could change who the connection is.
    if matches!(&*name, "user" | "database" | "options" | "replication")
        || name.starts_with(PROTOCOL_OPTION_PREFIX)
    {
        let message = format!("unrecognized configuration parameter \"{name}\"");
        return Err(ErrorResponse::new(UNDEFINED_OBJECT, message));
    }
    let earlier = settings.extract_if(.., |(earlier, _)| *earlier == name).next();
    let value = match earlier {
        Some((_, earlier)) if name == "datestyle" => complete_datestyle(&earlier, value),
        _ => value.to_vec(),
    };
    if settings.len() == MAX_SETTINGS {
        return Err(violation(format_args!("more than {MAX_SETTINGS} settings in startup packet")));
    }
    settings.push((name, value));
    Ok(())
}

/// A DateStyle that names only the style, or only the order of day and month, keeps the other half.
fn complete_datestyle(earlier: &[u8], later: &[u8]) -> Vec<u8> {
    let halves = |value: &[u8]| {
        let (mut style, mut order) = (None, None);
        for word in value.to_ascii_lowercase().split(|&byte| byte == b',').map(<[u8]>::trim_ascii) {
            match word {
                b"iso" => style = Some("iso"),
                b"sql" => style = Some("sql"),
                b"postgres" => style = Some("postgres"),
                b"german" => (style, order) = (Some("german"), order.or(Some("dmy"))),
                b"dmy" | b"euro" | b"european" => order = Some("dmy"),
                b"mdy" | b"us" | b"noneuro" | b"noneuropean" => order = Some("mdy"),
                b"ymd" => order = Some("ymd"),
                _ => {}
            }
        }
        (style, order)
    };
    let kept = match (halves(earlier), halves(later)) {
        ((style, _), (None, Some(_))) => style,
        ((_, order), (Some(_), None)) => order,
        _ => None,
    };
    kept.map_or(later.to_vec(), |kept| [later, b", ", kept.as_bytes()].concat())
}
