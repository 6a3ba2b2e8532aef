//! Every interleaving of producers and a packet processor, under loom.

use loom::cell::UnsafeCell;
use loom::sync::atomic::Ordering::{self, Acquire, Relaxed, Release};
use loom::sync::atomic::{AtomicU32, AtomicU64};
use loom::sync::{Arc, Mutex};
use loom::thread;

use super::{Cursor, Ring};
use crate::Packet;

const SLOTS: u64 = 2;
const INVALID: u32 = 1;
const VALID: u32 = 3;

/// The orderings are those that `HardwareQueue` uses or asks of ROCr.
struct Model {
    headers: [AtomicU32; SLOTS as usize],
    /// Loom reports any access to these that is not ordered after the one before.
    bodies: [UnsafeCell<u32>; SLOTS as usize],
    write: AtomicU64,
    read: AtomicU64,
    /// One past the last index rung.
    rung: AtomicU64,
    publish: Ordering,
    doorbell_only_grows: bool,
}

// SAFETY: whether sharing the bodies is sound is what these tests ask loom.
unsafe impl Sync for Model {}

impl Ring for Model {
    fn slots(&self) -> u64 {
        SLOTS
    }

    /// With no spare slots, which would only hide a race.
    fn capacity(&self) -> u64 {
        SLOTS
    }

    fn read_index(&self) -> u64 {
        self.read.load(Acquire)
    }

    fn compare_and_swap_write_index(&self, expected: u64, new: u64) -> u64 {
        let (Ok(old) | Err(old)) = self.write.compare_exchange(expected, new, Relaxed, Relaxed);
        old
    }

    unsafe fn write_body(&self, index: u64, body: &[u32]) {
        // SAFETY: loom checks the access.
        self.bodies[slot(index)].with_mut(|place| unsafe { *place = body[0] });
    }

    unsafe fn publish(&self, index: u64, header: u32) {
        let old = self.headers[slot(index)].swap(header, self.publish);
        assert_eq!(old, INVALID, "a live packet was overwritten");
    }

    fn ring_doorbell(&self, last: u64) {
        let before = self.rung.fetch_max(last + 1, Release);
        assert!(
            !self.doorbell_only_grows || before <= last,
            "the doorbell went back"
        );
    }
}

impl Model {
    fn new(publish: Ordering, doorbell_only_grows: bool) -> Arc<Self> {
        Arc::new(Self {
            headers: [INVALID; SLOTS as usize].map(AtomicU32::new),
            bodies: [0; SLOTS as usize].map(UnsafeCell::new),
            write: AtomicU64::new(0),
            read: AtomicU64::new(0),
            rung: AtomicU64::new(0),
            publish,
            doorbell_only_grows,
        })
    }

    /// Takes the next packet as soon as its header is valid, as the hardware may.
    fn consume(&self) -> Option<u32> {
        let index = self.read.load(Relaxed);
        (self.headers[slot(index)].load(Acquire) == VALID).then(|| {
            // SAFETY: loom checks the access.
            let tag = self.bodies[slot(index)].with(|place| unsafe { *place });
            self.headers[slot(index)].swap(INVALID, Relaxed);
            self.read.store(index + 1, Release);
            tag
        })
    }

    /// Runs the producers beside a consumer, and checks that exactly what they report as submitted
    /// arrives, at the indices that they were told.
    fn check(&self, producers: Vec<Box<dyn FnOnce() -> Submitted + Send>>) {
        let producers: Vec<_> = producers.into_iter().map(thread::spawn).collect();
        let mut arrived: Vec<_> = (0..2).filter_map(|_| self.consume()).collect();
        let mut submitted: Vec<_> = producers
            .into_iter()
            .flat_map(|thread| thread.join().unwrap())
            .collect();
        arrived.extend(std::iter::from_fn(|| self.consume()));
        submitted.sort();
        assert!(!submitted.is_empty());
        assert_eq!(submitted, (0..).zip(arrived).collect::<Vec<_>>());
        // No slot is reserved and left unpublished, and the doorbell covers all.
        assert_eq!(
            [&self.write, &self.rung].map(|index| index.load(Relaxed)),
            [submitted.len() as u64; 2]
        );
    }
}

/// The index and tag of each packet.
type Submitted = Vec<(u64, u32)>;

fn slot(index: u64) -> usize {
    (index % SLOTS) as usize
}

