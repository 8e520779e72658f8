//! Linux-PAM, loaded at run time. This is the only `unsafe` code in pgshoal.
//!
//! The declarations follow `security/pam_appl.h` and `security/_pam_types.h`.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::error::Error;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr;
use std::time::Duration;

const SUCCESS: c_int = 0;
const BUF_ERR: c_int = 5;
const CONV_ERR: c_int = 19;
/// PERM_DENIED, AUTH_ERR, USER_UNKNOWN and MAXTRIES.
const PLAIN_REFUSALS: [c_int; 4] = [6, 7, 10, 11];

const ITEM_RHOST: c_int = 4;
const ITEM_FAIL_DELAY: c_int = 10;
/// SILENT and DISALLOW_NULL_AUTHTOK: an account without a password is not open to all.
const FLAGS: c_int = 0x8000 | 0x0001;

const PROMPT_ECHO_OFF: c_int = 1;
const ERROR_MSG: c_int = 3;
const TEXT_INFO: c_int = 4;
const MAX_NUM_MSG: usize = 32;

#[repr(C)]
struct Message {
    style: c_int,
    text: *const c_char,
}

#[repr(C)]
struct Response {
    text: *mut c_char,
    code: c_int,
}

#[repr(C)]
struct Conversation {
    converse: unsafe extern "C" fn(c_int, *const *const Message, *mut *mut Response, *mut c_void) -> c_int,
    context: *mut c_void,
}

type Handle = *mut c_void;
type Text = *const c_char;
type Step = unsafe extern "C" fn(Handle, c_int) -> c_int;
type Start = unsafe extern "C" fn(Text, Text, *const Conversation, *mut Handle) -> c_int;
type StartIn = unsafe extern "C" fn(Text, Text, *const Conversation, Text, *mut Handle) -> c_int;

pub(super) struct Library {
    start: Start,
    /// Since Linux-PAM 1.4.
    start_in: Option<StartIn>,
    set_item: unsafe extern "C" fn(Handle, c_int, *const c_void) -> c_int,
    authenticate: Step,
    check_account: Step,
    end: Step,
    describe: unsafe extern "C" fn(Handle, c_int) -> Text,
    /// Keeps the functions above valid.
    _loaded: libloading::Library,
}

pub(super) struct Request<'a> {
    pub(super) folder: Option<&'a CStr>,
    pub(super) service: &'a CStr,
    pub(super) user: &'a CStr,
    pub(super) password: &'a CStr,
    pub(super) host: &'a CStr,
}

pub(super) struct Refusal {
    /// Set if there is more to it than a wrong name or password.
    pub(super) fault: Option<String>,
    pub(super) delay: Duration,
}

/// What the callbacks get.
struct Context<'a> {
    password: &'a CStr,
    delay: Cell<Duration>,
}

impl Library {
    pub(super) fn load(needs_folder: bool) -> Result<Self, String> {
        // SAFETY: libpam's initialisers ask nothing of us, and each type is that of the header.
        let load = || unsafe {
            let loaded = libloading::Library::new("libpam.so.0")?;
            Ok(Self {
                start: *loaded.get("pam_start")?,
                start_in: if needs_folder { Some(*loaded.get("pam_start_confdir")?) } else { None },
                set_item: *loaded.get("pam_set_item")?,
                authenticate: *loaded.get("pam_authenticate")?,
                check_account: *loaded.get("pam_acct_mgmt")?,
                end: *loaded.get("pam_end")?,
                describe: *loaded.get("pam_strerror")?,
                _loaded: loaded,
            })
        };
        load().map_err(|error: libloading::Error| error.source().unwrap_or(&error).to_string())
    }

