// build: histogram.hsaco
#define __managed__ __attribute__((managed)) // as in HIP's own header
__managed__ unsigned bin_width = 10;
__managed__ unsigned counts[16];

extern "C" __global__ void histogram(const unsigned* samples, unsigned n) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) __atomic_fetch_add(&counts[samples[i] / bin_width % 16], 1, __ATOMIC_RELAXED);
}
