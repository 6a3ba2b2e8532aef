//! The objects that a program holds by address. AMD's library answers with a status when one is
//! destroyed twice, so programs that do so exist.

use std::any::TypeId;
use std::collections::BTreeSet;

use parking_lot::RwLock;

use crate::status::{Result, Status, require};

static LIVE: RwLock<BTreeSet<(usize, TypeId)>> = RwLock::new(BTreeSet::new());

pub fn insert<T: 'static>(object: *const T) {
    LIVE.write().insert((object.addr(), TypeId::of::<T>()));
}

pub fn remove<T: 'static>(object: *const T) -> bool {
    LIVE.write().remove(&(object.addr(), TypeId::of::<T>()))
}

pub fn contains<T: 'static>(object: *const T) -> bool {
    LIVE.read().contains(&(object.addr(), TypeId::of::<T>()))
}

/// A handle that the program destroys. It may be null or stale.
#[repr(transparent)]
pub struct Owned<T>(*mut T);

impl<T: 'static> Owned<T> {
    pub const NULL: Self = Self(std::ptr::null_mut());

    pub fn new(object: T) -> Self {
        let pointer = Box::into_raw(Box::new(object));
        insert(pointer);
        Self(pointer)
    }

    pub fn get(&self) -> Option<&T> {
        // SAFETY: it is live, and a program does not destroy what another of its threads is using.
        contains(self.0).then(|| unsafe { &*self.0 })
    }

    /// Drops the object. Otherwise it gives the first status for null, and the second for a stale handle.
    pub fn destroy(self, [null, stale]: [Status; 2]) -> Result {
        require(!self.0.is_null(), null)?;
        require(remove(self.0), stale)?;
        // SAFETY: it came from `new`, and only one caller can remove it.
        drop(unsafe { Box::from_raw(self.0) });
        Ok(())
    }
}
