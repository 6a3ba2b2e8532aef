// build: basics.hsaco
// build: basics_v4.hsaco -mcode-object-version=4
// Small kernels whose results show the order in which they ran, and kernels that fail.
#define INDEX (blockIdx.x * (unsigned long long)blockDim.x + threadIdx.x)

extern "C" __global__ void step(unsigned* x, unsigned n, unsigned k) {
  if (INDEX < n) x[INDEX] = x[INDEX] * 3 + k;
}
extern "C" __global__ void mix(const unsigned* from, unsigned* to, unsigned n, unsigned k) {
  if (INDEX < n) to[INDEX] = to[INDEX] * 5 + (from[INDEX] ^ k);
}
extern "C" __global__ void increment(unsigned* counter) { *counter += 1; }
// Sound for every argument: its bounds come with its pointers.
extern "C" __global__ void add_slices(const unsigned* a, unsigned long long a_len, unsigned* b, unsigned long long b_len) {
  if (INDEX < a_len && INDEX < b_len) b[INDEX] += a[INDEX];
}
extern "C" __global__ void gather(const unsigned* const* table, unsigned* out) { out[threadIdx.x] = *table[threadIdx.x]; }
// Reports in flags[1] that it runs, and then holds its queue until flags[0] is set.
extern "C" __global__ void gate(unsigned* flags) {
  __hip_atomic_store(flags + 1, 1, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_SYSTEM);
  while (!__hip_atomic_load(flags, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_SYSTEM)) __builtin_amdgcn_s_sleep(8);
}
extern "C" __global__ void store_at(unsigned* x, long long index) { x[index] = 1; }
extern "C" __global__ void give_up(unsigned* x) {
  *x = 1;
  __builtin_trap();
}
extern "C" __global__ void bad_opcode() { asm volatile(".long 0xffffffff"); }
extern __device__ __attribute__((visibility("default"))) const unsigned squares[4] = {0, 1, 4, 9};
