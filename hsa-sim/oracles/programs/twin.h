// A twin is one source for both a GPU and the host. It defines `TWIN { ... }`, which runs for each
// of 64 lanes, reads IN(0) to IN(15) and hands results to PUT. The host runs the lanes one after
// another, so there a lane finds what others hold from their inputs. GFX90A or GFX942 is defined
// on both sides.

typedef unsigned char u8;
typedef signed char i8;
typedef unsigned short u16;
typedef short i16;
typedef unsigned u32;
typedef int i32;
typedef unsigned long u64;
typedef long i64;
typedef _Float16 f16;
typedef float f32;
typedef double f64;
#define VECTOR(type, count) typedef type type##x##count __attribute__((ext_vector_type(count)))
VECTOR(u8, 4); VECTOR(u16, 2); VECTOR(i16, 2); VECTOR(f16, 2); VECTOR(f32, 2);
VECTOR(u32, 2); VECTOR(u32, 3); VECTOR(u32, 4);

#define INLINE static inline __attribute__((always_inline))
// These nest, so each use gets names of its own.
#define UNIQUE(macro, ...) NUMBERED(macro, __COUNTER__, __VA_ARGS__)
#define NUMBERED(macro, n, ...) macro(n, __VA_ARGS__)
#define CAST_(n, type, value) ({ __auto_type from##n = (value); *(type *)&from##n; })
#define PICK_(n, order, x, y) ({ __auto_type a##n = (x); __auto_type b##n = (y); a##n order b##n ? a##n : b##n; })
#define CAST(type, value) UNIQUE(CAST_, type, value)
#define MIN(x, y) UNIQUE(PICK_, <, x, y)
#define MAX(x, y) UNIQUE(PICK_, >, x, y)
#define CLAMP(x, low, high) MIN(MAX(x, low), high)

// Which NaN an operation gives is not specified, so all count as one.
INLINE u64 bits_f16(f16 x) { return x != x ? 0x7e00 : CAST(u16, x); }
INLINE u64 bits_f32(f32 x) { return x != x ? 0x7fc00000 : CAST(u32, x); }
INLINE u64 bits_f64(f64 x) { return x != x ? 0x7ff8ul << 48 : CAST(u64, x); }
INLINE u64 bits_f16x2(f16x2 x) { return bits_f16(x.x) | bits_f16(x.y) << 16; }
INLINE u64 bits_f32x2(f32x2 x) { return bits_f32(x.x) | bits_f32(x.y) << 32; }
INLINE f16 to_f16(u64 x) { return CAST(f16, (u16)((x & 0x7fff) > 0x7c00 ? 0x7e00 : x)); }
INLINE f32 to_f32(u64 x) { return CAST(f32, (u32)((x & 0x7fffffff) > 0x7f800000 ? 0x7fc00000 : x)); }
INLINE f64 to_f64(u64 x) { return CAST(f64, x << 1 > 0x7fful << 53 ? 0x7ff8ul << 48 : x); }
INLINE f16x2 to_f16x2(u64 x) { return (f16x2){to_f16(x), to_f16(x >> 16)}; }
INLINE f32x2 to_f32x2(u64 x) { return (f32x2){to_f32(x), to_f32(x >> 32)}; }

// gfx942's 8-bit floats, by the table of formats in its ISA reference. Neither has an infinity.
#define FP8 3, 8
#define BF8 2, 16
INLINE f64 from_float8(u8 code, int fraction_bits, int bias) {
  int exponent = (code & 127) >> fraction_bits, one = 1 << fraction_bits;
  f64 size = __builtin_ldexp(code % one + (exponent ? one : 0), MAX(exponent, 1) - bias - fraction_bits);
  return code == 128 ? __builtin_nan("") : code > 128 ? -size : size;
}

#define IN_OF(lane, index) in[(index) * 64 + (lane)]
#define IN(index) IN_OF(id, index)
#define REPEAT(index, count) _Pragma("unroll") for (int index = 0; index < (count); index++)

#ifdef __AMDGCN__

#define GLOBAL __attribute__((address_space(1)))
#define SHARED __attribute__((address_space(3), loader_uninitialized))
// The first is what the device does, and the second what the host says that it means.
#define EITHER(device, host) (device)
#define PUT(value) (out[count++ * 64 + id] = (value))
#define TWIN \
  INLINE void lane(const GLOBAL u64 *in, GLOBAL u64 *out, GLOBAL u8 *spare, u32 id, u32 count); \
  __attribute__((amdgpu_kernel)) void twin(const GLOBAL u64 *restrict in, GLOBAL u64 *restrict out, \
                                           GLOBAL u8 *restrict spare) { \
    lane(in, out, spare, __builtin_amdgcn_workitem_id_x() & 63, 0); \
  } \
  INLINE void lane(const GLOBAL u64 *in, GLOBAL u64 *out, GLOBAL u8 *spare, u32 id, u32 count)

#else

#include <math.h>
#include <stdio.h>
#define GLOBAL
#define SHARED
#define EITHER(device, host) (host)
#define PUT(value) fwrite((u64[]){count++ * 64 + id, __LINE__, (value)}, 24, 1, stdout)
#define TWIN static void lane(const u64 *in, u8 *spare, u32 id, u32 count)
TWIN;

int main(void) {
  static u64 in[16 * 64], spare[4096];
  if (fread(in, sizeof in, 1, stdin) != 1) return 1;
  for (u32 id = 0; id < 64; id++) lane(in, (u8 *)spare, id, 0);
}

#endif
