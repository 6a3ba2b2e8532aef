//! Guesses whether somebody will wait for a queue's next kernel.

/// Synchronous code waits for every kernel. A signal on the kernel's own packet then saves the
/// barrier packet that would follow it. A wrong guess costs one signal, and ends the guessing.
#[derive(Default)]
pub(super) struct WaitPredictor {
    /// Since the last wait.
    kernels: u8,
    /// How many waits in a row have come after exactly one kernel.
    lone_kernels: u8,
}

impl WaitPredictor {
    /// One such wait is not enough: many programs start with one.
    const CONVINCED: u8 = 2;

    #[inline(always)]
    pub(super) fn expects_wait(&self) -> bool {
        self.kernels == 0 && self.lone_kernels >= Self::CONVINCED
    }

    #[inline(always)]
    pub(super) fn note_kernel(&mut self) {
        self.kernels = self.kernels.saturating_add(1);
    }

    /// Prebuilt packets cannot take a signal.
    pub(super) fn note_batch(&mut self) {
        self.kernels = u8::MAX;
    }

    /// Notes that the host or another queue waits for the kernels so far.
    #[inline]
    pub(super) fn note_wait(&mut self) {
        self.lone_kernels = match std::mem::take(&mut self.kernels) {
            0 => self.lone_kernels,
            1 => self.lone_kernels.saturating_add(1),
            _ => 0,
        };
    }
}
