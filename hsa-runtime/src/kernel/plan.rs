//! Everything about a launch that can be worked out before it.

use std::fmt;
use std::sync::{Arc, Weak};

use hsa::{Dispatch, Error, ErrorKind, Result};

use super::hidden::{HiddenLayout, QueueAddresses};
use super::params::Shape;
use super::signature::{self, Slot};
use super::visit::{Sink, Visit};
use super::{Grid, Image};
use crate::device::Device;
use crate::order::Footprint;
use crate::queue::{Binder, GRID_STATE_SIZE, KERNARG_ALIGN, MAX_KERNARG_SIZE, Owner};
use crate::services::{Binding, Needs, QueueKey};

/// The most scratch that one wave can have.
const MAX_WAVE_SCRATCH: usize = 8_387_584;
/// Argument blocks lie in page-aligned memory.
const MAX_KERNARG_ALIGN: usize = 4096;
// `hsa_object` states the limit on arguments, and refuses a kernel that is over it.
const _: () = assert!(hsa_object::limits::KERNARG_BYTES <= MAX_KERNARG_SIZE as u64);

/// A kernel on a device, bound to a signature.
pub(crate) struct Entry {
    pub(crate) device: Device,
    pub(crate) image: Arc<Image>,
    /// After `image`, so that a module's last owner finds its images unshared.
    pub(crate) owner: Owner,
    pub(crate) metadata: hsa_object::Kernel,
    pub(crate) name: Arc<str>,
    pub(crate) object: u64,
    /// The size and alignment of the argument block.
    pub(crate) kernarg: (usize, usize),
    pub(crate) services: Needs,
    /// Its argument block has to be completed for one hardware queue.
    pub(crate) needs_binding: bool,
    /// It needs binding, but nothing that the short way lacks.
    pub(crate) binds_the_short_way: bool,
    /// It is known to wait for its whole grid.
    pub(crate) syncs_grid: bool,
    short_way: ShortWay,
    slots: Box<[Slot]>,
    hidden: HiddenLayout,
    max_group_size: u64,
    max_group_dims: [u64; 3],
    max_groups: [u64; 3],
    required_group_size: Option<[u64; 3]>,
    uniform_groups: bool,
    static_lds: u32,
    max_lds: u32,
    /// Work-items that all hardware queues together may hold scratch for.
    resident_items: u64,
    /// ROCr runs fewer waves at once rather than take more than this.
    scratch_limit: u64,
}

/// The groups with which a kernel may be launched the short way, in a form that is quick to test.
#[derive(Clone, Copy, Default)]
struct ShortWay {
    /// Zero for a kernel that always needs more.
    most_items: u64,
    /// A group's size, packed, must be `required` in the bits of `required_mask`.
    required: u64,
    required_mask: u64,
}

/// An [`Entry`] with its sizes of LDS and stack.
#[derive(Clone)]
pub(crate) struct Plan {
    pub(crate) entry: Arc<Entry>,
    /// Per group, static and dynamic.
    lds: u32,
    /// Per work-item.
    scratch: u32,
    /// The most device memory that ROCr may need as its scratch.
    scratch_bytes: u64,
}

/// Equal for two plans that launch the same kernel in the same way. It keeps no code loaded.
pub(crate) struct PlanId(Weak<Entry>, u32, u32);

impl PartialEq for PlanId {
    fn eq(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0) && (self.1, self.2) == (other.1, other.2)
    }
}

