//! One launch and what it must give.

use std::fmt::Debug;
use std::ops::Range;

use bytemuck::Pod;
use half::f16;
use hsa_runtime::{Arguments, Buffer, Device, ErrorKind, Grid, Groups, Untyped};
use hsa_tests::{assert_error, kernel_file, rocr_before, runtime};

/// Bytes after each output, which must come back unchanged.
const GUARD: [u8; 256] = [0x4d; 256];

pub struct Random(pub fastrand::Rng);

impl Random {
    pub fn new() -> Self {
        Self(fastrand::Rng::with_seed(0x90a))
    }

    pub fn vec<T>(&mut self, len: usize, mut make: impl FnMut(&mut fastrand::Rng) -> T) -> Vec<T> {
        (0..len).map(|_| make(&mut self.0)).collect()
    }

    pub fn reals(&mut self, len: usize, range: Range<f64>) -> Vec<f64> {
        self.vec(len, |r| range.start + r.f64() * (range.end - range.start))
    }

    /// Multiples of 1/32, whose sums and products are exact in any order.
    pub fn dyadic(&mut self, len: usize) -> Vec<f32> {
        self.vec(len, |r| f32::from(r.i8(-64..=64)) / 32.0)
    }
}

pub fn narrow(values: Vec<f64>) -> Vec<f32> {
    values.into_iter().map(|value| value as f32).collect()
}

#[derive(Clone, Copy)]
pub enum Tolerance {
    Absolute(f64),
    Relative(f64),
}

pub trait Element: Pod + PartialEq + Debug {
    fn is_near(self, want: Self, _: Tolerance) -> bool {
        self == want
    }
}

macro_rules! elements {
    ($($integer:ty),*; $($float:ty),*) => {
        $(impl Element for $integer {})*
        $(impl Element for $float {
            fn is_near(self, want: Self, tolerance: Tolerance) -> bool {
                let (got, want) = (f64::from(self), f64::from(want));
                let allowed = match tolerance {
                    Tolerance::Absolute(allowed) => allowed,
                    Tolerance::Relative(share) => share * want.abs(),
                };
                got == want || (got.is_nan() && want.is_nan()) || (want.is_finite() && (got - want).abs() <= allowed)
            }
        })*
    };
}
elements!(u8, i16, u16, i32, u32, i64, u64; f16, f32, f64);

type Verify = Box<dyn Fn(&[u8], Tolerance) -> Result<(), String>>;

enum Operand {
    Value(Vec<u8>),
    Input(Vec<u8>),
    Output {
        initial: Vec<u8>,
        verify: Verify,
        tolerance: Tolerance,
    },
}

pub struct Case {
    file: Vec<u8>,
    kernel: &'static str,
    grid: Grid,
    lds: usize,
    operands: Vec<Operand>,
}

impl Case {
    pub fn new<const G: usize, const B: usize>(
        file: &str,
        kernel: &'static str,
        groups: [u32; G],
        group_size: [u32; B],
    ) -> Self {
        let grid = Grid::new(Groups::new(groups), group_size);
        Self {
            file: kernel_file(file),
            kernel,
            grid,
            lds: 0,
            operands: Vec::new(),
        }
    }

    pub fn lds(self, lds: usize) -> Self {
        Self { lds, ..self }
    }

    pub fn value(self, value: impl Pod) -> Self {
        self.with(Operand::Value(bytemuck::bytes_of(&value).into()))
    }

    pub fn input<T: Pod>(self, values: &[T]) -> Self {
        self.with(Operand::Input(bytemuck::cast_slice(values).into()))
    }

    /// A zeroed buffer that must come to hold exactly `want`.
    pub fn output<T: Element>(self, want: impl IntoIterator<Item = T>) -> Self {
        let want: Vec<T> = want.into_iter().collect();
        self.update(&vec![T::zeroed(); want.len()], want)
    }

    pub fn output_in_any_order<T: Element + Ord>(
        self,
        sorted: impl IntoIterator<Item = T>,
    ) -> Self {
        let want: Vec<T> = sorted.into_iter().collect();
        self.checked(&vec![T::zeroed(); want.len()], want, <[T]>::sort_unstable)
    }

