// build: sound.hsaco
// build: sound_Os.hsaco -Os
// build: sound_O0.hsaco -O0
//
// Correct kernels that look like mistakes. Each leaves in `out` what its comment says.
#define KERNEL(name) extern "C" __global__ void name(const int* x, int* out, int* work)
#define GROUP __HIP_MEMORY_SCOPE_WORKGROUP
#define AGENT __HIP_MEMORY_SCOPE_AGENT

// The sum of x[0..256]. The last rounds are within one wave, and have no barrier.
KERNEL(wave_synchronous_sum) {
  __shared__ int part[256];
  volatile int* live = part;
  int i = threadIdx.x;
  part[i] = x[i];
  __syncthreads();
  if (i < 128) part[i] += part[i + 128];
  __syncthreads();
  for (int half = 64; half && i < 64; half /= 2) live[i] += live[i + half];
  if (i == 0 && blockIdx.x == 0) *out = part[0];
}

// x[7] + 1, which every work-item stores, in LDS and in global memory, and reads back.
KERNEL(all_store_the_same) {
  __shared__ int value;
  value = x[7];
  asm volatile("" ::: "memory");
  work[0] = value;
  asm volatile("" ::: "memory");
  *out = work[0] + 1;
}

// The sum of all of x. The group that finishes last adds up the others' sums.
KERNEL(last_group_sums) {
  __shared__ int total;
  __shared__ bool is_last;
  if (threadIdx.x == 0) total = 0;
  __syncthreads();
  atomicAdd(&total, x[blockIdx.x * blockDim.x + threadIdx.x]);
  __syncthreads();
  if (threadIdx.x == 0) {
    work[1 + blockIdx.x] = total;
    __threadfence();
    is_last = atomicAdd(work, 1) == gridDim.x - 1;
    __threadfence();
  }
  __syncthreads();
  if (is_last && threadIdx.x < gridDim.x) atomicAdd(out, work[1 + threadIdx.x]);
  if (is_last && threadIdx.x == 100) *work = 0;
}

// The number of waves, counted with plain accesses under a lock that a store releases.
KERNEL(counts_under_a_lock) {
  if (threadIdx.x % 64) return;
  while (atomicCAS(work, 0, 1)) __builtin_amdgcn_s_sleep(1);
  __threadfence();
  *out += 1;
  __hip_atomic_store(work, 0, __ATOMIC_RELEASE, AGENT);
}

// The sum of each group's first x, handed from the last group down to the first.
KERNEL(chain_of_flags) {
  if (threadIdx.x) return;
  int *flags = work, *sums = work + gridDim.x, group = blockIdx.x, sum = x[group * 256];
  if (group + 1 < gridDim.x) {
    while (!__hip_atomic_load(flags + group + 1, __ATOMIC_ACQUIRE, AGENT)) {}
    sum += sums[group + 1];
  }
  sums[group] = sum;
  __hip_atomic_store(flags + group, 1, __ATOMIC_RELEASE, AGENT);
  if (group == 0) *out = sum;
}

// 3 * (x[1] + x[2]), which the first and the last wave publish in LDS for the others.
KERNEL(flags_in_lds) {
  __shared__ int flags[2], data[2];
  int wave = threadIdx.x / 64;
  if (threadIdx.x < 2) flags[threadIdx.x] = 0;
  __syncthreads();
  if (threadIdx.x % 64 || blockIdx.x) return;
  if (wave == 0) {
    data[0] = x[1];
    __hip_atomic_store(flags, 1, __ATOMIC_RELEASE, GROUP);
  } else {
    while (!__hip_atomic_load(flags, __ATOMIC_ACQUIRE, GROUP)) __builtin_amdgcn_s_sleep(1);
    atomicAdd(out, data[0]);
  }
  if (wave == 3) {
    data[1] = x[2];
    __threadfence_block();
    atomicExch(flags + 1, 1);
  } else {
    while (!*(volatile int*)(flags + 1)) {}
    __threadfence_block();
    atomicAdd(out, data[1]);
  }
}

// x[5], handed from the last wave to the first through global memory, at workgroup scope.
KERNEL(flag_at_group_scope) {
  if (blockIdx.x) return;
  if (threadIdx.x == 255) {
    work[1] = x[5];
    __hip_atomic_store(work, 1, __ATOMIC_RELEASE, GROUP);
  } else if (threadIdx.x == 0) {
    while (!__hip_atomic_load(work, __ATOMIC_ACQUIRE, GROUP)) {}
    *out = work[1];
  }
}

