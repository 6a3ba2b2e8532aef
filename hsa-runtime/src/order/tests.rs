//! The rules of order against models that remember everything.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::num::NonZeroU64;
use std::ops::Range;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

const BYTES: usize = 12;
const STREAMS: usize = 3;

/// One timeline for each stream, whose operations end when the test says so.
#[derive(Default)]
struct World {
    submitted: [Cell<u64>; STREAMS],
    stopped: [Cell<u64>; STREAMS],
    failed: RefCell<BTreeSet<(usize, u64)>>,
}

#[derive(Clone, Copy)]
struct TestPoint<'a>(&'a World, usize, u64);

impl Point for TestPoint<'_> {
    fn timeline(self) -> usize {
        self.1
    }

    fn value(self) -> u64 {
        self.2
    }

    fn has_stopped(self) -> bool {
        self.2 <= self.0.stopped[self.1].get()
    }

    fn has_failed(self) -> bool {
        self.0.failed.borrow().contains(&(self.1, self.2))
    }
}

/// An accepted operation, with all that it is ordered after, directly or not.
struct Accepted<'a> {
    point: TestPoint<'a>,
    range: Range<usize>,
    access: Access,
    after: BTreeSet<usize>,
}

#[derive(Clone, Debug)]
enum Step {
    Submit(usize, Range<usize>, Access),
    /// Ends the operation with this index, modulo their number, and all that it follows.
    Finish(usize),
    /// Fails all unfinished work of a stream.
    Fail(usize),
    HandOver,
}

fn step() -> impl Strategy<Value = Step> {
    let access = prop_oneof![
        Just(Access::Read),
        Just(Access::Update),
        Just(Access::Overwrite)
    ];
    // Mostly one stream, so that the log gets long enough to be shortened.
    let stream = prop_oneof![6 => Just(0), 1 => 0..STREAMS];
    let submit = (stream, 0..BYTES, 1..=BYTES, access).prop_map(|(stream, start, len, access)| {
        Step::Submit(stream, start..BYTES.min(start + len), access)
    });
    prop_oneof![
        30 => submit,
        6 => any::<usize>().prop_map(Step::Finish),
        1 => (0..STREAMS).prop_map(Step::Fail),
        1 => Just(Step::HandOver),
    ]
}

fn stream_id(stream: usize) -> StreamId {
    StreamId(NonZeroU64::MIN.saturating_add(stream as u64))
}

