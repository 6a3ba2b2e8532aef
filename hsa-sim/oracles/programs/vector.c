// Vector instructions and modifiers that C seldom compiles to, each beside its meaning.
#include "twin.h"

// The result starts as `old`. %1 to %3 are a, b and c.
#define V(text, host) PUT(EITHER(({ \
    u32 r = old; asm(text : "+&v"(r) : "v"(a), "v"(b), "v"(c) : "vcc", "m0", "v40", "v42", "v43", "a1", "a2", "s40", "s41"); r; \
  }), (u32)(host)))
#define V64(text, host) PUT(EITHER(({ \
    u64 r = old; asm(text : "+&v"(r) : "v"(a), "v"(b), "v"(wide) : "vcc"); r; \
  }), (u64)(host)))
#define PACK(low, high) ((u16)(low) | (u32)(u16)(high) << 16)
#define LO(x) (i64)(i16)(x)
#define HI(x) (i64)(i16)((x) >> 16)
#define ULO(x) (i64)(u16)(x)
#define UHI(x) (i64)((x) >> 16)
#define BYTE(x, n) (i64)((x) >> 8 * (n) & 255)
#define NIBBLE(x, n) (i64)((x) >> 4 * (n) & 15)
#define SUM(count, term) ({ i64 sum = 0; for (int n = 0; n < count; n++) sum += term; sum; })
#define ABS(x) __builtin_labs(x)
#define I16(x) CLAMP(x, -32768, 32767)
#define U16(x) CLAMP(x, 0, 65535)
#define I32(x) CLAMP(x, -0x80000000l, 0x7fffffffl)
#define U32(x) CLAMP(x, 0, 0xffffffffl)
#define SAD(x, masked) SUM(4, masked && !BYTE(b, n) ? 0 : ABS(BYTE(x, n) - BYTE(b, n)))
#define QUAD_SAD(masked) ({ u64 all = 0; \
    for (int at = 0; at < 4; at++) all |= (u64)(u16)(SAD(wide >> 8 * at, masked) + (wide >> 16 * at)) << 16 * at; all; })
#define F(x) (f64) CAST(f32, x)
#define H(x) (f64) CAST(f16, (u16)(x))
#define AS_F(x) CAST(u32, (f32)(x))
#define AS_H(x) CAST(u16, (f16)(x))

