//! The answers that this node is giving to the others.

use std::collections::BTreeMap;
use std::time::Instant;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::mpsc;

/// Where the parts of an answer go. Dropping it ends the answer.
pub type AnswerSender = mpsc::Sender<Result<Bytes, String>>;

pub(super) type OperatorQuestion = (Vec<u8>, AnswerSender);

pub(super) struct Answers {
    /// By the ids that their readers chose.
    pub open: Mutex<BTreeMap<u128, OpenAnswer>>,
    pub operator: mpsc::Sender<OperatorQuestion>,
    pub unclaimed: Mutex<Option<mpsc::Receiver<OperatorQuestion>>>,
}

pub(super) struct OpenAnswer {
    pub parts: mpsc::Receiver<Result<Bytes, String>>,
    pub rest: Bytes,
    pub asked: Instant,
}

impl Default for Answers {
    fn default() -> Self {
        let (operator, questions) = mpsc::channel(MAX_OPEN);
        Self { open: Mutex::default(), operator, unclaimed: Some(questions).into() }
    }
}

pub(super) const MAX_OPEN: usize = 1024;
