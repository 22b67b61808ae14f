//! Holds back the notices and warnings of a run's set-up, so that the line which names its route comes first.

use std::{
    sync::{Mutex, mpsc},
    thread,
    time::Duration,
};

use crate::{
    mutex::lock,
    progress::{Progress, Task, Unit},
};

/// A set-up that takes longer than this may be waiting for a server or a model, and the user must hear of that.
const MAX_HOLD_TIME: Duration = Duration::from_secs(3);

enum Message {
    Notice(String),
    Warning(String),
}

struct HeldMessages<'a> {
    progress: &'a dyn Progress,
    /// This is `None` once the messages have been released.
    held: Mutex<Option<Vec<Message>>>,
}

/// Runs `set_up`. The messages that it gives to its argument reach `progress` when it ends, or when it has run for long.
pub(super) fn with_messages_held<T>(progress: &dyn Progress, set_up: impl FnOnce(&dyn Progress) -> T) -> T {
    let messages = &HeldMessages { progress, held: Mutex::new(Some(Vec::new())) };
    thread::scope(|scope| {
        // Nothing is ever sent. The receiver wakes when the sender is dropped at the end of this closure.
        let (_sender, receiver) = mpsc::channel::<()>();
        scope.spawn(move || {
            let _ = receiver.recv_timeout(MAX_HOLD_TIME);
            messages.release();
        });
        set_up(messages)
    })
}

impl HeldMessages<'_> {
    fn add(&self, message: Message) {
        match &mut *lock(&self.held) {
            Some(held) => held.push(message),
            None => self.pass_on(message),
        }
    }

    fn release(&self) {
        let mut held = lock(&self.held);
        for message in held.take().into_iter().flatten() {
            self.pass_on(message);
        }
    }

    fn pass_on(&self, message: Message) {
        match message {
            Message::Notice(text) => self.progress.notice(&text),
            Message::Warning(text) => self.progress.warning(&text),
        }
    }
}

impl Progress for HeldMessages<'_> {
    fn notice(&self, text: &str) {
        self.add(Message::Notice(text.into()));
    }

    fn warning(&self, text: &str) {
        self.add(Message::Warning(text.into()));
    }

    fn start(&self, label: &str, total: Option<u64>, unit: Unit) -> Box<dyn Task> {
        self.progress.start(label, total, unit)
    }
}
