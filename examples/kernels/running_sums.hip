// build: running_sums.hsaco
// What `cooperative_groups::this_grid().sync()` calls. HIP's headers are not needed for that alone.
extern "C" __device__ void __ockl_grid_sync();

// Turns `values` into their running sums in one launch. Each pass adds the element `distance` back,
// so it needs all of the pass before, from every group.
extern "C" __global__ void running_sums(unsigned* values, unsigned* spare, unsigned n) {
  unsigned first = blockIdx.x * blockDim.x + threadIdx.x, stride = gridDim.x * blockDim.x;
  for (unsigned distance = 1; distance < n; distance *= 2) {
    for (unsigned i = first; i < n; i += stride) spare[i] = values[i] + (i < distance ? 0 : values[i - distance]);
    __ockl_grid_sync();
    for (unsigned i = first; i < n; i += stride) values[i] = spare[i];
    __ockl_grid_sync();
  }
}
