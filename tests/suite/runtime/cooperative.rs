//! The options of one launch: dynamic LDS, and grids whose groups wait for one another.

use hsa_runtime::ErrorKind::{InvalidArgument, Trap};
use hsa_runtime::{Buffer, Graph, Grid, Groups, InOut, Kernel, Result, Stream};
use hsa_tests::{PATIENCE, assert_error, isolated, kernel_file};

use super::rig::{Rig, pattern, stepped};

struct Rotation(Kernel<(InOut<u32>, u32)>);

impl Rotation {
    fn new(rig: &Rig) -> Self {
        let module = rig.gpu.load(&kernel_file("streams/cooperative.hsaco"));
        Self(module.unwrap().kernel("rotate").unwrap())
    }

    fn run(&self, stream: &Stream, values: &mut Buffer<u32>, rounds: u32) -> Result<()> {
        let grid = Grid::new(Groups::new(values.len()), 64).cooperative(true);
        // SAFETY: the kernel touches an element for each group.
        unsafe { stream.launch(&self.0, grid, (values, rounds)) }
    }
}

fn rotate(values: &mut [u32], rounds: u32) {
    values.rotate_left(rounds as usize % values.len());
    values
        .iter_mut()
        .for_each(|it| *it = it.wrapping_add(rounds));
}

#[test]
fn cooperative_grids_keep_their_place_among_the_work_of_several_streams() {
    isolated(&[], || {
        let rig = Rig::new(0);
        let rotation = Rotation::new(&rig);
        std::thread::scope(|scope| {
            for groups in [1, 7, 40] {
                let (rig, rotation) = (&rig, &rotation);
                scope.spawn(move || {
                    let (stream, mut model) = (rig.stream(), pattern(groups));
                    let mut values = stream.upload(&model).unwrap();
                    let mut round = || {
                        rig.step(&stream, &mut values, 1)?;
                        rotation.run(&stream, &mut values, 2)?;
                        rotation.run(&stream, &mut values, 1)
                    };
                    round().unwrap();
                    let graph = Graph::capture([&stream], round).unwrap();
                    (0..2).for_each(|_| stream.replay(&graph).unwrap());
                    for _ in 0..3 {
                        model.iter_mut().for_each(|x| *x = stepped(*x, 1));
                        rotate(&mut model, 3);
                    }
                    assert_eq!(stream.download(&values).unwrap(), model);
                });
            }
        });
        drop((rotation, rig));
        hsa_runtime::shutdown().unwrap();
    });
}

#[test]
fn a_cooperative_grid_after_a_failure_never_runs_and_spoils_nothing() {
    isolated(&[], || {
        let rig = Rig::new(0);
        let (rotation, stream, other) = (Rotation::new(&rig), rig.stream(), rig.stream());
        let [mut bad, mut good] = [(); 2].map(|()| stream.upload(&[1, 2]).unwrap());
        stream.synchronize().unwrap();
        let gate = rig.gate(&stream);
        rig.trap(&stream, &mut bad);
        rotation.run(&stream, &mut bad, 1).unwrap();
        drop(gate);
        rotation.run(&other, &mut good, 1).unwrap();
        assert_error(stream.synchronize_timeout(PATIENCE), Trap, &["give_up"]);
        assert_eq!(other.download(&good).unwrap(), [3, 2]);
        rotation.run(&stream, &mut good, 1).unwrap();
        assert_eq!(stream.download(&good).unwrap(), [3, 4]);
    });
}

#[test]
fn a_grid_that_could_never_meet_is_refused() {
    let rig = Rig::new(0);
    let (rotation, stream) = (Rotation::new(&rig), rig.stream());
    let most = rotation.0.cooperative_groups(64).unwrap() as usize;
    let mut values = stream.zeros(most + 1).unwrap();
    let refused = rotation.run(&stream, &mut values, 1);
    assert_error(refused, InvalidArgument, &[&format!("holds only {most}")]);

    // SAFETY: the kernel touches an element for each group.
    let mut launch = |grid| unsafe { stream.launch(&rotation.0, grid, (&mut values, 0)) };
    let grid = Grid::new(Groups::new(most), 64);
    let hungry = grid.with_lds(32 << 10).cooperative(true);
    assert_error(launch(hungry), InvalidArgument, &["all run at once"]);
    assert_error(launch(grid), InvalidArgument, &["Grid::cooperative"]);
    // With no rounds it never waits.
    launch(Grid::exact(64, 64).cooperative(false)).unwrap();
    stream.synchronize().unwrap();
}

#[test]
fn one_launch_has_its_own_dynamic_lds() {
    let rig = Rig::new(0);
    let module = rig.gpu.load(&kernel_file("streams/cooperative.hsaco"));
    let reverse = module.unwrap().kernel::<(InOut<u32>,)>("reverse").unwrap();
    let (stream, mut expected) = (rig.stream(), pattern(200));
    let mut values = stream.upload(&expected).unwrap();
    let mut launch = |kernel: &Kernel<(InOut<u32>,)>, bytes| {
        let grid = Grid::exact(200, 200).with_lds(bytes);
        // SAFETY: the kernel touches 200 elements, and as many of LDS. More is refused.
        unsafe { stream.launch(kernel, grid, (&mut values,)) }
    };
    launch(&reverse, 800).unwrap();
    let half = reverse.with_lds(400).unwrap();
    (0..2).for_each(|_| launch(&half, 400).unwrap());
    for too_much in [64 << 10, usize::MAX] {
        assert_error(launch(&half, too_much), InvalidArgument, &["LDS"]);
    }
    expected.reverse();
    assert_eq!(stream.download(&values).unwrap(), expected);
}
