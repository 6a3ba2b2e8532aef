//! The AQL packets that a queue takes. Building one is safe; submitting it is not.

use std::mem::transmute;

use hsa_sys::*;

use crate::{Error, ErrorKind, Result, Signal};

/// How many signals a barrier or a copy can wait for.
pub(crate) const MAX_DEPENDENCIES: usize = 5;

/// How far a packet's memory fence reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[doc(alias = "hsa_fence_scope_t")]
#[non_exhaustive]
pub enum Scope {
    /// No fence.
    None = HSA_FENCE_SCOPE_NONE as isize,
    /// Other kernels on the same GPU.
    Agent = HSA_FENCE_SCOPE_AGENT as isize,
    /// Also the host, copy engines and other GPUs.
    System = HSA_FENCE_SCOPE_SYSTEM as isize,
}

/// Any packet, as the 64 bytes that go into the ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Packet([u64; 8]);

impl Packet {
    /// A packet of any type, such as a vendor's.
    #[inline]
    pub fn from_bytes(bytes: [u8; 64]) -> Self {
        Self(bytemuck::cast(bytes))
    }

    /// The packet as the GPU reads it.
    #[inline]
    pub fn to_bytes(self) -> [u8; 64] {
        bytemuck::cast(self.0)
    }

    #[inline(always)]
    pub(crate) fn words(self) -> [u64; 8] {
        self.0
    }

    /// The header with the two bytes after it, which are stored last, and the rest.
    #[inline]
    pub(crate) fn split(&self) -> (u32, &[u32]) {
        let words: &[u32; 16] = bytemuck::cast_ref(&self.0);
        (words[0], &words[1..])
    }

    /// Whether it is a dispatch with a private segment.
    pub(crate) fn needs_scratch(&self) -> bool {
        const WORD: usize =
            std::mem::offset_of!(hsa_kernel_dispatch_packet_t, private_segment_size) / 4;
        let (header, body) = self.split();
        header & 0xff == HSA_PACKET_TYPE_KERNEL_DISPATCH && body[WORD - 1] != 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
struct Header(u16);

impl Header {
    #[inline]
    fn new(packet_type: hsa_packet_type_t) -> Self {
        Self(packet_type as u16)
            .ordered(true)
            .fences(Scope::System, Scope::System)
    }

    #[inline]
    fn with(self, shift: u32, width: u32, value: u16) -> Self {
        Self(self.0 & !(((1 << width) - 1) << shift) | value << shift)
    }

    #[inline]
    fn ordered(self, ordered: bool) -> Self {
        self.with(HSA_PACKET_HEADER_BARRIER, 1, ordered.into())
    }

    #[inline]
    fn fences(self, acquire: Scope, release: Scope) -> Self {
        self.with(HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE, 2, acquire as u16)
            .with(HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE, 2, release as u16)
    }
}

/// What every packet has.
macro_rules! common_fields {
    ($packet:ident) => {
        impl $packet {
            /// Sets the fence before it starts and the one after it ends. Both default to
            /// [`Scope::System`].
            #[inline]
            pub fn fences(mut self, acquire: Scope, release: Scope) -> Self {
                self.header = self.header.fences(acquire, release);
                self
            }

            /// Sets the barrier bit: whether it waits for all earlier packets of its queue to
            /// complete. The default is that it does.
            #[inline]
            pub fn ordered(mut self, ordered: bool) -> Self {
                self.header = self.header.ordered(ordered);
                self
            }

            /// Has `signal` decremented when it completes.
            #[inline]
            pub fn completion(mut self, signal: &Signal) -> Self {
                self.completion = signal.raw().handle;
                self
            }
        }

        impl From<$packet> for Packet {
            #[inline]
            fn from(packet: $packet) -> Self {
                // SAFETY: the packet is 64 bytes of integers, without padding.
                Self(unsafe { transmute::<$packet, [u64; 8]>(packet) })
            }
        }
    };
}

/// A packet that runs a kernel. Nothing in it is checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "hsa_kernel_dispatch_packet_t")]
#[must_use]
#[repr(C)]
pub struct Dispatch {
    header: Header,
    dimensions: u16,
    /// Three of 16 bits, and 16 reserved. As an array it would take the packet through memory.
    group_size: [u32; 2],
    grid_items: [u32; 3],
    scratch: u32,
    lds: u32,
    kernel_object: u64,
    kernarg: u64,
    reserved2: u64,
    completion: u64,
}

common_fields!(Dispatch);

impl Dispatch {
    /// Runs one work-item of a [kernel object](crate::KernelSymbol::object), with no arguments,
    /// LDS or scratch.
    #[inline]
    pub fn new(kernel_object: u64) -> Self {
        Self {
            header: Header::new(HSA_PACKET_TYPE_KERNEL_DISPATCH),
            dimensions: 3,
            group_size: [1 << 16 | 1, 1],
            grid_items: [1; 3],
            scratch: 0,
            lds: 0,
            kernel_object,
            kernarg: 0,
            reserved2: 0,
            completion: 0,
        }
    }

    /// Sets the size of the grid in work-items, not groups. Unused axes are 1.
    #[inline]
    pub fn grid_items(self, grid_items: [u32; 3]) -> Self {
        Self { grid_items, ..self }
    }

    /// Sets the work-items in a group. Unused axes are 1.
    #[inline]
    pub fn group_size(self, group_size: [u16; 3]) -> Self {
        let [x, y, z] = group_size;
        let group_size = [u32::from(y) << 16 | u32::from(x), z.into()];
        Self { group_size, ..self }
    }

    /// Sets how many axes the grid has, from 1 to the default, 3.
    #[inline]
    pub fn dimensions(self, dimensions: u8) -> Self {
        Self {
            dimensions: dimensions.into(),
            ..self
        }
    }

    /// Sets the address of the arguments, hidden ones included.
    #[inline]
    pub fn kernarg(self, kernarg: u64) -> Self {
        Self { kernarg, ..self }
    }

    /// Sets the bytes of LDS for each group: the kernel's own and any dynamic.
    #[inline]
    #[doc(alias = "group_segment_size")]
    pub fn lds(self, lds: u32) -> Self {
        Self { lds, ..self }
    }

    /// Sets the bytes of scratch for each work-item: the kernel's own and any stack.
    #[inline]
    #[doc(alias = "private_segment_size")]
    pub fn scratch(self, scratch: u32) -> Self {
        Self { scratch, ..self }
    }
}

/// A packet that holds up its whole queue until other signals are exactly 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "hsa_barrier_and_packet_t", alias = "hsa_barrier_or_packet_t")]
#[must_use]
#[repr(C)]
pub struct Barrier {
    header: Header,
    reserved0: [u16; 3],
    dependencies: [u64; MAX_DEPENDENCIES],
    reserved2: u64,
    completion: u64,
}

common_fields!(Barrier);

impl Barrier {
    /// Waits for no signal: it only orders, fences and completes.
    #[inline]
    pub fn new() -> Self {
        Self {
            header: Header::new(HSA_PACKET_TYPE_BARRIER_AND),
            reserved0: [0; 3],
            dependencies: [0; MAX_DEPENDENCIES],
            reserved2: 0,
            completion: 0,
        }
    }

    /// Waits for all of at most 5 signals.
    #[inline]
    pub fn all<'a>(signals: impl IntoIterator<Item = &'a Signal>) -> Result<Self> {
        let mut barrier = Self::new();
        for (index, signal) in signals.into_iter().enumerate() {
            let slot = barrier
                .dependencies
                .get_mut(index)
                .ok_or_else(too_many_dependencies)?;
            *slot = signal.raw().handle;
        }
        Ok(barrier)
    }

    /// Waits for any of 1 to 5 signals.
    #[inline]
    pub fn any<'a>(signals: impl IntoIterator<Item = &'a Signal>) -> Result<Self> {
        let barrier = Self::all(signals)?;
        if barrier.dependencies[0] == 0 {
            let reason = "waiting for any of no signals would never end";
            return Err(Error::new(
                ErrorKind::InvalidArgument,
                "build a barrier",
                reason,
            ));
        }
        Ok(Self {
            header: Header::new(HSA_PACKET_TYPE_BARRIER_OR),
            ..barrier
        })
    }
}

