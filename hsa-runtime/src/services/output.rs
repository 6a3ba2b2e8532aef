//! Where a kernel's output goes.

use std::fmt::Display;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use hsa::{Agent, Result};
use parking_lot::{Mutex, RwLock};

use super::{QueueKey, guarded};
use crate::stdio;

type Sink = Arc<dyn Fn(&Output<'_>) + Send + Sync>;

static SINK: RwLock<Option<Sink>> = RwLock::new(None);

/// How many threads are writing to the process's stdout or stderr.
static WRITERS: AtomicUsize = AtomicUsize::new(0);

/// The most of an assertion's message that an error repeats, in bytes.
const LONGEST_ASSERTION: usize = 1024;

/// The standard stream that a kernel wrote to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Channel {
    /// `printf`, `puts` and the like.
    Stdout,
    /// Failed assertions, `fprintf(stderr, ..)`, and the line that says when output was lost.
    Stderr,
}

/// The text of one `printf` or write by one work-item.
#[derive(Debug)]
pub struct Output<'a> {
    agent: &'a Agent,
    channel: Channel,
    bytes: &'a [u8],
}

impl Output<'_> {
    /// The GPU that ran the kernel.
    pub fn agent(&self) -> &Agent {
        self.agent
    }

    /// The stream that the kernel meant.
    pub fn channel(&self) -> Channel {
        self.channel
    }

    /// The formatted text, which need not be UTF-8 or a whole line.
    pub fn bytes(&self) -> &[u8] {
        self.bytes
    }
}

/// Sends the output of every kernel in the process to `sink`, in place of stdout and stderr.
///
/// The sink runs on a device's service thread or on a thread that waits for the kernel, on several
/// at once if several kernels print. It must not wait for GPU work, since the kernel may be waiting
/// for it. If it panics, the launch fails with [`ErrorKind::Panicked`](hsa::ErrorKind::Panicked).
///
/// ```
/// use hsa_runtime::services;
///
/// services::set_sink(|output| {
///     eprint!("[{}] {}", output.agent(), String::from_utf8_lossy(output.bytes()));
/// });
/// ```
pub fn set_sink(sink: impl Fn(&Output<'_>) + Send + Sync + 'static) {
    replace_sink(Some(Arc::new(sink)));
}

/// Sends kernels' output to the process's stdout and stderr again.
pub fn reset_sink() {
    replace_sink(None);
}

fn replace_sink(sink: Option<Sink>) {
    // The old sink is dropped after the lock is, because its destructor is the user's code.
    let _old = std::mem::replace(&mut *SINK.write(), sink);
}

/// One device's way to the sink. It remembers failed assertions, for the error that follows them.
pub(super) struct Console {
    agent: Agent,
    assertions: Mutex<Assertions>,
    /// Has one more owner for each [`InFlight`].
    launches: Arc<()>,
}

/// Counts as a launch that may yet print, until it is dropped.
pub(super) struct InFlight {
    _counted: Arc<()>,
}

#[derive(Default)]
struct Assertions {
    /// LLVM's libc writes its message in pieces.
    unfinished_line: Vec<u8>,
    last: Vec<(QueueKey, String)>,
}

impl Console {
    pub fn new(agent: &Agent) -> Self {
        Self {
            agent: agent.clone(),
            assertions: Mutex::default(),
            launches: Arc::default(),
        }
    }

    pub fn begin_launch(&self) -> InFlight {
        InFlight {
            _counted: self.launches.clone(),
        }
    }

    pub fn launches_in_flight(&self) -> usize {
        Arc::strong_count(&self.launches) - 1
    }

    /// Returns what C's `printf` would: the number of bytes, or -1 if the stream is closed.
    pub fn write(&self, queue: QueueKey, channel: Channel, bytes: &[u8]) -> Result<i64> {
        if channel == Channel::Stderr {
            self.assertions.lock().watch(queue, bytes);
        }
        self.send(channel, bytes)
    }

    /// Says, in the output itself, what is missing from it.
    pub fn report_loss(&self, what: impl Display) -> Result<()> {
        self.send(Channel::Stderr, &stdio::loss_notice(what))?;
        Ok(())
    }

    fn send(&self, channel: Channel, bytes: &[u8]) -> Result<i64> {
        let output = Output {
            agent: &self.agent,
            channel,
            bytes,
        };
        let sink = SINK.read().clone();
        match sink {
            Some(sink) => guarded("deliver a kernel's output", move || sink(&output))?,
            None if write_to_process(channel, bytes).is_err() => return Ok(-1),
            None => {}
        }
        Ok(bytes.len() as i64)
    }

    pub fn take_assertion(&self, queue: QueueKey) -> Option<String> {
        let last = &mut self.assertions.lock().last;
        let taken = last.extract_if(.., |(key, _)| key.overlaps(queue));
        taken.last().map(|(_, message)| message)
    }
}

impl Assertions {
    fn watch(&mut self, queue: QueueKey, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            let room = LONGEST_ASSERTION - self.unfinished_line.len();
            self.unfinished_line.extend(piece.iter().take(room));
            if piece.ends_with(b"\n") {
                let line = String::from_utf8_lossy(&self.unfinished_line);
                if line.contains("assertion") || line.contains("Assertion") {
                    self.last.retain(|(key, _)| *key != queue);
                    self.last
                        .push((queue, line.trim().replace(char::is_control, " ")));
                }
                self.unfinished_line.clear();
            }
        }
    }
}

/// Whether a kernel's output is being written to the process's stdout or stderr right now.
pub(super) fn is_writing() -> bool {
    WRITERS.load(Relaxed) > 0
}

fn write_to_process(channel: Channel, bytes: &[u8]) -> io::Result<()> {
    WRITERS.fetch_add(1, Relaxed);
    let written = match channel {
        Channel::Stdout => stdio::write_all(io::stdout(), bytes).inspect_err(report_stdout),
        Channel::Stderr => stdio::write_all(io::stderr(), bytes),
    };
    WRITERS.fetch_sub(1, Relaxed);
    written
}

/// Few kernels look at what `printf` returns, and a buffered call has returned long ago.
fn report_stdout(error: &io::Error) {
    static REPORTED: AtomicBool = AtomicBool::new(false);
    // A reader such as `head` has all that it wanted.
    if error.kind() != io::ErrorKind::BrokenPipe && !REPORTED.swap(true, Relaxed) {
        let what = format!("kernels' output is being lost: cannot write to stdout: {error}");
        let _ = stdio::write_all(io::stderr(), &stdio::loss_notice(what));
    }
}