    /// Runs the stacks `auth` and `account`. `None` if both agree.
    pub(super) fn check(&self, request: &Request<'_>) -> Result<Option<Refusal>, String> {
        let context = Context { password: request.password, delay: Cell::default() };
        let conversation = Conversation { converse, context: (&raw const context).cast_mut().cast() };
        let (service, user) = (request.service.as_ptr(), request.user.as_ptr());
        let mut handle = ptr::null_mut();
        // SAFETY: the strings are terminated, and they and the context outlive the handle.
        let status = unsafe {
            match (request.folder, self.start_in) {
                (None, _) => (self.start)(service, user, &conversation, &mut handle),
                (Some(folder), Some(start)) => {
                    start(service, user, &conversation, folder.as_ptr(), &mut handle)
                }
                (Some(_), None) => return Err("pam_start_confdir is not loaded".into()),
            }
        };
        if status != SUCCESS {
            return Err(format!("cannot start: {}", self.describe(status)));
        }
        // SAFETY: the handle is live until `end`, and stays on this thread. Each item has the type that
        // pam_set_item(3) gives it.
        let status = unsafe {
            let steps: [&dyn Fn() -> c_int; 4] = [
                &|| (self.set_item)(handle, ITEM_RHOST, request.host.as_ptr().cast()),
                &|| (self.set_item)(handle, ITEM_FAIL_DELAY, note_delay as *const c_void),
                &|| (self.authenticate)(handle, FLAGS),
                &|| (self.check_account)(handle, FLAGS),
            ];
            let status = steps.iter().map(|step| step()).find(|&status| status != SUCCESS).unwrap_or(SUCCESS);
            (self.end)(handle, status);
            status
        };
        Ok((status != SUCCESS).then(|| Refusal {
            fault: (!PLAIN_REFUSALS.contains(&status)).then(|| self.describe(status)),
            delay: context.delay.get(),
        }))
    }

    fn describe(&self, status: c_int) -> String {
        // SAFETY: Linux-PAM ignores the handle, and returns a static string for any number.
        unsafe { CStr::from_ptr((self.describe)(ptr::null_mut(), status)) }.to_string_lossy().into_owned()
    }
}

/// Called in place of PAM's sleep after a failure. A refused account gets the same delay, as it would
/// otherwise show that the password was right.
unsafe extern "C" fn note_delay(_status: c_int, microseconds: c_uint, context: *mut c_void) {
    // SAFETY: PAM passes the conversation's context.
    if let Some(context) = unsafe { context.cast::<Context<'_>>().as_ref() } {
        context.delay.set(Duration::from_micros(microseconds.into()));
    }
}

/// Answers hidden prompts with the password. A prompt that echoes is not for a password, and fails.
unsafe extern "C" fn converse(
    count: c_int,
    messages: *const *const Message,
    responses: *mut *mut Response,
    context: *mut c_void,
) -> c_int {
    let Ok(count @ 1..=MAX_NUM_MSG) = usize::try_from(count) else { return CONV_ERR };
    if messages.is_null() || responses.is_null() || context.is_null() {
        return CONV_ERR;
    }
    // SAFETY: PAM passes `count` pointers to messages, and the conversation's context. It frees the array and
    // its strings with free(3), and only if we succeed.
    unsafe {
        let style = |index: usize| (**messages.add(index)).style;
        if !(0..count).all(|index| matches!(style(index), PROMPT_ECHO_OFF | ERROR_MSG | TEXT_INFO)) {
            return CONV_ERR;
        }
        let answers = libc::calloc(count, size_of::<Response>()).cast::<Response>();
        if answers.is_null() {
            return BUF_ERR;
        }
        for index in (0..count).filter(|&index| style(index) == PROMPT_ECHO_OFF) {
            let copy = libc::strdup((*context.cast::<Context<'_>>()).password.as_ptr());
            if copy.is_null() {
                (0..index).for_each(|earlier| libc::free((*answers.add(earlier)).text.cast()));
                libc::free(answers.cast());
                return BUF_ERR;
            }
            (*answers.add(index)).text = copy;
        }
        *responses = answers;
    }
    SUCCESS
}
