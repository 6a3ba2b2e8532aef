//! Guesses whether somebody will wait for a queue's next kernel.

/// Synchronous code waits for every kernel. A signal on the kernel's own packet then saves the
/// barrier packet that would follow it. A wrong guess costs one signal, and ends the guessing.
pub(super) struct WaitPredictor {
    /// Since the last wait.
    kernels: u64,
    /// The value of `kernels` at which a wait is expected.
    trigger: u64,
    /// How many waits in a row have come after exactly one kernel.
    lone_kernels: u8,
}

const NEVER: u64 = u64::MAX;

impl Default for WaitPredictor {
    fn default() -> Self {
        Self {
            kernels: 0,
            trigger: NEVER,
            lone_kernels: 0,
        }
    }
}

impl WaitPredictor {
    /// One such wait is not enough: many programs start with one.
    const CONVINCED: u8 = 2;

    #[inline(always)]
    pub(super) fn expects_wait(&self) -> bool {
        self.kernels == self.trigger
    }

    #[inline(always)]
    pub(super) fn note_kernel(&mut self) {
        self.kernels += 1;
    }

    /// Prebuilt packets cannot take a signal, so they count as several.
    pub(super) fn note_batch(&mut self) {
        self.kernels += 2;
    }

    /// Notes that the host or another queue waits for the kernels so far.
    #[inline]
    pub(super) fn note_wait(&mut self) {
        self.lone_kernels = match std::mem::take(&mut self.kernels) {
            0 => return,
            1 => self.lone_kernels.saturating_add(1),
            _ => 0,
        };
        self.trigger = if self.lone_kernels >= Self::CONVINCED {
            0
        } else {
            NEVER
        };
    }
}
