//! Floating-point arithmetic.

use super::builder::Table;
use crate::Chip;
use crate::float::{
    F16, Float, cos_turns, cube, div_fixup, div_fmas, div_scale, fract, frexp, ldexp, mad, max,
    max3, med3, min, min3, mul_legacy, sin_turns, trig_preop,
};
use crate::vector::lane::F16x2;
use crate::vector::opcode::Form::{
    Accumulate, Dot, LiteralAddend, LiteralFactor, Mixed, Packed, PackedAccumulate,
};
use crate::vector::opcode::Formula::{
    Difference, Product, ProductSum, ReverseDifference, Scaling, Sum,
};
use crate::vector::opcode::{VOP1, VOP2, VOP3P};

pub(super) fn add(t: &mut Table) {
    half(t);
    single(t);
    double(t);
}

#[rustfmt::skip]
fn half(t: &mut Table) {
    let sum = |a: F16, b: F16| F16::nearest(a.wide() + b.wide());
    let product = |a: F16, b: F16| F16::nearest(a.wide() * b.wide());
    let fma = |a: F16, b: F16, c: F16| F16::nearest(a.wide() * b.wide() + c.wide());
    t.add(VOP2 + 31, "v_add_f16", sum).rounds(Sum);
    t.add(VOP3P + 15, "v_pk_add_f16", sum).rounds(Sum).form(Packed);
    t.add(VOP2 + 32, "v_sub_f16", |a: F16, b: F16| F16::nearest(a.wide() - b.wide())).rounds(Difference);
    t.add(VOP2 + 33, "v_subrev_f16", |a: F16, b: F16| F16::nearest(b.wide() - a.wide()))
        .rounds(ReverseDifference);
    t.add(VOP2 + 34, "v_mul_f16", product).rounds(Product);
    t.add(VOP3P + 16, "v_pk_mul_f16", product).rounds(Product).form(Packed);
    t.add(494, "v_fma_legacy_f16", fma).rounds(ProductSum);
    t.add(518, "v_fma_f16", fma).rounds(ProductSum).halves();
    t.add(VOP3P + 14, "v_pk_fma_f16", fma).rounds(ProductSum).form(Packed);
    t.add(VOP2 + 60, "v_pk_fmac_f16", fma).rounds(ProductSum).form(PackedAccumulate);
    t.add(VOP2 + 35, "v_mac_f16", mad::<F16>).form(Accumulate).halves();
    t.add(VOP2 + 36, "v_madmk_f16", mad::<F16>).form(LiteralFactor).halves();
    t.add(VOP2 + 37, "v_madak_f16", mad::<F16>).form(LiteralAddend).halves();
    t.add(490, "v_mad_legacy_f16", mad::<F16>);
    t.add(515, "v_mad_f16", mad::<F16>).halves();
    t.add(VOP2 + 55, "v_dot2c_f32_f16", dot2).form(Accumulate);
    t.add(VOP3P + 35, "v_dot2_f32_f16", dot2).form(Dot).halves();

    t.add(VOP2 + 45, "v_max_f16", max::<F16>);
    t.add(VOP3P + 18, "v_pk_max_f16", max::<F16>).form(Packed);
    t.add(VOP2 + 46, "v_min_f16", min::<F16>);
    t.add(VOP3P + 17, "v_pk_min_f16", min::<F16>).form(Packed);
    t.add(500, "v_min3_f16", min3::<F16>).halves();
    t.add(503, "v_max3_f16", max3::<F16>).halves();
    t.add(506, "v_med3_f16", med3::<F16>).halves();
    t.add(VOP2 + 51, "v_ldexp_f16", |a: F16, power: i16| ldexp(a, power.into())).rounds(Scaling);
    t.add(495, "v_div_fixup_legacy_f16", div_fixup::<F16>);
    t.add(519, "v_div_fixup_f16", div_fixup::<F16>).halves();

    t.add(VOP1 + 61, "v_rcp_f16", through::<F16>(f64::recip));
    t.add(VOP1 + 62, "v_sqrt_f16", through::<F16>(f64::sqrt));
    t.add(VOP1 + 63, "v_rsq_f16", through::<F16>(inverse_root));
    t.add(VOP1 + 64, "v_log_f16", through::<F16>(f64::log2));
    t.add(VOP1 + 65, "v_exp_f16", through::<F16>(f64::exp2));
    t.add(VOP1 + 66, "v_frexp_mant_f16", through::<F16>(|a| frexp(a).0));
    t.add(VOP1 + 67, "v_frexp_exp_i16_f16", |a: F16| frexp(a.wide()).1 as i16);
    t.add(VOP1 + 68, "v_floor_f16", through::<F16>(f64::floor));
    t.add(VOP1 + 69, "v_ceil_f16", through::<F16>(f64::ceil));
    t.add(VOP1 + 70, "v_trunc_f16", through::<F16>(f64::trunc));
    t.add(VOP1 + 71, "v_rndne_f16", through::<F16>(f64::round_ties_even));
    t.add(VOP1 + 72, "v_fract_f16", fract::<F16>);
    t.add(VOP1 + 73, "v_sin_f16", through::<F16>(sin_turns));
    t.add(VOP1 + 74, "v_cos_f16", through::<F16>(cos_turns));
}

