//! One device's services as the rest of the runtime sees them: prepared per kernel, bound per launch.

use std::sync::Arc;

use hsa::{Agent, Error, ErrorKind, Result};
use hsa_object::Kernel;
use once_cell::sync::OnceCell;

use super::heap::{Heap, Reclaim};
use super::hostcall::Hostcall;
use super::output::{Console, InFlight};
use super::printf_buffer::PrintfBuffers;
use super::worker::{Attention, Fail, Worker};
use super::{Attachment, Host, Needs, QueueKey, exit, rpc};

pub(crate) struct Services {
    agent: Agent,
    enabled: bool,
    fail: Fail,
    reclaim: Reclaim,
    started: OnceCell<Started>,
}

struct Started {
    host: Arc<Host>,
    printf_buffers: Arc<PrintfBuffers>,
    worker: OnceCell<Worker>,
}

impl Services {
    /// Starts nothing. `fail` stops a queue and fails its work; it may call [`drain`](Self::drain).
    /// `reclaim` frees cached memory, and says whether there was any.
    pub(crate) fn new(
        agent: &Agent,
        enabled: bool,
        fail: impl Fn(QueueKey, Error) + Send + Sync + 'static,
        reclaim: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Self {
        Self {
            agent: agent.clone(),
            enabled,
            fail: Arc::new(fail),
            reclaim: Arc::new(reclaim),
            started: OnceCell::new(),
        }
    }

    /// Does the slow part ahead of a kernel's launches. `write` copies to device memory and waits.
    pub(crate) fn prepare(
        &self,
        attachment: &Attachment,
        kernel: &Kernel,
        write: &dyn Fn(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        if !self.enabled {
            return Ok(());
        }
        let started = self
            .started
            .get_or_init(|| Started::new(&self.agent, &self.reclaim));
        started
            .prepare(attachment, kernel, &self.fail, write)
            .map_err(|error| self.about(kernel, error))
    }

    /// Gives one launch of a prepared kernel its hidden arguments. Never waits for the GPU.
    pub(crate) fn bind(
        &self,
        attachment: &Attachment,
        kernel: &Kernel,
        needs: Needs,
        queue: QueueKey,
    ) -> Result<Binding> {
        if !self.enabled {
            let need = needs.describe();
            let operation = format!("launch {}", kernel.name());
            let reason = format!("it asks for {need}, and device services are turned off");
            return Err(Error::new(ErrorKind::Unsupported, operation, reason)
                .on(&self.agent)
                .remedy("unset HSA_RS_SERVICES, or build the kernel with optimisation and without those calls"));
        }
        let started = self.started.get().ok_or_else(unprepared);
        started
            .and_then(|started| started.bind(attachment, kernel, needs, queue))
            .map_err(|error| self.about(kernel, error))
    }

    /// Delivers what a failed queue's kernels had printed, and returns their last failed assertion.
    pub(crate) fn drain(&self, queue: QueueKey) -> Option<String> {
        let started = self.started.get().filter(|_| !is_forked(&self.agent))?;
        if let Some(worker) = started.worker.get() {
            worker.drain(queue);
        }
        started.printf_buffers.drain(&started.host, queue);
        started.host.console.take_assertion(queue)
    }

    /// Lets go of what was kept for a queue that is stopped for good.
    pub(crate) fn forget(&self, queue: QueueKey) {
        let Some(started) = self.started.get() else {
            return;
        };
        if let Some(worker) = started.worker.get() {
            worker.forget(queue);
        }
        started.host.console.take_assertion(queue);
    }

    fn about(&self, kernel: &Kernel, error: Error) -> Error {
        error
            .context(format_args!("set up device services for {}", kernel.name()))
            .on(&self.agent)
    }
}

impl Drop for Services {
    fn drop(&mut self) {
        if is_forked(&self.agent) {
            std::mem::forget(self.started.take());
        }
    }
}

impl Started {
    fn new(agent: &Agent, reclaim: &Reclaim) -> Self {
        let host = Host {
            agent: agent.clone(),
            console: Console::new(agent),
            heap: Heap::new(agent, reclaim.clone()),
        };
        let (host, printf_buffers) = (Arc::new(host), Arc::default());
        exit::watch(&host, &printf_buffers);
        Self {
            host,
            printf_buffers,
            worker: OnceCell::new(),
        }
    }

    fn prepare(
        &self,
        attachment: &Attachment,
        kernel: &Kernel,
        fail: &Fail,
        write: &dyn Fn(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let worker = || {
            self.worker
                .get_or_try_init(|| Worker::start(&self.host, fail))
        };
        let needs = attachment.needs(kernel);
        if needs.contains(Needs::HOSTCALL) {
            worker()?;
        }
        if needs.contains(Needs::HEAP) {
            self.host.heap.prepare(write)?;
        }
        if let Some(client) = attachment.rpc_client.clone().transpose()? {
            let worker = worker()?;
            attachment.rpc_server.get_or_try_init(|| {
                let server = Arc::new(rpc::Server::new(&self.host, kernel.wave_size())?);
                client.connect(&self.host.agent, &server, write)?;
                worker.watch(&server);
                Ok::<_, Error>(server)
            })?;
        }
        Ok(())
    }

    fn bind(
        &self,
        attachment: &Attachment,
        kernel: &Kernel,
        needs: Needs,
        queue: QueueKey,
    ) -> Result<Binding> {
        let worker = || self.worker.get().ok_or_else(unprepared);
        let mut held = Held {
            host: self.host.clone(),
            hostcall: None,
            printf_buffer: None,
            session: None,
            attention: None,
            _in_flight: self.host.console.begin_launch(),
        };
        let (mut hostcall, mut printf, mut heap) = (0, 0, 0);
        if needs.contains(Needs::HEAP) {
            heap = self.host.heap.state_address().ok_or_else(unprepared)?;
        }
        if needs.contains(Needs::HOSTCALL) {
            hostcall = held.hostcall.insert(worker()?.hostcall(queue)?).address();
        }
        if needs.contains(Needs::RPC) {
            let server = attachment.rpc_server.get().ok_or_else(unprepared)?;
            held.session = Some(server.open_session(queue)?);
        }
        if held.hostcall.is_some() || held.session.is_some() {
            held.attention = Some(worker()?.attend(held.session.is_some()));
        }
        // Last, since nothing may fail between the lease and the binding that returns it.
        if needs.contains(Needs::PRINTF_BUFFER) {
            let formats = attachment.formats(kernel);
            let (ticket, address) = self
                .printf_buffers
                .lease(&self.host.agent, queue, &formats)?;
            held.printf_buffer = Some((self.printf_buffers.clone(), ticket));
            printf = address;
        }
        Ok(Binding {
            hostcall,
            printf,
            heap,
            held: Some(held),
        })
    }
}

/// One launch's hidden arguments (0 for none), and the memory behind them.
///
/// Finish or drop it once the launch has ended or been stopped; leak it if that cannot be proved.
pub(crate) struct Binding {
    pub(crate) hostcall: u64,
    pub(crate) printf: u64,
    pub(crate) heap: u64,
    held: Option<Held>,
}

struct Held {
    host: Arc<Host>,
    hostcall: Option<Arc<Hostcall>>,
    printf_buffer: Option<(Arc<PrintfBuffers>, u64)>,
    session: Option<rpc::Session>,
    attention: Option<Attention>,
    _in_flight: InFlight,
}

impl Binding {
    /// Whether [`finish`](Self::finish) may call a user's sink. If not, dropping it does the same.
    pub(crate) fn has_output(&self) -> bool {
        (self.held.as_ref()).is_some_and(|it| it.printf_buffer.is_some() || it.session.is_some())
    }

    /// Delivers buffered output. An error means that the launch failed although its packet completed.
    pub(crate) fn finish(mut self) -> Result<()> {
        self.release()
    }

    fn release(&mut self) -> Result<()> {
        let Some(held) = self.held.take() else {
            return Ok(());
        };
        if is_forked(&held.host.agent) {
            std::mem::forget(held);
            return Ok(());
        }
        let printed = held.printf_buffer.map_or(Ok(()), |(buffers, ticket)| {
            buffers.release(&held.host, ticket)
        });
        let called = held.session.map_or(Ok(()), rpc::Session::finish);
        called
            .and(printed)
            .map_err(|error| error.on(&held.host.agent))
    }
}

impl Drop for Binding {
    fn drop(&mut self) {
        // Only a launch that has failed already is dropped unfinished.
        let _ = self.release();
    }
}

/// A child has neither the thread nor the GPU's memory, and a lock may have been copied while held.
fn is_forked(agent: &Agent) -> bool {
    agent
        .runtime()
        .check()
        .is_err_and(|error| error.kind() == ErrorKind::Forked)
}

fn unprepared() -> Error {
    Error::new(
        ErrorKind::Other,
        "bind a launch",
        "the kernel's services were not prepared",
    )
}
