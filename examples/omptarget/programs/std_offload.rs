//! The host's half of a program that uses Rust's `std::offload`. The kernel is in `std_offload.c`.
#![feature(core_intrinsics)]
#![allow(internal_features)]

const LEN: usize = 256;

unsafe extern "C" {
    fn add_twice(x: &[f32; LEN], y: &mut [f32; LEN]);
}

fn main() {
    let x: [f32; LEN] = std::array::from_fn(|i| i as f32);
    let mut y = [1.0; LEN];
    for _ in 0..3 {
        core::intrinsics::offload::<_, _, ()>(add_twice, [2, 2, 1], [64, 1, 1], (&x, &mut y));
    }
    assert_eq!(y, x.map(|x| 1.0 + 6.0 * x));
}
