// What only gfx942 has: 8-bit floats, 64-bit moves and sums, and scratch addresses of two parts.
#include "twin.h"

// The nearest of all the codes, with one more step past the last for what overflows. With `chance`
// from 0 to 1, the code above wherever the distance from the one below and `chance` make a whole step.
static u8 to_float8(f64 x, int saturate, f64 chance, int fraction_bits, int bias) {
  if (x != x) return 128;
  f64 size = __builtin_fabs(x);
  int code = 0;
  while (code < 127 && from_float8(code + 1, fraction_bits, bias) <= size) code++;
  f64 below = from_float8(code, fraction_bits, bias);
  f64 step = code < 127 ? from_float8(code + 1, fraction_bits, bias) - below : below - from_float8(126, fraction_bits, bias);
  f64 part = (size - below) / step;
  code += chance >= 0 ? part + chance >= 1 : part > 0.5 || part == 0.5 && code % 2;
  if (code > 127 && !saturate) return 128;
  return code ? MIN(code, 127) | (x < 0) << 7 : 0;
}

#define CONVERSIONS(name, format, dropped) \
  REPEAT(n, 4) PUT(bits_f32(EITHER(__builtin_amdgcn_cvt_f32_##name(4 * id + n, 0), (f32)from_float8(4 * id + n, format)))); \
  PUT(bits_f32(EITHER(__builtin_amdgcn_cvt_f32_##name(word, 2), (f32)from_float8(word >> 16, format)))); \
  PUT(bits_f32x2(EITHER(__builtin_amdgcn_cvt_pk_f32_##name(word, 1), \
                        ((f32x2){from_float8(word >> 16, format), from_float8(word >> 24, format)})))); \
  REPEAT(n, 6) { \
    f32 x = values[n], y = values[5 - n]; \
    PUT((u32)EITHER(__builtin_amdgcn_cvt_pk_##name##_f32(x, -y, word, 1), \
                    (u16)word | to_float8(x, 0, -1, format) << 16 | to_float8(-y, 0, -1, format) << 24)); \
    PUT((u32)EITHER(__builtin_amdgcn_cvt_sr_##name##_f32(x, random, word, 1), \
                    word & ~0xff00 | to_float8(x, 0, (random >> 32 - dropped) / (f64)(1 << dropped), format) << 8)); \
    PUT(EITHER(({ \
      u32 r = 0; \
      asm("s_setreg_imm32_b32 hwreg(HW_REG_MODE, 23, 1), 1\n v_cvt_pk_" #name "_f32 %0, %1, %2\n" \
          "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 23, 1), 0" : "+v"(r) : "v"(x), "v"(y)); \
      r; \
    }), to_float8(x, 1, -1, format) | to_float8(y, 1, -1, format) << 8)); \
  }

TWIN {
  u32 word = IN(0), random = IN(1);
  // Any number, numbers in and around both ranges, and ties.
  f32 values[6] = {to_f32(IN(2))};
  REPEAT(n, 5) {
    u32 fraction = n < 2 ? 0x807fffff : n < 4 ? 0x80780000 : 0x80700000;
    values[n + 1] = CAST(f32, (u32)IN(3 + n) & fraction | (u32)(106 + (IN(8 + n) % 64 + id) % 40) << 23);
  }
  CONVERSIONS(fp8, FP8, 20)
  CONVERSIONS(bf8, BF8, 21)

  u64 a = IN(13), b = IN(14);
  PUT(EITHER(({ u64 r; asm("v_lshl_add_u64 %0, %1, 3, %2" : "=v"(r) : "v"(a), "v"(b)); r; }), (a << 3) + b));
  PUT(EITHER(({ u64 r; asm("s_nop 1\n v_mov_b64 %0, %1 row_newbcast:5" : "=&v"(r) : "v"(a)); r; }), IN_OF(id & 48 | 5, 13)));
  f32 x = values[1], y = values[2];
  PUT(bits_f32(EITHER(({ f32 r; asm("v_fmamk_f32 %0, %1, 0x3fc00001, %2" : "=v"(r) : "v"(x), "v"(y)); r; }), fmaf(x, 0x1.800002p0f, y))));
  PUT(bits_f32(EITHER(({ f32 r; asm("v_fmaak_f32 %0, %1, %2, 0x3fc00001" : "=v"(r) : "v"(x), "v"(y)); r; }), fmaf(x, y, 0x1.800002p0f))));

  // Scratch by a constant alone, by a scalar, by a vector, and by both.
  volatile u32 stack[64];
  REPEAT(n, 64) stack[n] = word + n;
  u32 uniform = IN_OF(0, 15) % 32;
  PUT(stack[7]);
  PUT(stack[uniform]);
  PUT(stack[id]);
  PUT(EITHER(({
    u32 r;
    asm volatile("scratch_load_dword %0, %1, %2 offset:4\n s_waitcnt 0" : "=v"(r) : "v"(id / 4 * 4),
                 "s"(__builtin_amdgcn_readfirstlane((u32)(u64)stack + 4 * uniform)) : "memory");
    r;
  }), stack[uniform + id / 4 + 1]));
}
