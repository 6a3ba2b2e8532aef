// build: bugs.hsaco -gline-tables-only
// build: bugs_no_lines.hsaco
// build: bugs_gfx942.hsaco -gline-tables-only --offload-arch=gfx942
//
// Mistakes that people make. A comment such as `@name` marks a line that a report must give.
#define KERNEL(name) extern "C" __global__ void name(const float* x, float* out, int n)
// Keeps the compiler from merging accesses, and emits no instruction.
#define APART asm volatile("" ::: "memory")

KERNEL(one_too_many) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i <= n) out[i] = i;  // @one_too_many
}

KERNEL(reads_left_neighbour) {
  int i = threadIdx.x;
  out[i] = x[i - 1];  // @reads_left_neighbour
}

KERNEL(writes_its_input) {
  const_cast<float*>(x)[threadIdx.x] = n;  // @writes_its_input
}

KERNEL(tree_without_barriers) {
  __shared__ float part[256];
  int i = threadIdx.x;
  part[i] = x[i];
  __syncthreads();
  for (int half = 128; half; half /= 2) {
    if (i < half) part[i] += part[i + half];  // @tree_without_barriers
    APART;
  }
  if (i == 0) *out = part[0];
}

KERNEL(tile_reused_too_soon) {
  __shared__ float tile[256];
  int i = threadIdx.x;
  float sum = 0;
  for (int k = 0; k < 4; k++) {
    tile[i] = x[k * 256 + i];  // @tile_write
    __syncthreads();
    sum += tile[255 - i];  // @tile_read
  }
  out[i] = sum;
}

KERNEL(broadcast_unawaited) {
  __shared__ float scale;
  if (threadIdx.x == n) scale = x[3];  // @broadcast_write
  APART;
  out[threadIdx.x] = x[threadIdx.x] * scale;  // @broadcast_read
}

KERNEL(bytes_unawaited) {
  __shared__ char flags[256];
  int i = threadIdx.x;
  flags[i] = x[i] > 0;  // @bytes_write
  APART;
  out[i] = i ? flags[i - 1] : 0;  // @bytes_read
}

KERNEL(counter_cleared_unawaited) {
  __shared__ int count;
  if (threadIdx.x == 0) count = 0;  // @counter_clear
  APART;
  out[threadIdx.x] = atomicAdd(&count, 1);  // @counter_add
}

KERNEL(sum_without_atomics) {
  *out += x[blockIdx.x * blockDim.x + threadIdx.x];  // @sum_without_atomics
}

KERNEL(last_writer_wins) {
  if (threadIdx.x == 0) *out = blockIdx.x;  // @last_writer_wins
}

KERNEL(smooths_in_place) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = out[i] + out[i + 1];  // @smooths_in_place
}

KERNEL(scatter_collides) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i * 37 % n] = i;  // @scatter_collides
}

KERNEL(flag_without_fence) {
  int* flag = (int*)out + 1;
  if (threadIdx.x != 0) return;
  if (blockIdx.x == 0) {
    out[0] = n;  // @unfenced_write
    atomicExch(flag, 1);
  } else {
    while (atomicAdd(flag, 0) == 0) {}
    __threadfence();
    out[2] = out[0];  // @unfenced_read
  }
}

KERNEL(adds_to_output) {
  out[threadIdx.x] += x[threadIdx.x];  // @adds_to_output
}

KERNEL(counts_into_output) {
  atomicAdd((int*)out + threadIdx.x % 4, 1);  // @counts_into_output
}

KERNEL(bins_never_cleared) {
  __shared__ float bins[4];
  atomicAdd(&bins[threadIdx.x % 4], x[threadIdx.x]);
  __syncthreads();
  out[threadIdx.x] = bins[threadIdx.x % 4];  // @bins_never_cleared
}

KERNEL(tail_never_cleared) {
  __shared__ int part[256];
  int i = threadIdx.x;
  if (i < n) part[i] = x[i];
  __syncthreads();
  if (i < 128) out[i] = max(part[i], part[i + 128]);  // @tail_never_cleared
}

