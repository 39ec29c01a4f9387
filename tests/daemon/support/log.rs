//! The broker's standard error, collected line by line.

use std::io::{BufRead, BufReader, Read};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::Instant;

use serde_json::Value;

use super::PATIENCE;

/// The log of one run of the broker.
#[derive(Default)]
pub struct Log {
    state: Mutex<State>,
    changed: Condvar,
}

impl Log {
    /// Adds the lines of one more process.
    pub(super) fn collect(self: &Arc<Self>, source: impl Read + Send + 'static) {
        let writer = Arc::clone(self);
        self.state.lock().unwrap().sources += 1;
        thread::spawn(move || {
            for text in BufReader::new(source).lines().map_while(Result::ok) {
                let line = Line { fields: serde_json::from_str(&text).unwrap_or_default(), text };
                writer.state.lock().unwrap().lines.push((line, false));
                writer.changed.notify_all();
            }
            writer.state.lock().unwrap().sources -= 1;
            writer.changed.notify_all();
        });
    }

    /// Waits for a line that satisfies `wanted`. Each line answers one wait only, so waiting twice needs two lines.
    #[track_caller]
    pub fn wait(&self, wanted: impl Fn(&Line) -> bool) -> Line {
        let deadline = Instant::now() + PATIENCE;
        let mut state = self.state.lock().unwrap();
        loop {
            if let Some((line, claimed)) = state.lines.iter_mut().find(|(line, claimed)| !claimed && wanted(line)) {
                *claimed = true;
                return line.clone();
            }
            let left = deadline.saturating_duration_since(Instant::now());
            if state.sources == 0 || left.is_zero() {
                break;
            }
            state = self.changed.wait_timeout(state, left).unwrap().0;
        }
        drop(state);
        panic!("the expected log line never came");
    }

    /// Waits for a line with this message about this client.
    #[track_caller]
    pub fn wait_for(&self, message: &str, client: &str) -> Line {
        self.wait(|line| line.is(message) && line.field("client") == client)
    }

    /// Waits for a line with this message whose cause holds these words.
    #[track_caller]
    pub fn wait_for_cause(&self, message: &str, words: &str) -> Line {
        self.wait(|line| line.is(message) && line.field("cause").contains(words))
    }

    /// Waits until the broker has owned up to discarding exactly `count` more of this client's messages for `reason`.
    #[track_caller]
    pub fn wait_for_discards(&self, client: &str, reason: &str, count: u64) {
        let mut reported = 0;
        while reported < count {
            let line = self.wait(|line| {
                line.is("messages discarded") && line.field("client") == client && line.field("reason") == reason
            });
            reported += line.fields["count"].as_u64().expect("the count is a number");
        }
        assert_eq!(reported, count, "discards of {client}'s messages as {reason}");
    }

    /// Every line so far, claimed or not.
    pub fn lines(&self) -> Vec<Line> {
        self.state.lock().unwrap().lines.iter().map(|(line, _)| line.clone()).collect()
    }

    /// Waits for the process to close its standard error, and says whether it did.
    pub(super) fn wait_for_end(&self) -> bool {
        self.changed
            .wait_timeout_while(self.state.lock().unwrap(), PATIENCE, |state| state.sources > 0)
            .unwrap()
            .0
            .sources
            == 0
    }
}

#[derive(Default)]
struct State {
    /// Each line, and whether a wait has claimed it.
    lines: Vec<(Line, bool)>,
    /// How many processes still write.
    sources: usize,
}

#[derive(Clone, Debug)]
pub struct Line {
    pub text: String,
    /// Null unless the line is JSON.
    pub fields: Value,
}

impl Line {
    pub fn is(&self, message: &str) -> bool {
        self.field("message") == message
    }

    /// A text field, or "" if there is none.
    pub fn field(&self, name: &str) -> &str {
        self.fields[name].as_str().unwrap_or_default()
    }
}
