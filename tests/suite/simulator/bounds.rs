//! What a program on `hsa-runtime` is told when its kernel leaves a buffer.

use hsa_runtime::ErrorKind::MemoryFault;
use hsa_runtime::{Arg, Device, DevicePtr, Grid, In, InOut, Module, Out, Param, Result, Stream};
use hsa_tests::{assert_error, isolated, kernel_file};

use super::rig::{EMBEDDED, ITEMS, hex};

const CACHE_OFF: &str = "0";
const CACHE_ON: &str = "";

struct Program {
    module: Module,
    stream: Stream,
}

/// Without the cache each buffer is an allocation of its own, so `bounds` is off: the mappings must do.
#[track_caller]
fn with_cache(limit: &str, body: impl FnOnce(&Program)) {
    let allowed = if limit == CACHE_OFF { "bounds" } else { "" };
    let own = [("HSA_RS_CACHE_LIMIT", limit), ("HSA_RS_SIM_ALLOW", allowed)];
    isolated(&[&EMBEDDED[..], &own].concat(), || {
        let gpu = Device::open(0).unwrap();
        body(&Program {
            module: gpu.load(&kernel_file("mistakes.hsaco")).unwrap(),
            stream: gpu.stream().unwrap(),
        });
    });
}

impl Program {
    fn set_byte<P: Param>(&self, bytes: impl Arg<P>, index: i64) -> Result<()> {
        let kernel = self.module.kernel::<(P, i64)>("set_byte")?;
        // SAFETY: the GPU is simulated, and stops at any byte that is not the allocator's.
        unsafe {
            self.stream
                .launch(&kernel, Grid::exact(1, 1), (bytes, index))
        }?;
        self.stream.synchronize()
    }
}

#[test]
fn without_the_cache_the_first_byte_on_either_side_is_caught() {
    for (len, index) in [
        (1, 1),
        (101, 101),
        (101, -1),
        (4096, 4096),
        (3 << 20 | 1, 3 << 20 | 1),
    ] {
        with_cache(CACHE_OFF, |program| {
            let mut bytes = program.stream.alloc::<u8>(len as usize).unwrap();
            let start = bytes.as_ptr().address();
            for inside in [0, len - 1] {
                program.set_byte::<InOut<u8>>(&mut bytes, inside).unwrap();
            }
            let address = hex(start.wrapping_add_signed(index));
            let allocation = format!("{len}-byte allocation at {start:#x}");
            let words = ["kernel set_byte", "writes", &address, &allocation];
            assert_error(
                program.set_byte::<InOut<u8>>(&mut bytes, index),
                MemoryFault,
                &words,
            );
        });
    }
}

#[test]
fn without_the_cache_a_read_that_only_ends_outside_is_caught() {
    with_cache(CACHE_OFF, |Program { module, stream }| {
        let add_one = module
            .kernel::<(hsa_runtime::Reinterpret<In<u8>>, Out<u32>)>("add_one")
            .unwrap();
        let short = stream.zeros::<u8>(4 * ITEMS as usize - 1).unwrap();
        let mut out = stream.alloc(ITEMS as usize).unwrap();
        // SAFETY: the GPU is simulated, and stops at the last work-item's read.
        unsafe { stream.launch(&add_one, Grid::exact(ITEMS, ITEMS), (&short, &mut out)) }.unwrap();
        let words = ["kernel add_one", "reads 4 bytes", "255-byte allocation"];
        assert_error(stream.synchronize(), MemoryFault, &words);
    });
}

#[test]
fn without_the_cache_pinned_memory_is_checked_too() {
    with_cache(CACHE_OFF, |program| {
        let mut bytes = program.stream.device().pinned::<u8>(101).unwrap();
        program.set_byte::<InOut<u8>>(&mut bytes, 100).unwrap();
        let outside = program.set_byte::<InOut<u8>>(&mut bytes, 101);
        assert_error(
            outside,
            MemoryFault,
            &["101-byte allocation", "host memory"],
        );
    });
}

#[test]
fn with_the_cache_a_buffer_ends_where_it_does_without() {
    // The last two leave the allocation as well.
    for offset in [101, 4096, -1] {
        with_cache(CACHE_ON, |program| {
            let place = format!("byte {offset} of the 101-byte argument 0");
            let mut bytes = program.stream.alloc::<u8>(101).unwrap();
            let outside = program.set_byte::<InOut<u8>>(&mut bytes, offset);
            assert_error(
                outside,
                MemoryFault,
                &["'bounds'", "kernel set_byte", &place],
            );
        });
    }
}

#[test]
fn a_use_after_free_is_caught_with_or_without_the_cache() {
    let use_freed = |program: &Program| {
        let freed = program.stream.alloc::<u8>(101).unwrap().as_ptr();
        program.set_byte::<DevicePtr>(freed, 0)
    };
    with_cache(CACHE_ON, |program| {
        assert_error(
            use_freed(program),
            MemoryFault,
            &["101-byte buffer", "dropped"],
        );
    });
    with_cache(CACHE_OFF, |program| {
        assert_error(
            use_freed(program),
            MemoryFault,
            &["101-byte allocation", "now freed"],
        );
    });
}
