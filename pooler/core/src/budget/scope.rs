//! What a limit applies to.

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Scope {
    Database(String),
    User(String),
    /// A database and a user: the ordinary pool and its variants.
    Pool(String, String),
    Server(String),
}

impl Scope {
    pub(crate) fn setting(&self) -> &'static str {
        match self {
            Self::Database(_) => "max_db_connections",
            Self::User(_) => "max_user_connections",
            Self::Pool(..) => "pool_size",
            Self::Server(_) => "max_server_connections",
        }
    }

    pub(crate) fn name(&self) -> String {
        match self {
            Self::Database(name) | Self::User(name) | Self::Server(name) => name.clone(),
            Self::Pool(database, user) => format!("{database}/{user}"),
        }
    }
}