KERNEL(half_tile_copied_whole) {
  __shared__ float tile[256];
  if (threadIdx.x < n) tile[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  out[threadIdx.x] = tile[255 - threadIdx.x];  // @half_tile_copied_whole
}

KERNEL(index_never_set) {
  __shared__ int order[256];
  if (threadIdx.x < n) order[threadIdx.x] = threadIdx.x;
  __syncthreads();
  out[threadIdx.x] = x[order[255 - threadIdx.x] & 255];  // @index_never_set
}

KERNEL(past_the_tile) {
  __shared__ float tile[100];
  if (threadIdx.x < 100) tile[threadIdx.x + n] = x[threadIdx.x];  // @past_the_tile
  __syncthreads();
  out[threadIdx.x] = tile[threadIdx.x % 100];
}

KERNEL(barrier_in_each_branch) {
  if (threadIdx.x < n) {
    out[threadIdx.x] = 1;
    __syncthreads();  // @barrier_first
    asm volatile("s_nop 0");
  } else {
    asm volatile("s_nop 1");
    __syncthreads();  // @barrier_second
    out[threadIdx.x] = x[0];
  }
}

KERNEL(load_not_awaited) {
  float first, second;
  asm volatile("global_load_dword %0, %2, off\n"  // @load_not_awaited
               "global_load_dword %1, %2, off offset:4\n"
               "s_waitcnt vmcnt(1)\n"
               "v_add_f32 %0, %0, %1\n"
               "s_waitcnt vmcnt(0)"
               : "=&v"(first), "=&v"(second)
               : "v"(x + threadIdx.x));
  out[threadIdx.x] = first;
}

__device__ __attribute__((noinline)) void require_below(int value, int limit) {
  if (value >= limit) __builtin_trap();  // @trap
}

KERNEL(traps_in_a_call) {
  require_below(threadIdx.x, n);  // @trap_call
  out[threadIdx.x] = 1;
}

// With `n` the fence has agent scope. Without, the store has only reached L2.
KERNEL(flag_after_a_wait) {
  int* flag = (int*)out + 1;
  if (threadIdx.x != 0) return;
  if (blockIdx.x == 0) {
    out[0] = 5;  // @stranded_write
    if (n) __threadfence();
    asm volatile("s_waitcnt vmcnt(0)" ::: "memory");
    atomicExch(flag, 1);
  } else {
    while (atomicAdd(flag, 0) == 0) {}
    __threadfence();
    out[2] = out[0];  // @stranded_read
  }
}

KERNEL(scales_its_output) {
  out[threadIdx.x] = x[threadIdx.x] + n * out[threadIdx.x];  // @scales_its_output
}

// No mistake, but only the code for gfx942 shows that the store is atomic.
KERNEL(last_atomic_store_wins) {
  if (threadIdx.x == 0) __hip_atomic_store((int*)out, blockIdx.x, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}

// With a small `n` the volatile load is beside the stores, where flags would be.
KERNEL(last_writer_polls) {
  const volatile float* polled = out + n;
  if (threadIdx.x == 0) *out = *polled + blockIdx.x;  // @last_writer_polls
}

// With `n` it never ends.
KERNEL(last_writer_spins) {
  if (threadIdx.x == 0) *out = blockIdx.x;  // @last_writer_spins
  while (n) asm volatile("s_nop 0");
}

typedef float Quad __attribute__((vector_size(16)));

KERNEL(fence_for_a_barrier) {
  __shared__ Quad tile[256];
  tile[threadIdx.x] = ((const Quad*)x)[threadIdx.x];  // @fenced_write
  __threadfence_block();
  ((Quad*)out)[threadIdx.x] = tile[255 - threadIdx.x];  // @fenced_read
}

KERNEL(all_store_one_quad) {
  __shared__ Quad last;
  last = ((const Quad*)x)[threadIdx.x] + (float)threadIdx.x;  // @all_store_one_quad
  __syncthreads();
  ((Quad*)out)[threadIdx.x] = last;
}

KERNEL(argmax_in_two_steps) {
  int i = blockIdx.x * blockDim.x + threadIdx.x, value = i % 300 + blockIdx.x + (1 << 30);
  if (atomicMax((int*)out, value) < value) out[1] = i;  // @argmax_in_two_steps
}

KERNEL(quads_collide) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  Quad quad = {x[i], (float)i};
  float last = x[1023 - i];
  if (threadIdx.x < 64) ((Quad*)out)[threadIdx.x * 2] = quad;  // @quads_collide
  asm volatile("s_waitcnt vmcnt(1)" ::"v"(last));
}

KERNEL(last_writer_traps) {
  if (threadIdx.x == 0) *out = blockIdx.x;
  __syncthreads();
  if (blockIdx.x == 1) __builtin_trap();
}

KERNEL(largest_without_barriers) {
  __shared__ float best[256];
  int i = threadIdx.x;
  best[i] = x[i] * (i % 7);
  __syncthreads();
  for (int half = blockDim.x / 2; half; half /= 2)
    if (i < half && best[i + half] > best[i]) best[i] = best[i + half];  // @largest_without_barriers
  if (i == 0) *out = best[0];
}

KERNEL(count_reset_in_the_kernel) {
  int i = blockIdx.x * blockDim.x + threadIdx.x, *count = (int*)out;
  if (i == 0) *count = 0;                                // @count_reset
  if (x[i] > 0) out[1 + atomicAdd(count, 1) % 512] = 1;  // @count_add
}

KERNEL(sum_reset_in_the_kernel) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i == 0) *out = 0;  // @sum_reset
  atomicAdd(out, x[i] + 1);
}

