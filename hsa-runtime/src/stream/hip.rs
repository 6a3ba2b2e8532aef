//! Calling AMD's libraries in a stream's order.

use hsa::Result;

use super::{Accesses, Stream};
use crate::hip::HipStream;

impl Stream {
    /// Lends `enqueue` a HIP stream for rocBLAS, rocFFT, RCCL or any other user of HIP. What it
    /// enqueues there runs after this stream's earlier work and before its later work, and is
    /// ordered with other streams by its `accesses`, as a kernel would be. The host does not wait,
    /// except for a cooperative launch that is still running on this GPU.
    ///
    /// ```no_run
    /// # use std::ffi::c_void;
    /// # use hsa_runtime::{Accesses, Device};
    /// # unsafe fn hipMemsetAsync(_: *mut c_void, _: i32, _: usize, _: *mut c_void) -> i32 { 0 }
    /// let stream = Device::open(0)?.stream()?;
    /// let mut bytes = stream.alloc::<u8>(100)?;
    /// let mut accesses = Accesses::new();
    /// let address = accesses.write(&mut bytes);
    /// // SAFETY: the buffer has 100 bytes, and has been declared as written.
    /// let status = stream.with_hip(&accesses, |hip| unsafe {
    ///     hipMemsetAsync(address.as_raw(), 7, 100, hip.raw())
    /// })?;
    /// # drop(accesses);
    /// assert_eq!((status, stream.download(&bytes)?), (0, vec![7; 100]));
    /// # Ok::<(), hsa_runtime::Error>(())
    /// ```
    ///
    /// `enqueue` runs at once, on this thread, with this GPU as HIP's current device. Create the
    /// libraries' handles in it too. Calls for one GPU take turns, and those for different GPUs may
    /// be nested. Inside, a wait of this crate returns an error, since the stream cannot go on
    /// before `enqueue` has returned.
    ///
    /// HIP's work cannot be called back. If earlier work fails, it runs on whatever the buffers
    /// hold, they stay allocated until it has finished, and this stream's later work fails as usual.
    ///
    /// # Errors
    ///
    /// `NoRuntime` without HIP 5, 6 or 7, which the first call opens. `Unsupported` on the embedded
    /// simulator. It is also refused for the same reasons as a launch. In these cases `enqueue` is
    /// not called.
    #[doc(alias = "rocblas_set_stream", alias = "hipStream_t")]
    pub fn with_hip<R>(
        &self,
        accesses: &Accesses<'_>,
        enqueue: impl FnOnce(&HipStream) -> R,
    ) -> Result<R> {
        self.hip.lend(
            &self.device,
            |[ready, done], follows| self.hand_over(accesses, ready, done, follows),
            enqueue,
        )
    }
}
