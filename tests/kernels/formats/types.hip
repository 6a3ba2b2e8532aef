// build: types.hsaco -std=c++20
// Parameters of many types, and names that clang mangles differently since version 18.
struct Pair { int a, b; };
typedef float Wide __attribute__((ext_vector_type(4)));

__global__ void mixed(const float* in, double* out, unsigned n, bool flag, Pair pair, const float** table,
                      float* const* rows, void* raw, const __half* halves, float3 point, Wide* wide,
                      const volatile long* flags, _Float16 half) {}
extern "C" __global__ void plain(int* unknown, const int* __restrict__ in, int* __restrict__ out) {
  *out = *in + *unknown;
}

template <auto K> __global__ void scale(int* out) { *out = K; }
template __global__ void scale<3>(int*);
template __global__ void scale<4u>(int*);
template <class T> concept Number = sizeof(T) > 1;
template <Number T, unsigned N> __global__ void sum(const T* in, T* out) {}
template __global__ void sum<unsigned, 64>(const unsigned*, unsigned*);
template <class... T> __global__ void each(const T*... in) {}
template __global__ void each(const int*, const float*);
template <class... T> __global__ void all(T... in) {}
template __global__ void all(const int*, float);
template <class T> __device__ void step(T* x) { ++*x; }
template <auto F> __global__ void wrapper(int* x) { F(x); }
template __global__ void wrapper<&step<int>>(int*);
