//! `hsa run`.

use crate::Desk;

const SAXPY: &str = "run kernels/saxpy.hsaco saxpy --grid 1 --block 64 i32:6 f32:2";
const X: [f32; 6] = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];

/// A file as numpy's description of the format has it.
fn npy(version: u8, dtype: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': {dtype}, 'fortran_order': {fortran}, 'shape': {shape}, }}\n");
    let length = (header.len() as u32).to_le_bytes();
    let length = &length[..if version == 1 { 2 } else { 4 }];
    [
        b"\x93NUMPY",
        &[version, 0][..],
        length,
        header.as_bytes(),
        data,
    ]
    .concat()
}

fn floats(values: &[f32]) -> Vec<u8> {
    let shape = format!("({},)", values.len());
    npy(1, "'<f4'", "False", &shape, bytemuck::cast_slice(values))
}

/// The header without its spaces, and the values.
pub fn saved<T: bytemuck::Pod>(desk: &Desk, name: &str) -> (String, Vec<T>) {
    let file = desk.read(name);
    let start = 10 + usize::from(u16::from_le_bytes([file[8], file[9]]));
    assert_eq!((&file[..8], start % 64), (&b"\x93NUMPY\x01\x00"[..], 0));
    let header = String::from_utf8_lossy(&file[10..start]).replace(' ', "");
    let values = file[start..].chunks(size_of::<T>());
    (header, values.map(bytemuck::pod_read_unaligned).collect())
}

#[test]
fn every_layout_of_an_array_is_read_as_its_values() {
    let big_endian = X.map(f32::to_be_bytes).concat();
    let by_columns = [1.0_f32, 4.0, 2.0, 5.0, 3.0, 6.0];
    let little = bytemuck::cast_slice(&X);
    let desk = Desk::new();
    for file in [
        floats(&X),
        npy(2, "'<f4'", "False", "(1, 2, 3)", little),
        npy(3, "'<f4'", "True", "(6,)", little),
        npy(1, "'<f4'", "False", "(2L, 3L)", little),
        npy(1, "'>f4'", "False", "(6,)", &big_endian),
        npy(
            1,
            "'<f4'",
            "True",
            "(2, 3)",
            bytemuck::cast_slice(&by_columns),
        ),
    ] {
        desk.write("x.npy", file);
        let run = desk.hsa(&format!("{SAXPY} in:x.npy out:y.npy:f32:6"));
        let run = run.succeeds();
        assert_eq!(run.stdout, "");
        assert_eq!(run.stderr.lines().count(), 1, "{}", run.stderr);
        assert!(run.stderr.contains("simulator"));
        assert_eq!(saved::<f32>(&desk, "y.npy").1, X.map(|x| 2.0 * x));
    }
}

#[test]
fn an_array_is_updated_in_place_and_keeps_its_shape() {
    let desk = Desk::new();
    desk.write(
        "a.npy",
        npy(1, "'<f4'", "False", "(3, 2)", bytemuck::cast_slice(&X)),
    );
    (desk.hsa(&format!("{SAXPY} in:a.npy inout:a.npy:a.npy --device 7"))).succeeds();
    let (header, values) = saved::<f32>(&desk, "a.npy");
    assert_eq!(values, X.map(|x| 3.0 * x));
    assert!(header.contains("'descr':'<f4'") && header.contains("'shape':(3,2"));
}

#[test]
fn titles_and_units_of_time_come_back_as_they_were() {
    let desk = Desk::new();
    desk.write("x.npy", floats(&X));
    // As numpy 2 writes these types.
    for (dtype, expected) in [
        (
            "[(('Größe', 'a'), '>f4', (2,))]",
            r"[(('Gr\xf6\xdfe','a'),'<f4',(2,))]",
        ),
        ("[('t', '<M8[10s]')]", "[('t','<M8[10s]')]"),
        ("'<m8'", "'<m8'"),
    ] {
        desk.write("y.npy", npy(3, dtype, "False", "(3,)", &[0; 24]));
        let run = desk.hsa(&format!("{SAXPY} --reinterpret in:x.npy inout:y.npy:y.npy"));
        run.succeeds();
        let (header, values) = saved::<f32>(&desk, "y.npy");
        assert!(header.contains(&format!("'descr':{expected},")), "{header}");
        assert_eq!(values, X.map(|x| 2.0 * x));
    }
}

