// build: managed.hsaco
// Managed variables: initialised, zeroed, and with a mangled name.
#define __managed__ __attribute__((managed)) // as in HIP's own header
__managed__ unsigned bias = 40;
__managed__ unsigned seen[64];
namespace tuning {
__managed__ unsigned scale = 3;
}

extern "C" __global__ void use_managed(unsigned* out) {
  unsigned t = threadIdx.x;
  seen[t] += t;
  out[t] = bias + tuning::scale * t;
}
