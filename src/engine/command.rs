//! Defines the messages that other threads send to the worker.

use tokio::sync::oneshot;

use super::{
    job::Job,
    scheduler::{Admission, SequenceId, SequenceRequest},
};

/// A checked request, in the two parts that the worker needs.
pub(super) struct Submission {
    pub job: Job,
    pub sequence: SequenceRequest,
}

pub(super) enum WorkerCommand {
    /// Queues a request.
    Submit(Box<Submission>),
    /// Admits all of the requests now or none of them. Each then waits for `Resume` after every token.
    SubmitStepped {
        submissions: Vec<Submission>,
        reply: oneshot::Sender<Admission>,
    },
    /// Lets each of these paused requests generate one more token.
    Resume(Vec<SequenceId>),
    Cancel(SequenceId),
    ClearCache,
    Stop,
}
