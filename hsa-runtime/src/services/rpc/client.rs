//! Finds libc's client in a loaded module and points it at a server.

use std::ops::Range;
use std::sync::atomic::Ordering::Acquire;
use std::time::Duration;

use hsa::{Agent, Error, ErrorKind, Executable, RawCopy, Result, Signal};
use hsa_object::CodeObject;

use super::Server;
use crate::services::shared_memory::SharedMemory;

/// The client itself, since LLVM 20.
const CLIENT: &str = "__llvm_rpc_client";
/// A pointer to the client, in LLVM 19.
const CLIENT_POINTER: &str = "__llvm_libc_rpc_client";
/// Until LLVM 22: the number of ports, four pointers, and a lock bit for each of 4096 ports.
const CLIENT_BYTES: usize = 552;
/// From LLVM 23: a pointer to a doorbell comes second, and there are locks for 16,384 ports.
const DOORBELL_CLIENT_BYTES: usize = 2096;

const COPY_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(in crate::services) enum Client {
    At { address: u64, bytes: usize },
    Behind { pointer: u64, module: Range<u64> },
}

impl Client {
    pub fn find(executable: &Executable, object: &CodeObject) -> Result<Option<Self>> {
        let mut variables = object.variables().iter();
        let Some(variable) =
            variables.find(|variable| [CLIENT, CLIENT_POINTER].contains(&variable.name()))
        else {
            return Ok(None);
        };
        let symbol = executable.variable(variable.name())?;
        match (variable.name(), symbol.len()) {
            (CLIENT, bytes @ (CLIENT_BYTES | DOORBELL_CLIENT_BYTES)) if variable.is_writable() => {
                Ok(Some(Self::At {
                    address: symbol.address(),
                    bytes,
                }))
            }
            (CLIENT_POINTER, 8) => Ok(Some(Self::Behind {
                pointer: symbol.address(),
                module: executable.load_range()?,
            })),
            (name, len) => Err(unknown_client(format_args!(
                "{name} has {len} bytes or is read-only"
            ))),
        }
    }

    pub fn connect(
        &self,
        agent: &Agent,
        server: &Server,
        write: &dyn Fn(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (address, bytes) = match self {
            Self::At { address, bytes } => (*address, *bytes),
            Self::Behind { pointer, module } => {
                let address = read_word(agent, *pointer)?;
                if address < module.start
                    || module.end.saturating_sub(address) < CLIENT_BYTES as u64
                {
                    return Err(unknown_client(format_args!(
                        "{CLIENT_POINTER} points outside the module"
                    )));
                }
                (address, CLIENT_BYTES)
            }
        };
        let mut client = server.ports.client_fields().to_vec();
        if bytes == DOORBELL_CLIENT_BYTES {
            client.insert(1, server.ports.silent_doorbell());
        }
        // The rest is the locks, all open.
        client.resize(bytes / 8, 0);
        write(address, bytemuck::cast_slice(&client))
    }
}

fn unknown_client(reason: impl std::fmt::Display) -> Error {
    Error::new(
        ErrorKind::Unsupported,
        "connect the RPC client of LLVM's libc",
        reason,
    )
    .remedy(format_args!(
        "link with a libc whose client has {CLIENT_BYTES} or {DOORBELL_CLIENT_BYTES} bytes, as in LLVM 19 to 23"
    ))
}

fn read_word(agent: &Agent, address: u64) -> Result<u64> {
    let word = SharedMemory::new(agent, 8, 8)?;
    let done = Signal::new(agent.runtime(), 1)?;
    let cpu = agent.nearest_cpu()?;
    // SAFETY: the source is a variable of a module that the caller keeps loaded. The destination
    // and the signal outlive the copy, or are kept for ever.
    unsafe { RawCopy::new(word.address(), &cpu, address, agent, 8).submit(&done)? };
    match done.wait_below(1, Some(COPY_TIMEOUT)) {
        Ok(_) => Ok(word.u64_at(0).load(Acquire)),
        Err(error) => {
            agent.runtime().keep(
                (word, done),
                "the copy that reads libc's client never finished",
            );
            Err(error)
        }
    }
}
