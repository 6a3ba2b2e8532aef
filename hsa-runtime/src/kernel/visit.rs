//! A walk over a launch's arguments. Each pass is a [`Sink`], inlined for the signature at hand.

use hsa::Result;
use hsa_object::Kernel;

use crate::memory::View;
use crate::order::Access;

/// Receives arguments in order. A pass overrides what concerns it.
pub trait Sink<'a> {
    type Error;

    /// The bytes of the next slot.
    #[inline]
    fn value(&mut self, _bytes: &[u8]) -> Result<(), Self::Error> {
        Ok(())
    }

    /// The next slot points to a new block of LDS.
    #[inline]
    fn local(&mut self, _size: usize) -> Result<(), Self::Error> {
        Ok(())
    }

    /// The bytes of all slots, laid out already.
    #[inline]
    fn packed(&mut self, _bytes: &[u8]) {}

    /// The kernel touches `view`.
    #[inline]
    fn uses(&mut self, _view: &View<'a>, _access: Access) -> Result<(), Self::Error> {
        Ok(())
    }

    /// The kernel may touch memory that no view stands for.
    #[inline]
    fn untracked(&mut self) {}
}

/// What a user passes for the signature `P`.
pub trait Resolve<P> {
    /// Asks each of a user's own types for its slice, once. It could give another at each call, and
    /// the passes over a launch's arguments must agree.
    fn resolve(&self) -> impl Visit<P>;
}

/// Arguments for the signature `P`, which are the same at every visit and run no user's code.
pub trait Visit<P> {
    /// Says how they differ from the kernel's parameters, where their type does not settle it.
    #[inline]
    fn check(&self, _kernel: &Kernel) -> Result<(), String> {
        Ok(())
    }

    fn visit<'s, S: Sink<'s>>(&'s self, sink: &mut S) -> Result<(), S::Error>;
}