fn finish(accepted: &[Accepted<'_>], index: usize) {
    for &index in accepted[index].after.iter().chain([&index]) {
        let TestPoint(world, stream, value) = accepted[index].point;
        world.stopped[stream].set(value.max(world.stopped[stream].get()));
    }
}

fn check_against_model(steps: Vec<Step>) {
    let world = World::default();
    let (mut hazards, mut accepted) = (Hazards::new(), Vec::<Accepted<'_>>::new());
    let (mut last_writers, mut failures) = ([None::<usize>; BYTES], 0);
    // What came before the last new owner only has to be waited for by writes.
    let mut owned_from = 0;
    for step in steps {
        let last_of = |stream| accepted.iter().rposition(|it| it.point.1 == stream);
        match step {
            Step::Finish(index) if !accepted.is_empty() => {
                finish(&accepted, index % accepted.len())
            }
            Step::Finish(_) => {}
            Step::Fail(stream) => {
                let values = world.stopped[stream].get() + 1..=world.submitted[stream].get();
                (world.failed.borrow_mut()).extend(values.map(|value| (stream, value)));
                failures += 1;
                last_of(stream).inspect(|&last| finish(&accepted, last));
            }
            Step::HandOver => {
                hazards.hand_over();
                (last_writers, owned_from) = ([None; BYTES], accepted.len());
            }
            Step::Submit(stream, range, access) => {
                let (id, mut given) = (stream_id(stream), Dependencies::new());
                let was_clear = hazards.is_clear(id, access, failures);
                let outcome = hazards.check(id, range.clone(), access, failures, &mut given);
                let inputs = last_writers[range.clone()].iter().flatten();
                let inputs = inputs.filter(|_| access != Access::Overwrite);
                let inputs = BTreeSet::from_iter(inputs.copied());
                let is_poisoned = inputs.iter().any(|&it| accepted[it].point.has_failed());
                assert_eq!(outcome.is_err(), is_poisoned);
                if is_poisoned {
                    continue;
                }

                let index_of = |point: TestPoint<'_>| {
                    let same = |it: &Accepted<'_>| (it.point.1, it.point.2) == (point.1, point.2);
                    accepted.iter().position(same).unwrap()
                };
                let results = given.iter().filter(|it| it.need == Need::Result);
                let results = BTreeSet::from_iter(results.map(|it| index_of(it.point)));
                let needed = inputs.into_iter().filter(|&it| {
                    accepted[it].point.1 != stream && !accepted[it].point.has_stopped()
                });
                assert_eq!(results, BTreeSet::from_iter(needed));

                let conflicts = |it: &Accepted<'_>| {
                    (access != Access::Read || it.access != Access::Read)
                        && it.range.start < range.end
                        && range.start < it.range.end
                };
                let direct = Vec::from_iter(given.iter().map(|it| index_of(it.point)));
                assert!(direct.iter().all(|&it| conflicts(&accepted[it])));
                let mut after = BTreeSet::new();
                for index in direct.into_iter().chain(last_of(stream)) {
                    after.extend(accepted[index].after.iter().chain([&index]));
                }
                for (index, earlier) in accepted.iter().enumerate() {
                    let matters = index >= owned_from || access != Access::Read;
                    if matters && conflicts(earlier) && !earlier.point.has_stopped() {
                        assert!(after.contains(&index), "operation {index} was missed");
                    }
                }

                world.submitted[stream].update(|value| value + 1);
                let point = TestPoint(&world, stream, world.submitted[stream].get());
                match accepted.len() % 3 {
                    0 => hazards.commit(id, range.clone(), access, point),
                    1 if was_clear => hazards.commit_clear(id, range.clone(), access, point),
                    _ => hazards.commit_and_prune(id, range.clone(), access, point),
                }
                if access != Access::Read {
                    last_writers[range.clone()].fill(Some(accepted.len()));
                }
                accepted.push(Accepted {
                    point,
                    range,
                    access,
                    after,
                });
            }
        }
    }

    let mut writers = last_writers.iter().flatten();
    let is_poisoned = writers.any(|&index| accepted[index].point.has_failed());
    assert_eq!(hazards.failed_write().is_some(), is_poisoned);
    for point in Vec::from_iter(hazards.unfinished(false)) {
        let same = |it: &Accepted<'_>| (it.point.1, it.point.2) == (point.1, point.2);
        finish(&accepted, accepted.iter().position(same).unwrap());
    }
    assert!(accepted.iter().all(|it| it.point.has_stopped()));
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::with_cases(2000)
    })]

    #[test]
    fn the_tracker_gives_every_conflict_and_no_other(steps in prop::collection::vec(step(), 0..80)) {
        check_against_model(steps);
    }

    #[test]
    fn each_failed_value_keeps_its_first_cause(
        runs in prop::collection::vec((1..40_u64, 0..8_u64, 0..3_u8), 0..12),
    ) {
        let (mut failures, mut model) = (Failures::new(), [None; 50]);
        for (first, more, cause) in runs {
            failures.record(first..=first + more, &cause, u8::eq);
            for value in first..=first + more {
                model[value as usize].get_or_insert(cause);
            }
        }
        for (value, cause) in (0..).zip(model) {
            assert_eq!(failures.cause_of(value).copied(), cause);
        }
    }
}

#[test]
fn a_borrow_by_the_host_refuses_only_work_that_conflicts() {
    let mut hazards = Hazards::<TestPoint<'_>>::new();
    let allowed = |hazards: &mut Hazards<_>| {
        [Access::Read, Access::Overwrite].map(|access| {
            let dependencies = &mut Dependencies::new();
            (hazards.check(stream_id(0), 0..1, access, 0, dependencies)).is_ok()
        })
    };
    hazards.lend_for_reading();
    hazards.lend_for_reading();
    hazards.return_from_host();
    assert_eq!(allowed(&mut hazards), [true, false]);
    hazards.return_from_host();
    assert_eq!(allowed(&mut hazards), [true, true]);
    hazards.lend_for_writing();
    assert_eq!(allowed(&mut hazards), [false, false]);
    hazards.return_from_host();
    hazards.make_read_only();
    assert_eq!(allowed(&mut hazards), [true, false]);
}

#[test]
fn a_queue_acquires_once_for_each_external_write() {
    let (mut visibility, local) = (Visibility::default(), Footprint::default());
    let mut reads_pinned = local;
    reads_pinned.add(Locality::Pinned, Access::Read);
    assert!(visibility.acquires(1, local, 7));
    assert!(!visibility.acquires(2, reads_pinned, 7));
    assert!(visibility.acquires(3, reads_pinned, 8));
    assert!(!visibility.has_external_after(0));
    visibility.waits_for_external(4);
    assert!(visibility.acquires(5, local, 8));
    assert!(visibility.acquires(6, Footprint::UNTRACKED, 8));
    assert!(!visibility.acquires(7, local, 8));
    assert!(visibility.has_external_after(5) && !visibility.has_external_after(6));
}

#[test]
fn the_read_index_proves_nothing_about_the_last_two_packets() {
    assert_eq!(finished_before(10, 0), 8);
    assert_eq!(finished_before(10, 9), 9);
    assert_eq!(finished_before(1, 0), 0);
}
