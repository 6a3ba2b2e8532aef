//! Start-up errors that name their cause. Those that need a machine with other device files are
//! tested inside the `hsa` crate.

use hsa::inject::{Injector, Rule};
use hsa::{Backend, ErrorKind, PoolKind, Runtime};
use hsa_tests::{assert_error, gpu, isolated, runtime};

#[test]
fn a_library_that_does_not_load_is_named_with_the_remedy() {
    // A damaged file first on the path hides any ROCr that the linker would find.
    let folder = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("damaged-rocr");
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(folder.join("libhsa-runtime64.so.1"), "").unwrap();
    let env = [
        ("LD_LIBRARY_PATH", folder.to_str().unwrap()),
        ("LD_PRELOAD", ""),
        ("ROCM_PATH", " /no/rocm "),
    ];
    isolated(&env, || match Runtime::start(Backend::Rocr) {
        Err(error) if error.kind() == ErrorKind::NoRuntime => {
            assert_eq!(hsa::diagnose()[0].to_string(), error.to_string());
            let words = [
                "damaged-rocr",
                "/no/rocm/lib/libhsa-runtime64.so.1",
                "/opt/rocm/lib",
                "ROCM_PATH",
            ];
            assert_error::<()>(Err(error), ErrorKind::NoRuntime, &words);
        }
        _ => assert!(std::path::Path::new("/opt/rocm/lib/libhsa-runtime64.so.1").exists()),
    });
}

#[test]
fn masking_every_gpu_quotes_the_variables() {
    for mask in ["", "-1", "0-3", "all"] {
        isolated(
            &[("ROCR_VISIBLE_DEVICES", mask), ("HIP_VISIBLE_DEVICES", "0")],
            || {
                let quoted = format!("ROCR_VISIBLE_DEVICES={mask:?}");
                let words = [&quoted, "HIP_VISIBLE_DEVICES=\"0\"", "unset"];
                assert_error(runtime().gpus(), ErrorKind::NoDevice, &words);
            },
        );
    }
}

#[test]
fn an_empty_entry_in_rocrs_mask_is_named() {
    for mask in ["0,,1", ",0", "0, ", " "] {
        isolated(&[("ROCR_VISIBLE_DEVICES", mask)], || {
            let words = [&format!("ROCR_VISIBLE_DEVICES={mask:?}"), "empty entry"];
            let error = assert_error(Runtime::get(), ErrorKind::InvalidSetting, &words);
            let mut diagnoses = hsa::diagnose().into_iter();
            assert!(diagnoses.any(|found| found.to_string() == error.to_string()));
        });
    }
}

#[test]
fn a_bad_gfx_override_is_named() {
    for (value, words) in [
        ("", ["empty", "unset"]),
        ("gfx90a", ["\"gfx90a\"", "9.0.10"]),
    ] {
        isolated(&[("HSA_OVERRIDE_GFX_VERSION", value)], || {
            let names_it = |error: &hsa::Error| {
                let message = error.to_string();
                error.kind() == ErrorKind::InvalidSetting
                    && words
                        .iter()
                        .chain(&["HSA_OVERRIDE_GFX_VERSION"])
                        .all(|word| message.contains(word))
            };
            assert!(hsa::diagnose().iter().any(names_it));
            // Only ROCr reads the variable.
            match Runtime::get() {
                Ok(runtime) => assert_eq!(runtime.backend(), Backend::Sim),
                Err(error) => assert!(names_it(&error) && error.status().is_some(), "{error}"),
            }
        });
    }
}

#[test]
fn a_failed_start_keeps_its_status_and_can_be_tried_again() {
    isolated(&[], || {
        Injector::install()
            .unwrap()
            .add(Rule::call("hsa_init").unwrap());
        let error = Runtime::get().unwrap_err();
        assert_eq!(
            error.status().unwrap().raw(),
            hsa_sys::HSA_STATUS_ERROR_OUT_OF_RESOURCES
        );
        assert_eq!(runtime().gpus().unwrap().len(), 8);
    });
}

#[test]
fn under_a_launcher_errors_begin_with_host_and_rank() {
    let slurm = ("SLURM_PROCID", "0");
    for env in [
        [slurm, ("OMPI_COMM_WORLD_RANK", "17")],
        [slurm, ("PMI_RANK", " 17")],
        [slurm, ("PALS_RANKID", "17")],
        [("SLURM_PROCID", "17"); 2],
    ] {
        isolated(&env, || {
            let mut host = [0_u8; 256];
            // SAFETY: the buffer has the length given.
            unsafe { libc::gethostname(host.as_mut_ptr().cast(), host.len() - 1) };
            let host = std::ffi::CStr::from_bytes_until_nul(&host)
                .unwrap()
                .to_str()
                .unwrap();
            let message = gpu(0)
                .pool(PoolKind::Coarse)
                .unwrap()
                .allocate(1 << 50)
                .unwrap_err()
                .to_string();
            assert!(
                message.starts_with(&format!("[{host} rank 17] cannot allocate")),
                "{message}"
            );
            assert!(!message.contains('\n'));
        });
    }
}
