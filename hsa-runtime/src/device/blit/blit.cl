// build: blit.hipfb --offload-arch=gfx90a,gfx942,gfx950 --llvm=22 -nogpulib -mcode-object-version=5
// build: generic.hipfb --offload-arch=gfx9-generic,gfx9-4-generic,gfx10-1-generic,gfx10-3-generic,gfx11-generic,gfx12-generic --llvm=22 -nogpulib -mcode-object-version=6
//
// Fills and copies as kernels. mod.rs writes their arguments and chooses their grids.
//
// A work-item moves pieces of 16 bytes, `stride` pieces apart. No address needs any alignment: on
// these chips the driver sets up unaligned access (SH_MEM_CONFIG, in amdkfd's
// kfd_device_queue_manager_v9.c and its successors).

#define GROUP 64
#define PIECE 16
#define KERNEL kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void

typedef unsigned char byte;
typedef unsigned __attribute__((ext_vector_type(4), aligned(1))) piece;

static unsigned item(void) {
  return __builtin_amdgcn_workgroup_id_x() * GROUP + __builtin_amdgcn_workitem_id_x();
}

KERNEL copy(global byte *to, const global byte *from, unsigned long bytes, unsigned stride) {
  unsigned long pieces = bytes / PIECE, rest = pieces * PIECE + item();
  if (rest < bytes) to[rest] = from[rest];
  for (unsigned long i = item(); i < pieces; i += stride)
    ((global piece *)to)[i] = ((const global piece *)from)[i];
}

// Repeats a pattern of `period` bytes, which follows the other arguments. It is repeated there for
// another piece, so that a piece can start at any of its bytes. `stride` is a multiple of `period`,
// so each work-item always stores the same piece. The bytes after the last whole piece start at
// `rest_phase` of the pattern. An upload is a pattern that fits exactly once.
static void repeat(global byte *to, unsigned long bytes, unsigned stride, unsigned period, unsigned rest_phase) {
  const constant byte *pattern = (const constant byte *)__builtin_amdgcn_kernarg_segment_ptr() + 32;
  unsigned long pieces = bytes / PIECE, rest = pieces * PIECE + item();
  if (rest < bytes) to[rest] = pattern[rest_phase + item()];
  if (item() >= stride || item() >= pieces) return;
  piece value = *(const constant piece *)(pattern + item() * PIECE % period);
  for (unsigned long i = item(); i < pieces; i += stride) ((global piece *)to)[i] = value;
}

// They differ only in the room for the pattern, which a launch has to reserve.
typedef struct { unsigned long words[12]; } short_pattern;
typedef struct { unsigned long words[124]; } long_pattern;

KERNEL fill(global byte *to, unsigned long bytes, unsigned stride, unsigned period, unsigned rest_phase, short_pattern pattern) {
  repeat(to, bytes, stride, period, rest_phase);
}

KERNEL fill_long(global byte *to, unsigned long bytes, unsigned stride, unsigned period, unsigned rest_phase, long_pattern pattern) {
  repeat(to, bytes, stride, period, rest_phase);
}

// Copies `rows` rows of `width` bytes, `height` of them in each plane. 2^`shift` neighbouring
// work-items share a row, and go on `stride` rows further.
KERNEL copy_rect(global byte *to, const global byte *from, unsigned long width, unsigned long height, unsigned long rows,
                 unsigned long to_row, unsigned long to_plane, unsigned long from_row, unsigned long from_plane,
                 unsigned shift, unsigned stride) {
  unsigned lanes = 1u << shift, lane = item() & (lanes - 1);
  unsigned long pieces = width / PIECE;
  for (unsigned long row = item() >> shift; row < rows; row += stride) {
    unsigned long z = row < height ? 0 : row / height, y = row - z * height;
    global byte *target = to + z * to_plane + y * to_row;
    const global byte *source = from + z * from_plane + y * from_row;
    for (unsigned long i = lane; i < pieces; i += lanes) ((global piece *)target)[i] = ((const global piece *)source)[i];
    for (unsigned long i = pieces * PIECE + lane; i < width; i += lanes) target[i] = source[i];
  }
}
