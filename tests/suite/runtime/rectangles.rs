//! Rectangles and boxes to and from slices, against loops on the CPU.

use hsa_runtime::ErrorKind::InvalidArgument;
use hsa_tests::assert_error;

use super::rig::{device, pattern};

/// The index of each element of a box.
fn indices([row, plane]: [usize; 2], [width, height, depth]: [usize; 3]) -> Vec<usize> {
    let rows = (0..depth).flat_map(|z| (0..height).map(move |y| z * plane + y * row));
    rows.flat_map(|start| start..start + width).collect()
}

fn round_trip(host: [usize; 2], gpu: [usize; 2], extent: [usize; 3]) {
    let stream = device(0).stream().unwrap();
    let (on_host, on_gpu) = (indices(host, extent), indices(gpu, extent));
    let len = |indices: &[usize]| indices.last().unwrap() + 1;
    let source = pattern(len(&on_host));
    let (mut expected, mut returned) = (vec![0; len(&on_gpu)], vec![1; source.len()]);
    for (&from, &to) in on_host.iter().zip(&on_gpu) {
        (expected[to], returned[from]) = (source[from], source[from]);
    }

    let mut buffer = stream.zeros::<u32>(expected.len()).unwrap();
    stream
        .upload_3d(&source, host, &mut buffer, gpu, extent)
        .unwrap();
    let case = format!("{extent:?} with pitches {host:?} and {gpu:?}");
    assert!(stream.download(&buffer).unwrap() == expected, "{case}");
    let mut back = vec![1; source.len()];
    stream
        .download_3d(&buffer, gpu, &mut back, host, extent)
        .unwrap();
    assert!(back == returned, "{case}");
}

#[test]
fn small_boxes_arrive_and_leave_the_gaps_alone() {
    let mut random = fastrand::Rng::with_seed(14);
    for _ in 0..30 {
        let extent = [(); 3].map(|()| random.usize(1..6));
        let [host, gpu] = [(); 2].map(|()| {
            let row = extent[0] + random.usize(..3);
            [row, row * extent[1] + random.usize(..3)]
        });
        round_trip(host, gpu, extent);
    }
}

#[test]
fn boxes_beyond_one_chunk_of_staging_arrive() {
    const CHUNK: usize = 1 << 20;
    // Cut between planes, between rows, and inside a row.
    round_trip([1030, 310_000], [1024, 307_200], [1024, 300, 4]);
    round_trip([1024, 0], [1028, 0], [1024, 1030, 1]);
    round_trip([CHUNK + 9, 0], [CHUNK + 7, 0], [CHUNK + 5, 2, 1]);
}

#[test]
fn a_box_that_does_not_fit_its_slice_is_refused() {
    let stream = device(0).stream().unwrap();
    let mut buffer = stream.zeros::<u32>(9).unwrap();
    let short = stream.upload_2d(&[1; 3], 2, &mut buffer, 3, [2, 2]);
    assert_error(short, InvalidArgument, &["source", "3 elements"]);
    let folded = stream.download_2d(&buffer, 3, &mut [0; 9], 1, [2, 2]);
    assert_error(folded, InvalidArgument, &["destination"]);
    let huge = stream.download_2d(&buffer, 3, &mut [0; 9], usize::MAX, [2, 3]);
    assert_error(huge, InvalidArgument, &["destination"]);
    stream.upload_2d(&[], 0, &mut buffer, 0, [0, 5]).unwrap();
    assert_eq!(stream.download(&buffer).unwrap(), [0; 9]);
}

#[test]
fn a_capture_records_an_upload_and_refuses_a_download() {
    let stream = device(0).stream().unwrap();
    let mut buffer = stream.zeros::<u32>(4).unwrap();
    stream.begin_capture().unwrap();
    stream
        .upload_2d(&[1, 2], 1, &mut buffer, 2, [1, 2])
        .unwrap();
    let refused = stream.download_2d(&buffer, 2, &mut [0; 2], 1, [1, 2]);
    assert_error(refused, InvalidArgument, &["HostBuffer"]);
    assert_error(stream.keep(()), InvalidArgument, &["keep"]);
    let graph = stream.end_capture().unwrap();
    assert_eq!(stream.download(&buffer).unwrap(), [0; 4]);
    stream.replay(&graph).unwrap();
    assert_eq!(stream.download(&buffer).unwrap(), [1, 0, 2, 0]);
}
