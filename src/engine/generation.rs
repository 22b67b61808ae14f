//! Delivers the tokens of one request to its caller.

use std::sync::mpsc::Sender;

use tokio::sync::mpsc::UnboundedReceiver;

use super::{command::WorkerCommand, scheduler::SequenceId, token::Token};
use crate::error::{Error, Result};

/// The stream of one request's tokens. Dropping it cancels the request. Iterating blocks the thread.
pub struct Generation {
    pub(super) id: SequenceId,
    tokens: UnboundedReceiver<Result<Token>>,
    commands: Sender<WorkerCommand>,
    has_ended: bool,
}

impl Generation {
    pub(super) fn new(
        id: SequenceId,
        tokens: UnboundedReceiver<Result<Token>>,
        commands: Sender<WorkerCommand>,
    ) -> Self {
        Self { id, tokens, commands, has_ended: false }
    }

    /// Waits for the next token. Use this rather than the iterator inside an async runtime.
    pub async fn receive(&mut self) -> Option<Result<Token>> {
        let received = self.tokens.recv().await;
        self.track_end(received)
    }

    /// Records whether the stream has ended. A channel that closes early yields an error, so that a truncated output
    /// cannot pass for a complete one.
    fn track_end(&mut self, received: Option<Result<Token>>) -> Option<Result<Token>> {
        if self.has_ended {
            return None;
        }
        let item =
            received.unwrap_or_else(|| Err(Error::unavailable("the engine stopped before the request finished")));
        self.has_ended = !matches!(item, Ok(Token { finish: None, .. }));
        Some(item)
    }
}

impl Iterator for Generation {
    type Item = Result<Token>;

    fn next(&mut self) -> Option<Self::Item> {
        let received = self.tokens.blocking_recv();
        self.track_end(received)
    }
}

impl Drop for Generation {
    fn drop(&mut self) {
        if !self.has_ended {
            let _ = self.commands.send(WorkerCommand::Cancel(self.id));
        }
    }
}
