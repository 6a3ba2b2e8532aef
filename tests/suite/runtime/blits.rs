//! Fills, copies and rectangles of every size and alignment, against the same on the CPU.

use bytemuck::Pod;
use fastrand::Rng;
use hsa_runtime::Stream;

use super::rig::device;

fn bytes(rng: &mut Rng, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    rng.fill(&mut bytes);
    bytes
}

/// Fills `count` elements of `N` bytes at an odd offset, and checks the bytes around them too.
fn check_fill<const N: usize>(stream: &Stream, rng: &mut Rng, count: usize)
where
    [u8; N]: Pod,
{
    let (offset, value) = (rng.usize(..40), <[u8; N]>::try_from(bytes(rng, N)).unwrap());
    let (end, mut expected) = (offset + count * N, bytes(rng, offset + count * N + 20));
    let mut buffer = stream.upload(&expected).unwrap();
    let target = buffer.slice_mut(offset..end).unwrap().cast::<[u8; N]>();
    stream.fill(target.unwrap(), value).unwrap();
    expected[offset..end].copy_from_slice(&value.repeat(count));
    assert!(
        stream.download(&buffer).unwrap() == expected,
        "{count} of {N} bytes"
    );
}

#[test]
fn fills_of_any_element_size() {
    let (stream, mut rng) = (device(0).stream().unwrap(), Rng::with_seed(1));
    for count in [1, 2, 5, 17, 300] {
        check_fill::<1>(&stream, &mut rng, count);
        check_fill::<3>(&stream, &mut rng, count);
        check_fill::<8>(&stream, &mut rng, count);
        check_fill::<12>(&stream, &mut rng, count);
        check_fill::<96>(&stream, &mut rng, count);
        check_fill::<512>(&stream, &mut rng, count);
        check_fill::<1024>(&stream, &mut rng, count);
    }
    // More than one piece for each work-item.
    check_fill::<7>(&stream, &mut rng, 300_001);
}

#[test]
fn uploads_and_copies_of_any_length_and_offset() {
    let (stream, mut rng) = (device(0).stream().unwrap(), Rng::with_seed(2));
    for len in [1, 15, 16, 17, 80, 81, 975, 976, 977, 1024, 5000, 2_000_003] {
        let (from, to) = (rng.usize(..20), rng.usize(..20));
        let (values, mut expected) = (bytes(&mut rng, len), bytes(&mut rng, len + 40));
        let mut source = stream.alloc::<u8>(from + len).unwrap();
        let mut target = stream.upload(&expected).unwrap();
        stream
            .upload_into(&values, source.slice_mut(from..).unwrap())
            .unwrap();
        let (source, part) = (source.slice(from..), target.slice_mut(to..to + len));
        stream.copy(source.unwrap(), part.unwrap()).unwrap();
        expected[to..to + len].copy_from_slice(&values);
        assert!(stream.download(&target).unwrap() == expected, "{len} bytes");
    }
}

#[test]
fn boxes_of_any_pitch() {
    let (stream, mut rng) = (device(0).stream().unwrap(), Rng::with_seed(3));
    for _ in 0..30 {
        let extent @ [width, height, depth] =
            [rng.usize(1..200), rng.usize(1..30), rng.usize(1..4)];
        let [from, to] = [(); 2].map(|()| {
            let row = width + rng.usize(..9);
            [row, row * height + rng.usize(..9)]
        });
        let (values, mut expected) = (
            bytes(&mut rng, from[1] * depth),
            bytes(&mut rng, to[1] * depth),
        );
        let (source, mut target) = (
            stream.upload(&values).unwrap(),
            stream.upload(&expected).unwrap(),
        );
        stream
            .copy_3d(&source, from, &mut target, to, extent)
            .unwrap();
        for (z, y) in (0..depth).flat_map(|z| (0..height).map(move |y| (z, y))) {
            let row = &values[z * from[1] + y * from[0]..][..width];
            expected[z * to[1] + y * to[0]..][..width].copy_from_slice(row);
        }
        assert!(stream.download(&target).unwrap() == expected, "{extent:?}");
    }
}
