//! Each method of authentication: what it asks of the client and of others, and what it makes of the answers.

use std::sync::Arc;

use super::challenge::{Challenge, Verdict};
use super::{ClientLogin, ClientOutcome, Context, Identity, Next, State, Step};
use crate::config::{CONSOLE_DATABASE, ClientCert, Method, Rule, Secret};
use crate::login::Progress;
use crate::login::account::{Account, Admitted, Check};
use crate::login::authenticator::{Appearance, Authenticator};
use crate::login::channel::Peer;
use crate::login::task::{Answer, Inquiry, Subject, Task};
use crate::mutant::planted;
use crate::wire::{ErrorResponse, sqlstate};

/// A login between its StartupMessage and its verdict.
pub(super) struct Attempt {
    /// Handed out only by [`Attempt::succeed`].
    identity: Identity,
    rule: Rule,
    /// It is in `auth_file`, or `auth_query` found it.
    is_known: bool,
    has_database: bool,
}

pub(super) enum Asked {
    Lookup,
    UserName,
    Check,
    /// Whether LDAP, PAM or the server takes the password, which is kept if it is text.
    Verification(Option<String>),
}

impl Attempt {
    fn succeed(self) -> Next {
        Ok(Some(ClientOutcome::Authenticated(self.identity)))
    }

    /// The same for a user that does not exist.
    fn failure(&self) -> ErrorResponse {
        let (method, code) = match self.rule.method {
            Method::Trust => ("\"trust\"", sqlstate::INVALID_AUTHORIZATION),
            Method::Cert => ("certificate", sqlstate::INVALID_AUTHORIZATION),
            Method::Peer => ("Peer", sqlstate::INVALID_AUTHORIZATION),
            Method::Ldap(_) => ("LDAP", sqlstate::INVALID_AUTHORIZATION),
            Method::Pam { .. } => ("PAM", sqlstate::INVALID_AUTHORIZATION),
            _ => ("password", sqlstate::INVALID_PASSWORD),
        };
        ErrorResponse::new(
            code,
            format_args!("{method} authentication failed for user \"{}\"", self.identity.user),
        )
    }

    fn may_be_called(&self, name: &str, auth: &Authenticator) -> bool {
        let user = &self.identity.user;
        self.rule.map.as_ref().map_or(name == user, |map| auth.config.idents.allows(map, name, user))
    }
}

impl ClientLogin {
    pub(super) fn authenticate(&mut self, identity: Identity, context: &mut Context<'_>) -> Next {
        let rule = context.auth.rule_for(&self.channel, &identity);
        let rule = rule.map_err(|(error, cause)| self.because(cause, error))?;
        let Some(rule) = rule else { return Ok(Some(ClientOutcome::Authenticated(identity))) };
        let attempt = Box::new(Attempt { identity, rule, is_known: false, has_database: true });
        self.check_certificate(&attempt, context.auth)?;
        if matches!(attempt.rule.method, Method::Ldap(_) | Method::Pam { .. } | Method::Passthrough) {
            return self.challenge(attempt, Challenge::for_others(context.out));
        }
        let Identity { user, database, .. } = &attempt.identity;
        let listed = context.auth.account(user);
        match context.auth.config.lookup_for(database).filter(|_| listed.is_none()) {
            None if listed.is_none() && context.auth.config.looks_up_users_elsewhere(database) => {
                self.hear(attempt, Asked::Lookup, Answer::no_database(), context)
            }
            None => self.proceed(attempt, listed, None, context),
            Some((route, sql)) => {
                let inquiry = Inquiry { route, user: user.clone(), subject: Subject::Lookup(sql) };
                self.ask(attempt, Asked::Lookup, ClientOutcome::Inquire(Box::new(inquiry)))
            }
        }
    }

