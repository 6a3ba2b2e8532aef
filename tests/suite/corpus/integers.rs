//! Integer arithmetic, control flow, the stack, and operations across a wave.

use super::case::{Case, Random};

#[test]
fn collatz() {
    let mut random = Random::new();
    let starts = random.vec(250, |r| r.u32(1..) >> r.u32(0..30) | 1);
    let (steps, peaks): (Vec<u32>, Vec<u64>) = (starts.iter())
        .map(|&start| {
            let next = |&v: &u64| (v != 1).then(|| if v % 2 == 1 { 3 * v + 1 } else { v / 2 });
            let path: Vec<u64> = std::iter::successors(Some(start.into()), next)
                .take(151)
                .collect();
            (path.len() as u32 - 1, path.into_iter().max().unwrap())
        })
        .unzip();
    Case::new("collatz.hsaco", "collatz", [3], [96])
        .input(&starts)
        .output(steps)
        .output(peaks)
        .value(250_u32)
        .value(150_u32)
        .run();
}

#[test]
fn scan_dynlds() {
    let x = Random::new().vec(3 * 320, |r| r.i32(-1_000_000..1_000_000));
    let want = (0..x.len()).map(|i| {
        let (group, item) = (i / 320, i % 320);
        x[group * 320..=i].iter().sum::<i32>() + 1000 * (item % 5 + group) as i32
    });
    Case::new("scan_dynlds.hsaco", "scan", [3], [320])
        .lds(2 * 320 * 4)
        .input(&x)
        .output(want)
        .run();
}

#[test]
fn wave() {
    let mut random = Random::new();
    let v = random.vec(256, |r| r.i32(-1000..1000));
    let real = random.reals(256, -1.0..1.0);
    let first = |i: usize| i / 64 * 64;
    let positives = |values: &[i32]| values.iter().filter(|&&value| value > 0).count() as i32;
    let ballot = |wave: &[i32]| {
        wave.iter()
            .rev()
            .fold(0_u64, |mask, &value| mask << 1 | u64::from(value > 0))
    };
    Case::new("wave.hsaco", "wave", [2], [128])
        .input(&v)
        .input(&real)
        .output((0..256).map(|i| v[first(i)..][..64].iter().sum::<i32>()))
        .output((0..256).map(|i| v[first(i)..=i].iter().sum::<i32>()))
        .output(v.chunks(64).map(ballot))
        .output((0..256).map(|i| positives(&v[first(i)..i]) + 100 * v[first(i) + 37]))
        .output((0..256).map(|i| real[first(i) + (i + 5) % 64]))
        .run();
}

#[test]
fn atomics_int() {
    let v = Random::new().vec(2000, |r| r.i32(..));
    let all = || v.iter().copied();
    let statistics = [
        all().max().unwrap(),
        all().min().unwrap(),
        all().fold(0, |bits, value| bits ^ value),
        all().fold(0, |bits, value| bits | 1 << (value & 14)),
        2000,
    ];
    let wide_sum = |parity| {
        all()
            .filter(|value| value & 1 == parity)
            .map(|value| u64::from(value as u32))
            .sum::<u64>()
    };
    Case::new("atomics_int.hipfb", "atomics_int", [8], [256])
        .input(&v)
        .value(2000_i32)
        .output((0..32).map(|bin| all().filter(|value| value & 31 == bin).count() as u32))
        .output(statistics)
        .output([0, 1].map(wide_sum))
        .output_in_any_order(0..2000_u32)
        .run();
}

#[test]
fn scratch_sort() {
    let mut random = Random::new();
    let x = random.vec(256 * 80, |r| r.i32(..));
    let lengths = random.vec(256, |r| r.i32(0..=80));
    let want = x.chunks(80).zip(&lengths).flat_map(|(row, &length)| {
        let mut row = row[..length as usize].to_vec();
        row.sort_unstable();
        row.resize(80, 0);
        row
    });
    Case::new("scratch_sort.hsaco", "scratch_sort", [2], [128])
        .input(&x)
        .input(&lengths)
        .output(want)
        .run();
}