#[test]
fn files_that_hold_no_array_are_refused_by_name() {
    let of = |dtype| npy(1, dtype, "False", "(6,)", &[0; 96]);
    let nested = format!("{}{}", "(".repeat(30_000), ")".repeat(30_000));
    let desk = Desk::new();
    for (file, word) in [
        (of("'|O'"), "object"),
        (
            npy(
                2,
                "'<f4'",
                "False",
                &format!("({})", "1,".repeat(40_000)),
                &[0; 4],
            ),
            "axes",
        ),
        (
            npy(
                1,
                "'<f4'",
                "False",
                "(4294967296, 4294967296, 4294967296)",
                &[],
            ),
            "impossibly",
        ),
        (
            npy(1, "'<f4'", "False", "(1000000000000,)", &[]),
            "cut short",
        ),
        (npy(1, "'<f4'", "False", &nested, &[]), "header"),
        (floats(&X)[..20].into(), "cut short"),
        (b"PK\x03\x04".into(), ".npz"),
        (b"1,2,3\n".into(), "numpy.save"),
        (Vec::new(), "empty"),
    ] {
        desk.write("x.npy", file);
        (desk.hsa(&format!("{SAXPY} in:x.npy out:y.npy:f32:6"))).fails(1, &["x.npy", word]);
    }
}

#[test]
fn a_failed_run_leaves_its_outputs_untouched() {
    let desk = Desk::new();
    desk.write("x.npy", floats(&X));
    desk.write("y.npy", "precious");
    let saxpy = "run kernels/saxpy.hsaco saxpy";
    let buffers = "in:x.npy out:y.npy:f32:6";
    for (arguments, word) in [
        ("--grid 40000 --block 256 i32:10000000 f32:2", "saxpy"),
        ("--grid 1 --block 64 i32:6", "argument"),
        ("--grid 1 --block 64 i32:6 f64:2", "8"),
        ("--grid 1 --block 2048 i32:6 f32:2", "2048"),
        ("--grid 1 --block 64 --lds 1M i32:6 f32:2", "LDS"),
        ("--grid 1 --block 64 --device 8 i32:6 f32:2", "8"),
    ] {
        (desk.hsa(&format!("{saxpy} {arguments} {buffers}"))).fails(1, &[word]);
        assert_eq!(desk.read("y.npy"), b"precious");
    }
    let second_is_unwritable = format!("{SAXPY} out:y.npy:f32:6 out:missing/z.npy:f32:6");
    desk.hsa(&second_is_unwritable).fails(1, &["missing/z.npy"]);
    assert_eq!(desk.read("y.npy"), b"precious");
}

#[test]
fn another_type_is_refused_unless_its_bits_are_asked_for() {
    let desk = Desk::new();
    desk.write("x.npy", floats(&X));
    let saxpy = "run kernels/saxpy.hsaco saxpy --grid 1 --block 1 u32:1";
    for (arguments, words) in [
        (
            "i32:2 in:x.npy out:y.npy:f32:1",
            ["argument 1", "`float`", "i32"],
        ),
        (
            "f32:2 in:x.npy out:y.npy:f64:1",
            ["argument 3", "f64", "--reinterpret"],
        ),
        (
            "f32:2 in:x.npy in:x.npy",
            ["argument 3", "writes", "read-only"],
        ),
        (
            "f32:2 u64:8 out:y.npy:f32:1",
            ["argument 2", "pointer", "u64:0"],
        ),
    ] {
        desk.hsa(&format!("{saxpy} {arguments}")).fails(1, &words);
    }
    let two = "u32:0x40000000 in:x.npy out:y.npy:u32:1 --reinterpret";
    desk.hsa(&format!("{saxpy} {two}")).succeeds();
    assert_eq!(saved::<f32>(&desk, "y.npy").1, [2.0]);

    // The pointer lacks `const`. A launch may leave it alone, but not even write the same values.
    let idle = "run kernels/saxpy.hsaco saxpy --grid 1 --block 1 u32:0";
    desk.hsa(&format!("{idle} f32:2 in:x.npy in:x.npy"))
        .succeeds();
    desk.hsa(&format!("{saxpy} f32:0 in:x.npy in:x.npy"))
        .fails(1, &["read-only"]);
    desk.hsa(&format!("{saxpy} f32:2 in:x.npy in:x.npy --reinterpret"))
        .succeeds();

    // As on a GPU, only the changed values then tell.
    let unchecked = desk.with("HSA_RS_SIM_ALLOW", "argument");
    (unchecked.hsa(&format!("{saxpy} f32:2 in:x.npy in:x.npy")))
        .fails(1, &["argument 3", "inout:"]);
}

const SHAPES: &str = "run kernels/formats/shapes.hsaco --grid 1 --block 1";

