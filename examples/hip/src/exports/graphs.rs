//! Capturing a stream, and launching what was captured.

use std::ffi::{c_char, c_void};
use std::sync::Arc;

use parking_lot::RwLock;

use super::launches::{Dim3, Parameters, grid};
use super::{Out, put};
use crate::code::{self, Function};
use crate::graph::{Graph, Instance};
use crate::status::{Status, call, require};
use crate::stream::Handle;
use crate::work::Work;
use crate::{capture, device};

type Executable = RwLock<Instance>;

#[unsafe(no_mangle)]
extern "C" fn hipStreamBeginCapture(stream: Handle, mode: u32) -> Status {
    call(|| capture::begin(stream.get()?, mode))
}

#[unsafe(no_mangle)]
extern "C" fn hipStreamEndCapture(stream: Handle, graph: Out<Option<Box<Graph>>>) -> Status {
    call(|| {
        let graph = graph.ok_or(Status::INVALID_VALUE)?.write(None);
        *graph = Some(Box::new(capture::end(stream.get()?)?));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipStreamIsCapturing(stream: Handle, status: Out<u32>) -> Status {
    call(|| {
        put(status, || {
            let stream = stream.get()?;
            require(
                !(stream.is_null() && capture::blocks_null_stream()),
                Status::CAPTURE_IMPLICIT,
            )?;
            Ok(stream.capture.status())
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipGraphCreate(graph: Out<Box<Graph>>, flags: u32) -> Status {
    call(|| {
        put(graph, || {
            require(flags == 0, Status::INVALID_VALUE).map(|()| Box::default())
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipGraphDestroy(graph: Option<Box<Graph>>) -> Status {
    call(|| require(graph.is_some(), Status::INVALID_VALUE))
}

/// With no array it only counts. An array that is too long is filled up with nulls.
#[unsafe(no_mangle)]
unsafe extern "C" fn hipGraphGetNodes(
    graph: Option<&Graph>,
    nodes: *mut *const Work,
    count: *mut usize,
) -> Status {
    call(|| {
        let graph = graph
            .filter(|_| !count.is_null())
            .ok_or(Status::INVALID_VALUE)?;
        // SAFETY: the program gave a count and, if there is an array, room for so many.
        unsafe {
            let room = if nodes.is_null() { 0 } else { *count };
            for index in 0..room {
                nodes
                    .add(index)
                    .write(graph.get(index).map_or(std::ptr::null(), Arc::as_ptr));
            }
            count.write(if nodes.is_null() {
                graph.len()
            } else {
                graph.len().min(room)
            });
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipGraphNodeGetType(node: Option<&Work>, kind: Out<u32>) -> Status {
    call(|| put(kind, || Ok(node.ok_or(Status::INVALID_VALUE)?.node_type())))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipGraphInstantiate(
    executable: Out<Box<Executable>>,
    graph: Option<&Graph>,
    _wrong_node: *mut c_void,
    _log: *mut c_char,
    _log_size: usize,
) -> Status {
    // SAFETY: the same promise.
    unsafe { hipGraphInstantiateWithFlags(executable, graph, 0) }
}

/// The flags are about freeing a graph's allocations between launches, where ours are reused.
#[unsafe(no_mangle)]
unsafe extern "C" fn hipGraphInstantiateWithFlags(
    executable: Out<Box<Executable>>,
    graph: Option<&Graph>,
    _flags: u64,
) -> Status {
    call(|| {
        put(executable, || {
            let graph = graph.ok_or(Status::INVALID_VALUE)?;
            // SAFETY: the program keeps what the graph names for as long as it launches it.
            let instance = unsafe { Instance::new(graph, &device::current()?.device)? };
            Ok(Box::new(RwLock::new(instance)))
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipGraphExecDestroy(executable: Option<Box<Executable>>) -> Status {
    call(|| require(executable.is_some(), Status::INVALID_VALUE))
}

/// Instantiating has already prepared all that a launch needs.
#[unsafe(no_mangle)]
extern "C" fn hipGraphUpload(executable: Option<&Executable>, stream: Handle) -> Status {
    call(|| require(executable.is_some(), Status::INVALID_VALUE).and(stream.get().map(drop)))
}

#[unsafe(no_mangle)]
extern "C" fn hipGraphLaunch(executable: Option<&Executable>, stream: Handle) -> Status {
    call(|| {
        let (instance, stream) = (
            executable.ok_or(Status::INVALID_VALUE)?.read(),
            stream.get()?,
        );
        stream.capture.forbid()?;
        stream.submit(|stream| instance.launch(stream))
    })
}

/// `hipKernelNodeParams`.
#[repr(C)]
struct KernelNode {
    group_size: Dim3,
    extra: *const usize,
    function: usize,
    groups: Dim3,
    pointers: *const *const c_void,
    lds: u32,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipGraphExecKernelNodeSetParams(
    executable: Option<&Executable>,
    node: Option<&Work>,
    new: Option<&KernelNode>,
) -> Status {
    call(|| {
        let ((executable, node), new) =
            executable.zip(node).zip(new).ok_or(Status::INVALID_VALUE)?;
        require(new.function != 0, Status::INVALID_VALUE)?;
        let registered = code::function(new.function, device::current()?).ok();
        let parameters = Parameters {
            pointers: new.pointers,
            extra: new.extra,
        };
        let grid = grid(new.groups.0, new.group_size.0, new.lds as usize);
        // SAFETY: what is not a kernel's stub is a module's function, and the arguments are for it.
        unsafe {
            let function = registered
                .as_deref()
                .unwrap_or_else(|| &*(new.function as *const Function));
            let launch = parameters.to_launch(function, grid)?;
            executable.write().update(node, &launch)
        }
    })
}
