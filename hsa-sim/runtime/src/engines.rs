//! The copy engines that have been used.

use std::collections::HashMap;
use std::sync::Arc;

use hsa_sim_gpu::CopyQueue;
use parking_lot::Mutex;

/// By GPU and number. Each starts with its first copy.
#[derive(Default)]
pub struct Engines(pub Mutex<HashMap<(usize, u32), Arc<CopyQueue>>>);

impl Engines {
    pub fn stop_all(&self) {
        self.0.lock().clear();
    }

    pub fn is_idle(&self, gpu: usize, engine: u32) -> bool {
        (self.0.lock().get(&(gpu, engine))).is_none_or(|it| it.is_idle())
    }
}