#[test]
fn recursion() {
    let mut random = Random::new();
    let n = random.vec(256, |r| r.u32(0..10));
    let k: Vec<u32> = n.iter().map(|&n| random.0.u32(0..=n)).collect();
    let binomial = |(&n, &k): (&u32, &u32)| (0..k).fold(1, |value, i| value * (n - i) / (i + 1));
    let values: Vec<u32> = n.iter().zip(&k).map(binomial).collect();
    let calls = values.iter().map(|value| 2 * value - 1);
    Case::new("recursion.hsaco", "recursion", [2], [128])
        .input(&n)
        .input(&k)
        .output(values.clone())
        .output(calls)
        .run();
}

#[test]
fn fnptr() {
    let mut random = Random::new();
    let programs = random.vec(128 * 6, |r| r.i32(0..3));
    let pairs = random.vec(128 * 2, |r| r.i32(-1000..1000));
    let want = programs
        .chunks(6)
        .zip(pairs.chunks(2))
        .flat_map(|(program, pair)| {
            program
                .iter()
                .fold([pair[0], pair[1]], |[a, b], operation| match operation {
                    0 => [a + b, a - b],
                    1 => [b, -a],
                    _ => [a * 3, b >> 1],
                })
        });
    Case::new("fnptr.hsaco", "fnptr", [2], [64])
        .input(&programs)
        .update(&pairs, want)
        .value(6_i32)
        .run();
}

#[test]
fn div64() {
    const DIVISOR: u64 = 0x123_4567_89ab;
    let mut random = Random::new();
    let mut a = random.vec(512, |r| r.i64(..) >> r.u32(0..62));
    let mut b = random.vec(512, |r| {
        Some(r.i64(..) >> r.u32(0..62))
            .filter(|&b| b != 0)
            .unwrap_or(7)
    });
    a[..4].copy_from_slice(&[i64::MIN, i64::MAX, 0, -1]);
    b[..4].copy_from_slice(&[3, -1, 5, i64::MIN]);
    let pairs = || a.iter().copied().zip(b.iter().copied());
    Case::new("div64.hsaco", "div64", [4], [128])
        .input(&a)
        .input(&b)
        .output(pairs().flat_map(|(a, b)| [a / b, a % b]))
        .output(pairs().flat_map(|(a, b)| {
            [
                a as u64 / b as u64,
                a as u64 % DIVISOR,
                a as u64 / 1_000_000_007,
            ]
        }))
        .output(pairs().map(|(a, b)| (a >> 33) as i32 / (b as i32 | 1)))
        .value(DIVISOR)
        .run();
}

#[test]
fn bytes() {
    let mut random = Random::new();
    let rgb = random.vec(301 * 3, |r| r.u8(..));
    let delta = random.vec(301, |r| r.i8(..));
    let pcm = random.vec(301, |r| r.i16(..));
    let pixel = |i: usize| [0, 1, 2].map(|channel| i32::from(rgb[3 * i + channel]));
    let grey = (0..301).map(|i| {
        let [r, g, b] = pixel(i);
        (((77 * r + 150 * g + 29 * b) >> 8) + i32::from(delta[i])).clamp(0, 255) as u8
    });
    let loud = (0..301)
        .map(|i| ((i32::from(pcm[i]) * i32::from(delta[i])) >> 5).clamp(-32768, 32767) as i16);
    let bgra = (0..301).flat_map(|i| {
        let [r, g, b] = pixel(i);
        [b, g, r, i32::from(pcm[i] >> 8)].map(|channel| (channel + 200) as u8)
    });
    Case::new("bytes.hsaco", "bytes", [5], [64])
        .input(&rgb)
        .input(&delta)
        .input(&pcm)
        .output(grey)
        .output(loud)
        .output(bgra)
        .value(301_i32)
        .run();
}

fn dims(file: &str) {
    let pack = |[x, y, z]: [u32; 3]| x | y << 8 | z << 16;
    let indices =
        |[nx, ny, nz]: [u32; 3]| (0..nx * ny * nz).map(move |i| [i % nx, i / nx % ny, i / nx / ny]);
    let (grid, block) = ([2, 3, 4], [5, 7, 3]);
    let tag = hsa_tests::chip_number();
    let want = indices(grid).flat_map(|group| {
        indices(block).flat_map(move |item| [pack(item), pack(group), pack(block), pack(grid), tag])
    });
    Case::new(file, "dims", grid, block).output(want).run();
}

#[test]
fn dims_v4() {
    dims("dims_v4.hsaco");
}

#[test]
fn dims_v5() {
    dims("dims_v5.hipfb");
}
