//! Values that must outlive a stream's work.

use hsa::Result;

use super::Stream;
use crate::device::Device;
use crate::order::Point;
use crate::queue::SyncPoint;

impl Stream {
    /// Keeps `value` until the work submitted so far has stopped, whether it succeeds or fails, and
    /// then drops it. Later work does not wait for that, as it would for a
    /// [callback](Self::callback).
    ///
    /// It is for what kernels reach through bare addresses, such as another library's allocation.
    /// The drop runs on a thread of the runtime, or here if the stream is idle.
    ///
    /// # Errors
    ///
    /// Where the end of the work cannot be known, as after a memory fault or during a capture, the
    /// value is leaked.
    pub fn keep(&self, value: impl Send + 'static) -> Result<()> {
        let context = self.device.context();
        let allowed = context.check_process();
        if let Err(error) = allowed.and_then(|()| self.submitter.refuse_capture("keep a value")) {
            std::mem::forget(value);
            return Err(error);
        }
        let Some(until) = self.submitter.tail() else {
            return Ok(());
        };
        let kept = Kept {
            value: Some(value),
            until,
            device: self.device.clone(),
        };
        context.check()?;
        let watch = until.watch(context, Box::new(move || drop(kept)))?;
        // Dropping it would cancel the job.
        std::mem::forget(watch);
        Ok(())
    }
}

/// Drops its value only if the work has stopped, however it comes to be dropped itself.
struct Kept<T: 'static> {
    value: Option<T>,
    until: SyncPoint,
    device: Device,
}

impl<T: 'static> Drop for Kept<T> {
    fn drop(&mut self) {
        if !self.until.has_stopped() {
            let runtime = &self.device.context().runtime;
            runtime.keep(self.value.take(), "GPU work that never finished may use it");
        }
    }
}
