//! Priorities, masks of compute units, and the cooperative queue.

use std::collections::BTreeSet;

use hsa::{Allocation, ErrorKind, PoolKind, Priority, Queue, Runtime};
use hsa_tests::{PATIENCE, assert_error, chip, gpu, isolated, rocr_version, wait_until};

use crate::simulator::rig::*;

const GROUPS: u32 = 220;

fn words(rig: &Rig, values: &[u32]) -> Allocation {
    let pool = rig.cpu.pool(PoolKind::Fine).unwrap();
    let mut memory = pool.allocate_for(4 * values.len(), &[&rig.gpu]).unwrap();
    memory.write(0, values).unwrap();
    memory
}

fn read(memory: &Allocation) -> Vec<u32> {
    let mut values = vec![0; memory.len() / 4];
    memory.read(0, &mut values).unwrap();
    values
}

/// The units on which the groups of a dispatch run, as shader engine and unit in two hex digits.
fn units_used(rig: &Rig, queue: &Queue) -> BTreeSet<u32> {
    let program = Program::load(&rig.gpu, "shares.hsaco");
    let (out, done) = (words(rig, &[0; GROUPS as usize]), rig.signal());
    let dispatch = rig.dispatch_of(&program, "note_unit", GROUPS, &[out.address()]);
    submit(queue, dispatch.completion(&done));
    queue.wait(&done, Some(PATIENCE)).unwrap();
    read(&out).into_iter().collect()
}

/// amdkfd deals the bits of a mask out to the dies in turn, and `HW_ID` does not tell them apart.
fn dies() -> usize {
    if chip() == "gfx942" { 8 } else { 1 }
}

#[test]
fn groups_run_only_on_the_units_of_the_mask() {
    anywhere(&[], |rig| {
        let builder = Queue::builder(&rig.gpu).size(128);
        let queue = builder.compute_units([0, 1, 8, 109]).build().unwrap();
        // Within a die they go to the shader engines in turn, of which an MI300X has four.
        let expected = match dies() {
            1 => BTreeSet::from([0x00, 0x10, 0x01, 0x5d]),
            _ => BTreeSet::from([0x00, 0x10, 0x13]),
        };
        assert_eq!(units_used(rig, &queue), expected);
        queue.set_compute_units(32..64).unwrap();
        assert_eq!(units_used(rig, &queue).len(), 32 / dies());

        // Whoever is given this queue next finds it as new.
        drop(queue);
        let queue = Queue::builder(&rig.gpu).size(128).build().unwrap();
        let busy = GROUPS.min(rig.gpu.compute_units().unwrap()) as usize;
        assert_eq!(units_used(rig, &queue).len(), busy.div_ceil(dies()));
    });
}

#[test]
fn a_mask_that_would_hang_is_refused() {
    let build = |units: &[u32]| {
        Queue::builder(&gpu(0))
            .compute_units(units.to_vec())
            .build()
    };
    assert_error(
        build(&[]),
        ErrorKind::InvalidArgument,
        &["no kernel would ever run"],
    );
    let count = gpu(0).compute_units().unwrap();
    assert_error(
        build(&[3, count]),
        ErrorKind::InvalidArgument,
        &[&format!("no unit {count}")],
    );
    if rocr_version().is_some() {
        anywhere(&[("HSA_CU_MASK", "0:0-7")], |rig| {
            let narrowed = rig.queue.set_compute_units(6..20);
            if !hsa_tests::rocr_before(7, 0) {
                assert_error(narrowed, ErrorKind::Unsupported, &["unset HSA_CU_MASK"]);
                return assert_eq!(units_used(rig, &rig.queue).len(), 8 / dies());
            }
            narrowed.unwrap();
            let expected: &[u32] = if dies() == 1 { &[0x60, 0x70] } else { &[0] };
            assert_eq!(Vec::from_iter(units_used(rig, &rig.queue)), expected);
            let outside = rig.queue.set_compute_units(8..20);
            assert_error(outside, ErrorKind::InvalidArgument, &["HSA_CU_MASK"]);
            assert_eq!(units_used(rig, &rig.queue).len(), 8 / dies());
        });
    }
}

