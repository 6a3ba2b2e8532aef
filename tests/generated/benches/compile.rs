//! What `Device::compile` costs beside its peers: a hit beside loading the same code from a file,
//! and a miss beside hiprtc called directly. docs/kernels.md has the command.

use std::error::Error;
use std::ffi::{CString, c_char, c_int, c_void};
use std::time::{Duration, SystemTime};
use std::{env, fs, ptr};

use hsa_runtime::{Backend, Device, Source};
use libloading::Library;

const KERNEL: &str =
    "extern \"C\" __global__ void wave(float* x) { x[threadIdx.x] = sinf(x[threadIdx.x]); }";

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    Backend::Auto.set_default();
    let gpu = Device::open(0)?;
    let target = gpu.target()?;
    // Neither our cache nor comgr's has seen it.
    let fresh = || {
        format!(
            "{KERNEL} __device__ auto stamp = \"{:?}\";",
            SystemTime::now()
        )
    };

    let (source, folder) = (Source::hip(fresh()), tempfile::tempdir()?);
    let file = folder.path().join("kernel.hsaco");
    fs::write(&file, source.compile_for(&target)?.code())?;
    let (hit, load) = medians(
        201,
        || Ok(gpu.compile(&source)?.close()?),
        || Ok(gpu.load(&fs::read(&file)?)?.close()?),
    )?;
    println!("hit {hit:.0?}, loading the file {load:.0?}");

    let rocm = env::var("ROCM_PATH").unwrap_or("/opt/rocm".into());
    // SAFETY: this is AMD's library.
    let hiprtc = unsafe { Library::new(format!("{rocm}/lib/libhiprtc.so"))? };
    let (miss, direct) = medians(
        21,
        || Ok(Source::hip(fresh()).compile_for(&target).map(drop)?),
        || compile_directly(&hiprtc, &fresh(), &target.to_string()),
    )?;
    let ratio = miss.as_secs_f64() / direct.as_secs_f64();
    println!("miss {miss:.2?}, hiprtc directly {direct:.2?}: {ratio:.2} times");
    Ok(())
}

/// That of all the process's threads, which other work on the machine changes least.
fn cpu_time() -> Duration {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the call only writes `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The two take turns, so that a busy machine slows both alike.
fn medians(
    rounds: usize,
    ours: impl Fn() -> Result<()>,
    peer: impl Fn() -> Result<()>,
) -> Result<(Duration, Duration)> {
    let time = |work: &dyn Fn() -> Result<()>| {
        let started = cpu_time();
        work().map(|()| cpu_time() - started)
    };
    let times = (0..rounds).map(|_| Ok((time(&ours)?, time(&peer)?)));
    let (mut ours, mut peer): (Vec<_>, Vec<_>) = times.collect::<Result<_>>()?;
    ours.sort();
    peer.sort();
    Ok((ours[rounds / 2], peer[rounds / 2]))
}

fn compile_directly(hiprtc: &Library, text: &str, target: &str) -> Result<()> {
    type Program = *mut c_void;
    type Texts = *const *const c_char;
    type Create = unsafe extern "C" fn(
        *mut Program,
        *const c_char,
        *const c_char,
        c_int,
        Texts,
        Texts,
    ) -> c_int;
    type Compile = unsafe extern "C" fn(Program, c_int, Texts) -> c_int;
    type Destroy = unsafe extern "C" fn(*mut Program) -> c_int;

    let (text, option) = (
        CString::new(text)?,
        CString::new(format!("--offload-arch={target}"))?,
    );
    let (mut program, name, none) = (ptr::null_mut(), c"kernel.hip".as_ptr(), ptr::null());
    // SAFETY: the types are those of hiprtc.h, and the strings end in NUL.
    let statuses = unsafe {
        [
            hiprtc.get::<Create>(b"hiprtcCreateProgram")?(
                &mut program,
                text.as_ptr(),
                name,
                0,
                none,
                none,
            ),
            hiprtc.get::<Compile>(b"hiprtcCompileProgram")?(program, 1, &option.as_ptr()),
            hiprtc.get::<Destroy>(b"hiprtcDestroyProgram")?(&mut program),
        ]
    };
    match statuses {
        [0, 0, 0] => Ok(()),
        _ => Err(format!("hiprtc answered {statuses:?}").into()),
    }
}
