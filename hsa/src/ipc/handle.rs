//! The bytes that stand for shared memory or a shared signal.

use std::fmt;

use bytemuck::{Pod, Zeroable};
use hsa_sys::hsa_amd_ipc_memory_t;

use crate::{Error, ErrorKind, Result};

/// The digit counts the versions of this layout.
const MAGIC: [u8; 3] = *b"hs1";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Memory = 1,
    Signal = 2,
}

/// What another process needs to open an [`ExportedMemory`](crate::ExportedMemory) or an
/// [`ExportedSignal`](crate::ExportedSignal). Send its bytes by any means.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[doc(alias = "hsa_amd_ipc_memory_t", alias = "hsa_amd_ipc_signal_t")]
pub struct IpcHandle(Fields);

#[derive(Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
struct Fields {
    lease: u64,
    /// The size of the allocation, and how much of it the importer is to use.
    size: u64,
    len: u64,
    raw: [u32; 8],
    magic: [u8; 3],
    kind: u8,
    /// The CRC-32 of all that comes before.
    checksum: u32,
}

impl Fields {
    fn checksum(&self) -> u32 {
        crc32fast::hash(&bytemuck::bytes_of(self)[..std::mem::offset_of!(Self, checksum)])
    }
}

impl IpcHandle {
    /// The size of its bytes.
    pub const BYTES: usize = 64;

    pub(super) fn new(kind: Kind, raw: hsa_amd_ipc_memory_t, len: usize, lease: u64) -> Self {
        Self::sealed(Fields {
            lease,
            size: len as u64,
            len: len as u64,
            raw: raw.handle,
            magic: MAGIC,
            kind: kind as u8,
            checksum: 0,
        })
    }

    fn sealed(fields: Fields) -> Self {
        let checksum = fields.checksum();
        Self(Fields { checksum, ..fields })
    }

    /// A handle whose importers see at most `bytes` as the [length](crate::ImportedMemory::len), for
    /// an allocator that rounds sizes up.
    #[must_use]
    pub fn truncated(self, bytes: usize) -> Self {
        let len = self.0.len.min(bytes as u64);
        Self::sealed(Fields { len, ..self.0 })
    }

    /// Its bytes.
    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        bytemuck::cast(self.0)
    }

    /// Reads the result of [`to_bytes`](Self::to_bytes). Bytes that have been damaged are an error.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let reason = match bytemuck::try_pod_read_unaligned::<Fields>(bytes) {
            Err(_) => format!("it has {} bytes, not {}", bytes.len(), Self::BYTES),
            Ok(fields) if fields.magic != MAGIC => "it is damaged, or not from this library".into(),
            Ok(fields) if fields.checksum != fields.checksum() => "it is damaged".into(),
            Ok(fields) => return Ok(Self(fields)),
        };
        Err(Error::new(
            ErrorKind::InvalidArgument,
            "read an IPC handle",
            reason,
        ))
    }

    /// ROCr's own handle, if this is of the expected kind.
    pub(super) fn raw(&self, expected: Kind, operation: &str) -> Result<hsa_amd_ipc_memory_t> {
        if self.0.kind == expected as u8 {
            return Ok(hsa_amd_ipc_memory_t { handle: self.0.raw });
        }
        let reason = match expected {
            Kind::Memory => "the handle is that of a signal",
            Kind::Signal => "the handle is that of memory",
        };
        Err(Error::new(ErrorKind::InvalidArgument, operation, reason))
    }

    pub(super) fn lease(&self) -> u64 {
        self.0.lease
    }

    pub(super) fn size(&self) -> usize {
        self.0.size as usize
    }

    pub(super) fn len(&self) -> usize {
        self.0.len as usize
    }
}

impl fmt::Debug for IpcHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "IpcHandle({:#x})", self.0.lease)
    }
}
