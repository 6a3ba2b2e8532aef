// Buffers, formats, scalar stores and atomics that C seldom compiles to, each beside its meaning.
#include "twin.h"

static SHARED u64 lds[64 * 2];

// Each lane has a cell of 16 bytes in global memory and in LDS, which start as `before`.
// The result starts as `old`. The operands: %1 and %2 are data, %3 is the cell's offset,
// %4 its address, %5 its address in LDS, and %6 a buffer of `records` over all cells.
#define RUN(type, text) ({ \
    type r = old; \
    u32x4 buffer = {(u64)spare, (u64)spare >> 32 | stride << 16, records, 0xfac | format << 12}; \
    asm volatile(text "\n s_waitcnt 0" : "+&v"(r) \
                 : "v"((type)a), "v"((type)b), "v"(id * 16), "v"(cell), "v"((u32)(u64)shared), "s"(buffer) \
                 : "memory", "m0", "v40"); \
    r; \
  })
#define CHECK(type, place, text, result, after) { \
    type m = before, x = a, y = b; \
    cell[0] = shared[0] = before; \
    PUT(EITHER(RUN(type, text), (type)(result))); \
    PUT(EITHER((type)*place, (type)(after))); \
  }
#define LOAD(type, text, result) CHECK(type, cell, text, result, m)
#define STORE(type, text, after) CHECK(type, cell, text, old, after)
#define ATOMIC(type, name, after) \
  CHECK(type, cell, "global_atomic_" name " %0, %4, %1, off" RETURN, m, after)
#define LDS(type, name, after) CHECK(type, shared, "ds_" name " %0, %5, %1", m, after)
#define LDS2(type, name, after) CHECK(type, shared, "ds_" name " %0, %5, %1, %2", m, after)
#define INC (m >= x ? 0 : m + 1)
#define DEC (m == 0 || m > x ? x : m - 1)
#define F(x) CAST(f32, (u32)(x))
#define D(x) CAST(f64, x)
#define TO_BRAIN(bits) ((bits) + 0x7fff + ((bits) >> 16 & 1) >> 16)
#define BRAIN_SUM(x, y) TO_BRAIN((u32)bits_f32(F((x) << 16) + F((y) << 16)))
#define H(x) CAST(f16, (u16)(x))
#ifdef GFX942
#define RETURN " sc0"
#else
#define RETURN " glc"
#endif
#define BUFFER " %3, %6, 0 offen"