impl Default for Barrier {
    #[inline]
    fn default() -> Self {
        Self::new()
    }
}

#[cold]
pub(crate) fn too_many_dependencies() -> Error {
    let reason = format!("a barrier or a copy can wait for at most {MAX_DEPENDENCIES}");
    Error::new(
        ErrorKind::InvalidArgument,
        "list signals to wait for",
        reason,
    )
    .remedy("gather the rest with another barrier")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dispatch_has_the_layout_of_the_header_file() {
        let dispatch = Dispatch::new(0x100)
            .grid_items([1, 2, 3])
            .group_size([4, 5, 6]);
        let dispatch = dispatch.dimensions(2).kernarg(0x200).lds(7).scratch(8);
        let packet = Packet::from(dispatch.fences(Scope::Agent, Scope::None).ordered(false));
        // SAFETY: the C packet is 64 bytes of plain data.
        let packet = unsafe { transmute::<Packet, hsa_kernel_dispatch_packet_t>(packet) };
        let expected = hsa_kernel_dispatch_packet_t {
            header: 2 | 1 << 9,
            setup: 2,
            workgroup_size_x: 4,
            workgroup_size_y: 5,
            workgroup_size_z: 6,
            grid_size_x: 1,
            grid_size_y: 2,
            grid_size_z: 3,
            private_segment_size: 8,
            group_segment_size: 7,
            kernel_object: 0x100,
            kernarg_address: crate::ffi::pointer(0x200),
            ..Default::default()
        };
        assert_eq!(packet, expected);
    }

    #[test]
    fn the_default_is_the_barrier_bit_with_system_fences() {
        assert_eq!(Packet::from(Barrier::new()).split(), (0x1503, &[0; 15][..]));
        assert_eq!(Packet::from(Dispatch::new(0)).split().0, 0x3_1502);
    }
}