#[rustfmt::skip]
fn single(t: &mut Table) {
    let (sum, product) = (|a: f32, b: f32| a + b, |a: f32, b: f32| a * b);
    let fma_to_half = |a: f32, b: f32, c: f32| F16::nearest(a.mul_add(b, c).into());
    t.add_hot(VOP2 + 1, "v_add_f32", sum).rounds(Sum);
    t.add(VOP3P + 50, "v_pk_add_f32", sum).rounds(Sum).form(Packed);
    t.add(VOP2 + 2, "v_sub_f32", |a: f32, b: f32| a - b).rounds(Difference);
    t.add(VOP2 + 3, "v_subrev_f32", |a: f32, b: f32| b - a).rounds(ReverseDifference);
    t.add_hot(VOP2 + 5, "v_mul_f32", product).rounds(Product);
    t.add(VOP3P + 49, "v_pk_mul_f32", product).rounds(Product).form(Packed);
    t.add(673, "v_mul_legacy_f32", mul_legacy);
    t.add_hot(459, "v_fma_f32", f32::mul_add).rounds(ProductSum);
    t.add_hot(VOP2 + 59, "v_fmac_f32", f32::mul_add).rounds(ProductSum).form(Accumulate);
    t.add_wide(VOP3P + 48, "v_pk_fma_f32", f32::mul_add).rounds(ProductSum).form(Packed);
    t.add_wide(VOP3P + 32, "v_fma_mix_f32", f32::mul_add).rounds(ProductSum).form(Mixed { high: false });
    t.add(VOP3P + 33, "v_fma_mixlo_f16", fma_to_half).rounds(ProductSum).form(Mixed { high: false });
    t.add(VOP3P + 34, "v_fma_mixhi_f16", fma_to_half).rounds(ProductSum).form(Mixed { high: true });
    if t.chip == Chip::Gfx90a {
        t.add(449, "v_mad_f32", mad::<f32>);
        t.add(VOP2 + 22, "v_mac_f32", mad::<f32>).form(Accumulate);
        t.add(VOP2 + 23, "v_madmk_f32", mad::<f32>).form(LiteralFactor);
        t.add(VOP2 + 24, "v_madak_f32", mad::<f32>).form(LiteralAddend);
        t.add(448, "v_mad_legacy_f32", |a: f32, b: f32, c: f32| mad(mul_legacy(a.flushed(), b.flushed()), 1.0, c));
    } else {
        t.add_wide(VOP2 + 23, "v_fmamk_f32", f32::mul_add).rounds(ProductSum).form(LiteralFactor);
        t.add_wide(VOP2 + 24, "v_fmaak_f32", f32::mul_add).rounds(ProductSum).form(LiteralAddend);
    }

    t.add_wide(VOP2 + 10, "v_min_f32", min::<f32>);
    t.add_wide(VOP2 + 11, "v_max_f32", max::<f32>);
    t.add(464, "v_min3_f32", min3::<f32>);
    t.add(467, "v_max3_f32", max3::<f32>);
    t.add(470, "v_med3_f32", med3::<f32>);
    t.add(648, "v_ldexp_f32", ldexp::<f32>).rounds(Scaling);
    t.add(478, "v_div_fixup_f32", div_fixup::<f32>);
    t.add(480, "v_div_scale_f32", div_scale::<f32>);
    t.add_wide(482, "v_div_fmas_f32", div_fmas(f32::mul_add)).denormals();
    let cube_part = |part: usize| move |x, y, z| cube(x, y, z)[part];
    t.add(452, "v_cubeid_f32", cube_part(0));
    t.add(453, "v_cubesc_f32", cube_part(1));
    t.add(454, "v_cubetc_f32", cube_part(2));
    t.add(455, "v_cubema_f32", cube_part(3));

    t.add(VOP1 + 27, "v_fract_f32", fract::<f32>);
    t.add(VOP1 + 28, "v_trunc_f32", through::<f32>(f64::trunc));
    t.add(VOP1 + 29, "v_ceil_f32", through::<f32>(f64::ceil));
    t.add(VOP1 + 30, "v_rndne_f32", through::<f32>(f64::round_ties_even));
    t.add(VOP1 + 31, "v_floor_f32", through::<f32>(f64::floor));
    t.add(VOP1 + 32, "v_exp_f32", without_denormals(f64::exp2));
    t.add(VOP1 + 75, "v_exp_legacy_f32", without_denormals(f64::exp2));
    t.add(VOP1 + 33, "v_log_f32", without_denormals(f64::log2));
    t.add(VOP1 + 76, "v_log_legacy_f32", without_denormals(f64::log2));
    t.add(VOP1 + 34, "v_rcp_f32", without_denormals(f64::recip));
    t.add(VOP1 + 35, "v_rcp_iflag_f32", without_denormals(f64::recip));
    t.add(VOP1 + 36, "v_rsq_f32", without_denormals(inverse_root));
    t.add(VOP1 + 39, "v_sqrt_f32", without_denormals(f64::sqrt));
    t.add(VOP1 + 41, "v_sin_f32", through::<f32>(sin_turns));
    t.add(VOP1 + 42, "v_cos_f32", through::<f32>(cos_turns));
    t.add(VOP1 + 51, "v_frexp_exp_i32_f32", |a: f32| frexp(a.into()).1);
    t.add(VOP1 + 52, "v_frexp_mant_f32", through::<f32>(|a| frexp(a).0));
}

