//! Turns a function of one lane's values into one over whole registers.

use crate::LANES;
use crate::context::Output;
use crate::float::F16;
use crate::operand::Type;
use crate::row::Pair;
use crate::wave::Mode;

pub(super) type Inputs<'a> = [&'a Pair; 4];

#[inline(always)]
pub(super) fn wide(pair: &Pair, lane: usize) -> u64 {
    u64::from(pair[0][lane]) | u64::from(pair[1][lane]) << 32
}

#[inline(always)]
pub(super) fn set_wide(pair: &mut Pair, lane: usize, value: u64) {
    pair[0][lane] = value as u32;
    pair[1][lane] = (value >> 32) as u32;
}

/// Two half-precision numbers in one register.
#[derive(Clone, Copy)]
pub(super) struct F16x2(pub [F16; 2]);

/// The lane's own number.
#[derive(Clone, Copy)]
pub(super) struct LaneId(pub u32);

pub(super) trait Argument {
    const TYPE: Type;
    fn get(pair: &Pair, lane: usize) -> Self;
}

pub(super) trait Outcome {
    /// `None` if no vector register is written.
    const TYPE: Option<Type>;
    const HAS_FLAG: bool = false;
    fn put(self, output: &mut Output, lane: usize);
}

macro_rules! words {
    ($($rust:ty: $kind:ident, $from:expr $(, $to:expr)?;)*) => {$(
        impl Argument for $rust {
            const TYPE: Type = Type::$kind;
            #[inline(always)]
            fn get(pair: &Pair, lane: usize) -> Self {
                $from(pair[0][lane])
            }
        }
        $(impl Outcome for $rust {
            const TYPE: Option<Type> = Some(Type::$kind);
            #[inline(always)]
            fn put(self, output: &mut Output, lane: usize) {
                output.rows[0][lane] = $to(self);
            }
        })?
    )*};
}

words! {
    u16: U16, |word| word as u16, u32::from;
    i16: I16, |word| word as i16, |value| u32::from(value as u16);
    F16: F16, |word| F16(word as u16), |value: F16| u32::from(value.0);
    u32: U32, u32::from, u32::from;
    i32: I32, u32::cast_signed, i32::cast_unsigned;
    f32: F32, f32::from_bits, f32::to_bits;
    F16x2: F16x2, |word| F16x2([F16(word as u16), F16((word >> 16) as u16)]);
    bool: Mask, |word| word != 0;
    LaneId: LaneId, LaneId;
    Mode: Mode, Mode;
}

macro_rules! pairs {
    ($($rust:ty: $kind:ident, $from:expr, $to:expr;)*) => {$(
        impl Argument for $rust {
            const TYPE: Type = Type::$kind;
            #[inline(always)]
            fn get(pair: &Pair, lane: usize) -> Self {
                $from(wide(pair, lane))
            }
        }
        impl Outcome for $rust {
            const TYPE: Option<Type> = Some(Type::$kind);
            #[inline(always)]
            fn put(self, output: &mut Output, lane: usize) {
                set_wide(&mut output.rows, lane, $to(self));
            }
        }
    )*};
}

pairs! {
    u64: U64, u64::from, u64::from;
    i64: I64, u64::cast_signed, i64::cast_unsigned;
    f64: F64, f64::from_bits, f64::to_bits;
}

impl Outcome for bool {
    const TYPE: Option<Type> = None;
    const HAS_FLAG: bool = true;

    #[inline(always)]
    fn put(self, output: &mut Output, lane: usize) {
        output.flags[lane] = if self { u32::MAX } else { 0 };
    }
}

impl<T: Outcome> Outcome for (T, bool) {
    const TYPE: Option<Type> = T::TYPE;
    const HAS_FLAG: bool = true;

    #[inline(always)]
    fn put(self, output: &mut Output, lane: usize) {
        self.0.put(output, lane);
        self.1.put(output, lane);
    }
}

/// A function of one lane. Its signature gives the instruction's operand types.
pub(super) trait LaneFn<Arguments>: Copy + Send + Sync + 'static {
    const SOURCES: &[Type];
    type Outcome: Outcome;
    fn apply(&self, inputs: &Inputs, output: &mut Output);
}

macro_rules! lane_fn {
    ($($argument:ident $position:tt),*) => {
        impl<F, R, $($argument: Argument),*> LaneFn<($($argument,)*)> for F
        where
            F: Fn($($argument),*) -> R + Copy + Send + Sync + 'static,
            R: Outcome,
        {
            const SOURCES: &[Type] = &[$($argument::TYPE),*];
            type Outcome = R;

            #[inline(always)]
            fn apply(&self, inputs: &Inputs, output: &mut Output) {
                let inputs = *inputs;
                let mut lane = 0;
                // A plain loop, as this is compiled once for every opcode.
                while lane < LANES {
                    self($($argument::get(inputs[$position], lane)),*).put(output, lane);
                    lane += 1;
                }
            }
        }
    };
}

lane_fn!(A 0);
lane_fn!(A 0, B 1);
lane_fn!(A 0, B 1, C 2);
lane_fn!(A 0, B 1, C 2, D 3);