TWIN {
  u32 a = IN(0), b = IN(1), c = IN(2), old = IN(3);
  u64 wide = IN(4);

  V("v_alignbyte_b32 %0, %1, %2, %3", ((u64)a << 32 | b) >> c % 4 * 8);
  V("v_bfm_b32 %0, %1, %2", (1u << a % 32) - 1 << b % 32);
  V("v_ffbh_i32 %0, %1", a == 0 || a == -1 ? -1 : __builtin_clrsb(a) + 1);
  V("v_lerp_u8 %0, %1, %2, %3", SUM(4, (BYTE(a, n) + BYTE(b, n) + BYTE(c, n) % 2) / 2 << 8 * n));
  V("v_sad_u8 %0, %1, %2, %3", SAD(a, 0) + c);
  V("v_sad_hi_u8 %0, %1, %2, %3", (SAD(a, 0) << 16) + c);
  V("v_msad_u8 %0, %1, %2, %3 clamp", U32(SAD(a, 1) + c));
  V("v_sad_u16 %0, %1, %2, %3", ABS(ULO(a) - ULO(b)) + ABS(UHI(a) - UHI(b)) + c);
  V64("v_qsad_pk_u16_u8 %0, %3, %2, %3", QUAD_SAD(0));
  V64("v_mqsad_pk_u16_u8 %0, %3, %2, %3", QUAD_SAD(1));
  V("v_mad_i32_i24 %0, %1, %2, %3 clamp", I32((i64)((i32)a << 8 >> 8) * ((i32)b << 8 >> 8) + (i32)c));
  V("v_subrev_u32 %0, %1, %2 clamp", U32((i64)b - a));
  V64("v_mad_u64_u32 %0, vcc, %1, %2, %3 clamp", MIN((unsigned __int128)a * b + wide, ~0ul));
  V("v_mov_b32 v40, %1\n v_swap_b32 %0, v40\n v_sub_u32 %0, %0, v40", a - old);
  V("v_accvgpr_write_b32 a1, %1\n v_accvgpr_mov_b32 a2, a1\n v_accvgpr_read_b32 %0, a2", a);
  V("v_mov_b32 v42, %1\n s_set_gpr_idx_on 2, gpr_idx(SRC0)\n v_mov_b32 %0, v40\n s_set_gpr_idx_off", a);
  V("s_set_gpr_idx_on 3, gpr_idx(DST)\n v_mov_b32 v40, %2\n s_set_gpr_idx_off\n v_mov_b32 %0, v43", b);
  V("s_setvskip 1, 0\n v_mov_b32 %0, %1\n s_setvskip 0, 0", old);
  V("s_mov_b64 s[40:41], exec\n v_cmpx_lt_u32 vcc, %1, %2\n v_mov_b32 %0, %3\n s_mov_b64 exec, s[40:41]", a < b ? c : old);

  V("v_dot2_i32_i16 %0, %1, %2, %3 clamp", I32(LO(a) * LO(b) + HI(a) * HI(b) + (i32)c));
  V("v_dot2_u32_u16 %0, %1, %2, %3", ULO(a) * ULO(b) + UHI(a) * UHI(b) + c);
  V("v_dot2c_i32_i16 %0, %1, %2", LO(a) * LO(b) + HI(a) * HI(b) + old);
  V("v_dot4_i32_i8 %0, %1, %2, %3", SUM(4, (i8)BYTE(a, n) * (i8)BYTE(b, n)) + c);
  V("v_dot4c_i32_i8 %0, %1, %2", SUM(4, (i8)BYTE(a, n) * (i8)BYTE(b, n)) + old);
  V("v_dot4_u32_u8 %0, %1, %2, %3 clamp", U32(SUM(4, BYTE(a, n) * BYTE(b, n)) + c));
  V("v_dot8_u32_u4 %0, %1, %2, %3", SUM(8, NIBBLE(a, n) * NIBBLE(b, n)) + c);
  V("v_dot8_i32_i4 %0, %1, %2, %3", SUM(8, ((NIBBLE(a, n) ^ 8) - 8) * ((NIBBLE(b, n) ^ 8) - 8)) + c);
  V("v_dot8c_i32_i4 %0, %1, %2", SUM(8, ((NIBBLE(a, n) ^ 8) - 8) * ((NIBBLE(b, n) ^ 8) - 8)) + old);

  V("v_add_i16 %0, %1, %2 op_sel:[1,0,1] clamp", PACK(old, I16(HI(a) + LO(b))));
  V("v_mad_u16 %0, %1, %2, %3 op_sel:[0,1,1,0]", PACK(ULO(a) * UHI(b) + UHI(c), old >> 16));
  V("v_mad_legacy_i16 %0, %1, %2, %3 clamp", (u16)I16(LO(a) * LO(b) + LO(c)));
  V("v_mad_i32_i16 %0, %1, %2, %3 op_sel:[1,0,0,0]", HI(a) * LO(b) + c);
  V("v_mad_u32_u16 %0, %1, %2, %3", ULO(a) * ULO(b) + c);
  V("v_pk_mad_i16 %0, %1, %2, %3 op_sel:[1,0,0] op_sel_hi:[0,0,1] clamp",
    PACK(I16(HI(a) * LO(b) + LO(c)), I16(LO(a) * LO(b) + HI(c))));
  V("v_sat_pk_u8_i16 %0, %1", CLAMP(LO(a), 0, 255) | CLAMP(HI(a), 0, 255) << 8);
  V("v_cvt_pk_i16_i32 %0, %1, %2", PACK(I16((i32)a), I16((i32)b)));
  V("v_cvt_pk_u16_u32 %0, %1, %2", PACK(U16((i64)a), U16((i64)b)));
  V("v_cvt_off_f32_i4 %0, %1", AS_F(((NIBBLE(a, 0) ^ 8) - 8) / 16.0));
  V("v_cvt_f32_ubyte2 %0, %1", AS_F(BYTE(a, 2)));

  V("v_add_u32_sdwa %0, sext(%1), %2 dst_sel:BYTE_2 dst_unused:UNUSED_SEXT src0_sel:BYTE_1 src1_sel:WORD_1",
    (i8)((i8)BYTE(a, 1) + UHI(b)) << 16);
  V("v_sub_u32_sdwa %0, %1, sext(%2) dst_sel:BYTE_1 dst_unused:UNUSED_PRESERVE src0_sel:DWORD src1_sel:WORD_0",
    old & ~0xff00 | (u8)(a - LO(b)) << 8);

  // From here on the operands are floats of modest size, in single precision or as two halves.
  a = a & 0x87ff87ff | 0x38003800, b = b & 0x87ff87ff | 0x38003800, c = c & 0x87ff87ff | 0x38003800;
  old = old & 0x87ff87ff | 0x38003800;
  V("v_pk_fmac_f16 %0, %1, %2", PACK(AS_H(H(a) * H(b) + H(old)), AS_H(H(a >> 16) * H(b >> 16) + H(old >> 16))));
  V("v_pk_add_f16 %0, %1, %2 neg_lo:[1,0] neg_hi:[0,1]", PACK(AS_H(H(b) - H(a)), AS_H(H(a >> 16) - H(b >> 16))));
  V("v_mad_legacy_f16 %0, %1, %2, %3", AS_H(H(AS_H(H(a) * H(b))) + H(c)));
  V("v_dot2_f32_f16 %0, %1, %2, 1.0 neg_hi:[1,0,0]", AS_F(H(a) * H(b) - H(a >> 16) * H(b >> 16) + 1));
  V("v_fma_mixhi_f16 %0, |%1|, -%2, 2.0 op_sel:[1,0,0] op_sel_hi:[1,1,0]", PACK(old, AS_H((f32)(2 - fabs(H(a >> 16)) * H(b)))));
  V("v_cvt_pknorm_i16_f16 %0, %1, %2 op_sel:[0,1,0]", PACK(lrint(CLAMP(H(a), -1, 1) * 32767), lrint(CLAMP(H(b >> 16), -1, 1) * 32767)));
  V("v_cvt_norm_u16_f16 %0, %1", lrint(CLAMP(H(a), 0, 1) * 65535));
  V("v_sin_f16 %0, %1", AS_H(fmod(H(a), 0.5) ? sin(H(a) * 2 * M_PI) : 0));
  a += 0x4000000, b += 0x4000000;
#ifdef GFX90A
  V("v_mad_f32 %0, %1, -%2, |%3|", AS_F(F(AS_F(F(a) * -F(b))) + fabs(F(c))));
  V("v_madak_f32 %0, %1, %2, 0x40400000", AS_F(F(AS_F(F(a) * F(b))) + 3));
  V("v_madmk_f32 %0, %1, 0x40400000, %2", AS_F(F(AS_F(F(a) * 3)) + F(b)));
  V("v_mac_f32 %0, %1, %2", AS_F(F(AS_F(F(a) * F(b))) + F(old)));
#endif
  V("v_cvt_rpi_i32_f32 %0, %1", (i32)floor(F(a) + 0.5));
  V("v_cvt_flr_i32_f32 %0, %1", (i32)floor(F(a)));
  V("v_cvt_pknorm_u16_f32 %0, %1, %2", PACK(lrint(CLAMP(F(a), 0, 1) * 65535), lrint(CLAMP(F(b), 0, 1) * 65535)));
  V("v_cvt_pk_u8_f32 %0, %1, 2, %3", c & ~0xff0000 | CLAMP(lrint(F(a)), 0, 255) << 16);
}