impl Plan {
    pub(crate) fn new(
        image: Arc<Image>,
        owner: Owner,
        metadata: &hsa_object::Kernel,
        shapes: Option<&[Shape]>,
    ) -> Result<Self> {
        let device = image.device().clone();
        let (agent, name) = (device.agent(), Arc::<str>::from(metadata.demangled_name()));
        let refuse = |kind, reason: String| {
            Error::new(kind, format_args!("use kernel `{name}`"), reason).on(agent)
        };
        (metadata.check()).map_err(|defect| Error::from(defect).on(agent))?;
        let mut slots = Vec::new();
        match shapes {
            None => slots.extend(metadata.args().iter().map(Slot::new)),
            Some(shapes) => {
                signature::fit(metadata, shapes.iter().copied(), |slot| slots.push(slot)).map_err(
                    |reason| refuse(ErrorKind::InvalidArgument, reason).remedy(SEE_INSPECT),
                )?
            }
        }
        let hidden = HiddenLayout::new(metadata).map_err(|kind| {
            let (name, remedy) = match metadata.unknown_hidden_arg() {
                Some(name) => (name.into(), "update hsa-runtime, or use an older compiler"),
                None => (format!("{kind:?}"), "compile it for gfx900 or a later GPU"),
            };
            let reason = format!("it has the hidden argument `{name}`, which is not supplied");
            refuse(ErrorKind::Unsupported, reason).remedy(remedy)
        })?;
        let size = (metadata.kernarg_size() as usize).next_multiple_of(KERNARG_ALIGN);
        let align = KERNARG_ALIGN.max(metadata.kernarg_align() as usize);
        if align > MAX_KERNARG_ALIGN {
            let reason = format!(
                "its arguments are aligned to {align}, and the limit is {MAX_KERNARG_ALIGN}"
            );
            return Err(refuse(ErrorKind::Unsupported, reason).remedy("pass them in a buffer"));
        }
        let object = image.executable.kernel(metadata.symbol())?.object();
        let waves = u64::from(agent.compute_units()? * agent.max_waves_per_compute_unit()?);
        let config = &device.context().config;
        let (stack, queues) = (config.stack_size, config.queues as u64);
        device.queues().name_kernel(object, name.clone());
        let services = image.attachment.needs(metadata);
        let needs_binding = !services.is_empty() || hidden.depends_on_queue();
        let mut entry = Entry {
            short_way: ShortWay::default(),
            services,
            syncs_grid: image.syncs_grid(metadata),
            needs_binding,
            binds_the_short_way: needs_binding && align == KERNARG_ALIGN && !services.has_output(),
            kernarg: (size.max(KERNARG_ALIGN), align),
            slots: slots.into(),
            max_group_size: agent
                .max_group_size()?
                .min(metadata.max_group_size())
                .into(),
            max_group_dims: agent.max_group_dims()?.map(u64::from),
            max_groups: agent.chip().max_groups().map(u64::from),
            required_group_size: (metadata.required_group_size()).map(|size| size.map(u64::from)),
            uniform_groups: metadata.uniform_groups(),
            static_lds: metadata.group_segment_size(),
            max_lds: agent.lds_size()?,
            resident_items: waves * u64::from(metadata.wave_size()) * queues,
            scratch_limit: agent.scratch_limit()?,
            metadata: metadata.clone(),
            device,
            image,
            owner,
            name,
            object,
            hidden,
        };
        entry.short_way = ShortWay::of(&entry);
        let plan = Self {
            entry: Arc::new(entry),
            lds: 0,
            scratch: 0,
            scratch_bytes: 0,
        };
        plan.with_lds(0)?.with_stack(stack)
    }

    /// Per group, static and dynamic.
    pub(super) fn lds(&self) -> u32 {
        self.lds
    }

    pub(super) fn with_lds(self, dynamic: usize) -> Result<Self> {
        let lds = self
            .entry
            .check_lds(dynamic.saturating_add(self.entry.static_lds as usize))?;
        Ok(Self { lds, ..self })
    }

    pub(super) fn with_stack(self, stack: usize) -> Result<Self> {
        let metadata = &self.entry.metadata;
        let limit = MAX_WAVE_SCRATCH / metadata.wave_size().max(1) as usize;
        let stack = if metadata.uses_dynamic_stack() {
            stack
        } else {
            0
        };
        let need = stack.saturating_add(metadata.private_segment_size() as usize);
        if need > limit {
            let reason =
                format!("a work-item needs {need} bytes of scratch, and the limit is {limit}");
            return Err(self
                .entry
                .misuse(reason)
                .remedy("use a smaller stack or private arrays"));
        }
        let scratch = need as u32;
        let scratch_bytes = (need as u64 * self.entry.resident_items).min(self.entry.scratch_limit);
        Ok(Self {
            scratch,
            scratch_bytes,
            ..self
        })
    }

