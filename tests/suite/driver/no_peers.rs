//! A machine whose GPUs have no path to each other, so that copies go through the host.

use hsa_runtime::ErrorKind::Unsupported;
use hsa_runtime::Stream;
use hsa_tests::{assert_error, isolated};

use super::driver;
use crate::runtime::rig::{Rig, device, pattern, stepped};

/// More than one chunk of staging, and not a whole number of them.
const LARGE: usize = (9 << 20) / 4 + 3;

#[track_caller]
fn without_peers(body: impl FnOnce(&Rig, &Stream, &Stream)) {
    isolated(&[("HSA_RS_SIM_LINK", "none")], || {
        let (rig, other) = (Rig::new(0), device(1));
        assert!(rig.gpu.agent().link_to(other.agent()).unwrap().is_none());
        body(&rig, &rig.stream(), &other.stream().unwrap());
        assert_eq!(driver().violations(), [""; 0]);
    });
}

#[test]
#[ignore = "needs the simulated driver"]
fn copies_arrive_in_order_whichever_stream_makes_them() {
    without_peers(|rig, near, far| {
        let mut expected = pattern(LARGE);
        let mut here = near.upload(&expected).unwrap();
        let mut there = far.alloc(LARGE).unwrap();
        for stream in [near, far, &device(2).stream().unwrap()] {
            rig.step(near, here.slice_mut(LARGE - 1..).unwrap(), 1)
                .unwrap();
            expected[LARGE - 1] = stepped(expected[LARGE - 1], 1);
            stream.copy(&here, &mut there).unwrap();
            near.upload_into(&[0; 8], here.slice_mut(..8).unwrap())
                .unwrap();
            stream.copy(&there, &mut here).unwrap();
        }
        assert!(near.download(&here).unwrap() == expected);
    });
}

#[test]
#[ignore = "needs the simulated driver"]
fn boxes_arrive() {
    without_peers(|_, near, far| {
        let values = pattern(48);
        let source = near.upload(&values).unwrap();
        let (mut plane, mut block) = (far.alloc(6).unwrap(), far.alloc(12).unwrap());
        near.copy_2d(&source, 4, &mut plane, 2, [2, 3]).unwrap();
        far.copy_3d(&source, [4, 16], &mut block, [2, 6], [2, 3, 2])
            .unwrap();
        let expected = [0, 1, 4, 5, 8, 9, 16, 17, 20, 21, 24, 25].map(|index| values[index]);
        assert_eq!(far.download(&plane).unwrap(), expected[..6]);
        assert_eq!(far.download(&block).unwrap(), expected);
    });
}

#[test]
#[ignore = "needs the simulated driver"]
fn a_graph_copies_anew_at_each_replay() {
    without_peers(|rig, near, far| {
        let mut expected = pattern(LARGE);
        let (mut here, mut there) = (near.upload(&expected).unwrap(), far.alloc(LARGE).unwrap());
        let mut graph = rig.gpu.graph();
        graph.copy(&here, &mut there).unwrap();
        for k in 0..2 {
            rig.step(near, here.slice_mut(..1).unwrap(), k).unwrap();
            expected[0] = stepped(expected[0], k);
            near.replay(&graph).unwrap();
            assert!(far.download(&there).unwrap() == expected);
        }
    });
}

#[test]
#[ignore = "needs the simulated driver"]
fn a_kernel_is_refused_a_peers_buffer() {
    without_peers(|rig, near, far| {
        let mut there = far.upload(&[1]).unwrap();
        let words = ["step", "no path", "copy it"];
        assert_error(rig.step(near, &mut there, 1), Unsupported, &words);
        assert_error(there.allow(&rig.gpu), Unsupported, &["no path"]);
        there.allow(far.device()).unwrap();
        near.synchronize().unwrap();
        assert_eq!(far.download(&there).unwrap(), [1]);
    });
}
