//! The shape of a launch. HIP counts workgroups and AQL counts work-items, so each has its type.

/// A number of work-items (HIP's threads) along one, two or three axes.
///
/// It converts from an integer or from an array of two or three.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Items {
    counts: [u64; 3],
    dimensions: u8,
}

/// A number of workgroups (HIP's blocks) along one, two or three axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Groups(Items);

impl Groups {
    /// From an integer or from an array of two or three.
    #[inline]
    pub fn new(counts: impl Extent) -> Self {
        Self(counts.into())
    }
}

/// An integer, or an array of one to three. A negative count fails the launch.
pub trait Extent: sealed::Sealed {}

mod sealed {
    pub trait Sealed {
        fn items(self) -> super::Items;
    }
}

impl<E: Extent> From<E> for Items {
    #[inline]
    fn from(extent: E) -> Self {
        extent.items()
    }
}

macro_rules! extents {
    ($($integer:ty)*) => {$(
        impl Extent for $integer {}

        impl sealed::Sealed for $integer {
            #[inline]
            fn items(self) -> Items {
                [self].items()
            }
        }

        impl<const N: usize> Extent for [$integer; N] {}

        impl<const N: usize> sealed::Sealed for [$integer; N] {
            #[inline]
            fn items(self) -> Items {
                const { assert!(1 <= N && N <= 3, "a grid has one to three axes") };
                let count = |axis| self.get(axis).map_or(Ok(1), |&count| u64::try_from(count));
                Items {
                    counts: [0, 1, 2].map(|axis: usize| count(axis).unwrap_or(u64::MAX)),
                    dimensions: N as u8,
                }
            }
        }
    )*};
}
extents!(i32 u32 u64 usize);

/// How many work-items a launch has, how they are grouped, and the options of that one launch. Its
/// limits are checked at the launch.
///
/// ```
/// use hsa_runtime::{Grid, Groups};
///
/// assert_eq!(Grid::covering(1000, 256), Grid::new(Groups::new(4), 256));
/// assert_eq!(Grid::covering([100, 30], [16, 16]).items(), [112, 32, 1]);
/// assert_eq!(Grid::exact(1000, 256).groups(), [4, 1, 1]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "LaunchConfig")]
pub struct Grid {
    pub(super) items: [u64; 3],
    pub(super) group_size: [u64; 3],
    /// Complete groups, and the items left over for a last, smaller one.
    pub(super) whole: [u64; 3],
    pub(super) remainder: [u64; 3],
    pub(super) dimensions: u8,
    pub(super) lds: usize,
    /// Absent unless the user has said.
    pub(super) cooperative: Option<bool>,
}

impl Grid {
    /// So many groups of `group_size` work-items each, as in HIP's `<<<groups, group_size>>>`.
    #[inline]
    pub fn new(groups: Groups, group_size: impl Into<Items>) -> Self {
        let (Groups(groups), size) = (groups, group_size.into());
        Self {
            items: [0, 1, 2].map(|axis| groups.counts[axis].saturating_mul(size.counts[axis])),
            group_size: size.counts,
            whole: groups.counts,
            remainder: [0; 3],
            dimensions: groups.dimensions.max(size.dimensions),
            lds: 0,
            cooperative: None,
        }
    }

    /// The fewest whole groups that hold `items`. The kernel must ignore the excess.
    #[inline]
    pub fn covering(items: impl Into<Items>, group_size: impl Into<Items>) -> Self {
        let (items, size) = (items.into(), group_size.into());
        let counts = [0, 1, 2].map(|axis| items.counts[axis].div_ceil(size.counts[axis].max(1)));
        Self::new(Groups(Items { counts, ..items }), size)
    }

    /// Exactly `items`, so the last group along an axis may be smaller. Kernels compiled for
    /// uniform groups, as HIP's are, refuse that.
    #[inline]
    pub fn exact(items: impl Into<Items>, group_size: impl Into<Items>) -> Self {
        let (items, size) = (items.into(), group_size.into());
        Self {
            items: items.counts,
            group_size: size.counts,
            whole: [0, 1, 2].map(|axis| items.counts[axis] / size.counts[axis].max(1)),
            remainder: [0, 1, 2].map(|axis| items.counts[axis] % size.counts[axis].max(1)),
            dimensions: items.dimensions.max(size.dimensions),
            lds: 0,
            cooperative: None,
        }
    }

    /// Gives each group so many bytes of dynamic LDS (HIP's `extern __shared__`), on top of any from
    /// [`Kernel::with_lds`](crate::Kernel::with_lds).
    #[inline]
    #[must_use]
    #[doc(alias = "sharedMemBytes")]
    pub fn with_lds(self, bytes: usize) -> Self {
        Self { lds: bytes, ..self }
    }

    /// Says whether all groups must run at once, so that they can wait for one another, as HIP's
    /// `grid.sync()` does. The launch is then refused if they are more than
    /// [`Kernel::cooperative_groups`](crate::Kernel::cooperative_groups). A device runs one such
    /// grid at a time.
    ///
    /// A kernel that is known to hold a `grid.sync()` is refused unless this has been called. With
    /// `false` it is launched in the ordinary way, for arguments with which it does not get there.
    ///
    /// Before gfx940, and on gfx10, such grids need the one queue that ROCr keeps for them. ROCr ends
    /// the process if a kernel traps there.
    #[inline]
    #[must_use]
    #[doc(alias = "hipLaunchCooperativeKernel")]
    pub fn cooperative(self, is_cooperative: bool) -> Self {
        Self {
            cooperative: Some(is_cooperative),
            ..self
        }
    }

    /// The same grid. A call that takes it by reference would make the compiler keep the original in
    /// memory, on the paths that make no such call too.
    #[inline(always)]
    pub(crate) fn copied(&self) -> Self {
        let copy = |&[x, y, z]: &[u64; 3]| [x, y, z];
        Self {
            items: copy(&self.items),
            group_size: copy(&self.group_size),
            whole: copy(&self.whole),
            remainder: copy(&self.remainder),
            ..*self
        }
    }

    #[inline]
    pub(crate) fn is_cooperative(&self) -> bool {
        self.cooperative == Some(true)
    }

    /// The work-items along each axis.
    pub fn items(&self) -> [u64; 3] {
        self.items
    }

    /// The groups along each axis, partial ones included.
    pub fn groups(&self) -> [u64; 3] {
        [0, 1, 2].map(|axis| self.whole[axis] + u64::from(self.remainder[axis] != 0))
    }

    /// The work-items of one group along each axis.
    pub fn group_size(&self) -> [u64; 3] {
        self.group_size
    }

    /// The bytes of LDS that [`with_lds`](Self::with_lds) has added for each group.
    pub fn lds(&self) -> usize {
        self.lds
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.items[0] == 0 || self.items[1] == 0 || self.items[2] == 0
    }
}
