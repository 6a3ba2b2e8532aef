//! Named regions, which group the calls that a thread makes inside them.

use std::any::Any;
use std::borrow::Cow;
use std::cell::RefCell;
use std::panic::Location;
use std::sync::Arc;

thread_local! {
    /// Innermost last.
    static OPEN: RefCell<Vec<Region>> = const { RefCell::new(Vec::new()) };
}

pub(super) fn innermost() -> Option<Region> {
    OPEN.try_with(|open| open.borrow().last().cloned()).ok()?
}

/// A stretch of host code that the program has named with [`region`](super::region()) or [`Region::builder`].
#[derive(Clone, Debug)]
pub struct Region {
    id: u64,
    description: Arc<RegionBuilder>,
}

impl Region {
    /// Describes a region in more detail than [`region`](super::region()) does, as another runtime needs to.
    #[track_caller]
    #[inline]
    pub fn builder(name: impl Into<Cow<'static, str>>) -> RegionBuilder {
        RegionBuilder {
            name: name.into(),
            location: Location::caller(),
            device: None,
            requested_groups: None,
            data: None,
        }
    }

    pub(super) fn new(id: u64, description: RegionBuilder) -> Self {
        let description = Arc::new(description);
        Self { id, description }
    }

    /// The [id](super::Call::id) of the call that opened the region.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The name that the program gave it.
    pub fn name(&self) -> &str {
        &self.description.name
    }

    /// What [`RegionBuilder::data`] attached, if it is a `T`.
    pub fn data<T: Any>(&self) -> Option<&T> {
        self.description.data.as_ref()?.downcast_ref()
    }

    pub(super) fn device(&self) -> Option<usize> {
        self.description.device
    }

    pub(super) fn location(&self) -> &'static Location<'static> {
        self.description.location
    }

    pub(super) fn requested_groups(&self) -> Option<[u32; 3]> {
        self.description.requested_groups
    }
}

/// A [`Region`] that has not begun.
#[derive(Debug)]
#[must_use]
pub struct RegionBuilder {
    name: Cow<'static, str>,
    location: &'static Location<'static>,
    device: Option<usize>,
    requested_groups: Option<[u32; 3]>,
    data: Option<Box<dyn Any + Send + Sync>>,
}

impl RegionBuilder {
    pub(crate) fn device_number(mut self, index: usize) -> Self {
        self.device = Some(index);
        self
    }

    /// The groups that the program asked for, where a runtime may launch another number.
    pub fn requested_groups(mut self, groups: [u32; 3]) -> Self {
        self.requested_groups = Some(groups);
        self
    }

    /// Attaches a value that a tool finds again from every call and record inside the region.
    pub fn data(mut self, data: impl Any + Send + Sync) -> Self {
        self.data = Some(Box::new(data));
        self
    }
}

pub(super) fn open(region: Region) {
    // A thread that is being torn down only loses the nesting.
    let _ = OPEN.try_with(|open| open.borrow_mut().push(region));
}

/// Guards may be dropped in any order.
pub(super) fn close(id: u64) {
    let _closed = OPEN.try_with(|open| {
        let mut open = open.borrow_mut();
        let index = open.iter().rposition(|region| region.id == id)?;
        Some(open.remove(index))
    });
}
