// build: shares.hsaco
// Kernels that show how a GPU is shared out, and that use all of it at once.

void __ockl_gws_init(uint others, uint barrier);
void __ockl_grid_sync(void);

// Each group notes its shader engine and its compute unit in it, from HW_ID.
kernel void note_unit(global uint* out) {
  uint id = __builtin_amdgcn_s_getreg(4 | 31 << 11);
  out[get_group_id(0)] = (id >> 13 & 7) << 4 | (id >> 8 & 15);
}

// Each group notes how many groups came before it.
kernel void take_ticket(volatile global uint* next, global uint* out) {
  if (get_local_id(0) == 0) out[get_group_id(0)] = atomic_inc(next);
}

kernel void prepare_grid(ulong groups) {
  if (get_local_id(0) == 0) __ockl_gws_init(groups - 1, 0);
}

// In each round, every group takes the value of the next one, and adds 1.
kernel void rotate_groups(volatile global uint* values, ulong rounds) {
  uint group = get_group_id(0), groups = get_num_groups(0);
  for (uint round = 0; round < rounds; round++) {
    uint value = values[(group + 1) % groups];
    __ockl_grid_sync();
    values[group] = value + 1;
    __ockl_grid_sync();
  }
}

// Loads and stores of 16 bytes that need only be aligned to 4.
kernel void add_one_wide(global uint* values) {
  vstore4(vload4(get_global_id(0), values) + 1, get_global_id(0), values);
}
