//! The two load loops. A closed loop keeps a number of streams busy, and an open loop follows a schedule of arrivals.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed},
        mpsc,
    },
    time::Duration,
};

use rayon::prelude::*;
use tokio::{
    task::{JoinError, JoinSet},
    time::Instant,
};

use super::{
    arrivals::{ArrivalSchedule, DueSession, Pacer, ScheduledArrival, arrival_schedule, trace_schedule},
    feed::{Feed, FeedItem},
    phase::{PhaseId, PhaseLimits, ShardShare},
    request_state::RequestState,
    sender::PhaseSender,
    session::play_session,
    think_timer::ThinkTimer,
};
use crate::{
    error::Result,
    interrupt::Interrupt,
    spec::{Pace, Ramp, Rate, Timeouts},
    target::Target,
};

/// The first turn of a session is built when the session this many places before it starts.
const SESSIONS_BUILT_AHEAD: usize = 32;

/// An open loop has connections opened ahead only for the arrivals of this first period, since an idle connection
/// may hold one of the server's threads.
const PRECONNECT_PERIOD: Duration = Duration::from_millis(50);

/// Sends phases to one target.
pub(crate) struct LoadDriver<T> {
    pub target: Arc<T>,
    pub timeouts: Timeouts,
    /// The seed of the random arrivals.
    pub seed: u64,
    pub interrupt: Interrupt,
    pub pacer: Pacer,
}

/// One phase that is ready to be sent.
pub(crate) struct PhaseRun<T: Target> {
    pub id: PhaseId,
    pub pace: Pace,
    pub limits: PhaseLimits,
    /// The part of an open loop's arrivals that `feed` has the sessions for.
    pub share: ShardShare,
    pub feed: Arc<Feed<T::Request>>,
    /// Each request is sent here when it has ended.
    pub ended_requests: mpsc::Sender<RequestState>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum PhaseEnd {
    /// The phase sent what it was meant to, or was interrupted.
    Normal,
    /// The phase has a duration, and its entries ran out before that had passed.
    OutOfEntries,
}

impl<T: Target> PhaseRun<T> {
    /// Returns the number of connections that are worth opening before the clock starts.
    pub fn initial_connections(&self) -> usize {
        let wanted = match self.pace {
            Pace::Closed { concurrency } => concurrency as usize,
            Pace::Open { rate, .. } | Pace::Ramp { ramp: Ramp { from: Rate(rate), .. }, .. } => {
                let periods_per_second = Duration::from_secs(1).div_duration_f64(PRECONNECT_PERIOD);
                (rate / periods_per_second / self.share.count as f64).ceil() as usize
            }
            Pace::Trace { trace, .. } => {
                let arrivals = trace_schedule(&self.limits.timestamps_ms, trace.speed);
                arrivals.take_while(|arrival| arrival.offset < PRECONNECT_PERIOD).count().div_ceil(self.share.count)
            }
        };
        wanted.min(self.feed.len()).min(self.max_concurrency())
    }

    /// Builds the first turns of the sessions that start at once or soon. It is called before the clock starts.
    pub fn build_first_turns(&self, target: &T) -> Result<()> {
        let soon = (0..self.initial_connections() + SESSIONS_BUILT_AHEAD).into_par_iter();
        soon.filter_map(|index| self.feed.session(index)).try_for_each(|session| session.build_first_turn(target))
    }

    /// Returns the indices of the feed's items, in the order in which they start.
    pub fn start_order(&self) -> Box<dyn Iterator<Item = usize> + Send> {
        match self.pace {
            Pace::Trace { trace, .. } => {
                let arrivals = self.own_arrivals(trace_schedule(&self.limits.timestamps_ms, trace.speed));
                Box::new(arrivals.map(|arrival| arrival.session))
            }
            Pace::Closed { .. } | Pace::Open { .. } | Pace::Ramp { .. } => Box::new(0..self.feed.len()),
        }
    }

    fn max_concurrency(&self) -> usize {
        self.pace.max_in_flight().map_or(usize::MAX, |count| count as usize)
    }

