//! Launching a kernel, by its stub in the program or as a module's function.

use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::{ptr, slice};

use hsa_runtime::{Arguments, Grid, Groups};
use smallvec::SmallVec;

use super::events::HipEvent;
use super::refused::refuse;
use crate::code::{self, Function};
use crate::status::{Result, Status, call, require};
use crate::stream::{Handle, HipStream};
use crate::work::{Launch, Work};
use crate::{device, release};

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Dim3(pub [u32; 3]);

/// A kernel's arguments, in one of HIP's two forms.
#[derive(Clone, Copy)]
pub struct Parameters {
    /// One for each argument.
    pub pointers: *const *const c_void,
    /// Pairs of a key and a value, which name a block that holds them all.
    pub extra: *const usize,
}

impl Parameters {
    /// The block that `extra` names. HIP does not mind if it is longer or shorter than needed.
    ///
    /// # Safety
    /// `extra` is the program's list, and its block stays as it is while the result is borrowed.
    #[inline]
    unsafe fn block<'a>(self, function: &Function) -> Result<&'a [u8]> {
        const BLOCK: usize = 1;
        const BLOCK_SIZE: usize = 2;
        // SAFETY: the caller's promise.
        unsafe {
            let item = |index| *self.extra.add(index);
            let is_valid = self.pointers.is_null() && item(0) == BLOCK && item(2) == BLOCK_SIZE;
            require(
                is_valid && item(1) != 0 && item(3) != 0,
                Status::INVALID_VALUE,
            )?;
            let size = function.argument_bytes.min(*(item(3) as *const usize));
            Ok(slice::from_raw_parts(item(1) as *const u8, size))
        }
    }

    /// # Safety
    /// `pointers` is null or has one for each of the function's arguments.
    #[inline]
    unsafe fn values<'a>(self, function: &Function) -> Result<&'a [*const c_void]> {
        match function.kernel.metadata().args().len() {
            0 => Ok(&[]),
            _ if self.pointers.is_null() => Err(Status::INVALID_VALUE),
            // SAFETY: the caller's promise.
            count => Ok(unsafe { slice::from_raw_parts(self.pointers, count) }),
        }
    }

    /// A launch that has its own copy of the arguments.
    ///
    /// # Safety
    /// They are the function's.
    pub unsafe fn to_launch(self, function: &Function, grid: Grid) -> Result<Launch> {
        // Too much is refused now, or it would fail the whole graph.
        function.kernel.with_lds(grid.lds())?;
        let mut arguments = vec![0; function.argument_bytes];
        // SAFETY: the caller's promise.
        unsafe {
            if self.extra.is_null() {
                let layout = function.kernel.metadata().args();
                for (argument, value) in layout.iter().zip(self.values(function)?) {
                    let size = argument.size() as usize;
                    let to = &mut arguments[argument.offset() as usize..][..size];
                    to.copy_from_slice(slice::from_raw_parts(value.cast(), size));
                }
            } else {
                let block = self.block(function)?;
                arguments[..block.len()].copy_from_slice(block);
            }
        }
        Ok(Launch {
            function: function.share()?,
            grid,
            arguments,
        })
    }
}

/// # Safety
/// The parameters are the function's, and the kernel is sound with them and this grid.
#[inline]
unsafe fn launch(
    function: &Function,
    grid: Grid,
    stream: &HipStream,
    parameters: Parameters,
) -> Result {
    // SAFETY: the caller's promise.
    unsafe {
        let arguments = if parameters.extra.is_null() {
            Some(Arguments::gathered(
                &function.kernel,
                parameters.values(function)?,
            ))
        } else {
            let block = parameters.block(function)?;
            (block.len() == function.argument_bytes).then(|| Arguments::packed_ref(block))
        };
        match arguments.filter(|_| !stream.capture.is_active()) {
            Some(arguments) => stream.submit(|it| it.launch(&function.kernel, grid, arguments)),
            None => Work::Launch(parameters.to_launch(function, grid)?).submit(stream),
        }
    }
}

/// Like HIP, it launches a kernel in the ordinary way even if that holds a `grid.sync()`.
#[inline]
pub fn grid(groups: [u32; 3], group_size: [u32; 3], lds: usize) -> Grid {
    Grid::new(Groups::new(groups), group_size)
        .with_lds(lds)
        .cooperative(false)
}

