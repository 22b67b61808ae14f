//! Sends the turns of one session, each when the replies that it waits for have ended and its think time has passed.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use super::{
    pending::{PendingTurn, QueuedSession},
    script::{AnsweredTurn, BuiltTurn, SessionScript},
};
use crate::{
    drive::{
        request_state::{RequestState, UnsentTurn},
        sender::PhaseSender,
        turn_info::TurnInfo,
    },
    error::Result,
    request::{Failure, FailureKind},
    target::Target,
};

/// A turn is built about this long before it is due, so that a long pause holds no large request in memory.
const BUILD_LEAD_TIME: Duration = Duration::from_secs(1);

/// Plays a session from `start`, and returns when it ended.
///
/// A turn that falls due after the phase's duration is not sent. Its session stays live until the duration has passed.
pub(in crate::drive) async fn play_session<T: Target>(
    sender: &PhaseSender<T>,
    queued: &QueuedSession<T::Request>,
    start: Instant,
) -> Instant {
    let player = Player { sender, script: &queued.script, has_failed: watch::Sender::new(false) };
    let mut turns = TurnProgress::for_script(&queued.script);
    turns[0].supplies.pending = queued.take_first_turn();
    let ended_at = player.play(turns, start).await;
    sender.target.end_session(queued.script.index);
    ended_at
}

struct Player<'a, T> {
    sender: &'a PhaseSender<T>,
    script: &'a Arc<SessionScript>,
    /// Once this is set, no more turns are sent. Those in flight run to their end.
    has_failed: watch::Sender<bool>,
}

struct TurnProgress<R> {
    /// The turns that wait for this one.
    followers: Vec<usize>,
    /// The turn has a due time.
    is_scheduled: bool,
    /// This is set once the turn has a record.
    ended_at: Option<Instant>,
    supplies: TurnSupplies<R>,
}

/// What has been gathered for the request of a turn.
struct TurnSupplies<R> {
    earlier: Option<Arc<AnsweredTurn<R>>>,
    pending: Option<PendingTurn<R>>,
}

impl<R> Default for TurnSupplies<R> {
    fn default() -> Self {
        Self { earlier: None, pending: None }
    }
}

impl<R> TurnProgress<R> {
    fn for_script(script: &SessionScript) -> Vec<Self> {
        let mut turns: Vec<Self> = Vec::with_capacity(script.turns.len());
        for (index, turn) in script.session.turns.iter().enumerate() {
            for &awaited in &turn.waits_for {
                turns[awaited as usize].followers.push(index);
            }
            turns.push(Self {
                followers: Vec::new(),
                is_scheduled: false,
                ended_at: None,
                supplies: Default::default(),
            });
        }
        turns
    }
}

/// A turn that has its record.
struct EndedTurn<R> {
    index: usize,
    ended_at: Instant,
    /// This is set if the turn succeeded, and a later one resends it.
    answered: Option<Arc<AnsweredTurn<R>>>,
}