TWIN {
  GLOBAL u64 *cell = (GLOBAL u64 *)spare + id * 2;
  __auto_type shared = lds + id * 2;
  u64 before = IN(0), a = IN(1), b = IN(2), old = IN(3);
  u32 stride = 0, records = 1024, format = 4 << 3;
  if (id % 3 == 0) a = before;

  ATOMIC(u32, "inc", INC) ATOMIC(u64, "inc_x2", INC) ATOMIC(u32, "dec", DEC) ATOMIC(u64, "dec_x2", DEC)
  LDS(u32, "inc_rtn_u32", INC) LDS(u64, "dec_rtn_u64", DEC) LDS(u32, "rsub_rtn_u32", x - m)
  LDS2(u32, "mskor_rtn_b32", m & ~x | y) LDS2(u64, "cmpst_rtn_b64", m == x ? y : m)
  LDS2(u32, "wrap_rtn_b32", m >= x ? m - x : m + y)
  CHECK(u64, cell, "buffer_atomic_cmpswap %0," BUFFER RETURN, old >> 32 << 32 | (u32)m,
        (u32)m == old >> 32 ? m >> 32 << 32 | (u32)old : m)

  LOAD(u32, "global_load_sbyte_d16_hi %0, %4, off offset:1", (i8)(m >> 8) << 16)
  LOAD(u32, "flat_load_short_d16 %0, %4 offset:1", (u16)(m >> 8))
  LOAD(u32, "ds_read_i8_d16 %0, %5 offset:2", (u16)(i8)(m >> 16))
  STORE(u32, "buffer_store_byte_d16_hi %1," BUFFER " offset:3", m << 8 >> 8 | x >> 16 << 24)
  LOAD(u32, "s_mov_b32 m0, 2048\n buffer_load_dword" BUFFER " lds\n ds_read_addtid_b32 %0", m)

  // Range checks: by the word for a raw buffer, and by the element for one with an index.
  records = 16 * 40 + 4;
  LOAD(u64, "buffer_load_dwordx2 %0," BUFFER, id < 40 ? m : id == 40 ? (u32)m : 0)
  STORE(u64, "buffer_store_dwordx2 %1," BUFFER, id < 40 ? x : id == 40 ? m >> 32 << 32 | (u32)x : m)
  LOAD(u64, "v_mov_b32 v40, -1\n buffer_load_dwordx2 %0, v40, %6, 0 offen", 0)
  // The scalar offset counts, also where it alone is past the end.
  LOAD(u32, "buffer_load_dword %0, %3, %6, 4 offen", id < 40 ? before >> 32 : 0)
  STORE(u32, "buffer_store_short %1, %3, %6, 2 offen", id <= 40 ? x << 16 | (u16)m : m)
  records = 16 * 40 + 2;
  STORE(u32, "buffer_store_short %1, %3, %6, 2 offen", id < 40 ? x << 16 | (u16)m : m)
  records = 2;
  LOAD(u32, "buffer_load_dword %0, %3, %6, 4 offen", 0)
  stride = 16, records = 50;
  LOAD(u64, "v_lshrrev_b32 v40, 4, %3\n buffer_load_dwordx2 %0, v40, %6, 0 idxen", id < 50 ? m : 0)
  stride = 0, records = 1024;

  format = 10 << 3;
  LOAD(u64, "buffer_load_format_xy %0," BUFFER, bits_f32x2((f32x2){(u8)m / 255.0, (u8)(m >> 8) / 255.0}))
  LOAD(u32, "tbuffer_load_format_x %0, %3, %6, 0 format:[BUF_DATA_FORMAT_16,BUF_NUM_FORMAT_SINT] offen", (i16)m)
  LOAD(u32, "tbuffer_load_format_d16_xy %0, %3, %6, 0 format:[BUF_DATA_FORMAT_8_8,BUF_NUM_FORMAT_SSCALED] offen",
       bits_f16x2((f16x2){(i8)m, (i8)(m >> 8)}))
  STORE(u64, "tbuffer_store_format_xy %1, %3, %6, 0 format:[BUF_DATA_FORMAT_32_32,BUF_NUM_FORMAT_FLOAT] offen", x)

  // From here on the data are floats of modest size, in any precision.
  before = before & 0x87ff87ff87ff87ff | 0x3800380038003800, a = a & 0x87ff87ff87ff87ff | 0x3800380038003800;
  ATOMIC(u32, "add_f32", bits_f32(F(m) + F(x)))
  ATOMIC(u32, "pk_add_f16", bits_f16x2((f16x2){H(m) + H(x), H(m >> 16) + H(x >> 16)}))
  ATOMIC(u64, "add_f64", bits_f64(D(m) + D(x)))
  ATOMIC(u64, "min_f64", D(m) < D(x) ? m : x)
  LDS(u32, "max_rtn_f32", F(m) > F(x) ? m : x)
  LDS(u64, "add_rtn_f64", bits_f64(D(m) + D(x)))
  LDS2(u32, "cmpst_rtn_f32", F(m) == F(x) ? y : m)

#ifdef GFX942
  u32 halves = bits_f16x2((f16x2){H(before) + H(a), H(before >> 16) + H(a >> 16)});
  u32 brains = BRAIN_SUM(before, a) | BRAIN_SUM(before >> 16, a >> 16) << 16;
  LDS(u32, "pk_add_rtn_f16", halves) LDS(u32, "pk_add_rtn_bf16", brains) ATOMIC(u32, "pk_add_bf16", brains)
  CHECK(u32, cell, "flat_atomic_pk_add_f16 %0, %4, %1 sc0 sc1", m, halves)
  LOAD(u32, "s_mov_b32 m0, 2048\n global_load_lds_ushort %4, off\n s_waitcnt 0\n ds_read_addtid_b32 %0", (u16)m)
  before &= 0x807fffff, a &= 0x807fffff;
  CHECK(u32, cell, "flat_atomic_add_f32 %0, %4, %1 sc0", m, bits_f32(F(m) + F(x)))
#endif

  u32 first = IN_OF(0, 4), second = IN_OF(0, 5);
  PUT(EITHER(({
    u32 r = second;
    asm volatile("s_store_dword %1, %2, 2048\n s_atomic_sub %0, %2, 2048 glc\n s_dcache_wb\n"
                 "s_load_dword s40, %2, 2048\n s_waitcnt 0\n s_xor_b32 %0, %0, s40"
                 : "+&s"(r) : "s"(first), "s"(spare) : "memory", "scc", "s40");
    r;
  }), first ^ first - second));
}
