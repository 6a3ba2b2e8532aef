//! Dropped memory comes back, whatever the program does next.

use hsa_runtime::{Buffer, Device, MemoryStats};
use hsa_tests::{isolated, kernel_file, wait_until};

use super::rig::{Rig, device};

const GIB: usize = 1 << 30;
/// A GPU whose cache holds 1 GiB.
const SMALL_GPU: [(&str, &str); 2] = [("HSA_RS_SIM_VRAM", "8G"), ("HSA_RS_SIM_GPUS", "1")];

fn stats(gpu: &Device) -> MemoryStats {
    gpu.memory_stats().unwrap()
}

#[test]
fn a_host_that_runs_ahead_does_not_fill_the_gpu_with_dropped_buffers() {
    for bytes in [GIB / 8, GIB + GIB / 4] {
        isolated(&SMALL_GPU, || {
            let rig = Rig::new(0);
            let (producer, consumer) = (rig.stream(), rig.stream());
            let mut sum = consumer.zeros::<u32>(1).unwrap();
            let gate = rig.gate(&producer);
            for _ in 0..100 {
                let mut batch = producer.alloc::<u32>(bytes / 4).unwrap();
                producer.fill(batch.slice_mut(..1).unwrap(), 1).unwrap();
                rig.mix(&consumer, &batch, &mut sum, 0).unwrap();
                let held = stats(&rig.gpu);
                assert!(held.cached + held.awaiting_release <= 2 * GIB, "{held:?}");
            }
            drop(gate);
            let expected = (0..100).fold(0, |sum, _| super::rig::mixed(1, sum, 0));
            assert_eq!(consumer.download(&sum).unwrap(), [expected]);
        });
    }
}

#[test]
fn what_awaits_release_is_bounded_whatever_its_sizes() {
    isolated(&SMALL_GPU, || {
        let rig = Rig::new(0);
        let stream = rig.stream();
        let gate = rig.gate(&stream);
        let gpu = rig.gpu.clone();
        let opener = std::thread::spawn(move || {
            wait_until(|| stats(&gpu).awaiting_release > GIB);
            std::thread::sleep(std::time::Duration::from_millis(200));
            let held = stats(&gpu);
            drop(gate);
            held
        });
        // Each is too large for any block before it.
        for step in 0..30 {
            let mut buffer = stream
                .alloc::<u32>((GIB / 4 + step * (1 << 20)) / 4)
                .unwrap();
            stream.fill(buffer.slice_mut(..1).unwrap(), 0).unwrap();
        }
        let held = opener.join().unwrap();
        assert!(held.awaiting_release < GIB + GIB / 2, "{held:?}");
    });
}

#[test]
fn memory_over_the_limit_is_freed_although_nobody_waits() {
    isolated(&SMALL_GPU, || {
        let rig = Rig::new(0);
        let stream = rig.stream();
        let gate = rig.gate(&stream);
        let mut huge = stream.alloc::<u32>(GIB / 2).unwrap();
        stream.fill(huge.slice_mut(..1).unwrap(), 1).unwrap();
        drop(huge);
        assert_eq!(stats(&rig.gpu).awaiting_release, 2 * GIB);
        drop(gate);
        wait_until(|| stats(&rig.gpu).awaiting_release == 0);
    });
}

#[test]
fn threads_that_fit_together_never_run_out_of_memory() {
    isolated(&SMALL_GPU, || {
        let rig = Rig::new(0);
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    let stream = rig.stream();
                    for _ in 0..100 {
                        let mut fifth = stream.alloc::<u32>(8 * GIB / 5 / 4).unwrap();
                        stream.fill(fifth.slice_mut(..1).unwrap(), 1).unwrap();
                    }
                });
            }
        });
    });
}

