//! Graphs that are captured from streams: all kinds of work, on several streams and GPUs.

use std::sync::{Arc, Mutex};

use hsa_runtime::ErrorKind::{InvalidArgument, Panicked, Trap};
use hsa_runtime::{Buffer, Graph, InOut, Result, Stream};
use hsa_tests::{PATIENCE, assert_error, isolated};

use super::rig::{Rig, mixed, one, pattern, stepped};

const LEN: usize = 16;

/// Random work on parts of `buffers`, and the same on `model`. Only the buffers order it.
fn random_work(
    seed: u8,
    lanes: &[(&Rig, Stream)],
    buffers: &mut [Buffer<u32>],
    model: &mut [Vec<u32>],
) -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(seed.into());
    let mut below = |limit: usize| rng.usize(..limit);
    for _ in 0..60 {
        let ((rig, stream), k) = (&lanes[below(lanes.len())], below(100) as u32);
        let from = below(buffers.len());
        let to = (from + 1 + below(buffers.len() - 1)) % buffers.len();
        let (start, len) = (below(LEN / 2), 4 + below(4));
        let part = start..start + len;
        let [source, target] = buffers.get_disjoint_mut([from, to]).unwrap();
        let (source, target) = (source.slice(..len)?, target.slice_mut(part.clone())?);
        let old = model[from].clone();
        let new = &mut model[to][part];
        match below(6) {
            0 => {
                stream.fill(target, k)?;
                new.fill(k);
            }
            1 => {
                stream.copy(source, target)?;
                new.copy_from_slice(&old[..len]);
            }
            2 => {
                stream.copy_2d(source, 3, target, 2, [1, 2])?;
                (new[0], new[2]) = (old[0], old[3]);
            }
            3 => {
                rig.step(stream, target, k)?;
                new.iter_mut().for_each(|x| *x = stepped(*x, k));
            }
            _ => {
                rig.mix(stream, source, target, k)?;
                (new.iter_mut().zip(old)).for_each(|(x, from)| *x = mixed(from, *x, k));
            }
        }
    }
    Ok(())
}

#[test]
fn one_function_gives_the_same_results_as_streams_and_as_a_graph() {
    for queues in ["1", "4"] {
        isolated(
            &[("HSA_RS_QUEUES", queues), ("HSA_RS_QUEUE_SIZE", "64")],
            || {
                let rigs = [0, 1].map(Rig::new);
                let lanes = [0, 0, 1, 1].map(|gpu| (&rigs[gpu], rigs[gpu].stream()));
                let mut model = vec![pattern(LEN); 4];
                let mut buffers = lanes.each_ref().map(|it| it.1.upload(&model[0]).unwrap());
                for seed in 0..6 {
                    let (streams, mut unused) = (lanes.iter().map(|it| &it.1), model.clone());
                    let graph = Graph::capture(streams, || {
                        random_work(seed, &lanes, &mut buffers, &mut unused)
                    });
                    let (graph, mut scratch) = (graph.unwrap(), Vec::new());
                    scratch.extend(lanes.iter().map(|it| it.1.zeros(LEN).unwrap()));
                    for round in 0..3 {
                        lanes[round % 2].1.replay(&graph).unwrap();
                        random_work(seed, &lanes, &mut scratch, &mut model).unwrap();
                        random_work(seed + 100, &lanes, &mut buffers, &mut model).unwrap();
                    }
                    let results = buffers
                        .each_ref()
                        .map(|it| lanes[3].1.download(it).unwrap());
                    assert_eq!(results.as_slice(), model, "seed {seed}");
                }
            },
        );
    }
}

#[test]
fn a_callback_reads_what_each_replay_has_computed_so_far() {
    let rig = Rig::new(0);
    let (stream, seen) = (rig.stream(), Arc::new(Mutex::new(Vec::new())));
    let (mut x, large) = (stream.upload(&[1]).unwrap(), pattern(1 << 19));
    let mut host = rig.gpu.pinned::<u32>(1).unwrap();
    let (mut graph, mut uploaded) = (rig.gpu.graph(), stream.alloc(large.len()).unwrap());
    let log = seen.clone();
    let recorded = graph.record(|stream| {
        rig.step(stream, &mut x, 2)?;
        stream.copy(&x, &mut host)?;
        stream.repeatable_callback(move || log.lock().unwrap().push(host.read().unwrap()[0]))?;
        stream.upload_into(&large, &mut uploaded)?;
        rig.step(stream, &mut x, 0)
    });
    recorded.unwrap();
    assert_eq!(stream.download(&x).unwrap(), [1]);
    for _ in 0..2 {
        stream.fill(&mut uploaded, 0).unwrap();
        stream.replay(&graph).unwrap();
        assert!(stream.download(&uploaded).unwrap() == large);
    }
    assert_eq!(*seen.lock().unwrap(), [5, stepped(15, 2)]);
}

#[test]
fn events_bring_streams_in_and_order_them() {
    isolated(&[], || {
        let rig = Rig::new(0);
        let ([first, second], log) = ([(); 2].map(|()| rig.stream()), Arc::new(Mutex::new(vec![])));
        let note = |stream: &Stream, number: u32| {
            let log = log.clone();
            let note = move || log.lock().unwrap().push(number);
            stream.repeatable_callback(note).unwrap();
        };
        first.begin_capture().unwrap();
        note(&first, 1);
        let event = first.record().unwrap();
        second.wait(&event).unwrap();
        assert!(second.is_capturing());
        note(&second, 2);
        first.wait(&second.record().unwrap()).unwrap();
        note(&first, 3);
        assert_error(second.end_capture(), InvalidArgument, &["another stream"]);
        let inner = first.end_capture().unwrap();
        assert!(!second.is_capturing());
        assert_error(event.synchronize(), InvalidArgument, &["capture"]);
        assert_error(second.wait(&event), InvalidArgument, &["ended"]);

        let outer = Graph::capture([&second], || {
            second.replay(&inner)?;
            note(&second, 4);
            second.replay(&inner)
        });
        first.replay(&outer.unwrap()).unwrap();
        first.synchronize().unwrap();
        assert_eq!(*log.lock().unwrap(), [1, 2, 3, 4, 1, 2, 3]);
    });
}

