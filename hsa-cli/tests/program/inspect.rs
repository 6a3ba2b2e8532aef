//! `hsa inspect`, which needs no runtime.

use serde_json::json;

use crate::Desk;

fn without_a_runtime() -> Desk {
    Desk::new().with("HSA_RS_BACKEND", "rocr")
}

#[test]
fn a_kernel_is_listed_as_its_source_declares_it() {
    let listing = without_a_runtime()
        .hsa("inspect kernels/saxpy.hsaco --json")
        .json();
    let image = &listing["images"][0];
    assert_eq!(
        (&image["target"], &image["version"]),
        (&json!("gfx90a"), &json!(4))
    );
    assert_eq!(image["kernels"][0]["name"], "saxpy");
    let arguments = image["kernels"][0]["args"].as_array().unwrap().iter();
    let layout = arguments.map(|arg| json!([arg["kind"], arg["offset"], arg["size"]]));
    assert_eq!(
        json!(Vec::from_iter(layout)),
        json!([
            ["value", 0, 4],
            ["value", 4, 4],
            ["buffer", 8, 8],
            ["buffer", 16, 8]
        ])
    );
}

/// A SIMD of gfx90a has 512 VGPRs for each lane, handed out in blocks of 8, and a CU has four SIMDs.
#[test]
fn registers_and_occupancy_are_shown() {
    let desk = without_a_runtime();
    let listing = desk.hsa("inspect kernels/occupancy.ccob --json").json();
    let find = |list: &serde_json::Value, key: &str, value: &str| {
        let mut items = list.as_array().unwrap().iter();
        items.find(|item| item[key] == value).unwrap().clone()
    };
    let image = find(&listing["images"], "target", "gfx90a");
    let kernel = find(&image["kernels"], "name", "vgprs_129");
    assert_eq!(kernel["registers"]["vector"], 129);
    assert_eq!(
        kernel["occupancy"],
        json!({ "waves_per_simd": 3, "max_waves_per_simd": 8, "best_group_size": 256, "groups_per_compute_unit": 3 })
    );
    let text = desk.hsa("inspect kernels/occupancy.ccob").succeeds().stdout;
    assert!(
        text.contains("129 VGPRs") && text.contains("3 of 8 waves"),
        "{text}"
    );
}

#[test]
fn containers_are_known_by_content() {
    let desk = without_a_runtime();
    for file in ["stencil3d.hipfb", "matmul_lds.ccob", "formats/library.host"] {
        desk.write("k.hsaco", desk.read(&format!("kernels/{file}")));
        let listing = desk.hsa("inspect k.hsaco --json").json();
        let name = listing["images"][0]["kernels"][0]["name"].as_str();
        let text = desk.hsa("inspect k.hsaco").succeeds().stdout;
        assert!(name.is_some() && text.contains("gfx90a"), "{file}: {text}");
    }
}

#[test]
fn what_is_no_gpu_code_is_named() {
    let desk = without_a_runtime();
    desk.write("empty", "");
    desk.write("short", &desk.read("kernels/saxpy.hsaco")[..40]);
    for (file, word) in [
        ("empty", "is empty"),
        ("short", "cut short"),
        ("kernels/triton_kernels.py", "text"),
        ("absent", "No such file"),
    ] {
        desk.hsa(&format!("inspect {file}")).fails(1, &[file, word]);
    }
}