// The largest of x, by a loop of compare-and-swap that starts with a plain load.
KERNEL(largest_by_exchange) {
  int value = x[blockIdx.x * blockDim.x + threadIdx.x];
  for (int old = *out, seen; old < value; old = seen) {
    if ((seen = atomicCAS(out, old, value)) == old) break;
  }
}

struct alignas(16) Padded {
  char tag;
  unsigned low : 3;
  long value;
};

// x[255], which goes through LDS and global memory in a struct with padding and a bit field.
KERNEL(copies_padding) {
  __shared__ Padded items[256];
  if (blockIdx.x) return;
  int i = threadIdx.x;
  items[i].tag = 1;
  items[i].low = i;
  items[i].value = x[i];
  __syncthreads();
  ((Padded*)work)[i] = items[255 - i];
  __syncthreads();
  if (i == 77) *out = ((Padded*)work)->value * ((Padded*)work)->tag + ((Padded*)work)->low - 7;
}

// The sum of x[0..100]. The rest of the tile is loaded and computed with, and then left out.
KERNEL(ignores_the_tail) {
  __shared__ int tile[256];
  int i = threadIdx.x;
  if (i < 100) tile[i] = x[i];
  __syncthreads();
  int tripled = 3 * ((volatile int*)tile)[255 - i];
  asm volatile("" : "+v"(tripled));
  if (blockIdx.x == 0) atomicAdd(out, 255 - i < 100 ? tripled / 3 : 0);
}

// x[9]. Half the waves end before the barrier.
KERNEL(leaves_before_the_barrier) {
  __shared__ int value;
  if (threadIdx.x == 255) value = x[9];
  if (threadIdx.x >= 128) return;
  __syncthreads();
  *out = value;
}

// 0. Neighbouring bytes belong to different waves and groups.
KERNEL(interleaves_bytes) {
  __shared__ char bytes[256];
  int wave = threadIdx.x / 64, place = threadIdx.x % 64 * 4 + wave;
  ((volatile char*)bytes)[place] = wave;
  ((char*)work)[place * gridDim.x + blockIdx.x] = ((volatile char*)bytes)[place];
}

// Counts the work-items by their remainder modulo 5. The last byte's word sticks out of the buffer.
extern "C" __global__ void counts_in_bytes(unsigned char* counts) {
  __hip_atomic_fetch_add(counts + threadIdx.x % 5, 1, __ATOMIC_RELAXED, AGENT);
}

// The sum of each group's first x. Every wave of a group looks back for it, and each announces the
// group's own part and then the whole, so their atomic stores of different values are unordered.
KERNEL(every_wave_looks_back) {
  if (threadIdx.x % 64) return;
  // The last group's state lies alone in the next page, where nobody reads.
  int* states = (int*)(((unsigned long)work + 4096 + 64) & ~4095ul) - (gridDim.x - 1);
  int group = blockIdx.x, sum = x[group * 256], before = 0;
  __hip_atomic_store(states + group, -1, __ATOMIC_RELAXED, AGENT);
  while (group && (before = __hip_atomic_load(states + group - 1, __ATOMIC_RELAXED, AGENT)) <= 0) {}
  __hip_atomic_store(states + group, before + sum, __ATOMIC_RELAXED, AGENT);
  if (group == gridDim.x - 1) *out = before + sum;
}

#ifdef __gfx942__
#define STORE_SCOPE " sc1"
#define LOAD_SCOPE " sc1"
#else
#define STORE_SCOPE ""
#define LOAD_SCOPE " glc"
#endif
#define AWAIT "\ns_waitcnt vmcnt(0) lgkmcnt(0)"

typedef int Quad __attribute__((vector_size(16)));

// 0, the number of torn values among atomic accesses of 16 bytes, which only assembly can make.
KERNEL(wide_atomics) {
  __shared__ Quad shared;
  if (threadIdx.x == 0) shared = Quad{};
  __syncthreads();
  int id = blockIdx.x * blockDim.x + threadIdx.x;
  Quad *places[] = {&shared, (Quad*)work}, own = {id, id, id, id}, seen;
  for (int round = 0; round < 1000 && threadIdx.x % 64 < 2; round++) {
    Quad* place = places[round % 2];
    asm volatile("flat_store_dwordx4 %0, %1" STORE_SCOPE AWAIT ::"v"(place), "v"(own));
    asm volatile("flat_load_dwordx4 %0, %1" LOAD_SCOPE AWAIT : "=v"(seen) : "v"(place));
    if (seen[0] != seen[3]) atomicAdd(out, 1);
  }
}

// The number of waves, counted under a lock that an atomic `or` takes and a store releases.
KERNEL(counts_under_a_bit_lock) {
  if (threadIdx.x % 64) return;
  while (atomicOr(work, 1) & 1) {}
  __threadfence();
  *out += 1;
  __hip_atomic_store(work, 0, __ATOMIC_RELEASE, AGENT);
}

