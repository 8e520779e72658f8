//! What a limit applies to.

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Scope {
    Database(String),
    User(String),
    /// A database and a user: the ordinary pool and its variants.
    Pool(String, String),
    /// What those may open on top, for clients that have waited too long.
    Reserve(String, String),
    Server(String),
}

impl Scope {
    pub(crate) fn setting(&self) -> &'static str {
        match self {
            Self::Database(_) => "max_db_connections",
            Self::User(_) => "max_user_connections",
            Self::Pool(..) => "pool_size",
            Self::Reserve(..) => "reserve_pool_size",
            Self::Server(_) => "max_server_connections",
        }
    }

    /// One name and an empty one, or two.
    pub(crate) fn parts(&self) -> [&str; 2] {
        match self {
            Self::Database(name) | Self::User(name) | Self::Server(name) => [name, ""],
            Self::Pool(database, user) | Self::Reserve(database, user) => [database, user],
        }
    }

    pub(crate) fn name(&self) -> String {
        if self.is_of_one_pool() { self.parts().join("/") } else { self.parts()[0].into() }
    }

    pub(super) fn is_of_one_pool(&self) -> bool {
        matches!(self, Self::Pool(..) | Self::Reserve(..))
    }
}
