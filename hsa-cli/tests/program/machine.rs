//! `hsa info`, `hsa doctor` and `hsa selftest`.

use serde_json::{Value, json};

use crate::Desk;

fn column(info: &Value, field: &str) -> Vec<Value> {
    let devices = info["devices"].as_array().unwrap();
    devices.iter().map(|device| device[field].clone()).collect()
}

#[test]
fn info_describes_an_mi250x_node() {
    let info = Desk::new().hsa("info --json").json();
    assert_eq!(info["backend"], "sim");
    assert_eq!(column(&info, "name"), ["gfx90a"; 8]);
    assert_eq!(column(&info, "numa_node"), [3, 3, 1, 1, 0, 0, 2, 2]);
}

#[test]
fn info_applies_the_masks_as_hip_does() {
    let all = column(&Desk::new().hsa("info --json").json(), "uuid");
    let rocr = ("ROCR_VISIBLE_DEVICES", "5, 2,7");
    let (hip, cuda) = (
        ("HIP_VISIBLE_DEVICES", "2,0"),
        ("CUDA_VISIBLE_DEVICES", "1"),
    );
    let cases: [(&[_], &[usize]); 5] = [
        (&[rocr], &[5, 2, 7]),
        (&[rocr, hip], &[7, 5]),
        (&[rocr, cuda], &[2]),
        (&[hip, cuda], &[2, 0]),
        (&[cuda], &[1]),
    ];
    for (masks, visible) in cases {
        let desk = (masks.iter()).fold(Desk::new(), |desk, (name, list)| desk.with(name, list));
        let expected = Vec::from_iter(visible.iter().map(|&index| all[index].clone()));
        assert_eq!(
            column(&desk.hsa("info --json").json(), "uuid"),
            expected,
            "{masks:?}"
        );
    }
}

#[test]
fn a_bad_setting_is_named() {
    let info = Desk::new().with("HSA_RS_BACKEND", "gpu").hsa("info");
    info.fails(1, &["HSA_RS_BACKEND", "gpu", "rocr"]);
}

#[test]
fn doctor_quotes_the_mask_that_hides_every_gpu() {
    let healthy = Desk::new().hsa("doctor").succeeds();
    assert_eq!(healthy.stdout.matches("copies data").count(), 8);
    let masked = Desk::new().with("HIP_VISIBLE_DEVICES", "all").hsa("doctor");
    assert_eq!(masked.status, Some(1));
    assert!(
        masked.stdout.contains(r#"HIP_VISIBLE_DEVICES="all""#),
        "{}",
        masked.stdout
    );
}

#[test]
fn selftest_passes() {
    let report = Desk::new()
        .with("HSA_RS_SIM_GPUS", "2")
        .hsa("selftest --json")
        .json();
    assert_eq!(report["passed"], json!(true));
    assert!(
        report["checks"]
            .to_string()
            .contains("copy between devices")
    );
    let figures = report["figures"].as_array().unwrap();
    assert_eq!(figures.len(), 9);
    assert!(figures.iter().all(|it| it["value"].as_f64() > Some(0.0)));
}