#[rustfmt::skip]
fn double(t: &mut Table) {
    t.add_hot(640, "v_add_f64", |a: f64, b: f64| a + b).rounds(Sum);
    t.add_hot(641, "v_mul_f64", |a: f64, b: f64| a * b).rounds(Product);
    t.add_hot(460, "v_fma_f64", f64::mul_add).rounds(ProductSum);
    t.add_hot(VOP2 + 4, "v_fmac_f64", f64::mul_add).rounds(ProductSum).form(Accumulate);
    t.add(642, "v_min_f64", min::<f64>);
    t.add(643, "v_max_f64", max::<f64>);
    t.add(644, "v_ldexp_f64", ldexp::<f64>).rounds(Scaling);
    t.add(479, "v_div_fixup_f64", div_fixup::<f64>);
    t.add(481, "v_div_scale_f64", div_scale::<f64>);
    t.add_wide(483, "v_div_fmas_f64", div_fmas(f64::mul_add)).denormals();
    t.add(658, "v_trig_preop_f64", trig_preop);

    t.add(VOP1 + 23, "v_trunc_f64", through::<f64>(f64::trunc));
    t.add(VOP1 + 24, "v_ceil_f64", through::<f64>(f64::ceil));
    t.add(VOP1 + 25, "v_rndne_f64", through::<f64>(f64::round_ties_even));
    t.add(VOP1 + 26, "v_floor_f64", through::<f64>(f64::floor));
    t.add(VOP1 + 37, "v_rcp_f64", through::<f64>(f64::recip));
    t.add(VOP1 + 38, "v_rsq_f64", through::<f64>(inverse_root));
    t.add(VOP1 + 40, "v_sqrt_f64", through::<f64>(f64::sqrt));
    t.add(VOP1 + 48, "v_frexp_exp_i32_f64", |a: f64| frexp(a).1);
    t.add(VOP1 + 49, "v_frexp_mant_f64", through::<f64>(|a| frexp(a).0));
    t.add(VOP1 + 50, "v_fract_f64", fract::<f64>);
}

/// Computes in double precision, and rounds.
fn through<T: Float>(function: fn(f64) -> f64) -> impl Fn(T) -> T + Copy {
    move |a| T::nearest(function(a.wide()))
}

/// The single-precision transcendental unit has no denormals, whatever the mode.
fn without_denormals(function: fn(f64) -> f64) -> impl Fn(f32) -> f32 + Copy {
    move |a| f32::nearest(function(a.flushed().wide())).flushed()
}

fn inverse_root(a: f64) -> f64 {
    a.sqrt().recip()
}

/// It has no denormals, whatever the mode.
fn dot2(F16x2(a): F16x2, F16x2(b): F16x2, c: f32) -> f32 {
    let product = |at: usize| a[at].flushed().wide() * b[at].flushed().wide();
    f32::nearest(product(0) + product(1) + c.flushed().wide()).flushed()
}