KERNEL(scale_replaced_too_soon) {
  __shared__ float scale;
  if (threadIdx.x == 0) scale = 2;
  __syncthreads();
  out[threadIdx.x] = scale * (x[threadIdx.x] + 1);  // @scale_read
  APART;
  if (threadIdx.x == 255) scale = n;  // @scale_write
  __syncthreads();
  out[256 + threadIdx.x] = scale;
}

KERNEL(ticket_without_fence) {
  __shared__ bool is_last;
  out[1 + blockIdx.x * 256 + threadIdx.x] = 2;  // @ticket_write
  __syncthreads();
  if (threadIdx.x == 0) is_last = atomicAdd((int*)out, 1) % 4 == 3;
  __syncthreads();
  if (is_last && threadIdx.x < 4) out[2 + blockIdx.x * 256] = out[1 + threadIdx.x * 256];  // @ticket_read
}

// The call hides that the pointer is to LDS, as all code does without optimisation.
static __device__ __attribute__((noinline, optnone)) float element(const float* of, int index) {
  return of[index];  // @element
}

KERNEL(past_the_tile_by_pointer) {
  __shared__ float tile[256];
  tile[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  out[threadIdx.x] = element(tile, threadIdx.x + n);
}

// Each pivot makes a difference to one wave only.
KERNEL(pivot_replaced_too_soon) {
  __shared__ int pivot;
  for (int k = 0; k < n; k++) {
    if (threadIdx.x == 0) pivot = 70 + 61 * k;  // @pivot_write
    __syncthreads();
    if (threadIdx.x == pivot) out[k] = x[k];  // @pivot_read
  }
}

// The first round throws the carry away, and the second uses it.
KERNEL(carry_replaced_too_soon) {
  __shared__ float carry;
#pragma nounroll
  for (int k = 0; k < n; k++) {
    float value = x[256 * k + threadIdx.x] + 1;
    if (k > 0) value += carry;
    out[256 * k + threadIdx.x] = value;
    if (threadIdx.x == 255) carry = value;  // @carry_write
    __syncthreads();
  }
}

// Every wave loads the step, but only the third keeps it, in a register that is stored much later.
KERNEL(step_replaced_too_soon) {
  __shared__ float step;
  float sum = 0;
  for (int k = 0; k < n; k++) {
    if (threadIdx.x == 0) step = k;  // @step_write
    __syncthreads();
    float value = step;
    sum += threadIdx.x / 64 == 2 ? value : 1;
  }
  out[threadIdx.x] = sum;
}

// The next round's first store replaces the winner, whom only one wave would have recognised.
KERNEL(winner_replaced_too_soon) {
  __shared__ int owners[256];
  float mine = x[threadIdx.x] + 1;
  for (int k = 0; k < n; k++) {
    owners[threadIdx.x] = threadIdx.x;  // @winner_write
    __syncthreads();
    if (threadIdx.x == 0) owners[0] = 70 + 61 * k;
    __syncthreads();
    if (threadIdx.x == owners[0]) mine = 0;  // @winner_read
  }
  out[threadIdx.x] = mine;
}

// The wave that clears the flag also sets it, so the others store the value that is there.
KERNEL(flag_cleared_unawaited) {
  __shared__ int has_changed;
  if (threadIdx.x == 0) has_changed = 0;  // @changed_clear
  APART;
  if (threadIdx.x % 64 == n) has_changed = 1;  // @changed_set
  __syncthreads();
  out[threadIdx.x] = has_changed;
}

KERNEL(flag_cleared_by_one_group) {
  if (blockIdx.x == 0 && threadIdx.x == 0) *out = 0;  // @global_clear
  __syncthreads();
  if (threadIdx.x >= n) *out = 1;  // @global_set
}

// The compiler makes one instruction of the two stores.
KERNEL(flag_cleared_by_a_lane) {
  __shared__ int has_changed;
  if (threadIdx.x == 0) has_changed = 0;
  if (threadIdx.x % 64 >= n) has_changed = 1;
  __syncthreads();
  out[threadIdx.x] = has_changed;
}

// Its name is mangled.
template <class T> __global__ void count_at(const float* x, T* out, int n) {
  atomicAdd((int*)out + n, 1);
}
template __global__ void count_at(const float*, float*, int);

// In the next two a load stays in its loop, as a poll does, but only because it is conditional.
KERNEL(heats_without_barriers) {
  __shared__ float rod[256];
  int i = threadIdx.x;
  rod[i] = x[i] * i;
  __syncthreads();
  for (int step = 0; step < n; step++) {
    float left = i > 0 ? rod[i - 1] : 0, right = i < 255 ? rod[i + 1] : 0;
    rod[i] = (left + right) / 2;  // @heat_write
  }
  __syncthreads();
  out[i] = rod[i];
}

KERNEL(divisor_set_by_one_group) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i == 0) *out = x[7] + 1;  // @divisor_write
  float sum = 0;
  for (int row = 0; row < n; row++) {
    if (x[256 * row + i] > 0.5f) sum += x[256 * row + i] / *out;  // @divisor_read
  }
  out[1 + i] = sum;
}