    pub(crate) fn id(&self) -> PlanId {
        PlanId(Arc::downgrade(&self.entry), self.lds, self.scratch)
    }

    /// The most device memory that ROCr may need as this kernel's scratch.
    #[inline]
    pub(crate) fn scratch_bytes(&self) -> u64 {
        self.scratch_bytes
    }

    /// Whether a launch would pass [`check`](Self::check), is not empty, and needs nothing special. A
    /// few of those get a no all the same.
    #[inline(always)]
    pub(crate) fn is_plain<P>(&self, device: &Device, grid: &Grid, args: &impl Visit<P>) -> bool {
        let (entry, [x, y, z]) = (&*self.entry, grid.group_size);
        let short_way = &entry.short_way;
        let has_items = |axis: usize| grid.items[axis].wrapping_sub(1) < entry.max_groups[axis];
        let [left_x, left_y, left_z] = grid.remainder;
        entry.device == *device
            && (x.wrapping_sub(1) | y.wrapping_sub(1) | z.wrapping_sub(1)) < 1 << 15
            && x * y * z <= short_way.most_items
            && pack(grid.group_size) & short_way.required_mask == short_way.required
            && (has_items(0) && (grid.items[1] == 1 || has_items(1)))
            && (grid.items[2] == 1 || has_items(2))
            && (left_x | left_y | left_z == 0 || !entry.uniform_groups)
            && (grid.lds == 0 || grid.lds <= (entry.max_lds - self.lds) as usize)
            && !grid.is_cooperative()
            && args.check(&entry.metadata).is_ok()
    }

    /// Checks everything about a launch that its types do not.
    pub(crate) fn check<P>(
        &self,
        device: &Device,
        grid: &Grid,
        args: &impl Visit<P>,
    ) -> Result<()> {
        let entry = &*self.entry;
        if entry.device != *device {
            return Err(entry.wrong_device(device));
        }
        entry.check_grid(grid)?;
        if grid.lds != 0 {
            entry.check_lds(grid.lds.saturating_add(self.lds as usize))?;
        }
        if entry.syncs_grid && grid.cooperative.is_none() {
            return Err(entry.not_cooperative());
        }
        (args.check(&entry.metadata)).map_err(|reason| entry.misuse(reason).remedy(SEE_INSPECT))
    }

    /// Fills an argument block for a launch that has passed [`check`](Self::check), and returns its
    /// packet, which still lacks the block's address, with the LDS that a group needs.
    pub(crate) fn encode<P>(
        &self,
        block: &mut [u8],
        grid: &Grid,
        args: &impl Visit<P>,
    ) -> Result<(Dispatch, u32)> {
        // SAFETY: it checks every access.
        unsafe { self.encode_with::<P, true>(block, grid, args) }
    }

    /// Like [`encode`](Self::encode), but it trusts that the arguments fit.
    ///
    /// # Safety
    ///
    /// `P` is the signature that the plan was made for, the launch [is plain](Self::is_plain), and
    /// the block has the entry's size.
    #[inline(always)]
    pub(crate) unsafe fn encode_unchecked<P>(
        &self,
        block: &mut [u8],
        grid: &Grid,
        args: &impl Visit<P>,
    ) -> Option<Dispatch> {
        // SAFETY: the caller makes the same promise.
        Some(
            unsafe { self.encode_with::<P, false>(block, grid, args) }
                .ok()?
                .0,
        )
    }

    /// # Safety
    ///
    /// Unless `CHECKED`, as for [`encode_unchecked`](Self::encode_unchecked).
    #[inline(always)]
    unsafe fn encode_with<P, const CHECKED: bool>(
        &self,
        block: &mut [u8],
        grid: &Grid,
        args: &impl Visit<P>,
    ) -> Result<(Dispatch, u32)> {
        let entry = &*self.entry;
        let mut writer = Writer::<CHECKED> {
            block,
            entry,
            slots: &entry.slots,
            next: 0,
            lds: self.lds + grid.lds as u32,
        };
        args.visit(&mut writer)?;
        let Writer { block, lds, .. } = writer;
        let block = if CHECKED {
            &mut block[..entry.kernarg.0]
        } else {
            block
        };
        // SAFETY: the entry's size is at least that in the metadata.
        unsafe { entry.hidden.write(block, grid, lds - entry.static_lds) };
        let ([x, y, z], [size_x, size_y, size_z]) = (grid.items, grid.group_size);
        let packet = Dispatch::new(entry.object)
            .grid_items([x as u32, y as u32, z as u32])
            .group_size([size_x as u16, size_y as u16, size_z as u16])
            .dimensions(grid.dimensions)
            .lds(lds)
            .scratch(self.scratch);
        Ok((packet, lds))
    }
}

