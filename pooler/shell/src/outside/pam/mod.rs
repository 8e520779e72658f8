//! Passwords and accounts checked by the machine's PAM.

mod library;

use std::ffi::CString;
use std::net::IpAddr;
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

use library::{Library, Request};

pub(super) struct Pam {
    /// `None` is the system's.
    folder: Option<CString>,
    /// Loaded only if a method needs it.
    library: OnceLock<Library>,
}

impl Pam {
    pub(super) fn new(folder: &str) -> Result<Self, String> {
        let folder = (!folder.is_empty()).then(|| CString::new(folder)).transpose();
        Ok(Self { folder: folder.map_err(|_| "auth_pam_dir has a NUL in it")?, library: OnceLock::new() })
    }

    pub(super) fn require(&self) -> Result<(), String> {
        let unavailable = |problem| format!("the method pam is not available: {problem}");
        self.library().map_err(unavailable)?;
        match self.folder.as_ref().map(|folder| folder.to_string_lossy()) {
            Some(folder) if !Path::new(&*folder).is_dir() => {
                Err(unavailable(format!("auth_pam_dir {folder:?} is not a folder")))
            }
            _ => Ok(()),
        }
    }

    /// `None` lets the user in. A refusal comes with the time that the stack wants it held back.
    pub(super) fn refusal(
        &self,
        service: &str,
        user: &str,
        password: &[u8],
        client: Option<IpAddr>,
    ) -> Result<Option<Duration>, String> {
        // PostgreSQL's name for a Unix socket.
        let host = client.map_or("[local]".to_owned(), |address| address.to_canonical().to_string());
        let texts = [service.as_bytes(), user.as_bytes(), password, host.as_bytes()].map(CString::new);
        let ([Ok(service), Ok(user), Ok(password), Ok(host)], false) = (&texts, password.is_empty()) else {
            return Ok(Some(Duration::ZERO));
        };
        let request = Request { folder: self.folder.as_deref(), service, user, password, host };
        let outcome =
            self.library()?.check(&request).map_err(|error| format!("service {service:?}: {error}"))?;
        Ok(outcome.map(|refusal| {
            // Which fault a module reports can depend on whether the user exists, so the client hears of none.
            if let Some(fault) = refusal.fault {
                tracing::warn!(?user, "PAM: service {service:?}: {fault}");
            }
            refusal.delay
        }))
    }

    fn library(&self) -> Result<&Library, String> {
        if let Some(library) = self.library.get() {
            return Ok(library);
        }
        let library = Library::load(self.folder.is_some())?;
        Ok(self.library.get_or_init(|| library))
    }
}
