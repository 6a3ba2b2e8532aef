// build: cooperative.hsaco
// Kernels that show how a GPU is shared out, and that use all of it at once.
extern "C" __device__ void __ockl_grid_sync();

// In each round, every group takes the value of the next one, and adds 1.
extern "C" __global__ void rotate(unsigned* values, unsigned rounds) {
  for (unsigned round = 0; round < rounds; round++) {
    unsigned value = values[(blockIdx.x + 1) % gridDim.x];
    __ockl_grid_sync();
    if (threadIdx.x == 0) values[blockIdx.x] = value + 1;
    __ockl_grid_sync();
  }
}

// Reverses a group's elements through dynamic LDS.
extern "C" __global__ void reverse(unsigned* values) {
  extern __shared__ unsigned held[];
  held[threadIdx.x] = values[threadIdx.x];
  __syncthreads();
  values[threadIdx.x] = held[blockDim.x - 1 - threadIdx.x];
}

// Each group notes its shader engine and its compute unit in it, from HW_ID.
extern "C" __global__ void note_unit(unsigned* out) {
  unsigned id = __builtin_amdgcn_s_getreg(4 | 31 << 11);
  out[blockIdx.x] = (id >> 13 & 7) << 4 | (id >> 8 & 15);
}

// Each group notes how many groups came before it.
extern "C" __global__ void take_ticket(unsigned* next, unsigned* out) {
  if (threadIdx.x == 0) out[blockIdx.x] = __hip_atomic_fetch_add(next, 1, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}
