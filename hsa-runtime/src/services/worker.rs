//! The thread that answers one device's kernels. It sleeps while none of them is in flight.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Weak, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use hsa::{Error, Result, Signal};
use parking_lot::{Condvar, Mutex};

use super::hostcall::Hostcall;
use super::{Host, PATIENCE, QueueKey, rpc};
use crate::sync::spawn;

/// A lost interrupt delays a request by no more than this.
const DOORBELL_TIMEOUT: Duration = Duration::from_millis(100);
/// libc's RPC has no doorbell. Polling slows down to this as the ports stay quiet.
const SLOWEST_POLL: Duration = Duration::from_millis(10);
/// One call is several exchanges, so the next is worth spinning for.
const SPIN: Duration = Duration::from_micros(100);

pub(super) type Fail = Arc<dyn Fn(QueueKey, Error) + Send + Sync>;

pub(super) struct Worker {
    board: Arc<Board>,
    thread: Option<JoinHandle<()>>,
    /// Disconnects when the thread ends.
    ended: Mutex<mpsc::Receiver<()>>,
}

/// What the thread is to watch.
struct Board {
    host: Arc<Host>,
    doorbell: Arc<Signal>,
    rings: AtomicI64,
    duties: Mutex<Duties>,
    changed: Condvar,
}

#[derive(Default)]
struct Duties {
    launches: usize,
    hostcalls: BTreeMap<QueueKey, Arc<Hostcall>>,
    servers: Vec<Weak<rpc::Server>>,
    /// Set by a launch that must not wait out the thread's current sleep.
    hurry: bool,
    stop: bool,
}

/// Keeps the thread attentive for one launch.
pub(super) struct Attention(Arc<Board>);

impl Drop for Attention {
    fn drop(&mut self) {
        self.0.duties.lock().launches -= 1;
    }
}

impl Worker {
    pub fn start(host: &Arc<Host>, fail: &Fail) -> Result<Self> {
        let board = Arc::new(Board {
            host: host.clone(),
            doorbell: Arc::new(Signal::new(host.agent.runtime(), 0)?),
            rings: AtomicI64::new(1),
            duties: Mutex::default(),
            changed: Condvar::new(),
        });
        let (alive, ended) = mpsc::channel::<()>();
        let (its_board, fail) = (board.clone(), fail.clone());
        let thread = spawn("hsa-services", move || {
            its_board.run(&fail);
            drop(alive);
        })?;
        Ok(Self {
            board,
            thread: Some(thread),
            ended: Mutex::new(ended),
        })
    }

    /// The buffer of `queue`, made on first use.
    pub fn hostcall(&self, queue: QueueKey) -> Result<Arc<Hostcall>> {
        let board = &self.board;
        let hostcalls = &mut board.duties.lock().hostcalls;
        if let Some(hostcall) = hostcalls.get(&queue) {
            return Ok(hostcall.clone());
        }
        let hostcall = Arc::new(Hostcall::new(&board.host.agent, queue, &board.doorbell)?);
        hostcalls.insert(queue, hostcall.clone());
        Ok(hostcall)
    }

    pub fn watch(&self, server: &Arc<rpc::Server>) {
        let servers = &mut self.board.duties.lock().servers;
        servers.retain(|server| server.strong_count() > 0);
        servers.push(Arc::downgrade(server));
    }

    /// `polled` says that the launch uses RPC, and so will not ring.
    pub fn attend(&self, polled: bool) -> Attention {
        let mut duties = self.board.duties.lock();
        duties.launches += 1;
        duties.hurry |= polled;
        drop(duties);
        self.board.changed.notify_one();
        if polled {
            self.board.ring();
        }
        Attention(self.board.clone())
    }

    pub fn drain(&self, queue: QueueKey) {
        let (hostcalls, servers) = self.board.duties.lock().snapshot();
        for hostcall in hostcalls
            .iter()
            .filter(|hostcall| hostcall.queue().overlaps(queue))
        {
            hostcall.drain(&self.board.host);
        }
        for server in servers {
            server.drain();
        }
    }

    pub fn forget(&self, queue: QueueKey) {
        let _freed_after_the_lock = self.board.duties.lock().hostcalls.remove(&queue);
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.board.duties.lock().stop = true;
        self.board.changed.notify_one();
        self.board.ring();
        // A user's service may be stuck, or may itself have dropped the device.
        if let Some(thread) = self.thread.take()
            && thread.thread().id() != thread::current().id()
            && self.ended.get_mut().recv_timeout(8 * PATIENCE)
                != Err(mpsc::RecvTimeoutError::Timeout)
        {
            let _ = thread.join();
        }
    }
}

impl Duties {
    fn snapshot(&self) -> (Vec<Arc<Hostcall>>, Vec<Arc<rpc::Server>>) {
        let servers = self.servers.iter().filter_map(Weak::upgrade);
        (
            self.hostcalls.values().cloned().collect(),
            servers.collect(),
        )
    }
}

impl Board {
    /// Waves add 1, so the host jumps far enough to store a value that the thread has not seen.
    fn ring(&self) {
        self.doorbell
            .store(self.rings.fetch_add(1, Ordering::Relaxed) << 32);
    }

    fn run(&self, fail: &Fail) {
        let mut last_request = Instant::now();
        loop {
            // Read before anything else, so that a later ring is not lost.
            let seen = self.doorbell.load();
            let mut duties = self.duties.lock();
            self.changed.wait_while(&mut duties, |duties| {
                !duties.stop && (duties.launches == 0 || self.host.agent.runtime().check().is_err())
            });
            if duties.stop {
                return;
            }
            let mut busy = std::mem::take(&mut duties.hurry);
            let (hostcalls, mut servers) = duties.snapshot();
            drop(duties);

            for hostcall in hostcalls {
                busy |= hostcall.serve(&self.host).unwrap_or_else(|error| {
                    fail(hostcall.queue(), error.on(&self.host.agent));
                    true
                });
            }
            servers.retain(|server| server.is_in_use());
            let polling = !servers.is_empty();
            for server in servers {
                busy |= server.serve(&**fail);
            }

            if busy {
                last_request = Instant::now();
            } else {
                self.rest(seen, polling, last_request.elapsed());
            }
        }
    }

    fn rest(&self, seen: i64, polling: bool, quiet: Duration) {
        if !polling {
            // A timeout needs no answer, and a fault is seen on the next round.
            let _ = self.doorbell.wait_changed(seen, Some(DOORBELL_TIMEOUT));
        } else if quiet < SPIN {
            thread::yield_now();
        } else {
            let awake = |duties: &mut Duties| !duties.stop && !duties.hurry;
            self.changed.wait_while_for(
                &mut self.duties.lock(),
                awake,
                SLOWEST_POLL.min(quiet / 4),
            );
        }
    }
}