    /// Keeps this shard's arrivals that fall within the duration, and numbers their sessions as its feed does.
    fn own_arrivals(&self, all: ArrivalSchedule) -> ArrivalSchedule {
        let ShardShare { index, count } = self.share;
        let duration = self.limits.duration.unwrap_or(Duration::MAX);
        let own = all
            .filter(move |arrival| arrival.session % count == index)
            .map(move |arrival| ScheduledArrival { session: arrival.session / count, ..arrival })
            .take(self.feed.len())
            .take_while(move |arrival| arrival.offset < duration);
        Box::new(own)
    }
}

impl<T: Target> LoadDriver<T> {
    /// Sends a phase, and returns when its last request has ended.
    pub async fn drive(self: &Arc<Self>, phase: PhaseRun<T>) -> PhaseEnd {
        let schedule = arrival_schedule(phase.pace, self.seed, phase.id, &phase.limits);
        let sender = PhaseSender {
            target: self.target.clone(),
            timeouts: self.timeouts,
            interrupt: self.interrupt.clone(),
            id: phase.id,
            started: Instant::now(),
            duration: phase.limits.duration,
            in_flight: AtomicU32::new(0),
            think_timer: ThinkTimer::default(),
            ended_requests: phase.ended_requests.clone(),
        };
        let running = Arc::new(RunningPhase {
            sender,
            pacer: self.pacer,
            phase,
            next_session: AtomicUsize::new(0),
            is_out_of_sessions: AtomicBool::new(false),
        });
        let mut tasks = JoinSet::new();
        match schedule {
            None => running.start_closed_loop(&mut tasks),
            Some(schedule) => tokio::select! {
                biased;
                () = self.interrupt.requested() => {}
                () = running.run_open_loop(schedule, &mut tasks) => {}
            },
        }
        tasks.join_all().await;

        let ended_early = running.phase.limits.duration.is_some() && running.is_out_of_sessions.load(Relaxed);
        if ended_early { PhaseEnd::OutOfEntries } else { PhaseEnd::Normal }
    }
}

/// The state that the tasks of one phase share.
struct RunningPhase<T: Target> {
    sender: PhaseSender<T>,
    pacer: Pacer,
    phase: PhaseRun<T>,
    /// The session that a closed loop starts next.
    next_session: AtomicUsize,
    is_out_of_sessions: AtomicBool,
}

impl<T: Target> RunningPhase<T> {
    fn start_closed_loop(self: &Arc<Self>, tasks: &mut JoinSet<()>) {
        let streams = self.phase.max_concurrency().min(self.phase.feed.len());
        for _ in 0..streams {
            tasks.spawn(self.clone().run_stream());
        }
    }

    /// Runs one stream of a closed loop. Its next session is due when its last reply ended, however late the client
    /// gets to it.
    async fn run_stream(self: Arc<Self>) {
        let mut due = self.sender.started;
        while self.sender.should_send(due) {
            let session = self.next_session.fetch_add(1, Relaxed);
            if session >= self.phase.feed.len() {
                self.is_out_of_sessions.store(true, Relaxed);
                return;
            }
            due = self.run_session(session, due).await;
            // Requests that fail at once must not keep the other streams from running.
            tokio::task::consume_budget().await;
        }
    }

    /// Starts each session when the schedule says. One that must wait for `max_concurrency` keeps its due time, and
    /// is still sent.
    async fn run_open_loop(self: &Arc<Self>, schedule: ArrivalSchedule, tasks: &mut JoinSet<()>) {
        let max_concurrency = self.phase.max_concurrency();
        let mut arrivals = (self.pacer)(self.phase.own_arrivals(schedule));
        let mut started_sessions = 0;
        while let Some(DueSession { due, session }) = arrivals.recv().await {
            while let Some(result) = tasks.try_join_next() {
                propagate_panic(result);
            }
            while tasks.len() >= max_concurrency
                && let Some(result) = tasks.join_next().await
            {
                propagate_panic(result);
            }
            let running = self.clone();
            tasks.spawn(async move {
                running.run_session(session, due).await;
            });
            started_sessions += 1;
        }
        self.is_out_of_sessions.store(started_sessions == self.phase.feed.len(), Relaxed);
    }

    /// Sends one entry of the feed, and returns when it ended. To the loops, a lone request is a session too.
    async fn run_session(&self, session: usize, start: Instant) -> Instant {
        if let Some(upcoming) = self.phase.feed.session(session + SESSIONS_BUILT_AHEAD) {
            upcoming.request_first_turn(&self.sender.target);
        }
        let item = tokio::select! {
            biased;
            item = self.phase.feed.take(session) => item,
            () = self.sender.interrupt.requested() => None,
        };
        // An item that cannot be prepared interrupts the run too.
        let Some(item) = item else { return start };
        match item {
            FeedItem::Request(prepared) => {
                let state = RequestState::new(self.phase.id, prepared.entry.clone(), start);
                let state = self.sender.send(state, &prepared.request).await;
                let ended_at = state.last_event_at;
                self.sender.report(state);
                ended_at
            }
            FeedItem::Session(queued) => {
                // The future is large, and would otherwise be part of every lone request's.
                Box::pin(play_session(&self.sender, &queued, start)).await
            }
        }
    }
}

fn propagate_panic(result: Result<(), JoinError>) {
    if let Err(error) = result {
        std::panic::resume_unwind(error.into_panic());
    }
}
