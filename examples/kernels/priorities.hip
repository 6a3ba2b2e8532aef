// build: priorities.hsaco
// Each group notes how many groups, of any launch, started before it.
extern "C" __global__ void take_ticket(unsigned* next, unsigned* tickets) {
  if (threadIdx.x == 0) tickets[blockIdx.x] = __hip_atomic_fetch_add(next, 1, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}
