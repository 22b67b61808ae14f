//! Ends the think times of sessions from a thread of its own, because tokio's timers tick only every millisecond.

use std::{
    collections::BTreeMap,
    sync::{
        OnceLock,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::Duration,
};

use tokio::{sync::oneshot, time::Instant};

/// The thread starts at the first sleep, and ends when this is dropped.
#[derive(Default)]
pub(super) struct ThinkTimer {
    alarms: OnceLock<mpsc::Sender<Alarm>>,
}

struct Alarm {
    due: Instant,
    sleeper: oneshot::Sender<()>,
}

impl ThinkTimer {
    pub async fn sleep_until(&self, due: Instant) {
        if due <= Instant::now() {
            return;
        }
        let alarms = self.alarms.get_or_init(|| {
            let (sender, receiver) = mpsc::channel();
            thread::spawn(move || wake_sleepers(&receiver));
            sender
        });
        let (sleeper, woken) = oneshot::channel();
        // Neither can fail, as the thread runs for as long as `self` lives.
        let _ = alarms.send(Alarm { due, sleeper });
        let _ = woken.await;
    }
}

fn wake_sleepers(alarms: &mpsc::Receiver<Alarm>) {
    let mut sleepers: BTreeMap<Instant, Vec<oneshot::Sender<()>>> = BTreeMap::new();
    loop {
        while let Some(earliest) = sleepers.first_entry()
            && *earliest.key() <= Instant::now()
        {
            for sleeper in earliest.remove() {
                // A session that has ended no longer listens.
                let _ = sleeper.send(());
            }
        }
        let next_due = sleepers.keys().next();
        let wait = next_due.map_or(Duration::MAX, |due| due.saturating_duration_since(Instant::now()));
        match alarms.recv_timeout(wait) {
            Ok(Alarm { due, sleeper }) => sleepers.entry(due).or_default().push(sleeper),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}