#[test]
fn the_groups_of_a_higher_priority_start_first() {
    anywhere(&[], |rig| {
        let program = Program::load(&rig.gpu, "shares.hsaco");
        let next = words(rig, &[0]);
        let queues = [Priority::Low, Priority::Normal, Priority::High].map(|priority| {
            let queue = Queue::builder(&rig.gpu).priority(priority).build().unwrap();
            (queue, words(rig, &[0; GROUPS as usize]), rig.signal())
        });
        let hold = rig.hold();
        for (queue, out, done) in &queues {
            let args = [next.address(), out.address()];
            let dispatch = rig.dispatch_of(&program, "take_ticket", GROUPS, &args);
            submit(queue, dispatch.completion(done));
            wait_until(|| queue.read_index() == 1);
        }
        drop(hold);
        let [low, normal, high] = queues.each_ref().map(|(queue, out, done)| {
            queue.wait(done, Some(PATIENCE)).unwrap();
            let mut tickets = read(out);
            tickets.sort_unstable();
            // The last groups to start may still be overtaken.
            tickets[tickets.len() * 3 / 4]
        });
        assert_eq!([high, normal, low].map(|ticket| ticket / GROUPS), [0, 1, 2]);
    });
}

#[test]
fn a_stopped_queue_has_no_share_to_change() {
    isolated(&[], || {
        let queue = Queue::builder(&gpu(0)).build().unwrap();
        queue.stop().unwrap();
        assert_error(
            queue.set_priority(Priority::High),
            ErrorKind::Other,
            &["stopped"],
        );
        assert_error(
            queue.set_compute_units(0..8),
            ErrorKind::Other,
            &["stopped"],
        );
    });
}

fn start_rotation(rig: &Rig, queue: &Queue, program: &Program, values: &Allocation, rounds: u64) {
    let groups = values.len() as u32 / 4;
    submit(
        queue,
        rig.dispatch_of(program, "prepare_grid", 1, &[groups.into()]),
    );
    let args = [values.address(), rounds];
    submit(
        queue,
        rig.dispatch_of(program, "rotate_groups", groups, &args),
    );
}

#[test]
fn the_groups_of_a_cooperative_dispatch_wait_for_each_other() {
    anywhere(&[], |rig| {
        assert_eq!(rig.gpu.cooperative_compute_units().unwrap(), 110);
        let program = Program::load(&rig.gpu, "shares.hsaco");
        for (groups, rounds) in [(GROUPS, 5), (1, 2), (37, 3)] {
            let (queue, done) = (Queue::cooperative(&rig.gpu).unwrap(), rig.signal());
            let mut expected = Vec::from_iter((0..groups).map(|group| 1000 * group));
            let values = words(rig, &expected);
            start_rotation(rig, &queue, &program, &values, rounds.into());
            submit(&queue, hsa::Barrier::new().completion(&done));
            queue.wait(&done, Some(PATIENCE)).unwrap();

            expected.rotate_left((rounds % groups) as usize);
            expected.iter_mut().for_each(|value| *value += rounds);
            assert_eq!(read(&values), expected);
        }
        assert_eq!(rig.violations(), [""; 0]);
    });
}

#[test]
fn the_cooperative_queue_is_the_whole_processs() {
    isolated(&[], || {
        let [first, second] = [0, 0].map(|index| Queue::cooperative(&gpu(index)).unwrap());
        assert_eq!(first.raw(), second.raw());
        assert_ne!(first.raw(), Queue::cooperative(&gpu(1)).unwrap().raw());
        for refused in [
            first.stop(),
            first.set_priority(Priority::Low),
            first.set_compute_units(0..8),
        ] {
            assert_error(refused, ErrorKind::Unsupported, &["whole process"]);
        }
        let cpu = gpu(0).nearest_cpu().unwrap();
        assert_error(Queue::cooperative(&cpu), ErrorKind::Unsupported, &["gfx9"]);
        drop((first, second, cpu));
        Runtime::shutdown().unwrap();
        Queue::cooperative(&gpu(0)).unwrap().close().unwrap();
    });
}

#[test]
fn a_grid_that_could_never_meet_is_an_error() {
    anywhere(&[], |rig| {
        let (program, values) = (Program::load(&rig.gpu, "shares.hsaco"), words(rig, &[0; 2]));
        let queue = rig.another_queue();
        submit(
            &queue,
            rig.dispatch_of(&program, "rotate_groups", 2, &[values.address(), 1]),
        );
        assert_error(
            queue.wait(&rig.signal(), Some(PATIENCE)),
            ErrorKind::IllegalInstruction,
            &[],
        );
    });
    anywhere(&[], |rig| {
        let program = Program::load(&rig.gpu, "shares.hsaco");
        let (queue, values) = (
            Queue::cooperative(&rig.gpu).unwrap(),
            words(rig, &[0; 110 * 32 + 1]),
        );
        start_rotation(rig, &queue, &program, &values, 1);
        rig.assert_caught(&["'deadlock'", "only 3520 of its 3521 groups"]);
    });
}