    fn check_certificate(&mut self, attempt: &Attempt, auth: &Authenticator) -> Result<(), ErrorResponse> {
        let Some(demand) = attempt.rule.client_cert else { return Ok(()) };
        let names = match self.channel.certificate() {
            Ok(names) => names,
            Err(cause) => return Err(self.because(cause.to_owned(), Authenticator::lack_of_certificate())),
        };
        let name = if attempt.rule.by_subject { Some(&names.subject) } else { names.common_name.as_ref() };
        if demand == ClientCert::VerifyCa
            || name.is_some_and(|name| attempt.may_be_called(name, auth))
            || planted!(IgnoreCertificateName)
        {
            return Ok(());
        }
        Err(self.because(format!("the certificate is for {:?}", names.subject), attempt.failure()))
    }

    /// With all that is known of the user.
    fn proceed(
        &mut self,
        mut attempt: Box<Attempt>,
        account: Option<Arc<Account>>,
        usual: Option<Appearance>,
        context: &mut Context<'_>,
    ) -> Next {
        attempt.is_known = account.is_some();
        match (&attempt.rule.method, self.channel.peer) {
            (Method::Trust | Method::Cert, _) if attempt.is_known => attempt.succeed(),
            (Method::Peer, Peer::Unix { uid: Some(uid) }) => {
                self.ask(attempt, Asked::UserName, ClientOutcome::Run(Task::UserName(uid)))
            }
            (Method::Password | Method::Md5 | Method::Scram, _) => {
                let method = &attempt.rule.method;
                let Identity { user, database, .. } = &attempt.identity;
                // One salt in a real database and in a missing one would show that the user is made up.
                let name = if attempt.has_database { user.clone() } else { format!("{user}\0{database}") };
                let account = context.auth.or_decoy(account, &name, method, usual);
                let challenge = Challenge::for_account(method, account, &self.channel, context);
                self.challenge(attempt, challenge)
            }
            _ => self.fail(&attempt, "the client's uid is not known"),
        }
    }

    fn challenge(&mut self, attempt: Box<Attempt>, challenge: Challenge) -> Next {
        self.state = State::Response(attempt, Box::new(challenge));
        Ok(None)
    }

    fn ask(&mut self, attempt: Box<Attempt>, asked: Asked, question: ClientOutcome) -> Next {
        self.state = State::Answer(attempt, asked);
        Ok(Some(question))
    }

    pub(super) fn read_response(
        &mut self,
        mut attempt: Box<Attempt>,
        challenge: Box<Challenge>,
        input: &[u8],
        context: &mut Context<'_>,
    ) -> Step {
        if planted!(AcceptSecondStartup)
            && let Ok(Some((crate::login::startup::Packet::Startup(startup), consumed))) =
                crate::login::startup::Packet::parse(input)
        {
            attempt.identity.user = startup.claim()?.user;
            return self.challenge(attempt, *challenge).map(|outcome| Progress { consumed, outcome });
        }
        let Some(message) = challenge.frame(input)? else {
            self.state = State::Response(attempt, challenge);
            return Ok(Progress::INCOMPLETE);
        };
        let outcome = match challenge.judge(message.body, &attempt.identity.user, &self.channel, context)? {
            Verdict::Pending(challenge) => self.challenge(attempt, challenge),
            Verdict::Check(check) => self.check(attempt, check, context),
            Verdict::ForOthers(password) => self.ask_others(attempt, password, context.auth),
        };
        Ok(Progress { consumed: message.wire_len(), outcome: outcome? })
    }

    fn check(&mut self, attempt: Box<Attempt>, check: Check, context: &mut Context<'_>) -> Next {
        match check.derives_keys() {
            true => self.ask(attempt, Asked::Check, ClientOutcome::Run(Task::Check(Box::new(check)))),
            false => self.conclude(*attempt, check.run(), context),
        }
    }

    fn conclude(
        &mut self,
        mut attempt: Attempt,
        admitted: Option<Admitted>,
        context: &mut Context<'_>,
    ) -> Next {
        let Some(admitted) = admitted else {
            return self.fail(&attempt, "the password is wrong, or none is stored that fits the method");
        };
        attempt.identity.learned.is_by_stored_secret = true;
        attempt.identity.learned.scram_keys = admitted.announce(context.out);
        attempt.succeed()
    }