#[test]
fn a_working_set_pushes_stale_blocks_out_and_may_exceed_the_limit_for_a_while() {
    isolated(&SMALL_GPU, || {
        let gpu = device(0);
        let stream = gpu.stream().unwrap();
        let several = |count, bytes| -> Vec<Buffer<u8>> {
            (0..count).map(|_| stream.alloc(bytes).unwrap()).collect()
        };
        drop(several(256, GIB / 256));
        for (count, bytes) in [(4, GIB / 16), (8, GIB / 5)] {
            let before = stats(&gpu).misses;
            (0..500).for_each(|_| drop(several(count, bytes)));
            assert!(stats(&gpu).misses - before < 5 * count, "{:?}", stats(&gpu));
        }
        wait_until(|| stats(&gpu).cached + stats(&gpu).awaiting_release <= GIB);
    });
}

#[test]
fn the_cache_gives_way_to_a_module() {
    isolated(&SMALL_GPU, || {
        let gpu = device(0);
        let stream = gpu.stream().unwrap();
        let cached = stream.alloc::<u8>(GIB / 2).unwrap();
        let (mut live, mut size) = (Vec::new(), GIB);
        while size >= 4096 {
            match stream.alloc::<u8>(size) {
                Ok(buffer) => live.push(buffer),
                Err(_) => size /= 2,
            }
        }
        drop(cached);
        gpu.load(&kernel_file("streams/basics.hsaco")).unwrap();
        // On ROCr 7 the code can fit beside that of ROCr's own queue, which has come first.
        let may_fit = gpu.agent().runtime().release() >= hsa::Release::V7;
        assert!(stats(&gpu).cached == 0 || may_fit);
    });
}

#[test]
fn an_untracked_write_to_a_recycled_block_waits_for_its_earlier_reader() {
    isolated(&[("HSA_RS_CACHE_LIMIT", "4096")], || {
        let rig = Rig::new(0);
        let (owner, reader) = (rig.stream(), rig.stream());
        let x = owner.zeros::<u32>(1 << 14).unwrap();
        let mut copy = reader.alloc(1).unwrap();
        let gate = rig.gate(&reader);
        reader.copy(x.slice(..1).unwrap(), &mut copy).unwrap();
        drop(x);
        let y = owner.alloc::<u32>(1 << 14).unwrap();
        let store = rig
            .module
            .kernel::<(hsa_runtime::DevicePtr, i64)>("store_at");
        // SAFETY: the kernel writes the first element of a buffer that nothing else uses.
        unsafe { owner.launch(&store.unwrap(), super::rig::one(), (y.as_ptr(), 0)) }.unwrap();
        _ = owner.synchronize_timeout(std::time::Duration::from_millis(200));
        drop(gate);
        assert_eq!(reader.download(&copy).unwrap(), [0]);
    });
}

#[test]
fn a_device_allocates_only_memory_that_no_work_uses() {
    isolated(&[("HSA_RS_CACHE_LIMIT", "4096")], || {
        let rig = Rig::new(0);
        let (stream, mut first) = (rig.stream(), rig.gpu.alloc::<u32>(1 << 14).unwrap());
        let (address, gate) = (first.as_ptr(), rig.gate(&stream));
        stream.fill(&mut first, 9).unwrap();
        drop(first);
        assert_ne!(rig.gpu.alloc::<u32>(1 << 14).unwrap().as_ptr(), address);
        drop(gate);
    });
}

#[test]
fn memory_whose_address_is_revoked_waits_for_one_stream_only() {
    isolated(&[], || {
        let rig = Rig::new(0);
        let (held, user, other) = (rig.stream(), rig.stream(), rig.stream());
        let memory = user.alloc::<u32>(1 << 14).unwrap().share();
        let address = memory.as_ptr();
        let (long, short) = (rig.gate(&held), rig.gate(&user));
        // SAFETY: no work uses the address.
        unsafe { user.revoke_ptr(&memory) }.unwrap();
        drop(memory);
        let early = other.alloc::<u32>(1 << 14).unwrap();
        assert_ne!(early.tracked_ptr().address(), address.address());
        drop(short);
        user.synchronize().unwrap();
        assert_eq!(other.alloc::<u32>(1 << 14).unwrap().as_ptr(), address);
        drop(long);
    });
}
