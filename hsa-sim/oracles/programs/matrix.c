// Every MFMA shape, on small whole numbers so that the order of the sums does not matter.
// The host places elements by the general rule that AMD documents for all shapes.
#include "twin.h"

VECTOR(f16, 4); VECTOR(i16, 4); VECTOR(f64, 4);
VECTOR(f32, 4); VECTOR(f32, 16); VECTOR(f32, 32); VECTOR(i32, 4); VECTOR(i32, 16); VECTOR(i32, 32);

// Item `n` of matrix 0, 1 or 2 (A, B or C) in a lane.
#define ITEM(matrix, lane, n) ((int)((IN_OF(lane, matrix) + lane + n) * 0x9e3779b97f4a7c15 >> 60) - 8)
#define OWN(matrix, n) ITEM(matrix, id, n)
#define BF16(matrix, n) (i16)(CAST(u32, (f32)OWN(matrix, n)) >> 16)
#define ONE(m) OWN(m, 0)
#define HALVES(m) (f16x4){OWN(m, 0), OWN(m, 1), OWN(m, 2), OWN(m, 3)}
#define BYTES(m) CAST(i32, ((u8x4){OWN(m, 0), OWN(m, 1), OWN(m, 2), OWN(m, 3)}))
#define BF16_2(m) (i16x2){BF16(m, 0), BF16(m, 1)}
#define BF16_4(m) (i16x4){BF16(m, 0), BF16(m, 1), BF16(m, 2), BF16(m, 3)}
#define PAIR(m) (f32x2){OWN(m, 0), OWN(m, 1)}

// Ways to store a whole number from -8 to 7, and `words` words of items that are stored so.
#define HALF(x) 16, CAST(u16, (f16)(x))
#define BRAIN(x) 16, CAST(u32, (f32)(x)) >> 16
#define BYTE(x) 8, (u8)(x)
#define AS_fp8(x) 8, __builtin_amdgcn_cvt_pk_fp8_f32(x, 0, 0, 0) & 255
#define AS_bf8(x) 8, __builtin_amdgcn_cvt_pk_bf8_f32(x, 0, 0, 0) & 255
#define PACKED(type, words, store, m) ({ \
    u32x##words packed = 0; \
    REPEAT(n, 4 * words) PLACE(packed, words, n, store(OWN(m, n))); \
    *(type *)&packed; \
  })
