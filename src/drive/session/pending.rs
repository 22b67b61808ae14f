//! Builds turns ahead of their time, on other threads than those that read the sockets.

use std::{
    mem,
    sync::{Arc, Mutex},
};

use tokio::sync::oneshot;

use super::script::{AnsweredTurn, BuiltTurn, SessionScript};
use crate::{error::Result, mutex::lock, target::Target};

/// A turn that has been built, or is being built.
pub(super) struct PendingTurn<R>(oneshot::Receiver<Result<BuiltTurn<R>>>);

impl<R: Send + Sync + 'static> PendingTurn<R> {
    /// Starts to build a turn on rayon's pool, which has no more threads than there are cores.
    pub fn start<T: Target<Request = R>>(
        target: &Arc<T>,
        script: &Arc<SessionScript>,
        index: usize,
        earlier: Option<Arc<AnsweredTurn<R>>>,
    ) -> Self {
        let (sender, receiver) = oneshot::channel();
        let target = target.clone();
        let script = script.clone();
        rayon::spawn(move || {
            // Nobody waits for the turn of a session that has ended.
            if !sender.is_closed() {
                let _ = sender.send(script.build(&*target, index, earlier.as_deref()));
            }
        });
        Self(receiver)
    }

    fn ready(built: BuiltTurn<R>) -> Self {
        let (sender, receiver) = oneshot::channel();
        let _ = sender.send(Ok(built));
        Self(receiver)
    }

    pub async fn finish(self) -> Result<BuiltTurn<R>> {
        self.0.await.expect("a turn that is waited for is always built")
    }
}

/// A session that waits for its start. Only those that start soon hold a request, so memory follows the live sessions.
pub(crate) struct QueuedSession<R> {
    pub(super) script: Arc<SessionScript>,
    first_turn: Mutex<FirstTurn<R>>,
}

enum FirstTurn<R> {
    Unbuilt,
    Pending(PendingTurn<R>),
    Taken,
}

impl<R: Send + Sync + 'static> QueuedSession<R> {
    pub fn new(script: SessionScript) -> Self {
        Self { script: Arc::new(script), first_turn: Mutex::new(FirstTurn::Unbuilt) }
    }

    /// Builds the first turn on this thread.
    pub(in crate::drive) fn build_first_turn<T: Target<Request = R>>(&self, target: &T) -> Result<()> {
        let built = self.script.build(target, 0, None)?;
        *lock(&self.first_turn) = FirstTurn::Pending(PendingTurn::ready(built));
        Ok(())
    }

    /// Has the first turn built in the background, unless that has been done.
    pub(in crate::drive) fn request_first_turn<T: Target<Request = R>>(&self, target: &Arc<T>) {
        let mut first_turn = lock(&self.first_turn);
        if let FirstTurn::Unbuilt = *first_turn {
            *first_turn = FirstTurn::Pending(PendingTurn::start(target, &self.script, 0, None));
        }
    }

    pub(super) fn take_first_turn(&self) -> Option<PendingTurn<R>> {
        match mem::replace(&mut *lock(&self.first_turn), FirstTurn::Taken) {
            FirstTurn::Pending(pending) => Some(pending),
            FirstTurn::Unbuilt | FirstTurn::Taken => None,
        }
    }
}
