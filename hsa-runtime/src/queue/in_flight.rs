//! What a timeline's unfinished work keeps alive.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::services::Binding;
use crate::sync::{Job, Workers};

/// How many of the latest owners are searched for the one at hand. A miss only adds a duplicate.
const RECENT_OWNERS: usize = 8;
/// From so many owners on, a queue is made to look for finished work.
const MANY_OWNERS: usize = 32;
/// Each may hold megabytes of pinned memory for `printf`.
const MAX_BINDINGS_WITH_OUTPUT: usize = 16;

/// Whatever keeps a kernel's code loaded.
pub(crate) type Owner = Arc<dyn Release>;

pub(crate) trait Release: Send + Sync {
    /// Gives up a reference. If it was the last, the job that comes back runs the destructor.
    fn release(self: Arc<Self>) -> Option<Job>;
}

impl<T: Send + Sync + 'static> Release for T {
    fn release(self: Arc<Self>) -> Option<Job> {
        let last = Arc::into_inner(self)?;
        Some(Box::new(move || drop(last)))
    }
}

#[derive(Default)]
#[repr(C)]
pub(super) struct InFlight {
    /// The owner that was held last, with the last operation that needs it. It is kept apart so that
    /// the next launch finds it at once.
    latest: Option<(u64, Owner)>,
    /// The others.
    owners: Vec<(u64, Owner)>,
    bindings: VecDeque<(u64, Binding)>,
    bindings_with_output: usize,
    /// The launch whose output a worker thread is delivering.
    delivering: Option<u64>,
}

impl InFlight {
    /// Where `owner` is held, if it can be without the list growing long.
    #[inline(always)]
    pub(super) fn try_hold(&mut self, owner: &Owner) -> Option<&mut u64> {
        // Counting a reference for each launch would make threads that share a module contend.
        if (self.latest.as_ref()).is_some_and(|(_, held)| Arc::ptr_eq(held, owner)) {
            return self.latest.as_mut().map(|(until, _)| until);
        }
        (!self.has_many_owners()).then(|| self.hold(owner))
    }

    #[inline]
    pub(super) fn has_many_owners(&self) -> bool {
        self.owners.len() >= MANY_OWNERS
    }

    /// Keeps `owner` alive until the operation whose value the caller stores in the result.
    #[inline(never)]
    pub(super) fn hold(&mut self, owner: &Owner) -> &mut u64 {
        let is_it = |(_, held): &(u64, Owner)| Arc::ptr_eq(held, owner);
        let found = self.latest.take_if(|latest| is_it(latest)).or_else(|| {
            let mut recent = (0..self.owners.len()).rev().take(RECENT_OWNERS);
            let index = recent.find(|&index| is_it(&self.owners[index]))?;
            Some(self.owners.swap_remove(index))
        });
        self.owners.extend(self.latest.take());
        &mut self
            .latest
            .insert(found.unwrap_or_else(|| (0, owner.clone())))
            .0
    }

    /// Lets go of an owner that was added for an operation which was then not submitted.
    #[cold]
    pub(super) fn forget_unused(&mut self) {
        self.latest.take_if(|(until, _)| *until == 0);
    }

    /// Whether it is time for a checkpoint, so that a queue nobody waits for still lets go.
    pub(super) fn is_long(&self) -> bool {
        let count = self.owners.len() + self.bindings.len();
        count >= MANY_OWNERS && count.is_multiple_of(MANY_OWNERS)
    }

    /// The last operation that keeps `owner` alive.
    pub(super) fn last_use_of(&self, owner: &Owner) -> Option<u64> {
        let uses = self.owners.iter().chain(&self.latest);
        let uses = uses.filter(|(_, held)| Arc::ptr_eq(held, owner));
        uses.map(|(until, _)| *until).max()
    }

    pub(super) fn bind(&mut self, value: u64, binding: Binding) {
        self.bindings_with_output += usize::from(binding.has_output());
        self.bindings.push_back((value, binding));
    }

    /// Takes out the bindings of the launches after `last`, which get new ones when they start again.
    pub(super) fn unbind_after(&mut self, last: u64) -> VecDeque<(u64, Binding)> {
        let kept = self.bindings.partition_point(|(value, _)| *value <= last);
        let taken = self.bindings.split_off(kept);
        self.bindings_with_output -= taken.iter().filter(|(_, it)| it.has_output()).count();
        taken
    }

    pub(super) fn has_bindings(&self) -> bool {
        !self.bindings.is_empty() || self.delivering.is_some()
    }

    /// The launch that must finish before there is room for another binding.
    pub(super) fn binding_in_the_way(&self) -> Option<u64> {
        let is_full = self.bindings_with_output >= MAX_BINDINGS_WITH_OUTPUT;
        let oldest = self.bindings.front().filter(|_| is_full);
        oldest.map(|(value, _)| *value)
    }

    /// The next launch up to `stopped` that has output, unless one is being delivered.
    pub(super) fn begin_delivery(&mut self, stopped: u64) -> Option<(u64, Binding)> {
        while self.delivering.is_none() && self.bindings.front()?.0 <= stopped {
            let (value, binding) = self.bindings.pop_front()?;
            if binding.has_output() {
                self.bindings_with_output -= 1;
                self.delivering = Some(value);
                return Some((value, binding));
            }
        }
        None
    }

    pub(super) fn end_delivery(&mut self) {
        self.delivering = None;
    }

    /// How much of the work up to `stopped` has had its output delivered.
    #[inline]
    pub(super) fn delivered(&self, stopped: u64) -> u64 {
        self.delivering.map_or(stopped, |value| value - 1)
    }

    /// Lets go of the owners that no work after `completed` needs. Destructors can run a user's
    /// code, so they are left to `workers`.
    pub(super) fn release(&mut self, completed: u64, workers: &Workers) {
        let is_done = |(until, _): &mut (u64, Owner)| *until <= completed;
        let latest = self.latest.take_if(is_done);
        for (_, owner) in self.owners.extract_if(.., is_done).chain(latest) {
            if let Some(destructor) = owner.release() {
                workers.post(destructor);
            }
        }
    }
}
