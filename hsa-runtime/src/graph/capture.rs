//! Making a graph from the ordinary calls of streams.

use std::sync::Arc;

use hsa::{Error, ErrorKind, Result};

use super::{Graph, Node, next_id};
use crate::kernel::{Kernel, SafeKernel};
use crate::stream::{Capture, Step, Steps, Stream};

impl Graph {
    /// Records the work that `enqueue` gives to `streams`, which may be of different devices. So one
    /// function can serve both to run work and to build its graph. See [`Stream::begin_capture`].
    ///
    /// The graph is replayed on a stream of the first one's device.
    ///
    /// ```
    /// # hsa::Backend::Sim.set_default();
    /// use hsa_runtime::{Device, Graph};
    ///
    /// let (near, far) = (Device::open(0)?.stream()?, Device::open(1)?.stream()?);
    /// let (mut here, mut there) = (near.alloc::<u8>(2)?, far.alloc::<u8>(2)?);
    /// let graph = Graph::capture([&near, &far], || {
    ///     near.fill(&mut here, 7)?;
    ///     far.copy(&here, &mut there)
    /// })?;
    /// near.replay(&graph)?;
    /// assert_eq!(far.download(&there)?, [7, 7]);
    /// # Ok::<(), hsa_runtime::Error>(())
    /// ```
    pub fn capture<'a>(
        streams: impl IntoIterator<Item = &'a Stream>,
        enqueue: impl FnOnce() -> Result<()>,
    ) -> Result<Self> {
        let mut streams = streams.into_iter();
        let first = streams.next().ok_or_else(|| {
            let kind = ErrorKind::InvalidArgument;
            Error::new(kind, "capture a graph", "no stream was given")
        })?;
        first.capture(Capture::new(next_id(), 0), |capture| {
            streams.try_for_each(|stream| stream.enter(capture))?;
            enqueue()
        })
    }

    /// Appends the work that `enqueue` gives to the stream that it is passed: fills, rectangles,
    /// callbacks, other graphs, or anything else that can be [captured](Stream::begin_capture).
    /// After an error nothing has been appended.
    pub fn record(&mut self, enqueue: impl FnOnce(&Stream) -> Result<()>) -> Result<()> {
        let stream = self.device.stream()?;
        self.join();
        let capture = Capture::new(self.id, self.steps.len());
        let more = stream.capture(capture, |_| enqueue(&stream))?;
        self.append(more);
        Ok(())
    }
}

impl Stream {
    /// From now on the stream's work does not run, but becomes the graph that
    /// [`end_capture`](Self::end_capture) returns. Another stream, of any device, joins in by
    /// [waiting](Self::wait) for an event that was recorded during the capture.
    ///
    /// Launches, copies, fills, uploads, replays, events and
    /// [repeatable callbacks](Self::repeatable_callback) are captured, in the order that their
    /// streams, events and buffers give them. An upload keeps the data that it was given. A buffer is
    /// allocated at once, and lives as long as the graph if that uses it. Anything else, such as a
    /// download or a wait, is refused, and the capture goes on.
    ///
    /// The promise of each [`launch`](Self::launch) must then hold at every replay.
    #[doc(alias = "hipStreamBeginCapture")]
    pub fn begin_capture(&self) -> Result<()> {
        self.enter(&Capture::new(next_id(), 0))
    }

    /// Ends the capture that this stream began, for every stream that took part.
    #[doc(alias = "hipStreamEndCapture")]
    pub fn end_capture(&self) -> Result<Graph> {
        let member = self.membership()?;
        if member.lane != 0 {
            let error = self.capture_misuse("another stream began it");
            return Err(error.remedy("end it on that one"));
        }
        let recording = member.capture.end();
        let recording = recording.ok_or_else(|| self.capture_misuse("it has ended"))?;
        let lanes = recording.lanes[1..].iter();
        let lanes = lanes.map(|lane| lane.device.stream_of(lane.submitter.class.clone()));
        Ok(Graph {
            id: member.capture.id,
            lanes: lanes.collect::<Result<_>>()?,
            steps: recording.steps,
            ..self.device().graph()
        })
    }

    fn capture(
        &self,
        capture: Arc<Capture>,
        enqueue: impl FnOnce(&Arc<Capture>) -> Result<()>,
    ) -> Result<Graph> {
        self.enter(&capture)?;
        // After an error or a panic too, the streams run work again.
        let capture = scopeguard::guard(capture, |capture| _ = capture.end());
        enqueue(&capture)?;
        self.end_capture()
    }

    /// The node for this stream's latest captured work, which must be a launch of `kernel`. With it
    /// the launch can be [updated](Graph::update_launch) once the capture has ended.
    pub fn last_node<P>(&self, kernel: &Kernel<P>) -> Result<Node<P>> {
        let member = self.membership()?;
        let launches_it = |step: &Step| step.plan().is_some_and(|it| it.id() == kernel.plan.id());
        let index = member.with(self, (), |recording, ()| {
            let last = recording.lanes[member.lane].last;
            last.filter(|&last| launches_it(&recording.steps[last]))
        })?;
        let other_work = || self.capture_misuse("the latest work is no launch of that kernel");
        let Capture { id, first_step, .. } = *member.capture;
        Ok(Node::new(
            id,
            first_step + index.ok_or_else(other_work)?,
            kernel,
        ))
    }

    /// Like [`last_node`](Self::last_node), for [`Graph::update_run`].
    pub fn last_safe_node<P>(&self, kernel: &SafeKernel<P>) -> Result<Node<P>> {
        self.last_node(&kernel.0).map(Node::vouched)
    }

    /// Records the steps of `graph` as this stream's next work.
    pub(super) fn capture_replay(&self, graph: &Graph) -> Result<()> {
        let member = self.membership()?;
        // Lanes of their own, which end with the capture.
        let lanes =
            (graph.lanes.iter()).map(|it| it.device().stream_of(it.submitter().class.clone()));
        let lanes = lanes.collect::<Result<Vec<_>>>()?;
        member.with(self, graph.steps.clone(), |recording, steps| {
            let (first_step, start) = (recording.steps.len(), recording.position(member.lane));
            let mut numbers = vec![member.lane];
            for lane in &lanes {
                let number = recording.add_lane(lane);
                recording.lanes[number].awaited = start.clone();
                numbers.push(number);
            }
            for mut step in steps {
                step.after.iter_mut().for_each(|after| *after += first_step);
                recording.push(numbers[step.lane], step);
            }
            let ends = Steps::from_iter(
                numbers[1..]
                    .iter()
                    .filter_map(|&it| recording.lanes[it].last),
            );
            recording.lanes[member.lane].awaited.extend(ends);
        })
    }
}