impl<T: Target> Player<'_, T> {
    async fn play(&self, mut turns: Vec<TurnProgress<T::Request>>, start: Instant) -> Instant {
        let mut running = FuturesUnordered::new();
        let mut candidates: Vec<usize> = (0..turns.len()).collect();
        let mut last_end = start;
        let mut first_unsent = None;
        loop {
            for index in candidates.drain(..) {
                let Some(due) = self.due_time(&turns, index, start) else { continue };
                turns[index].is_scheduled = true;
                if self.sender.should_send(due) {
                    running.push(self.play_turn(index, due, std::mem::take(&mut turns[index].supplies)));
                    self.build_followers_ahead(&mut turns, index);
                } else {
                    first_unsent.get_or_insert(index);
                }
            }
            let Some(played) = running.next().await else { break };
            let Some(EndedTurn { index, ended_at, answered }) = played else { continue };
            last_end = last_end.max(ended_at);
            turns[index].ended_at = Some(ended_at);
            candidates.clone_from(&turns[index].followers);
            for &follower in &candidates {
                if self.script.session.turns[follower].continued_turn() == Some(index) {
                    turns[follower].supplies.earlier = answered.clone();
                }
            }
        }

        if *self.has_failed.borrow() {
            for index in (0..turns.len()).filter(|&index| turns[index].ended_at.is_none()) {
                self.report_unsent(index, last_end, UnsentTurn::Skipped);
            }
        } else if let Some(index) = first_unsent
            && let Some(phase_end) = self.sender.wait_for_duration().await
        {
            last_end = last_end.max(phase_end);
            self.report_unsent(index, last_end, UnsentTurn::CutOff);
        }
        last_end
    }

    /// Returns when a turn is due, if it can be scheduled now.
    fn due_time(&self, turns: &[TurnProgress<T::Request>], index: usize, start: Instant) -> Option<Instant> {
        if turns[index].is_scheduled || *self.has_failed.borrow() {
            return None;
        }
        let mut last_reply_end = start;
        for &awaited in &self.script.session.turns[index].waits_for {
            last_reply_end = last_reply_end.max(turns[awaited as usize].ended_at?);
        }
        Some(last_reply_end + self.script.turns[index].think_time)
    }

    /// Starts to build those next turns that need no reply, and whose think time would be too short for it.
    fn build_followers_ahead(&self, turns: &mut [TurnProgress<T::Request>], index: usize) {
        for follower in turns[index].followers.clone() {
            let turn = &self.script.session.turns[follower];
            let is_next = turn.waits_for.iter().all(|&awaited| turns[awaited as usize].is_scheduled);
            let has_short_pause = self.script.turns[follower].think_time < BUILD_LEAD_TIME;
            if is_next && has_short_pause && turn.continued_turn().is_none() {
                let start = || PendingTurn::start(&self.sender.target, self.script, follower, None);
                turns[follower].supplies.pending.get_or_insert_with(start);
            }
        }
    }

    /// Builds and sends a turn. Returns `None` if the session or the run ended before it was due.
    async fn play_turn(
        &self,
        index: usize,
        due: Instant,
        supplies: TurnSupplies<T::Request>,
    ) -> Option<EndedTurn<T::Request>> {
        let mut failure_watch = self.has_failed.subscribe();
        let built = tokio::select! {
            biased;
            _ = failure_watch.wait_for(|&has_failed| has_failed) => return None,
            () = self.sender.interrupt.requested() => return None,
            built = self.build_and_think(index, due, supplies) => built,
        };

        let mut info = self.turn_info(index);
        let counts = info.counts.clone();
        let mut state = RequestState::new(self.sender.id, self.script.turns[index].entry.clone(), due);
        let mut answered = None;
        match built {
            Ok(BuiltTurn { request, lengths, history }) => {
                info.history = history;
                state.entry.lengths = lengths;
                state.reply = self.script.is_continued(index).then(Box::default);
                state = self.sender.send(state, &request).await;
                answered =
                    state.reply.take().map(|reply| Arc::new(AnsweredTurn { request, lengths, reply: *reply, counts }));
            }
            Err(error) => {
                let kind = if T::IS_REMOTE { FailureKind::Protocol } else { FailureKind::Engine };
                state.failure = Some(Failure::refusal(kind, error.at("cannot build the turn").one_line()));
            }
        }

        // A turn is cancelled only by an interrupt, which keeps the later ones from being sent, and skips none.
        if !state.settle_turn() && !state.was_cancelled {
            self.has_failed.send_replace(true);
        }
        let ended_at = state.last_event_at;
        state.turn = Some(info);
        self.sender.report(state);
        Some(EndedTurn { index, ended_at, answered })
    }

    /// Returns the turn's request when it is due.
    async fn build_and_think(
        &self,
        index: usize,
        due: Instant,
        supplies: TurnSupplies<T::Request>,
    ) -> Result<BuiltTurn<T::Request>> {
        if due > Instant::now() + BUILD_LEAD_TIME {
            sleep_until(due - BUILD_LEAD_TIME).await;
        }
        let target = &self.sender.target;
        let TurnSupplies { earlier, pending } = supplies;
        let built = match pending {
            Some(pending) => pending.finish().await,
            None if self.script.is_quick_to_build::<T>(index) => {
                self.script.build(&**target, index, earlier.as_deref())
            }
            None => PendingTurn::start(target, self.script, index, earlier).finish().await,
        };
        self.sender.think_timer.sleep_until(due).await;
        built
    }

    fn turn_info(&self, index: usize) -> Box<TurnInfo> {
        Box::new(TurnInfo {
            session_name: self.script.name.clone(),
            index,
            turn_count: self.script.turns.len(),
            think_time: self.script.turns[index].think_time,
            history: None,
            counts: Arc::default(),
        })
    }

    fn report_unsent(&self, index: usize, at: Instant, cause: UnsentTurn) {
        let mut state = RequestState::new(self.sender.id, self.script.turns[index].entry.clone(), at);
        state.turn = Some(self.turn_info(index));
        state.last_event_at = at;
        state.unsent = Some(cause);
        self.sender.report(state);
    }
}
