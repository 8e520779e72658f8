//! How requests, replies and the database's events read in a trace.

use std::time::Duration;

use super::Judge;
use crate::postgres::{Event, Holding, Outcome, SessionId, Tag};
use crate::trace::Party;
use crate::wire::Message;
use crate::world::script::{Part, Request};

impl Judge {
    pub(super) fn note_request(&mut self, now: Duration, id: u32, request: &Request) {
        self.note_sent(now, id, || {
            let parts = request.parts.iter().map(|part| match part {
                Part::Run(statement, number) => format!("r{number} {statement:?}"),
                Part::Execute(name, number) => format!("r{number} Execute {name:?}"),
                Part::Prepare(name, text) => format!("Prepare {name:?} as {text}"),
                other => format!("{other:?}"),
            });
            format!("{:?}: {}", request.form, parts.collect::<Vec<_>>().join("; "))
        });
    }

    pub(super) fn note_reply(&mut self, now: Duration, id: u32, message: Message<'_>) {
        if matches!(message.kind, b'E' | b'Z' | b'A') {
            self.trace.note(now, Party::Pooler, Party::Client(id), || match message.transaction_status() {
                Some(status) => format!("ReadyForQuery {}", char::from(status)),
                None if message.kind == b'A' => {
                    format!("notification {:?}", message.notification().unwrap_or_default())
                }
                None => b"SCM".map(|field| message.field(field).unwrap_or_default()).join(" "),
            });
        }
    }

    pub(super) fn note_event(
        &mut self,
        now: Duration,
        event: &Event,
        address_of: impl Fn(SessionId) -> String,
    ) {
        let whose =
            |tag: &Option<Tag>| tag.map_or("a statement of the pooler's".to_owned(), |tag| tag.to_string());
        let list = |writes: &[Tag]| writes.iter().map(Tag::to_string).collect::<Vec<_>>().join(", ");
        let mut note = |session: &SessionId, is_message: bool, text: &dyn Fn() -> String| {
            let backend = Party::Backend(session.0);
            self.trace.note(now, if is_message { Party::Pooler } else { backend }, backend, text);
        };
        match event {
            Event::LoggedIn { session, user, database, .. } => note(session, true, &|| {
                format!("logs in as {user} to {database} on {}", address_of(*session))
            }),
            Event::Gone { session } if self.backends.contains_key(session) => {
                note(session, false, &|| "is gone".into())
            }
            Event::LookedUp { session, user } => note(session, false, &|| format!("looks up {user}")),
            Event::Started { session, tag, .. } => note(session, true, &|| format!("runs {}", whose(tag))),
            Event::Finished { session, tag, outcome: Outcome::Failed(code) } => {
                note(session, false, &|| format!("{} fails with {code}", whose(tag)));
            }
            Event::Committed { session, writes } if !writes.is_empty() => {
                note(session, false, &|| format!("commits {}", list(writes)))
            }
            Event::Holds { session, holdings } => note(session, false, &|| {
                format!("holds {:?}", Holding::ALL.iter().filter(|&&it| holdings.has(it)).collect::<Vec<_>>())
            }),
            Event::Notified { session, channel, payload } => {
                note(session, false, &|| format!("notifies {channel} of {payload}"))
            }
            Event::CancelReceived { target: Some(session), .. } => {
                note(session, true, &|| "a cancel arrives".into())
            }
            Event::CancelHit { session, tag, .. } => {
                note(session, false, &|| format!("the cancel hits {}", whose(tag)))
            }
            Event::CancelMissed { target: Some(session), .. } => {
                note(session, false, &|| "the cancel finds it idle".into())
            }
            _ => {}
        }
    }
}