fn submit(cursor: &mut Cursor, ring: &Model, tags: &[u32]) -> Submitted {
    let packet = |&tag: &u32| {
        Packet::from_bytes(bytemuck::cast(std::array::from_fn::<_, 16, _>(|word| {
            if word == 0 { VALID } else { tag }
        })))
    };
    let packets: Vec<_> = tags.iter().map(packet).collect();
    // SAFETY: the model runs nothing.
    match unsafe { cursor.try_submit(ring, &packets) } {
        Some(first) => (first..).zip(tags.iter().copied()).collect(),
        None => Vec::new(),
    }
}

const START: Cursor = Cursor { write: 0, limit: 0 };

fn explore(model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(model);
}

fn one_producer(publish: Ordering) {
    explore(move || {
        let ring = Model::new(publish, true);
        let shared = ring.clone();
        ring.check(vec![Box::new(move || {
            let mut cursor = START;
            let batches: [&[u32]; 3] = [&[10], &[20, 21], &[30]];
            batches
                .iter()
                .flat_map(|tags| submit(&mut cursor, &shared, tags))
                .collect()
        })]);
    });
}

#[test]
fn a_producer_wraps_round_the_ring() {
    one_producer(Release);
}

#[test]
#[should_panic(expected = "Causality violation")]
fn the_model_notices_a_header_without_release() {
    one_producer(Relaxed);
}

#[test]
fn producers_that_share_a_cursor_keep_the_doorbell_growing() {
    explore(|| {
        let (ring, cursor) = (Model::new(Release, true), Arc::new(Mutex::new(START)));
        let producer = |tags: &'static [u32]| {
            let (ring, cursor) = (ring.clone(), cursor.clone());
            Box::new(move || submit(&mut cursor.lock().unwrap(), &ring, tags)) as _
        };
        let producers = vec![producer(&[10, 11]), producer(&[20])];
        ring.check(producers);
    });
}

#[test]
fn producers_with_cursors_of_their_own_never_share_a_slot() {
    explore(|| {
        let ring = Model::new(Release, false);
        let producer = |batches: &'static [u32]| {
            let (ring, mut cursor) = (ring.clone(), START);
            Box::new(move || {
                batches
                    .iter()
                    .flat_map(|&tag| submit(&mut cursor, &ring, &[tag]))
                    .collect()
            }) as _
        };
        let producers = vec![producer(&[10, 11]), producer(&[20])];
        ring.check(producers);
    });
}

/// A ring with no consumer, which notes each value of its doorbell.
struct Recorder {
    slots: u64,
    read: u64,
    doorbells: std::cell::RefCell<Vec<u64>>,
}

impl Ring for Recorder {
    fn slots(&self) -> u64 {
        self.slots
    }

    fn read_index(&self) -> u64 {
        self.read
    }

    fn compare_and_swap_write_index(&self, expected: u64, _: u64) -> u64 {
        expected
    }

    unsafe fn write_body(&self, _: u64, _: &[u32]) {}

    unsafe fn publish(&self, _: u64, _: u32) {}

    fn ring_doorbell(&self, last: u64) {
        self.doorbells.borrow_mut().push(last);
    }
}

/// The doorbells for `count` packets from the index `start` of an empty ring, if they fit.
fn doorbells(slots: u64, start: u64, count: usize) -> Option<Vec<u64>> {
    let ring = Recorder {
        slots,
        read: start,
        doorbells: Vec::new().into(),
    };
    let mut cursor = Cursor {
        write: start,
        limit: 0,
    };
    // SAFETY: the recorder runs nothing.
    unsafe { cursor.try_submit(&ring, &vec![Packet::from_bytes([0; 64]); count]) }?;
    Some(ring.doorbells.take())
}

#[test]
fn no_doorbell_covers_more_than_256_packets_or_the_end_of_the_ring() {
    assert_eq!(doorbells(1024, 0, 256).unwrap(), [255]);
    assert_eq!(
        doorbells(1024, 1000, 600).unwrap(),
        [1023, 1279, 1535, 1599]
    );
    assert_eq!(doorbells(64, 60, 10).unwrap(), [63, 69]);
    assert_eq!(doorbells(64, 64, 1).unwrap(), [64]);
}

#[test]
fn two_slots_stay_free() {
    assert_eq!(doorbells(64, 0, 62).unwrap(), [61]);
    assert_eq!(doorbells(64, 0, 63), None);
}