impl ShortWay {
    fn of(entry: &Entry) -> Self {
        let limits = entry
            .max_group_dims
            .into_iter()
            .chain([entry.max_group_size]);
        let required = entry.required_group_size;
        // A size that does not pack is one that no group can have.
        let packs = required.is_none_or(|size| size.iter().all(|&it| it <= u16::MAX.into()));
        let is_possible =
            packs && entry.kernarg.1 == KERNARG_ALIGN && !entry.needs_binding && !entry.syncs_grid;
        Self {
            most_items: limits.min().filter(|_| is_possible).unwrap_or(0),
            required: required.map_or(0, pack),
            required_mask: required.map_or(0, |_| u64::MAX),
        }
    }
}

#[inline(always)]
fn pack([x, y, z]: [u64; 3]) -> u64 {
    x | y << 16 | z << 32
}

impl Binder for Entry {
    fn bind(&self, arguments: &mut [u8], queue: QueueKey, address: u64) -> Result<Option<Binding>> {
        let services = &self.device.queues().services;
        let bind = || services.bind(&self.image.attachment, &self.metadata, self.services, queue);
        let binding = (!self.services.is_empty()).then(bind).transpose()?;
        let addresses = QueueAddresses {
            printf: binding.as_ref().map_or(0, |it| it.printf),
            hostcall: binding.as_ref().map_or(0, |it| it.hostcall),
            heap: binding.as_ref().map_or(0, |it| it.heap),
            queue: address,
        };
        self.hidden.write_addresses(arguments, addresses);
        if arguments.len() > self.kernarg.0 {
            // GPUs see the block at the host's address.
            let state = arguments[arguments.len() - GRID_STATE_SIZE..]
                .as_ptr()
                .addr();
            self.hidden.write_grid_state(arguments, state as u64);
        }
        Ok(binding)
    }
}

const SEE_INSPECT: &str = "`hsa inspect` lists each kernel's arguments and limits";

impl Entry {
    /// The fences that it needs whatever its arguments are.
    pub(crate) fn footprint(&self) -> Footprint {
        if self.services.is_empty() {
            return Footprint::empty();
        }
        // It talks to the host, and its output is looked for as soon as it has finished.
        Footprint::UNTRACKED | Footprint::WRITES_HOST
    }

    fn check_grid(&self, grid: &Grid) -> Result<()> {
        let ([x, y, z], [most_x, most_y, most_z]) = (grid.group_size, self.max_group_dims);
        let fits = |size: u64, most| size.wrapping_sub(1) < most;
        if !(fits(x, most_x) && fits(y, most_y) && fits(z, most_z))
            || x * y * z > self.max_group_size
            || (self.required_group_size).is_some_and(|required| required != [x, y, z])
        {
            return Err(self.bad_group([x, y, z]));
        }
        for axis in 0..3 {
            // There are never more groups than work-items, so nearly every grid passes at once.
            if grid.items[axis] > self.max_groups[axis] {
                self.check_long_axis(grid.items[axis], [x, y, z][axis], axis)?;
            }
        }
        let [left_x, left_y, left_z] = grid.remainder;
        if self.uniform_groups && left_x | left_y | left_z != 0 {
            return Err(self.partial_group(grid.items, [x, y, z]));
        }
        Ok(())
    }

