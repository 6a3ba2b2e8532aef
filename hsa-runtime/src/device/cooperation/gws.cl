// build: gws.hipfb --offload-arch=gfx900,gfx906,gfx908,gfx90a,gfx1030,gfx1031,gfx1032 -nogpulib
//
// Tells the hardware's barrier between groups how many will come to it. One work-item runs this right
// before each cooperative grid, with that grid's state as its argument block.

typedef struct {
  unsigned before[10];
  unsigned groups;
} GridState;

kernel void init_barrier(GridState state) { __builtin_amdgcn_ds_gws_init(state.groups - 1, 0); }
