//! The moves that are about session state.

use super::Generator;
use crate::conversation::Request::{self, *};
use crate::differences::avoided;
use crate::{sql, state};

impl Generator {
    /// In a Query, or prepared for the occasion.
    fn command(&mut self, text: String) {
        let name = self.any_name();
        if self.dice.one_in(3) && avoided::may_be_prepared(name, &text) && !sql::is_indirect(&text) {
            self.parse(name, text);
            self.run_named(name);
            self.say(Sync);
        } else {
            self.queries(vec![text]);
        }
    }

    /// Joins some of the statements.
    fn queries(&mut self, texts: Vec<String>) {
        let mut groups: Vec<Vec<String>> = Vec::new();
        for text in texts {
            let text = self.with_literals(&text);
            self.note_effect(&text);
            match groups.last_mut() {
                Some(last) if !self.dice.one_in(3) && avoided::may_share_a_query(last, &text) => {
                    last.push(text)
                }
                _ => groups.push(vec![text]),
            }
        }
        self.guess().statements.remove("");
        groups.iter().for_each(|group| self.say(Request::query(&group.join("; "))));
    }

    fn of_state(&mut self) -> String {
        let topics: [(usize, sql::Topic); 4] = [
            (6, state::set),
            (1, sql::reset),
            (2, state::pin),
            (6 * usize::from(self.scope.listens), state::listen),
        ];
        self.admitted(|dice| dice.weighted(&topics)(dice))
    }

    pub(super) fn change_state(&mut self) {
        let text = self.of_state();
        self.command(text);
    }

    /// Some of the changes are undone, by an error or a rollback of some depth.
    pub(super) fn change_state_in_transaction(&mut self) {
        let mut texts = vec!["begin".to_owned(), self.of_state()];
        for savepoint in &["s", "t"][..self.dice.between(0..=2)] {
            texts.extend([format!("savepoint {savepoint}"), self.of_state()]);
        }
        let undoers = ["rollback to s", "rollback to s", "rollback to t", "release s", "select 1 / 0"];
        texts.extend((texts.len() > 2).then(|| self.dice.pick(&undoers).to_owned()));
        let ends = ["commit", "commit", "commit", "rollback", "rollback and chain", "select 1"];
        texts.push(self.dice.pick(&ends).to_owned());
        self.queries(texts);
    }

    /// Or it changes and notifies in one implicit transaction, which may fail.
    pub(super) fn notify(&mut self) {
        if !self.scope.listens {
            return self.change_state();
        }
        let text = state::notify(&mut self.dice);
        if !self.dice.one_in(4) {
            return self.command(text);
        }
        let texts = [
            state::listen(&mut self.dice),
            text,
            self.dice.pick(&["", "", "select 1 / 0", "rollback"]).to_owned(),
        ];
        self.guess().statements.remove("");
        self.say(Query(texts.join("; ")));
    }

    /// The client goes on to use it in its next turns.
    pub(super) fn pin(&mut self) {
        if self.dice.one_in(6) {
            let text = self.dice.pick(&state::LASTING_PINS);
            self.guess().plans = vec![sql::SHOW_SETTINGS];
            return self.command(text.to_owned());
        }
        let [maker, user, ender] = self.dice.pick(&state::PINS).map(|texts| self.dice.pick(texts));
        if !self.scope.admits(maker) {
            return self.pin();
        }
        self.guess().plans = vec![user, ender, user, user];
        self.command(maker.to_owned());
    }

    pub(super) fn follow_plan(&mut self) {
        match self.guess().plans.pop() {
            Some("close held") if self.dice.one_in(2) => self.say(vec![ClosePortal("held"), Sync]),
            Some(text) => self.command(text.to_owned()),
            None => {}
        }
    }
}