    fn check_lds(&self, bytes: usize) -> Result<u32> {
        let fitting = u32::try_from(bytes)
            .ok()
            .filter(|&bytes| bytes <= self.max_lds);
        fitting.ok_or_else(|| {
            let (fixed, limit) = (self.static_lds, self.max_lds);
            self.misuse(format_args!(
                "a group needs {bytes} bytes of LDS, {fixed} of them static, and the limit is {limit}"
            ))
            .remedy("ask for less")
        })
    }

    #[cold]
    fn bad_group(&self, size: [u64; 3]) -> Error {
        let allowed = match self.required_group_size {
            Some(required) => format!("it requires {required:?}"),
            None => format!("it allows 1 to {} work-items", self.max_group_size),
        };
        self.misuse(format_args!("the group size is {size:?}, and {allowed}"))
            .remedy("change the group size, or the kernel's launch bounds")
    }

    #[cold]
    fn check_long_axis(&self, items: u64, group_size: u64, axis: usize) -> Result<()> {
        let (count, what, limit) = if items > u32::MAX.into() {
            (items, "work-items", u32::MAX.into())
        } else {
            (items.div_ceil(group_size), "groups", self.max_groups[axis])
        };
        if count <= limit {
            return Ok(());
        }
        let axis = ["x", "y", "z"][axis];
        let reason = format!("the grid has {count} {what} along {axis}, and the limit is {limit}");
        Err(self
            .misuse(reason)
            .remedy("use another axis too, or a loop in the kernel"))
    }

    #[cold]
    fn partial_group(&self, items: [u64; 3], size: [u64; 3]) -> Error {
        self.misuse(format_args!(
            "it was compiled for whole groups, and {items:?} is no multiple of {size:?}"
        ))
        .remedy("round up with `Grid::covering`")
    }

    /// Says which launch an error is about.
    #[cold]
    pub(crate) fn refused(&self, error: Error) -> Error {
        (error.context(format_args!("launch kernel `{}`", self.name))).with_kernel(&self.name)
    }

    #[cold]
    fn not_cooperative(&self) -> Error {
        self.misuse("it waits for its whole grid, which an ordinary launch would never let happen")
            .remedy("use `Grid::cooperative`")
    }

    #[cold]
    fn wrong_device(&self, device: &Device) -> Error {
        self.misuse(format_args!("the stream or graph belongs to {device}"))
            .remedy("load the module on that device too")
    }

    #[cold]
    pub(super) fn misuse(&self, reason: impl fmt::Display) -> Error {
        let operation = format!("launch kernel `{}`", self.name);
        let error = Error::new(ErrorKind::InvalidArgument, operation, reason);
        error.on(self.device.agent()).with_kernel(&self.name)
    }
}

/// Places explicit arguments, whose sizes have been checked against the slots. Unless `CHECKED` it
/// relies on that for safety, so only [`Plan::encode_with`] makes one.
struct Writer<'a, const CHECKED: bool> {
    block: &'a mut [u8],
    entry: &'a Entry,
    slots: &'a [Slot],
    next: usize,
    lds: u32,
}

impl<const CHECKED: bool> Sink<'_> for Writer<'_, CHECKED> {
    type Error = Error;

    #[inline(always)]
    fn value(&mut self, bytes: &[u8]) -> Result<()> {
        let place = if CHECKED || cfg!(debug_assertions) {
            let offset = self.slots[self.next].offset as usize;
            &mut self.block[offset..offset + bytes.len()]
        } else {
            // SAFETY: each value has a slot of its size, and `hsa_object` guarantees that the slots
            // lie inside the block.
            unsafe {
                let offset = self.slots.get_unchecked(self.next).offset as usize;
                self.block.get_unchecked_mut(offset..offset + bytes.len())
            }
        };
        place.copy_from_slice(bytes);
        self.next += 1;
        Ok(())
    }

    fn local(&mut self, size: usize) -> Result<()> {
        let start =
            (self.lds as usize).next_multiple_of(self.slots[self.next].local_align as usize);
        self.lds = self.entry.check_lds(start.saturating_add(size))?;
        self.value(&(start as u32).to_le_bytes())
    }

    #[inline(always)]
    fn packed(&mut self, bytes: &[u8]) {
        self.block[..bytes.len()].copy_from_slice(bytes);
    }
}