// x[4]. Each group but the last offers it, and the last takes it from whichever has announced itself.
KERNEL(takes_any_offer) {
  if (threadIdx.x) return;
  int group = blockIdx.x + 1;
  if (group < gridDim.x) {
    work[1024 + group] = x[4];
    __hip_atomic_store(work, group, __ATOMIC_RELEASE, AGENT);
  } else {
    while (!(group = __hip_atomic_load(work, __ATOMIC_ACQUIRE, AGENT))) {}
    *out = work[1024 + group];
  }
}

// How many work-items of a group have the remainder 2 modulo 3. The last short's word sticks out of LDS.
KERNEL(counts_in_shorts) {
  __shared__ unsigned short counts[3];
  if (threadIdx.x < 3) counts[threadIdx.x] = 0;
  __syncthreads();
  __hip_atomic_fetch_add(counts + threadIdx.x % 3, 1, __ATOMIC_RELAXED, GROUP);
  __syncthreads();
  *out = counts[2];
}

// x[0] + x[1] + x[2]. The compiler has every wave load `total` before the loop.
KERNEL(leader_keeps_a_total) {
  __shared__ int total;
  if (threadIdx.x == 0) total = 0;
  for (int i = 0; i < x[0] - 10; i++) {
    int value = x[i];
    if (threadIdx.x == 0) total += value;
  }
  __syncthreads();
  if (threadIdx.x == 255) *out = total;
}

// x[0] + x[256] + x[512] + x[1]. The compiler turns the condition into a load and a select.
KERNEL(leader_adds_a_carry) {
  __shared__ int carry, tile[256];
  if (threadIdx.x == 0) carry = 0;
  for (int i = 0; i < x[0] - 10; i++) {
    int value = x[256 * i + threadIdx.x];
    if (threadIdx.x == 0) value += carry;
    tile[threadIdx.x] = value;
    __syncthreads();
    if (threadIdx.x == 0) carry = tile[0];
    if (threadIdx.x == 255 && i == 2) *out = tile[0] + x[1];
    __syncthreads();
  }
}

// x[0] + x[64] + x[128] + x[192]. One load fetches all four parts, before the last has been stored.
KERNEL(sums_the_waves_before) {
  __shared__ int parts[4];
  int value = x[threadIdx.x], wave = threadIdx.x / 64;
  if (threadIdx.x % 64 == 0 && wave < 3) parts[wave] = value;
  __syncthreads();
  for (int i = 0; i < 4; i++)
    if (i < wave) value += parts[i];
  if (threadIdx.x == 192) parts[3] = value;
  __syncthreads();
  work[256 * blockIdx.x + threadIdx.x] = value;
  *out = parts[3];
}

// x[255]. The waves meet at a counter.
KERNEL(meets_at_a_counter) {
  __shared__ int tile[256], arrived;
  if (threadIdx.x == 0) arrived = 0;
  __syncthreads();
  tile[threadIdx.x] = x[threadIdx.x];
  if (threadIdx.x % 64 == 0) __hip_atomic_fetch_add(&arrived, 1, __ATOMIC_RELEASE, GROUP);
  while (__hip_atomic_load(&arrived, __ATOMIC_ACQUIRE, GROUP) < 4) __builtin_amdgcn_s_sleep(1);
  work[256 * blockIdx.x + threadIdx.x] = tile[255 - threadIdx.x];
  if (threadIdx.x == 0) *out = tile[255];
}

// Half the count of work-items. The other half's atomic is a load and a loop on a compare-and-swap.
KERNEL(mixes_two_atomics) {
  if (threadIdx.x & 64) atomicAdd(out, 1);
  else __hip_atomic_fetch_max((float*)out, 0.0f, __ATOMIC_RELAXED, AGENT);
}

// x[0] + x[64] + x[128] + x[192]. Every wave loads the sum in every turn, and one uses it.
KERNEL(waves_take_turns) {
  __shared__ int sum;
  int value = x[threadIdx.x];
  if (threadIdx.x == 0) sum = 0;
  __syncthreads();
  for (int turn = 0; turn < x[0] - 9; turn++) {
    bool is_mine = threadIdx.x == 64 * turn;
    if (is_mine) value += sum;
    work[256 * blockIdx.x + threadIdx.x] = value;
    if (is_mine) sum = value;
    __syncthreads();
  }
  *out = sum;
}