#[test]
fn the_streams_of_a_graph_run_side_by_side() {
    isolated(&[], || {
        let rig = Rig::new(0);
        let [first, second] = [(); 2].map(|()| rig.stream());
        let (mut x, mut gate) = (rig.gpu.pinned::<u32>(1).unwrap(), None);
        let graph = Graph::capture([&first, &second], || {
            gate = Some(rig.gate(&first));
            rig.step(&second, &mut x, 8)
        });
        first.replay(&graph.unwrap()).unwrap();
        assert_eq!(*x.read().unwrap(), [8]);
        assert!(!first.is_done().unwrap());
        drop(gate);
        first.synchronize_timeout(PATIENCE).unwrap();
    });
}

#[test]
fn what_a_graph_cannot_hold_is_refused_and_the_capture_goes_on() {
    let rig = Rig::new(0);
    let stream = rig.stream();
    let mut x = stream.upload(&[1]).unwrap();
    stream.begin_capture().unwrap();
    assert_error(stream.begin_capture(), InvalidArgument, &["already"]);
    assert_error(stream.download(&x), InvalidArgument, &["HostBuffer"]);
    assert_error(stream.callback(|| ()), InvalidArgument, &["repeatable"]);
    assert_error(stream.synchronize(), InvalidArgument, &["capturing"]);
    assert_error(stream.record_timed(), InvalidArgument, &["capturing"]);
    rig.step(&stream, &mut x, 4).unwrap();
    assert_error(stream.last_node(&rig.mix), InvalidArgument, &["no launch"]);
    let graph = stream.end_capture().unwrap();
    assert_error(stream.end_capture(), InvalidArgument, &["not capturing"]);

    let failed = Graph::capture([&stream], || stream.download(&x).map(drop));
    assert_error(failed, InvalidArgument, &["capturing"]);
    stream.replay(&graph).unwrap();
    assert_eq!(stream.download(&x).unwrap(), [stepped(1, 4)]);
}

#[test]
fn an_update_to_another_streams_buffer_is_ordered_after_that_stream() {
    isolated(&[], || {
        let rig = Rig::new(0);
        let [first, second] = [(); 2].map(|()| rig.stream());
        let [mut x, mut y, mut z] = [1, 2, 3].map(|it| first.upload(&[it]).unwrap());
        let mut node = None;
        let graph = Graph::capture([&first, &second], || {
            (0..50).try_for_each(|k| rig.step(&first, &mut x, k))?;
            rig.step(&second, &mut y, 0)?;
            node = Some(second.last_node(&rig.step)?);
            rig.step(&second, &mut y, 1)
        });
        let (mut graph, node) = (graph.unwrap(), node.unwrap());
        first.replay(&graph).unwrap();
        for buffer in [&mut z, &mut x] {
            // SAFETY: the kernel touches one element.
            unsafe { graph.update_launch(&node, one(), (buffer, 1, 7)) }.unwrap();
            first.replay(&graph).unwrap();
        }
        let results = [x, y, z].map(|it| second.download(&it).unwrap()[0]);
        let x = (0..150).fold(1, |x, k| stepped(x, k % 50));
        let y = [0, 1, 1, 1].into_iter().fold(2, stepped);
        assert_eq!(results, [stepped(x, 7), y, stepped(3, 7)]);
    });
}

#[test]
fn a_failure_on_one_stream_of_a_graph_takes_what_depends_on_it() {
    isolated(&[], || {
        let rigs = [0, 1].map(Rig::new);
        let [first, second] = rigs.each_ref().map(Rig::stream);
        let [mut bad, mut tainted, mut good] = [1, 2, 3].map(|it| first.upload(&[it]).unwrap());
        let graph = Graph::capture([&first, &second], || {
            rigs[0].step(&first, &mut good, 1)?;
            rigs[1].trap(&second, &mut bad);
            rigs[0].mix(&first, &bad, &mut tainted, 0)
        });
        first.replay(&graph.unwrap()).unwrap();
        assert_error(first.synchronize(), Trap, &["give_up"]);
        assert_eq!(second.download(&good).unwrap(), [stepped(3, 1)]);
        assert_error(second.download(&tainted), Trap, &[]);

        // A graph that overwrites failed results before it reads them mends them.
        let mut graph = rigs[0].gpu.graph();
        let kernel = rigs[0].module.kernel::<(InOut<u32>,)>("increment").unwrap();
        graph.record(|it| it.fill(&mut tainted, 5)).unwrap();
        // SAFETY: the kernel touches one element.
        let node = unsafe { graph.launch(&kernel, one(), (&mut bad,)) }.unwrap();
        assert_error(first.replay(&graph), Trap, &["overwritten"]);
        // SAFETY: as above.
        unsafe { graph.update_launch(&node, one(), (&mut tainted,)) }.unwrap();
        first.replay(&graph).unwrap();
        assert_eq!(first.download(&tainted).unwrap(), [6]);

        let panics = || std::panic::resume_unwind(Box::new("no"));
        graph.record(|it| it.repeatable_callback(panics)).unwrap();
        first.replay(&graph).unwrap();
        assert_error(first.synchronize(), Panicked, &[]);
    });
}