// Only the whole of the old key matches a work-item's.
KERNEL(long_key_replaced_too_soon) {
  __shared__ long key;
  for (int round = 0; round < n; round++) {
    if (threadIdx.x == 0) key = (200 + 1000 * round) * 0x100000001;  // @key_write
    __syncthreads();
    out[256 * round + threadIdx.x] = (long)x[threadIdx.x] * threadIdx.x * 0x100000001 == key;  // @key_read
  }
}

// When the race shows, the waves have overwritten what made them use the value.
KERNEL(bonus_replaced_too_soon) {
  __shared__ float bonus;
  __shared__ int is_due[256];
  int i = threadIdx.x;
  is_due[i] = i % n;
  if (i == 0) bonus = 1;
  __syncthreads();
  float value = x[i], extra = bonus;
  out[i] = is_due[i] ? value + extra : value;
  is_due[i] = 0;
  APART;
  if (i == 255) bonus = value + 2;  // @bonus_write
  __syncthreads();
  out[256 + i] = is_due[255 - i];
}

// A harmless load that the compiler adds has first used up the allowance for trials.
KERNEL(broadcast_after_long_work) {
  __shared__ float carry;
  __shared__ int count;
  int i = threadIdx.x;
  if (i == 0) carry = count = 0;
  __syncthreads();
  for (int round = 0; round < 8; round++) {
    float value = x[i];
    if (i == 0) value += carry;
    for (int step = 0; step < n; step++) value = value / 2 + x[(step + i) % 1024];
    out[i] = value;
    if (i == 0) carry = value;
    __syncthreads();
  }
  if (i == 0) count = n;  // @late_write
  out[256 + i] = count;   // @late_read
}