    fn ask_others(&mut self, attempt: Box<Attempt>, password: Vec<u8>, auth: &Authenticator) -> Next {
        // LDAP takes an empty password for an anonymous bind, which succeeds.
        if password.is_empty() {
            return self.fail(&attempt, "the password is empty");
        }
        let (user, text) = (attempt.identity.user.clone(), String::from_utf8(password.clone()).ok());
        let question = match (&attempt.rule.method, &text) {
            (Method::Ldap(options), _) => {
                ClientOutcome::Run(Task::Ldap { options: options.clone(), user, password })
            }
            (Method::Pam { service }, _) => {
                let service = service.as_ref().unwrap_or(&auth.config.auth_pam_service).clone();
                ClientOutcome::Run(Task::Pam { service, user, password, client: self.channel.peer.address() })
            }
            (_, Some(text)) => {
                let asked_for = &attempt.identity.database;
                let database =
                    if asked_for == CONSOLE_DATABASE { &auth.config.auth_dbname } else { asked_for };
                let Some(route) = auth.config.proof_route(database, &user) else {
                    return self.fail(&attempt, "no such database, and so no server to ask");
                };
                let subject = Subject::Proof(Secret::Plain(text.clone()));
                ClientOutcome::Inquire(Box::new(Inquiry { route, user, subject }))
            }
            (_, None) => return self.fail(&attempt, "the password is not valid UTF-8"),
        };
        self.ask(attempt, Asked::Verification(text), question)
    }

    pub(super) fn hear(
        &mut self,
        mut attempt: Box<Attempt>,
        asked: Asked,
        answer: Answer,
        context: &mut Context<'_>,
    ) -> Next {
        match (asked, answer) {
            (Asked::Lookup, Answer::Found { secret, usual, has_database }) => {
                let account =
                    secret.as_ref().map(|secret| context.auth.looked_up(&attempt.identity.user, secret));
                attempt.identity.learned.secret = secret;
                attempt.has_database = has_database;
                self.proceed(attempt, account, Some(usual), context)
            }
            (Asked::Check, Answer::Checked(admitted)) => self.conclude(*attempt, admitted, context),
            (Asked::UserName, Answer::UserName(name))
                if attempt.is_known && attempt.may_be_called(&name, context.auth) =>
            {
                attempt.succeed()
            }
            (Asked::UserName, Answer::UserName(name)) => {
                self.fail(&attempt, &format!("the client runs as {name:?}"))
            }
            (Asked::Verification(password), Answer::Verified(true)) => {
                let learned = &mut attempt.identity.learned;
                let is_servers_own = attempt.rule.method == Method::Passthrough;
                *(if is_servers_own { &mut learned.proven } else { &mut learned.secret }) =
                    password.map(Secret::Plain);
                attempt.succeed()
            }
            (Asked::Verification(_), Answer::Verified(false)) => {
                Err(self.because("the user or the password was refused".into(), attempt.failure()))
            }
            (Asked::Verification(_), Answer::Unavailable(_)) if planted!(AdmitWhenUnavailable) => {
                attempt.succeed()
            }
            (_, Answer::Refused(error)) => Err(error),
            (_, Answer::Unavailable(cause)) => {
                let message = "the login cannot be checked at present; the pooler's log says why";
                Err(self.because(cause, ErrorResponse::new(sqlstate::CONNECTION_FAILURE, message)))
            }
            _ => unreachable!("an answer fits its question"),
        }
    }

    fn fail(&mut self, attempt: &Attempt, cause: &str) -> Next {
        let has_account =
            !matches!(attempt.rule.method, Method::Ldap(_) | Method::Pam { .. } | Method::Passthrough);
        let cause = if has_account && !attempt.is_known {
            "no such user in auth_file or from auth_query"
        } else {
            cause
        };
        Err(self.because(cause.into(), attempt.failure()))
    }

    fn because(&mut self, cause: String, error: ErrorResponse) -> ErrorResponse {
        self.cause = Some(cause);
        error
    }
}