#[test]
fn values_in_a_row_fill_structures_and_vectors() {
    let desk = Desk::new();
    desk.write("x.npy", floats(&X));
    let out = "out:o.npy:f64:1";
    for (kernel, arguments, expected) in [
        ("padded", "u8:1 f64:20 i32:300 i32:4000", 4321.0),
        ("padded", "u8:1 f64:20 i32:300 u32:0 i32:4000", 4321.0),
        ("vectors", "f32:1 f32:2 f32:3 i32:4 i32:5", 54321.0),
        ("vectors", "f32:1 f32:2 f32:3 f32:0 i32:4 i32:5", 54321.0),
        ("addresses", "in:x.npy i32:2 in:x.npy u64:0", 63.0),
        ("addresses", "in:x.npy i32:0 in:x.npy in:x.npy", 161.0),
    ] {
        desk.hsa(&format!("{SHAPES} {kernel} {out} {arguments}"))
            .succeeds();
        assert_eq!(saved::<f64>(&desk, "o.npy").1, [expected], "{arguments}");
    }
    for (kernel, arguments, word) in [
        ("padded", "u8:1 f64:20 i32:300", "too few"),
        ("padded", "u8:1 f64:20 i32:3 i32:3 i32:3 i32:3", "too many"),
        ("vectors", "f32:1 f32:2 f32:3 i32:4 f32:5", "`int2`"),
        (
            "pairs",
            "i32:1 i16:2 i16:3 i16:4 i32:5",
            "more than one way",
        ),
    ] {
        desk.hsa(&format!("{SHAPES} {kernel} {out} {arguments}"))
            .fails(1, &[word]);
    }
}

#[test]
fn every_dtype_is_read_and_saved_again() {
    let desk = Desk::new();
    let bytes: Vec<u8> = (1..=16).collect();
    let record = "[('a', '>i2', (2,)), ('', '|V4'), ('größe', [('c', '>c8')])]";
    for (dtype, count, saved_as, expected) in [
        ("'|b1'", 16, "'|b1'", &bytes[..8]),
        ("'<f1'", 16, "'|V1'", &bytes[..8]),
        ("'<V2'", 8, "'<V2'", &bytes[..8]),
        ("'>c8'", 2, "'<c8'", &[4, 3, 2, 1, 8, 7, 6, 5]),
        ("'>M8[ns]'", 2, "'<M8[ns]'", &[8, 7, 6, 5, 4, 3, 2, 1]),
        ("'>U2'", 2, "'<U2'", &[4, 3, 2, 1, 8, 7, 6, 5]),
        (
            record,
            1,
            r"('gr\xf6\xdfe', [('c', '<c8')",
            &[2, 1, 4, 3, 5, 6, 7, 8],
        ),
    ] {
        desk.write(
            "x.npy",
            npy(3, dtype, "False", &format!("({count},)"), &bytes),
        );
        let arguments = "inout:x.npy:x.npy out:o.npy:c64:1";
        desk.hsa(&format!("{SHAPES} first_bytes {arguments}"))
            .succeeds();
        let (header, values) = saved::<u8>(&desk, "o.npy");
        assert!(
            header.contains("'<c8'") && values == expected,
            "{dtype}: {values:?}"
        );
        let file = desk.read("x.npy");
        assert_eq!(&file[file.len() - 16..][..8], expected);
        assert!(String::from_utf8_lossy(&file).contains(saved_as), "{dtype}");
    }
}

#[test]
fn a_miss_lists_the_kernels() {
    let miss = Desk::new().hsa("run kernels/saxpy.hsaco daxpy --grid 1 --block 1");
    miss.fails(1, &["daxpy", "are saxpy"]);
}

#[test]
fn a_timeout_names_the_kernel() {
    let run = Desk::new().hsa("run kernels/forever.hsaco forever --grid 1 --block 1 --timeout 0.2");
    run.fails(1, &["forever"]);
}

#[test]
fn printf_goes_to_stdout() {
    let run = Desk::new().hsa("run kernels/services.hsaco chatter --grid 1 --block 1 u32:7 u32:2");
    assert_eq!(run.succeeds().stdout, "7 0 0\n7 0 1\n");
}

#[test]
fn a_trace_is_written_whether_or_not_the_kernel_faults() {
    let desk = Desk::new();
    for (count, status) in [(6, 0), (10_000_000, 1)] {
        let groups = count / 256 + 1;
        let run = desk.hsa(&format!(
            "run kernels/saxpy.hsaco saxpy --grid {groups} --block 256 --trace t.json \
             i32:{count} f32:2 out:x.npy:f32:6 out:y.npy:f32:6"
        ));
        assert_eq!(run.status, Some(status), "{}", run.stderr);
        let trace: serde_json::Value = serde_json::from_slice(&desk.read("t.json")).unwrap();
        assert!(trace.to_string().contains("saxpy"));
    }
}