#define PLACE(...) PLACE_(__VA_ARGS__)
#define PLACE_(packed, words, n, width, bits) if (n * width < 32 * words) packed[n * width / 32] |= (u32)(bits) << n * width % 32
#define BYTES_8(m) PACKED(i64, 2, BYTE, m)
// In each four bits, two rising places among four.
#define INDICES(lane) ((u32)IN_OF(lane, 3) & 0x55555555 | 0x88888888)
#define FLOAT8S(a, b) \
  MIXED(16x16x32_##a##_##b, AS_##a, AS_##b, 4, 16, 32) MIXED(32x32x16_##a##_##b, AS_##a, AS_##b, 16, 32, 16) \
  SPARSE(16x16x64_##a##_##b, i32, AS_##a, AS_##b, f32, 4, 16, 64, 0) SPARSE(32x32x32_##a##_##b, i32, AS_##a, AS_##b, f32, 16, 32, 32, 1)

#ifdef __AMDGCN__
#define ACCUMULATE(type, items, call) { \
    type##x##items c; \
    REPEAT(n, items) c[n] = OWN(2, n); \
    c = call; \
    REPEAT(n, items) PUT((i32)c[n]); \
  }
#define MIXED(name, a, b, items, side, depth) \
  ACCUMULATE(f32, items, __builtin_amdgcn_mfma_f32_##name(PACKED(i64, 2, a, 0), PACKED(i64, 2, b, 1), c, 0, 0, 0))
#define VECTOR_OF(type, bytes) type __attribute__((vector_size(bytes)))
#define SPARSE(name, word, a, b, type, items, side, depth, set) \
  ACCUMULATE(type, items, __builtin_amdgcn_smfmac_##type##_##name( \
      PACKED(VECTOR_OF(word, 8), 2, a, 0), PACKED(VECTOR_OF(word, 16), 4, b, 1), c, INDICES(id), 0, set))
#define MFMA_WITH(name, pack, type, items, side, depth, blocks, cbsz, abid, blgp) \
  ACCUMULATE(type, items, __builtin_amdgcn_mfma_##type##_##name(pack(0), pack(1), c, cbsz, abid, blgp))
#else
#define MFMA_WITH(name, pack, type, items, side, depth, blocks, cbsz, abid, blgp) \
  REPEAT(n, items) PUT(element(in, id, n, sizeof(type) == 8 ? 1 : 4, side, depth, blocks, cbsz, abid, blgp));

static i32 element(const u64 *in, int id, int item, int height, int side, int depth, int blocks, int cbsz, int abid, int blgp) {
  int across = 64 / side, sharing = (64 * height + side * side - 1) / (side * side), steps = depth * side * blocks / 64;
  for (int block = 0; block < blocks; block++)
    for (int i = 0; i < side; i++) {
      int j = id % side;
      if (item != block * (side * side / 64) + i / (height * across) * height + i % height) continue;
      if (id != (block % sharing + i / height % across * sharing) * side + j) continue;
      int sum = OWN(2, item);
      for (int k = 0; k < depth; k++) {
        int a = ((block >> cbsz << cbsz) + abid + k / steps * blocks) * side + i;
        int b = (block + k / steps * blocks) * side + j;
        b = (int[]){b, b & 31, b | 32, b + 16 & 63, b & 15, b & 15 | 16, b & 15 | 32, b | 48}[blgp];
        sum += ITEM(0, a, k % steps) * ITEM(1, b, k % steps);
      }
      return sum;
    }
  __builtin_trap();
}

#define MIXED(name, a, b, items, side, depth) MFMA(name, , f32, items, side, depth, 1)
#define SPARSE(name, word, a, b, type, items, side, depth, set) REPEAT(n, items) PUT(sparse(in, id, n, side, depth, set));

static i32 sparse(const u64 *in, int id, int item, int side, int depth, int set) {
  int steps = depth * side / 64, i = item / 4 * (256 / side) + id / side * 4 + item % 4, sum = OWN(2, item);
  for (int k = 0; k < depth; k++)
    for (int which = 0; which < 2; which++) {
      int a = k / steps * side + i, b = k / steps * side + id % side, stored = k % steps / 4 * 2 + which;
      if ((INDICES(a) >> set * steps + 2 * stored & 3) == k % 4) sum += ITEM(0, a, stored) * ITEM(1, b, k % steps);
    }
  return sum;
}
#endif
#define MFMA(...) MFMA_WITH(__VA_ARGS__, 0, 0, 0)

TWIN {
  MFMA(32x32x1f32, ONE, f32, 32, 32, 1, 2)
  MFMA(16x16x1f32, ONE, f32, 16, 16, 1, 4)
  MFMA(4x4x1f32, ONE, f32, 4, 4, 1, 16)
  MFMA(32x32x2f32, ONE, f32, 16, 32, 2, 1)
  MFMA(16x16x4f32, ONE, f32, 4, 16, 4, 1)
  MFMA(32x32x4f16, HALVES, f32, 32, 32, 4, 2)
  MFMA(16x16x4f16, HALVES, f32, 16, 16, 4, 4)
  MFMA(4x4x4f16, HALVES, f32, 4, 4, 4, 16)
  MFMA(32x32x8f16, HALVES, f32, 16, 32, 8, 1)
  MFMA(16x16x16f16, HALVES, f32, 4, 16, 16, 1)
  MFMA(32x32x4i8, BYTES, i32, 32, 32, 4, 2)
  MFMA(16x16x4i8, BYTES, i32, 16, 16, 4, 4)
  MFMA(4x4x4i8, BYTES, i32, 4, 4, 4, 16)
  MFMA(32x32x4bf16_1k, BF16_4, f32, 32, 32, 4, 2)
  MFMA(16x16x4bf16_1k, BF16_4, f32, 16, 16, 4, 4)
  MFMA(4x4x4bf16_1k, BF16_4, f32, 4, 4, 4, 16)
  MFMA(32x32x8bf16_1k, BF16_4, f32, 16, 32, 8, 1)
  MFMA(16x16x16bf16_1k, BF16_4, f32, 4, 16, 16, 1)
  MFMA(16x16x4f64, ONE, f64, 4, 16, 4, 1)
  PUT(EITHER((i32)__builtin_amdgcn_mfma_f64_4x4x4f64(ONE(0), ONE(1), ONE(2), 0, 0, 0), element(in, id, 0, 1, 4, 4, 4, 0, 0, 0)));

#ifdef GFX90A
  MFMA(32x32x8i8, BYTES, i32, 16, 32, 8, 1)
  MFMA(16x16x16i8, BYTES, i32, 4, 16, 16, 1)
  MFMA(32x32x2bf16, BF16_2, f32, 32, 32, 2, 2)
  MFMA(16x16x2bf16, BF16_2, f32, 16, 16, 2, 4)
  MFMA(4x4x2bf16, BF16_2, f32, 4, 4, 2, 16)
  MFMA(32x32x4bf16, BF16_2, f32, 16, 32, 4, 1)
  MFMA(16x16x8bf16, BF16_2, f32, 4, 16, 8, 1)
#else
  MFMA(16x16x8_xf32, PAIR, f32, 4, 16, 8, 1)
  MFMA(32x32x4_xf32, PAIR, f32, 16, 32, 4, 1)
  MFMA(32x32x16_i8, BYTES_8, i32, 16, 32, 16, 1)
  MFMA(16x16x32_i8, BYTES_8, i32, 4, 16, 32, 1)
  SPARSE(16x16x32_f16, f16, HALF, HALF, f32, 4, 16, 32, 3)
  SPARSE(32x32x16_f16, f16, HALF, HALF, f32, 16, 32, 16, 0)
  SPARSE(16x16x32_bf16, i16, BRAIN, BRAIN, f32, 4, 16, 32, 1)
  SPARSE(32x32x16_bf16, i16, BRAIN, BRAIN, f32, 16, 32, 16, 2)
  SPARSE(16x16x64_i8, i32, BYTE, BYTE, i32, 4, 16, 64, 1)
  SPARSE(32x32x32_i8, i32, BYTE, BYTE, i32, 16, 32, 32, 0)
  FLOAT8S(bf8, bf8) FLOAT8S(bf8, fp8) FLOAT8S(fp8, bf8) FLOAT8S(fp8, fp8)
  // For double precision, `blgp` negates A, B and C.
  PUT(EITHER((i32)__builtin_amdgcn_mfma_f64_4x4x4f64(ONE(0), ONE(1), ONE(2), 0, 0, 5), -element(in, id, 0, 1, 4, 4, 4, 0, 0, 0)));
  PUT(EITHER((i32)__builtin_amdgcn_mfma_f64_4x4x4f64(ONE(0), ONE(1), ONE(2), 0, 0, 3), element(in, id, 0, 1, 4, 4, 4, 0, 0, 0)));
#endif

  MFMA_WITH(32x32x1f32, ONE, f32, 32, 32, 1, 2, 1, 1, 1)
  MFMA_WITH(16x16x4f16, HALVES, f32, 16, 16, 4, 4, 2, 3, 2)
  MFMA_WITH(4x4x4i8, BYTES, i32, 4, 4, 4, 16, 3, 5, 3)
  MFMA_WITH(16x16x4f32, ONE, f32, 4, 16, 4, 1, 0, 0, 6)
}
