// Kernels that do nothing but claim registers and LDS.
// build: occupancy.ccob --offload-arch=gfx90a,gfx942,gfx1100,gfx1201
// build: occupancy_wave64.ccob --offload-arch=gfx1100,gfx1201 -mwavefrontsize64

#define CLAIM(name, ...) \
  kernel __attribute__((amdgpu_flat_work_group_size(1, 256))) void name() { __asm__ volatile("" ::: __VA_ARGS__); }

CLAIM(vgprs_64, "v63")
CLAIM(vgprs_65, "v64")
CLAIM(vgprs_97, "v96")
CLAIM(vgprs_129, "v128")
CLAIM(vgprs_193, "v192")
CLAIM(vgprs_256, "v255")
CLAIM(sgprs_100, "s99")

kernel __attribute__((reqd_work_group_size(8, 8, 2))) void fixed_size(global int* out) {
  volatile local int tile[5000];
  tile[out[0]] = 1;
}
