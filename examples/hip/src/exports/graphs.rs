//! Capturing or building a graph, and launching it.

use std::ffi::{c_char, c_void};
use std::sync::Arc;

use parking_lot::RwLock;

use super::copies::transfer;
use super::launches::{Dim3, Parameters, check, grid};
use super::{Out, put};
use crate::graph::{Graph, Instance};
use crate::live::Owned;
use crate::status::{Result, Status, call, require};
use crate::stream::Handle;
use crate::work::{Launch, Work};
use crate::{capture, code, device};

type Executable = RwLock<Instance>;

#[unsafe(no_mangle)]
extern "C" fn hipStreamBeginCapture(stream: Handle, mode: u32) -> Status {
    call(|| capture::begin(stream.get()?, mode))
}

#[unsafe(no_mangle)]
extern "C" fn hipStreamEndCapture(stream: Handle, graph: Out<Owned<Graph>>) -> Status {
    call(|| {
        let graph = graph.ok_or(Status::INVALID_VALUE)?.write(Owned::NULL);
        *graph = Owned::new(capture::end(stream.get()?)?);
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
extern "C" fn hipGraphCreate(graph: Out<Owned<Graph>>, flags: u32) -> Status {
    call(|| {
        put(graph, || {
            require(flags == 0, Status::INVALID_VALUE).map(|()| Owned::new(Graph::default()))
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipGraphDestroy(graph: Owned<Graph>) -> Status {
    call(|| graph.destroy([Status::INVALID_VALUE, Status::ILLEGAL_STATE]))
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
                nodes.add(index).write(
                    graph
                        .nodes()
                        .get(index)
                        .map_or(std::ptr::null(), Arc::as_ptr),
                );
            }
            count.write(if nodes.is_null() {
                graph.nodes().len()
            } else {
                graph.nodes().len().min(room)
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
    executable: Out<Owned<Executable>>,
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
    executable: Out<Owned<Executable>>,
    graph: Option<&Graph>,
    _flags: u64,
) -> Status {
    call(|| {
        put(executable, || {
            let graph = graph.ok_or(Status::INVALID_VALUE)?;
            // SAFETY: the program keeps what the graph names for as long as it launches it.
            let instance = unsafe { Instance::new(graph, &device::current()?.device)? };
            Ok(Owned::new(RwLock::new(instance)))
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipGraphExecDestroy(executable: Owned<Executable>) -> Status {
    call(|| executable.destroy([Status::INVALID_VALUE; 2]))
}

/// Instantiating has already prepared all that a launch needs.
#[unsafe(no_mangle)]
extern "C" fn hipGraphUpload(executable: Owned<Executable>, stream: Handle) -> Status {
    call(|| require(executable.get().is_some(), Status::INVALID_VALUE).and(stream.get().map(drop)))
}

#[unsafe(no_mangle)]
extern "C" fn hipGraphLaunch(executable: Owned<Executable>, stream: Handle) -> Status {
    call(|| {
        let (instance, stream) = (
            executable.get().ok_or(Status::INVALID_VALUE)?.read(),
            stream.get()?,
        );
        stream.capture.forbid()?;
        instance.launch(stream)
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

impl KernelNode {
    /// # Safety
    /// The arguments are for the kernel.
    unsafe fn to_launch(&self) -> Result<Launch> {
        require(self.function != 0, Status::INVALID_VALUE)?;
        let function = code::stub_or_function(self.function, device::current()?)?;
        let parameters = Parameters {
            pointers: self.pointers,
            extra: self.extra,
        };
        let (groups, group_size) = (self.groups.0, self.group_size.0);
        check(&function, groups, group_size, Status::INVALID_CONFIGURATION)?;
        // SAFETY: the caller's promise.
        unsafe { parameters.to_launch(&function, grid(groups, group_size, self.lds as usize)) }
    }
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
        // SAFETY: the program answers for its kernel and its arguments.
        unsafe { executable.write().update(node, &new.to_launch()?) }
    })
}

/// A new node goes last, and so after any that it can depend on.
///
/// # Safety
/// `after` is null or has `count` items.
unsafe fn add(
    node: Out<*const Work>,
    graph: Option<&mut Graph>,
    (after, count): (*const *const Work, usize),
    make: impl FnOnce() -> Result<Work>,
) -> Result {
    let graph = graph.filter(|_| count == 0 || !after.is_null());
    let graph = graph.ok_or(Status::INVALID_VALUE)?;
    // SAFETY: the caller's promise.
    let mut after = (0..count).map(|index| unsafe { *after.add(index) });
    require(
        after.all(|earlier| graph.has(earlier)),
        Status::INVALID_VALUE,
    )?;
    put(node, || Ok(graph.push(make()?)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipGraphAddKernelNode(
    node: Out<*const Work>,
    graph: Option<&mut Graph>,
    after: *const *const Work,
    count: usize,
    kernel: Option<&KernelNode>,
) -> Status {
    // SAFETY: the program gave so many nodes, and answers for its kernel and its arguments.
    call(|| unsafe {
        add(node, graph, (after, count), || {
            Ok(Work::Launch(
                kernel.ok_or(Status::INVALID_VALUE)?.to_launch()?,
            ))
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipGraphAddMemcpyNode1D(
    node: Out<*const Work>,
    graph: Option<&mut Graph>,
    after: *const *const Work,
    count: usize,
    to: u64,
    from: u64,
    size: usize,
    kind: u32,
) -> Status {
    let make = || {
        require(size > 0, Status::INVALID_VALUE)?;
        transfer((to, size), (from, size), [size, 1], kind).map(Work::Copy)
    };
    // SAFETY: the program gave so many nodes.
    call(|| unsafe { add(node, graph, (after, count), make) })
}
