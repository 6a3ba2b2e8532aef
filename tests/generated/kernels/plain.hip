// Kernels whose names carry no types, and a function that is defined in helpers.hip.
typedef float real;
struct Shift { int by, unused; };
__device__ float twice(float x);
__device__ float first(const float* x);

extern "C" __global__ void blend(const real* in, float* unchanged, float* out, int* calls, const float* maybe,
                                 Shift shift, real factor, unsigned n) {
  unsigned i = threadIdx.x;
  if (i < n) out[i] = twice(in[i]) * factor + unchanged[i] + shift.by + (maybe ? first(maybe) : 0);
  atomicAdd(calls, 1);
}
