//! The recorded steps of a graph, which own what they use.

use std::panic::Location;

use hsa::{Dispatch, Error, Result};

use crate::device::Device;
use crate::kernel::{Grid, Plan, Sink, Visit};
use crate::memory::{OwnedView, View};
use crate::order::{Access, Footprint};
use crate::stream::Stream;

pub(super) enum Step {
    Launch(Launch),
    Copy {
        source: OwnedView,
        destination: OwnedView,
        location: &'static Location<'static>,
    },
}

/// A launch that somebody has answered for, at every replay.
pub(super) struct Launch {
    pub(super) plan: Plan,
    pub(super) grid: Grid,
    pub(super) args: Recording,
    /// Its argument block and packet, valid unless the plan depends on the queue.
    pub(super) block: Vec<u8>,
    pub(super) packet: Dispatch,
    location: &'static Location<'static>,
}

/// What a walk over some arguments met, to be walked again.
#[derive(Default)]
pub(super) struct Recording {
    values: Vec<Value>,
    pub(super) views: Vec<(OwnedView, Access)>,
    pub(super) untracked: bool,
}

enum Value {
    Bytes(Box<[u8]>),
    Local(usize),
    Packed(Box<[u8]>),
}

impl Step {
    /// The memory that it uses, in the order in which it does.
    pub(super) fn views(&self) -> Vec<(&OwnedView, Access)> {
        match self {
            Self::Launch(launch) if launch.grid.is_empty() => Vec::new(),
            Self::Launch(launch) => {
                let mut views =
                    Vec::from_iter(launch.args.views.iter().map(|(it, how)| (it, *how)));
                // A kernel may read one argument before it overwrites the same bytes as another.
                views.sort_by_key(|(_, access)| *access == Access::Overwrite);
                views
            }
            Self::Copy {
                source,
                destination,
                ..
            } => vec![(source, Access::Read), (destination, Access::Overwrite)],
        }
    }

    /// Enqueues it in the ordinary way.
    pub(super) fn enqueue(&self, stream: &Stream) -> Result<()> {
        match self {
            Self::Launch(Launch {
                plan,
                grid,
                args,
                location,
                ..
            }) => {
                // SAFETY: whoever recorded the launch has answered for every replay.
                unsafe { stream.launch_plan(plan, *grid, args, location) }
            }
            Self::Copy {
                source,
                destination,
                location,
            } => stream.copy_view(&source.view(), &destination.view(), location),
        }
    }
}

impl Launch {
    #[track_caller]
    pub(super) fn new<P>(
        device: &Device,
        plan: &Plan,
        grid: Grid,
        args: &impl Visit<P>,
    ) -> Result<Self> {
        device.context().check()?;
        plan.check(device, &grid, args)?;
        let mut block = vec![0; plan.entry.kernarg.0];
        let packet = plan.encode(&mut block, &grid, args)?;
        let mut recording = Recording::default();
        args.visit(&mut recording)?;
        for (view, _) in &recording.views {
            view.view().grant(device)?;
        }
        Ok(Self {
            plan: plan.clone(),
            grid,
            args: recording,
            block,
            packet,
            location: Location::caller(),
        })
    }

    /// Whether the two differ only in values, and so are ordered against the same work.
    pub(super) fn touches_the_same(&self, other: &Self) -> bool {
        let uses = |(view, access): &(OwnedView, Access)| (view.identity(), *access);
        self.args.untracked == other.args.untracked
            && (self.args.views.iter().map(uses)).eq(other.args.views.iter().map(uses))
    }

    /// What it does to memory outside its GPU's own.
    pub(super) fn footprint(&self, device: &Device) -> Footprint {
        let mut footprint = Footprint::default();
        if self.args.untracked {
            footprint = Footprint::UNTRACKED;
        }
        for (view, access) in &self.args.views {
            footprint.add(view.view().locality(device), *access);
        }
        footprint
    }
}

impl Sink<'_> for Recording {
    type Error = Error;

    fn value(&mut self, bytes: &[u8]) -> Result<()> {
        self.values.push(Value::Bytes(bytes.into()));
        Ok(())
    }

    fn local(&mut self, size: usize) -> Result<()> {
        self.values.push(Value::Local(size));
        Ok(())
    }

    fn packed(&mut self, bytes: &[u8]) {
        self.values.push(Value::Packed(bytes.into()));
    }

    fn uses(&mut self, view: &View<'_>, access: Access) -> Result<()> {
        self.views.push((view.to_owned(), access));
        Ok(())
    }

    fn untracked(&mut self) {
        self.untracked = true;
    }
}

impl Visit<Recording> for Recording {
    fn visit<'s, S: Sink<'s>>(&'s self, sink: &mut S) -> Result<(), S::Error> {
        for (view, access) in &self.views {
            sink.uses(&view.view(), *access)?;
        }
        if self.untracked {
            sink.untracked();
        }
        for value in &self.values {
            match value {
                Value::Bytes(bytes) => sink.value(bytes)?,
                Value::Local(size) => sink.local(*size)?,
                Value::Packed(bytes) => sink.packed(bytes),
            }
        }
        Ok(())
    }
}