    pub fn update<T: Element>(self, initial: &[T], want: impl IntoIterator<Item = T>) -> Self {
        self.checked(initial, want.into_iter().collect(), |_| ())
    }

    /// Loosens the latest output.
    pub fn within(mut self, allowed: Tolerance) -> Self {
        let Some(Operand::Output { tolerance, .. }) = self.operands.last_mut() else {
            panic!("a tolerance must follow an output");
        };
        *tolerance = allowed;
        self
    }

    fn checked<T: Element>(self, initial: &[T], want: Vec<T>, arrange: fn(&mut [T])) -> Self {
        assert_eq!(initial.len(), want.len());
        let verify = Box::new(move |bytes: &[u8], tolerance| {
            let mut got: Vec<T> = bytes
                .chunks(size_of::<T>())
                .map(bytemuck::pod_read_unaligned)
                .collect();
            arrange(&mut got);
            match (0..want.len()).find(|&i| !got[i].is_near(want[i], tolerance)) {
                Some(i) => Err(format!("element {i} is {:?}, not {:?}", got[i], want[i])),
                None => Ok(()),
            }
        });
        let initial = [bytemuck::cast_slice(initial), &GUARD].concat();
        self.with(Operand::Output {
            initial,
            verify,
            tolerance: Tolerance::Absolute(0.0),
        })
    }

    fn with(mut self, operand: Operand) -> Self {
        self.operands.push(operand);
        self
    }

    pub fn run(self) {
        runtime();
        let gpu = Device::open(0).unwrap();
        let version = hsa_object::images(&self.file).find_map(|image| image.unwrap().version());
        if version == Some(6) && rocr_before(6, 2) {
            assert_error(
                gpu.load(&self.file),
                ErrorKind::IncompatibleCodeObject,
                &["-mcode-object-version=5"],
            );
            return;
        }
        let kernel = gpu
            .load(&self.file)
            .unwrap()
            .kernel::<Untyped>(self.kernel)
            .unwrap();
        let kernel = kernel.with_lds(self.lds).unwrap();
        let stream = gpu.stream().unwrap();
        let mut buffers: Vec<Option<Buffer<u8>>> = (self.operands.iter())
            .map(|operand| match operand {
                Operand::Value(_) => None,
                Operand::Input(initial) | Operand::Output { initial, .. } => {
                    Some(stream.upload(initial).unwrap())
                }
            })
            .collect();
        let mut arguments = Arguments::new();
        for (operand, buffer) in self.operands.iter().zip(&mut buffers) {
            match (operand, buffer) {
                (Operand::Value(bytes), _) if bytes.len() == 4 => {
                    arguments.value(bytemuck::pod_read_unaligned::<[u8; 4]>(bytes))
                }
                (Operand::Value(bytes), _) => {
                    arguments.value(bytemuck::pod_read_unaligned::<[u8; 8]>(bytes))
                }
                (Operand::Input(_), buffer) => arguments.buffer(Option::as_ref(buffer).unwrap()),
                (Operand::Output { .. }, buffer) => arguments.buffer_mut(buffer.as_mut().unwrap()),
            };
        }
        // SAFETY: each case gives its kernel buffers of the sizes that its source needs.
        unsafe { stream.launch(&kernel, self.grid, &arguments).unwrap() };
        drop(arguments);
        stream.synchronize().unwrap();

        for (index, (operand, buffer)) in self.operands.iter().zip(buffers).enumerate() {
            if let (
                Operand::Output {
                    verify, tolerance, ..
                },
                Some(buffer),
            ) = (operand, buffer)
            {
                let bytes = stream.download(&buffer).unwrap();
                let values = bytes
                    .strip_suffix(&GUARD)
                    .expect("the kernel wrote past its output");
                verify(values, *tolerance)
                    .unwrap_or_else(|problem| panic!("argument {index}: {problem}"));
            }
        }
    }
}
