//! Addresses for kernels.

use std::fmt;
use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};

/// An address that GPUs use, with nothing known about what lies there.
///
/// As a kernel parameter it stands for any pointer, null included. The runtime neither keeps the
/// memory alive nor orders work on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(alias = "hipDeviceptr_t")]
pub struct DevicePtr(u64);

impl DevicePtr {
    /// The null pointer.
    pub const NULL: Self = Self(0);

    /// Wraps an address.
    pub const fn new(address: u64) -> Self {
        Self(address)
    }

    /// The address.
    pub const fn address(self) -> u64 {
        self.0
    }

    /// The address as a C library takes it. The host may be unable to read or write there.
    pub fn as_raw<T>(self) -> *mut T {
        std::ptr::with_exposed_provenance_mut(self.0 as usize)
    }

    /// The same address, for a structure or a table.
    pub const fn cast<T>(self) -> Ptr<T> {
        Ptr::new(self.0)
    }
}

/// A kernel's `T*` as plain data: a field of a [`Pod`] structure, or an element of a table.
///
/// It is only a number, and keeps nothing alive. Get one from
/// [`Buffer::tracked_ptr`](crate::Buffer::tracked_ptr), and name the buffer at each launch with
/// [`Tracked`](crate::Tracked). For a pointer that is itself a parameter, use [`In`](crate::In) or
/// [`Out`](crate::Out).
#[repr(transparent)]
pub struct Ptr<T> {
    address: u64,
    pointee: PhantomData<fn() -> T>,
}

impl<T> Ptr<T> {
    /// The null pointer.
    pub const NULL: Self = Self::new(0);

    /// Wraps an address.
    pub const fn new(address: u64) -> Self {
        Self {
            address,
            pointee: PhantomData,
        }
    }

    /// The address.
    pub const fn address(self) -> u64 {
        self.address
    }

    /// Whether it is the null pointer.
    pub const fn is_null(self) -> bool {
        self.address == 0
    }

    /// The same address as a pointer to another type.
    pub const fn cast<U>(self) -> Ptr<U> {
        Ptr::new(self.address)
    }
}

// SAFETY: it is a `u64` and nothing else.
unsafe impl<T> Zeroable for Ptr<T> {}
// SAFETY: as above.
unsafe impl<T: 'static> Pod for Ptr<T> {}

// Deriving these would ask the same of `T`.
impl<T> Copy for Ptr<T> {}

impl<T> Clone for Ptr<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Default for Ptr<T> {
    fn default() -> Self {
        Self::NULL
    }
}

impl<T> PartialEq for Ptr<T> {
    fn eq(&self, other: &Self) -> bool {
        self.address == other.address
    }
}

impl<T> Eq for Ptr<T> {}

impl<T> fmt::Debug for Ptr<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Ptr({:#x})", self.address)
    }
}
