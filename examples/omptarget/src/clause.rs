//! A construct's map, motion and firstprivate clauses, and the mappers that take them apart.

use std::ffi::c_void;

use anyhow::Result;
use smallvec::SmallVec;

/// The function that clang makes of `declare mapper`. It takes a list, an item's base, begin, size,
/// type and name, and calls `__tgt_push_mapper_component` for each component.
pub type Mapper = unsafe extern "C" fn(&mut Components, usize, usize, usize, u64, *const c_void);

/// What a mapper has named so far. Like the `std::vector` of LLVM's library, it starts as zeros.
#[derive(Default)]
#[repr(transparent)]
#[allow(clippy::box_collection, reason = "it must be a null pointer at first")]
pub struct Components(Option<Box<Vec<Clause>>>);

impl Components {
    pub fn list(&mut self) -> &mut Vec<Clause> {
        self.0.get_or_insert_default()
    }
}

/// A construct's clauses, as the parallel arrays that clang passes.
#[repr(C)]
pub struct ClauseArrays {
    pub bases: *mut usize,
    pub begins: *const usize,
    pub sizes: *const usize,
    pub types: *const u64,
    pub names: *const c_void,
    pub mappers: *const Option<Mapper>,
}

bitflags::bitflags! {
    /// `tgt_map_type`, from LLVM's `offload/include/omptarget.h`.
    #[derive(Clone, Copy)]
    pub struct MapType: u64 {
        const TO = 0x1;
        const FROM = 0x2;
        const ALWAYS = 0x4;
        const DELETE = 0x8;
        /// The base is the address of a pointer, which is to point at the mapped object.
        const POINTER_AND_OBJECT = 0x10;
        const KERNEL_ARGUMENT = 0x20;
        /// `use_device_ptr`: the program reads the base back, as a device address.
        const RETURN_BASE = 0x40;
        const PRIVATE = 0x80;
        /// The base is a value, not an address.
        const LITERAL = 0x100;
        const IMPLICIT = 0x200;
        /// Copy it even where memory is shared.
        const CLOSE = 0x400;
        const PRESENT = 0x1000;
        const HOLD = 0x2000;
        /// Nothing is mapped: the base is the address of a pointer, and the begin its pointee's.
        const ATTACH = 0x4000;
        const STRIDED = 1 << 44;
        /// A pointer or reference in a lambda: the base is its address, and the begin its value.
        const CAPTURE = Self::POINTER_AND_OBJECT.bits() | Self::LITERAL.bits();
        /// The position, from one, of the clause for the enclosing structure.
        const MEMBER_OF = 0xffff << 48;
    }
}

/// One item of a clause. For `a[2:3]`, the base is `a` and the item begins at `&a[2]`.
#[derive(Clone, Copy)]
pub struct Clause {
    pub base: usize,
    pub begin: usize,
    pub size: usize,
    pub kind: MapType,
    pub mapper: Option<Mapper>,
    /// The device address of the base, where entering found it.
    pub on_device: Option<u64>,
}

impl Clause {
    pub fn new(base: usize, begin: usize, size: usize, kind: u64) -> Self {
        Self {
            base,
            begin,
            size,
            kind: MapType::from_bits_retain(kind),
            mapper: None,
            on_device: None,
        }
    }

    pub fn is_mapped(&self) -> bool {
        !self.kind.intersects(MapType::LITERAL | MapType::PRIVATE)
    }

    /// The index of the clause for the structure or lambda that this is a member of.
    pub fn parent(&self) -> Option<usize> {
        ((self.kind.bits() >> 48) as usize).checked_sub(1)
    }

    /// For an item of no size that has taken no reference, except perhaps that of its pointer.
    pub fn leave_pointee_alone(&mut self) {
        let has_pointer =
            self.kind.contains(MapType::POINTER_AND_OBJECT) && self.parent().is_none();
        if has_pointer && self.is_mapped() {
            (self.begin, self.size) = (self.base, size_of::<usize>());
            self.kind -= MapType::POINTER_AND_OBJECT | MapType::FROM;
        } else {
            self.kind |= MapType::PRIVATE;
        }
    }

    /// The same item, based on the object rather than on a pointer to it.
    ///
    /// # Safety
    /// The clause describes live host memory.
    pub unsafe fn pointee(mut self) -> Self {
        if self.kind.contains(MapType::POINTER_AND_OBJECT) {
            // SAFETY: with this flag the base is the address of a pointer.
            self.base = unsafe { (self.base as *const usize).read_unaligned() };
            self.kind -= MapType::POINTER_AND_OBJECT;
        }
        self
    }
}

/// Visits the clause itself or, if it has a mapper, the components that the mapper names.
///
/// # Safety
/// The clause is the compiler's, and describes live host memory.
pub unsafe fn for_each_item(
    clause: &Clause,
    mut visit: impl FnMut(&Clause) -> Result<()>,
) -> Result<()> {
    let Some(mapper) = clause.mapper else {
        return visit(clause);
    };
    let Clause {
        base,
        begin,
        size,
        kind,
        ..
    } = *clause;
    let mut components = Components::default();
    // SAFETY: the caller's promise. The mapper hands the list back to us, and only passes on the name.
    unsafe {
        mapper(
            &mut components,
            base,
            begin,
            size,
            kind.bits(),
            std::ptr::null(),
        )
    };
    // The clause's modifiers hold for every component (OpenMP 5.2, 5.8.3), but clang's mappers
    // pass on only the direction.
    let modifiers = kind & (MapType::ALWAYS | MapType::DELETE | MapType::CLOSE | MapType::HOLD);
    components.list().iter_mut().try_for_each(|component| {
        component.kind |= modifiers;
        visit(component)
    })
}

impl ClauseArrays {
    /// # Safety
    /// The arrays have `count` items each, but for `mappers`, which may be null.
    #[inline]
    pub unsafe fn read(&self, count: usize) -> SmallVec<[Clause; 8]> {
        let mut clauses = SmallVec::new();
        for i in 0..count {
            // SAFETY: the caller's promise.
            unsafe {
                let (base, begin) = (*self.bases.add(i), *self.begins.add(i));
                let mut clause = Clause::new(base, begin, *self.sizes.add(i), *self.types.add(i));
                if !self.mappers.is_null() {
                    clause.mapper = *self.mappers.add(i);
                }
                clauses.push(clause);
            }
        }
        clauses
    }
}
