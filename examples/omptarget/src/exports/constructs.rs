//! The calls that clang makes for directives.

use std::ffi::{c_int, c_void};

use anyhow::{Result, ensure};
use hsa_runtime::{Error, ErrorKind};

use super::or_exit;
use crate::abi::{Descriptor, KernelArgs};
use crate::clause::{Clause, ClauseArrays, Components, MapType, Mapper};
use crate::device::{self, Gpu, Locked};
use crate::ompt::{self, Kind};
use crate::{libraries, target};

/// For a program that has no offload code of its own, and only calls routines.
#[unsafe(no_mangle)]
extern "C" fn __tgt_rtl_init() {
    // A tool expects every device before `main`, as LLVM's library has it.
    if ompt::connect() {
        // It must not hear of a GPU that is opened only to find that no code fits it.
        if or_exit("count the devices", device::count()) > 0 {
            ompt::subscribe();
        }
        __tgt_init_all_rtls();
    }
}

/// Nothing is torn down, so the library can be used again.
#[unsafe(no_mangle)]
extern "C" fn __tgt_rtl_deinit() {}

#[unsafe(no_mangle)]
extern "C" fn __tgt_init_all_rtls() {
    or_exit("open the devices", device::announce_all());
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __tgt_register_lib(descriptor: &Descriptor) {
    // SAFETY: clang calls this from a constructor, and unregisters from a destructor.
    or_exit("register offload code", unsafe {
        libraries::register(descriptor)
    });
    __tgt_rtl_init();
}

#[unsafe(no_mangle)]
extern "C" fn __tgt_unregister_lib(descriptor: *const Descriptor) {
    libraries::unregister(descriptor);
    // A forked child has no devices of its own to unload it from.
    let is_forked = |error: &Error| error.kind() == ErrorKind::Forked;
    match device::unload_where_idle() {
        Err(error) if error.downcast_ref().is_some_and(is_forked) => {}
        outcome => or_exit("unload offload code", outcome),
    }
}

/// Returns zero, or else the program runs the region's host version.
#[unsafe(no_mangle)]
unsafe extern "C" fn __tgt_target_kernel(
    _location: *const c_void,
    device: i64,
    teams: i32,
    _thread_limit: i32,
    region: usize,
    args: &KernelArgs,
) -> c_int {
    // -1 stands for a region with no teams construct.
    let teams = if teams == -1 { 1 } else { args.teams[0] };
    let caller = ompt::caller();
    let run = || {
        let version = args.version;
        ensure!(
            version == 3,
            "its arguments have version {version}: {}",
            libraries::SUPPORTED
        );
        let Some(mut gpu) = device::lock_for_construct(device)? else {
            return Ok(-1);
        };
        let kernel = gpu.kernel(region)?;
        device::construct(&mut gpu, Kind::Target, teams, caller, |gpu| {
            // SAFETY: clang built the arguments for this kernel, from the program's clauses.
            unsafe { target::run(gpu, &kernel, teams, args) }
        })?;
        Ok(0)
    };
    or_exit(Kind::Target.name(), run())
}

#[unsafe(no_mangle)]
extern "C" fn __tgt_mapper_num_components(components: &mut Components) -> usize {
    components.list().len()
}

#[unsafe(no_mangle)]
extern "C" fn __tgt_push_mapper_component(
    components: &mut Components,
    base: usize,
    begin: usize,
    size: usize,
    kind: u64,
    _name: *const c_void,
) {
    components.list().push(Clause::new(base, begin, size, kind));
}

/// # Safety
/// The arrays are clang's, and describe live host memory.
unsafe fn move_data(gpu: &mut Gpu, kind: Kind, count: usize, arrays: &ClauseArrays) -> Result<()> {
    let Gpu { maps, memory, .. } = gpu;
    // SAFETY: the caller's promise, for every call here. `bases` is an array of the caller's.
    unsafe {
        let mut clauses = arrays.read(count);
        match kind {
            Kind::ExitData => maps.exit(memory, &clauses)?,
            Kind::Update => maps.update(memory, &clauses)?,
            _ => {
                maps.enter(memory, &mut clauses)?;
                for (i, clause) in clauses.iter().enumerate() {
                    if clause.kind.contains(MapType::RETURN_BASE) {
                        *arrays.bases.add(i) = maps.device_base(clause) as usize;
                    }
                }
            }
        }
    }
    Ok(())
}

/// libomp has made a task of a `nowait` construct and awaited its dependences, so that form is
/// the same here.
macro_rules! data_constructs {
    ($($name:ident: $kind:ident,)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            _location: *const c_void,
            device: i64,
            count: u32,
            bases: *mut usize,
            begins: *const usize,
            sizes: *const usize,
            types: *const u64,
            names: *const c_void,
            mappers: *const Option<Mapper>,
        ) {
            let arrays = ClauseArrays { bases, begins, sizes, types, names, mappers };
            let (kind, caller) = (Kind::$kind, ompt::caller());
            // SAFETY: clang built the arrays from the program's clauses.
            let body = |gpu: &mut Locked| unsafe { move_data(gpu, kind, count as usize, &arrays) };
            let outcome = device::lock_for_construct(device).and_then(|gpu| match gpu {
                Some(mut gpu) => device::construct(&mut gpu, kind, 0, caller, body),
                None => Ok(()),
            });
            or_exit(kind.name(), outcome);
        }
    )*};
}

data_constructs! {
    __tgt_target_data_begin_mapper: EnterData,
    __tgt_target_data_begin_nowait_mapper: EnterData,
    __tgt_target_data_end_mapper: ExitData,
    __tgt_target_data_end_nowait_mapper: ExitData,
    __tgt_target_data_update_mapper: Update,
    __tgt_target_data_update_nowait_mapper: Update,
}