/// Makes the grid's groups all run at once, which they must be few enough to do.
fn cooperative(function: &Function, grid: Grid, lds: u32) -> Result<Grid> {
    let group_size = grid.group_size().iter().product::<u64>() as u32;
    let kernel = function.kernel.with_lds(lds as usize)?;
    let groups = grid.groups().into_iter().fold(1, u64::saturating_mul);
    let fits = groups <= kernel.cooperative_groups(group_size)?.into();
    require(fits, Status::COOPERATIVE_TOO_LARGE)?;
    Ok(grid.cooperative(true))
}

/// HIP's own checks of a shape. `hsa-runtime` has more, but takes an empty grid. HIP 7 has one
/// status for a wrong shape in each call, `invalid`, and HIP 6 one for each mistake.
#[inline]
pub fn check(
    function: &Function,
    extent: [u32; 3],
    group_size: [u32; 3],
    invalid: Status,
) -> Result {
    let is_empty = |[x, y, z]: [u32; 3]| x == 0 || y == 0 || z == 0;
    let items = group_size
        .iter()
        .fold(1_u32, |items, &size| items.saturating_mul(size));
    let in_6 = |status| if release::is_6() { status } else { invalid };
    if is_empty(extent) || items == 0 {
        Err(in_6(Status::INVALID_CONFIGURATION))
    } else if items > 1024 {
        Err(in_6(Status::INVALID_VALUE))
    } else {
        let is_allowed = items <= function.kernel.metadata().max_group_size();
        require(is_allowed, Status::LAUNCH_FAILURE)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipLaunchKernel(
    stub: usize,
    groups: Dim3,
    group_size: Dim3,
    pointers: *const *const c_void,
    lds: usize,
    stream: Handle,
) -> Status {
    call(|| {
        let stream = stream.get()?;
        let is_current = stream.device() == device::current_number();
        require(is_current || release::is_6(), Status::INVALID_HANDLE)?;
        let function = code::function(stub, device::get(stream.device())?)?;
        check(
            &function,
            groups.0,
            group_size.0,
            Status::INVALID_CONFIGURATION,
        )?;
        let grid = grid(groups.0, group_size.0, lds);
        let extra = ptr::null();
        // SAFETY: the program answers for its kernel and its arguments.
        unsafe { launch(&function, grid, stream, Parameters { pointers, extra }) }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipModuleLaunchKernel(
    function: Option<&Function>,
    groups_x: u32,
    groups_y: u32,
    groups_z: u32,
    size_x: u32,
    size_y: u32,
    size_z: u32,
    lds: u32,
    stream: Handle,
    pointers: *const *const c_void,
    extra: *const usize,
) -> Status {
    call(|| {
        let function = function.ok_or(Status::INVALID_HANDLE)?;
        let (groups, group_size) = ([groups_x, groups_y, groups_z], [size_x, size_y, size_z]);
        check(function, groups, group_size, Status::INVALID_VALUE)?;
        let grid = grid(groups, group_size, lds as usize);
        // SAFETY: the program answers for its kernel and its arguments.
        unsafe {
            launch(
                function,
                grid,
                stream.get()?,
                Parameters { pointers, extra },
            )
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipModuleLaunchCooperativeKernel(
    function: Option<&Function>,
    groups_x: u32,
    groups_y: u32,
    groups_z: u32,
    size_x: u32,
    size_y: u32,
    size_z: u32,
    lds: u32,
    stream: Handle,
    pointers: *const *const c_void,
) -> Status {
    call(|| {
        let (function, stream) = (function.ok_or(Status::INVALID_HANDLE)?, stream.get()?);
        let (groups, group_size) = ([groups_x, groups_y, groups_z], [size_x, size_y, size_z]);
        check(function, groups, group_size, Status::INVALID_VALUE)?;
        let grid = cooperative(function, grid(groups, group_size, lds as usize), lds)?;
        let extra = ptr::null();
        // SAFETY: the program answers for its kernel and its arguments.
        unsafe { launch(function, grid, stream, Parameters { pointers, extra }) }
    })
}

/// The grid counts work-items here. The one flag allows a launch out of order, which is not taken up.
macro_rules! extended_launch {
    ($($name:ident = $symbol:literal;)*) => {$(
        #[unsafe(export_name = $symbol)]
        unsafe extern "C" fn $name(
            function: Option<&Function>,
            items_x: u32,
            items_y: u32,
            items_z: u32,
            size_x: u32,
            size_y: u32,
            size_z: u32,
            lds: usize,
            stream: Handle,
            pointers: *const *const c_void,
            extra: *const usize,
            start: Option<&HipEvent>,
            end: Option<&HipEvent>,
        ) -> Status {
            call(|| {
                let (function, stream) = (function.ok_or(Status::INVALID_HANDLE)?, stream.get()?);
                let (items, group_size) = ([items_x, items_y, items_z], [size_x, size_y, size_z]);
                check(function, items, group_size, Status::INVALID_VALUE)?;
                let grid = Grid::exact(items, group_size).with_lds(lds).cooperative(false);
                start.map_or(Ok(()), |event| event.record(stream))?;
                // SAFETY: the program answers for its kernel and its arguments.
                unsafe { launch(function, grid, stream, Parameters { pointers, extra })? };
                end.map_or(Ok(()), |event| event.record(stream))
            })
        }
    )*};
}

extended_launch! {
    from_c = "hipExtModuleLaunchKernel";
    from_cpp = "_Z24hipExtModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_j";
}

/// `HIP_LAUNCH_CONFIG`.
#[repr(C)]
struct Config {
    groups: [u32; 3],
    group_size: [u32; 3],
    lds: u32,
    stream: Handle,
    attributes: *const Attribute,
    count: u32,
}

/// `hipLaunchAttribute`.
#[repr(C, align(8))]
struct Attribute {
    id: u32,
    _padding: u32,
    value: [c_int; 16],
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipDrvLaunchKernelEx(
    config: Option<&Config>,
    function: Option<&Function>,
    pointers: *const *const c_void,
    extra: *const usize,
) -> Status {
    const COOPERATIVE: u32 = 2;
    const CLUSTER: u32 = 4;
    call(|| {
        let (config, function) = config.zip(function).ok_or(Status::INVALID_VALUE)?;
        let (groups, group_size) = (config.groups, config.group_size);
        check(function, groups, group_size, Status::INVALID_VALUE)?;
        let mut grid = grid(groups, group_size, config.lds as usize);
        for index in 0..config.count as usize {
            // SAFETY: the program gave so many attributes.
            let Attribute { id, value, .. } = unsafe { &*config.attributes.add(index) };
            match (*id, value) {
                (COOPERATIVE, [0, ..]) | (CLUSTER, [1, 1, 1, ..]) => {}
                (COOPERATIVE, _) => grid = cooperative(function, grid, config.lds)?,
                _ => return Err(refuse(format_args!("launch attribute {id}"))),
            }
        }
        let stream = config.stream.get()?;
        // SAFETY: the program answers for its kernel and its arguments.
        unsafe { launch(function, grid, stream, Parameters { pointers, extra }) }
    })
}

thread_local! {
    /// What stands between `<<<` and `>>>`. It is a stack, since an argument may itself launch.
    /// The list is never freed, so that destructors of statics can still launch.
    static CONFIGURATIONS: RefCell<ManuallyDrop<SmallVec<[Configuration; 4]>>> = RefCell::default();
}

type Configuration = (Dim3, Dim3, usize, Handle);

#[unsafe(no_mangle)]
extern "C" fn __hipPushCallConfiguration(
    groups: Dim3,
    group_size: Dim3,
    lds: usize,
    stream: Handle,
) -> Status {
    CONFIGURATIONS.with_borrow_mut(|stack| stack.push((groups, group_size, lds, stream)));
    Status::SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn __hipPopCallConfiguration(
    groups: &mut MaybeUninit<Dim3>,
    group_size: &mut MaybeUninit<Dim3>,
    lds: &mut MaybeUninit<usize>,
    stream: &mut MaybeUninit<Handle>,
) -> Status {
    let popped = CONFIGURATIONS.with_borrow_mut(|stack| stack.pop());
    // A stub that is called as a plain function goes on to launch, which an empty grid then fails.
    let empty = Dim3([0; 3]);
    let configuration = popped.unwrap_or((empty, empty, 0, Handle::NULL));
    groups.write(configuration.0);
    group_size.write(configuration.1);
    lds.write(configuration.2);
    stream.write(configuration.3);
    popped.map_or(Status::MISSING_CONFIGURATION, |_| Status::SUCCESS)
}
