//! The user and the groups of the process.

use std::ffi::CString;
use std::io;

use nix::unistd::{Gid, Group, Uid, User, geteuid, setgid, setuid};
use pgshoal_core::config::Config;

use super::system;

/// The user that the process is to become, unless it is that user already. A number will do for a name.
pub(crate) fn other_user(config: &Config) -> Result<Option<User>, String> {
    let name = &config.user;
    if name.is_empty() {
        return Ok(None);
    }
    let found = User::from_name(name).and_then(|user| match (user, name.parse()) {
        (None, Ok(uid)) => User::from_uid(Uid::from_raw(uid)),
        (user, _) => Ok(user),
    });
    let user = found.map_err(|error| format!("user: cannot look up {name:?}: {error}"))?;
    let user = user.ok_or_else(|| format!("user: the system has no user {name:?}"))?;
    Ok((user.uid != geteuid()).then_some(user))
}

/// There is no way back. It must be called before any thread is started.
pub(crate) fn become_user(user: &User) -> Result<(), String> {
    let switch = || -> io::Result<()> {
        system::join_groups_of(&CString::new(user.name.as_str())?, user.gid)?;
        setgid(user.gid)?;
        Ok(setuid(user.uid)?)
    };
    switch().map_err(|error| format!("user: cannot become {:?}, which takes root: {error}", user.name))?;
    // A `password_command` looks for its credentials by these.
    #[allow(unsafe_code)]
    for (variable, value) in
        [("HOME", user.dir.as_os_str()), ("USER", user.name.as_ref()), ("LOGNAME", user.name.as_ref())]
    {
        // SAFETY: no other thread exists yet.
        unsafe { std::env::set_var(variable, value) };
    }
    Ok(())
}

pub(crate) fn socket_group(config: &Config) -> Result<Option<u32>, String> {
    let name = &config.unix_socket_group;
    if name.is_empty() {
        return Ok(None);
    }
    let group = Group::from_name(name)
        .map_err(|error| format!("unix_socket_group: cannot look up {name:?}: {error}"))?;
    let id = group.map(|group| Gid::as_raw(group.gid)).or_else(|| name.parse().ok());
    id.map(Some).ok_or_else(|| format!("unix_socket_group: the system has no group {name:?}"))
}