// x[256] + x[767]. The compiler puts the load before the barrier, and the select after it.
KERNEL(leader_chooses_late) {
  __shared__ int carry, tile[256];
  if (threadIdx.x == 0) carry = 0;
  __syncthreads();
  for (int i = 0; i < x[0] - 10; i++) {
    int value = x[256 * i + threadIdx.x], chosen = threadIdx.x == 0 ? carry : value;
    tile[threadIdx.x] = value;
    if (threadIdx.x == 0) carry = value;
    __syncthreads();
    work[256 * blockIdx.x + threadIdx.x] = tile[255 - threadIdx.x] + chosen;
    __syncthreads();
  }
  *out = work[256 * blockIdx.x];
}

// x[0] + 1. After the added load, each wave waits for the last one, which no copy of it can do alone.
KERNEL(leader_adds_and_all_wait) {
  __shared__ int carry, is_ready;
  if (threadIdx.x == 0) carry = 1, is_ready = 0;
  __syncthreads();
  int value = x[threadIdx.x];
  if (threadIdx.x == 0) value += carry;
  work[256 * blockIdx.x + threadIdx.x] = value;
  if (threadIdx.x == 0) carry = value;
  if (threadIdx.x == 255) __hip_atomic_store(&is_ready, 1, __ATOMIC_RELEASE, GROUP);
  while (!__hip_atomic_load(&is_ready, __ATOMIC_ACQUIRE, GROUP)) {}
  __syncthreads();
  *out = carry;
}

// 2. A flag in each kind of memory is cleared, and after a barrier set by every wave.
KERNEL(clears_then_all_set) {
  __shared__ int flag;
  if (threadIdx.x == 0) flag = work[blockIdx.x] = 0;
  __syncthreads();
  if (x[threadIdx.x] > 500) flag = work[blockIdx.x] = 1;
  __syncthreads();
  *out = flag + work[blockIdx.x];
}

// x[255] + 1. Only the last work-item uses the carry, by a table that each wave then overwrites.
KERNEL(owner_is_replaced) {
  __shared__ int carry, owners[256];
  int i = threadIdx.x;
  owners[i] = i;
  if (i == 0) carry = 1;
  __syncthreads();
  int value = x[i];
  if (owners[i] == 255) value += carry;
  work[256 * blockIdx.x + i] = value;
  owners[i] = 255;
  if (i == 255) carry = value;
  __syncthreads();
  *out = carry + owners[255 - i] - 255;
}

// x[9] + 1. The added load's value stays in a register, and is passed over after each barrier.
KERNEL(leader_chooses_often) {
  __shared__ int carry;
  if (threadIdx.x == 0) carry = 1;
  __syncthreads();
  int first = 0;
  if (threadIdx.x == 0) first = carry;
  if (threadIdx.x == 0) carry = x[9];
  for (int round = 0; round < x[0]; round++) {
    __syncthreads();
    work[256 * blockIdx.x + threadIdx.x] = threadIdx.x == 0 ? first : round;
  }
  __syncthreads();
  *out = carry + work[256 * blockIdx.x];
}

// The last wave publishes x[6] in LDS, and the first runs `wait` until it has seen the flag.
template <class Wait> static __device__ void hand_over(const int* x, int* out, Wait wait) {
  __shared__ int flags[2], data;
  if (threadIdx.x < 2) flags[threadIdx.x] = 0;
  __syncthreads();
  if (threadIdx.x == 255) {
    data = x[6];
    __hip_atomic_store(flags, 1, __ATOMIC_RELEASE, GROUP);
  }
  if (threadIdx.x >= 64 || !wait(flags, 1000 * x[0])) return;
  __threadfence_block();
  *out = data;
}

// x[6]. The compiler copies the first load to well before the loop.
KERNEL(spins_with_a_timeout) {
  hand_over(x, out, [](volatile int* flags, int limit) {
    for (int round = 0; !flags[0]; __builtin_amdgcn_s_sleep(1)) {
      if (flags[1] || round++ > limit) return false;
    }
    return true;
  });
}

// x[6]. With -Os, the way to the trap sets the register that otherwise has the flag.
KERNEL(polls_before_its_timeout) {
  hand_over(x, out, [](int* flags, int limit) {
    int round = 0, flag;
    do {
      flag = __hip_atomic_load(flags, __ATOMIC_ACQUIRE, GROUP);
      if (round++ > limit) __builtin_trap();
    } while (!flag);
    return true;
  });
}

// x[6]. The flag does not end the loop.
KERNEL(samples_a_flag) {
  hand_over(x, out, [](int* flags, int limit) {
    int seen = 0;
    for (int round = 0; round < limit; round++) {
      seen |= __hip_atomic_load(flags, __ATOMIC_ACQUIRE, GROUP);
      __builtin_amdgcn_s_sleep(1);
    }
    return seen;
  });
}
