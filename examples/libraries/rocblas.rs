//! A matrix product by rocBLAS between two kernels of ours, with no wait on the host.
//!
//! `cargo run --example rocblas --features rocblas`, with rocBLAS's folder on `LIBRARY_PATH`.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use hsa_runtime::{Accesses, Device, Grid, In, InOut};

type Handle = *mut c_void;
const NO_TRANSPOSE: c_int = 111;

// From rocblas.h. A `-sys` crate's declarations fit in the same way, whatever its pointer types.
#[link(name = "rocblas")]
unsafe extern "C" {
    fn rocblas_create_handle(handle: *mut Handle) -> c_int;
    fn rocblas_destroy_handle(handle: Handle) -> c_int;
    fn rocblas_set_stream(handle: Handle, stream: *mut c_void) -> c_int;
    fn rocblas_sgemm(
        handle: Handle,
        transpose_a: c_int,
        transpose_b: c_int,
        m: c_int,
        n: c_int,
        k: c_int,
        alpha: &f32,
        a: *const f32,
        lda: c_int,
        b: *const f32,
        ldb: c_int,
        beta: &f32,
        c: *mut f32,
        ldc: c_int,
    ) -> c_int;
}

const N: usize = 96;
const ROUNDS: usize = 3;

fn check(status: c_int) -> Result<(), String> {
    match status {
        0 => Ok(()),
        _ => Err(format!("rocBLAS returned status {status}")),
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    hsa_examples::start()?;
    let gpu = Device::open(0)?;
    let module = gpu.load(include_bytes!("../kernels/saxpy.hsaco"))?;
    let saxpy = module.kernel::<(u32, f32, In<f32>, InOut<f32>)>("saxpy")?;
    let stream = gpu.stream()?;

    let mut blas = null_mut();
    // SAFETY: the handle is used only once it has been created.
    stream.with_hip(&Accesses::new(), |hip| unsafe {
        check(rocblas_create_handle(&mut blas))?;
        check(rocblas_set_stream(blas, hip.raw()))
    })??;

    // Small whole numbers, so that every sum is exact.
    let matrix = |modulus| Vec::from_iter((0..N * N).map(|i| (i % modulus) as f32 - 2.0));
    let (host_x, host_b) = (matrix(5), matrix(7));
    let (x, b) = (stream.upload(&host_x)?, stream.upload(&host_b)?);
    let (mut a, mut sum) = (stream.zeros::<f32>(N * N)?, stream.zeros::<f32>(N * N)?);
    let (len, n) = ((N * N) as u32, N as c_int);
    for _ in 0..ROUNDS {
        // SAFETY: the kernel touches `len` elements of each buffer.
        unsafe { stream.launch(&saxpy, Grid::covering(len, 256), (len, 1.0, &x, &mut a)) }?;

        let mut product = stream.alloc::<f32>(N * N)?;
        let mut accesses = Accesses::new();
        let (pa, pb) = (accesses.read(&a).as_raw(), accesses.read(&b).as_raw());
        let (pc, op) = (accesses.write(&mut product).as_raw(), NO_TRANSPOSE);
        // SAFETY: each matrix has N x N elements, and is used as it was declared.
        check(stream.with_hip(&accesses, |_| unsafe {
            rocblas_sgemm(blas, op, op, n, n, n, &1.0, pa, n, pb, n, &0.0, pc, n)
        })?)?;
        drop(accesses);

        let arguments = (len, 2.0, &product, &mut sum);
        // SAFETY: the kernel touches `len` elements of each buffer.
        unsafe { stream.launch(&saxpy, Grid::covering(len, 256), arguments) }?;
    }
    let sum = stream.download(&sum)?;
    // SAFETY: its work has finished, and it is not used again.
    check(unsafe { rocblas_destroy_handle(blas) })?;

    // Round r adds 2 r X B. The matrices are stored by columns.
    let factor = (ROUNDS * (ROUNDS + 1)) as f32;
    for (index, &found) in sum.iter().enumerate() {
        let (row, column) = (index % N, index / N);
        let terms = (0..N).map(|k| host_x[k * N + row] * host_b[column * N + k]);
        assert_eq!(found, factor * terms.sum::<f32>(), "element {index}");
    }
    println!("{ROUNDS} products of {N} x {N} by rocBLAS are exact");
    Ok(())
}
