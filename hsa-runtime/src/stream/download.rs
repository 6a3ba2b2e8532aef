//! Downloads that the host does not wait for at once.

use std::fmt;
use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytemuck::Pod;
use hsa::Result;

use super::staging::zeroed_vec;
use super::{Completion, Event, Stream};
use crate::heap::Home;
use crate::memory::{HostBuffer, Slice};

/// Elements on their way to the host, from [`Stream::start_download`].
///
/// Await it on any executor, or [`wait`](Self::wait) for it. Dropping it affects no other work.
#[must_use = "the elements are lost unless it is awaited or waited for"]
pub struct Download<T> {
    pinned: HostBuffer<T>,
    event: Event,
}

/// The future of a [`Download`].
#[must_use = "futures do nothing unless awaited"]
pub struct Downloading<T> {
    pinned: HostBuffer<T>,
    completion: Completion,
}

impl Stream {
    /// Like [`download`](Self::download), but it returns at once. Later work may change the buffer or
    /// drop it. The elements take pinned memory until they are collected.
    ///
    /// ```
    /// # hsa::Backend::Sim.set_default();
    /// let stream = hsa_runtime::Device::open(0)?.stream()?;
    /// let mut buffer = stream.upload(&[1, 2])?;
    /// let before = stream.start_download(&buffer)?;
    /// stream.fill(&mut buffer, 9)?;
    /// assert_eq!(before.wait()?, [1, 2]); // or `before.await?`
    /// # Ok::<(), hsa_runtime::Error>(())
    /// ```
    #[track_caller]
    #[doc(alias = "hipMemcpyDtoHAsync")]
    pub fn start_download<'a, T: Pod>(
        &self,
        source: impl Into<Slice<'a, T>>,
    ) -> Result<Download<T>> {
        self.submitter.refuse_capture("download")?;
        let source = source.into();
        let pinned = HostBuffer::pooled(&self.device, Home::Pinned, source.len())?;
        self.copy_view(&source.view, &Slice::from(&pinned).view, Location::caller())?;
        let event = self.record()?;
        Ok(Download { pinned, event })
    }
}

impl<T: Pod> Download<T> {
    /// Whether the elements have arrived. Failed work is an error, once it has stopped.
    pub fn is_done(&self) -> Result<bool> {
        self.event.is_done()
    }

    /// Waits for the elements.
    pub fn wait(self) -> Result<Vec<T>> {
        self.event.synchronize()?;
        collect(&self.pinned)
    }
}

fn collect<T: Pod>(pinned: &HostBuffer<T>) -> Result<Vec<T>> {
    let mut elements = zeroed_vec(pinned.device(), pinned.len())?;
    elements.copy_from_slice(&pinned.read()?);
    Ok(elements)
}

impl<T: Pod> IntoFuture for Download<T> {
    type Output = Result<Vec<T>>;
    type IntoFuture = Downloading<T>;

    fn into_future(self) -> Downloading<T> {
        Downloading {
            pinned: self.pinned,
            completion: self.event.into_future(),
        }
    }
}

/// It holds no `T` in place.
impl<T> Unpin for Downloading<T> {}

impl<T: Pod> Future for Downloading<T> {
    type Output = Result<Vec<T>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        ready!(Pin::new(&mut self.completion).poll(context))?;
        Poll::Ready(collect(&self.pinned))
    }
}

impl<T: Pod> fmt::Debug for Download<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Download({:?})", self.pinned)
    }
}

impl<T: Pod> fmt::Debug for Downloading<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Downloading({:?})", self.pinned)
    }
}
