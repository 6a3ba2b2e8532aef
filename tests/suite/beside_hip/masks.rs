//! The visibility masks choose the same GPUs, in the same order, as they do for HIP.

use std::ffi::{CStr, c_char, c_int};

use hsa_runtime::Device;
use hsa_tests::{Rerun, runtime};

use super::Hip;

const ROCR: &str = "ROCR_VISIBLE_DEVICES";
const HIP: &str = "HIP_VISIBLE_DEVICES";
const CUDA: &str = "CUDA_VISIBLE_DEVICES";

/// The PCI addresses of HIP's GPUs.
fn seen_by_hip() -> Vec<String> {
    let hip = Hip::open();
    // SAFETY: the types are those of hip_runtime_api.h, and each call gets the room that it needs.
    unsafe {
        let count_of: extern "C" fn(*mut c_int) -> c_int = hip.function(c"hipGetDeviceCount");
        let address_of: extern "C" fn(*mut c_char, c_int, c_int) -> c_int =
            hip.function(c"hipDeviceGetPCIBusId");
        let mut count = 0;
        // 100 is hipErrorNoDevice.
        assert!([0, 100].contains(&count_of(&mut count)));
        let address = |device| {
            let mut text = [0; 32];
            assert_eq!(address_of(text.as_mut_ptr(), 32, device), 0);
            CStr::from_ptr(text.as_ptr()).to_str().unwrap().to_owned()
        };
        (0..count).map(address).collect()
    }
}

fn seen_by_us() -> Vec<String> {
    let address = |gpu: &hsa::Agent| gpu.pci_address().unwrap().to_string();
    Device::agents().unwrap().iter().map(address).collect()
}

/// What HIP and we see under `masks`, each as a list of PCI addresses.
fn compare(masks: &[(&str, &str)]) -> [String; 2] {
    let env = [masks, &[("HSA_RS_SIM_GPUS", "4")]].concat();
    let outcome = Rerun::this_test().run("list", &env);
    assert!(outcome.succeeded(), "{masks:?}: {outcome}");
    ["hip: ", "ours: "].map(|label| {
        let mut lines = outcome.stdout.lines();
        let list = lines.find_map(|line| line.strip_prefix(label));
        list.unwrap().to_owned()
    })
}

#[test]
#[ignore = "needs HIP"]
fn every_mask_means_what_it_means_to_hip_but_for_slurms_equal_lists() {
    if Rerun::role().is_some() {
        return println!("hip: {:?}\nours: {:?}", seen_by_hip(), seen_by_us());
    }
    let uuid = runtime().gpus().unwrap()[2].uuid().unwrap();
    let by_uuid = [
        format!("{uuid},0"),
        uuid[..uuid.len() - 1].to_owned(),
        uuid.to_lowercase(),
        format!(" {uuid}"),
    ];
    let lists = [
        "", " ", "2,0", "1,1,2", "0,7,1", "3,", "0,,1", ",0", "0, 1", "1\r", "01", "+1", "-1",
        "0-2", "all", "\"2,1\"", " \"1\" ", "\"\"", "'1'", "GPU-",
    ];
    let lists = lists.into_iter().chain(by_uuid.iter().map(String::as_str));
    let mut cases: Vec<Vec<_>> = lists.map(|list| vec![(HIP, list)]).collect();
    cases.extend([
        vec![],
        vec![(CUDA, "")],
        vec![(CUDA, "3,1")],
        vec![(HIP, ""), (CUDA, "1")],
        vec![(HIP, "\"\""), (CUDA, "1")],
        vec![(HIP, "2"), (CUDA, "")],
        vec![(ROCR, "3,1,2"), (HIP, "2,0")],
        vec![(ROCR, "3,1,2"), (CUDA, "1")],
        vec![(ROCR, "3,1"), (CUDA, "")],
        vec![(ROCR, "1,2"), (HIP, "1,2")],
        vec![(ROCR, "0,1"), (CUDA, "0,1")],
    ]);
    for masks in cases {
        let [hips, ours] = compare(&masks);
        assert_eq!(ours, hips, "{masks:?}");
    }

    let [hips, ours] = compare(&[(ROCR, "2,3"), (CUDA, "2,3")]);
    let [chosen_once, _] = compare(&[(ROCR, "2,3")]);
    assert_eq!(hips, "[]");
    assert_eq!(ours, chosen_once);
}
