// Indirect calls, and LLVM's extensions: ompx_hold, ompx_bare and the allocators.
#include <ompx.h>

#include "check.h"

void *llvm_omp_target_alloc_host(size_t bytes, int device);
void *llvm_omp_target_alloc_shared(size_t bytes, int device);
void *llvm_omp_target_alloc_device(size_t bytes, int device);
void llvm_omp_target_free_host(void *memory, int device);
void llvm_omp_target_free_shared(void *memory, int device);
void llvm_omp_target_free_device(void *memory, int device);
void *llvm_omp_target_lock_mem(void *memory, size_t bytes, int device);
void llvm_omp_target_unlock_mem(void *memory, int device);

#pragma omp begin declare target indirect
int doubled(int x) { return omp_is_initial_device() ? -1 : 2 * x; }
int squared(int x) { return omp_is_initial_device() ? -1 : x * x; }
#pragma omp end declare target

static void indirect(void) {
  int (*functions[])(int) = {doubled, squared};
  for (int i = 0; i < 2; i++) {
    int (*function)(int) = functions[i], x = 5;
#pragma omp target map(x) device(i)
    x = function(x);
    CHECK(x, i ? 25 : 10);
  }
}

static void hold(void) {
  int x = 1;
#pragma omp target data map(ompx_hold, tofrom : x)
  {
#pragma omp target exit data map(delete : x)
    CHECK(omp_target_is_present(&x, 0), 1);
#pragma omp target map(tofrom : x)
    x = 2;
    CHECK(x, 1);
#pragma omp target enter data map(alloc : x)
  }
  CHECK(x, 1);
#pragma omp target exit data map(from : x)
  CHECK(x, 2);
  CHECK(omp_target_is_present(&x, 0), 0);
}

static void bare(void) {
  int shape[4] = {0};
#pragma omp target teams ompx_bare num_teams(3) thread_limit(70) map(shape)
  if (ompx_block_id_x() == 2 && ompx_thread_id_x() == 69) shape[0] = ompx_grid_dim_x(), shape[1] = ompx_block_dim_x();
  CHECK(shape[0], 3);
  CHECK(shape[1], 70);
#if __clang_major__ >= 20
#pragma omp target teams ompx_bare num_teams(2, 3, 4) thread_limit(8, 5) map(shape)
  shape[2] = ompx_grid_dim_z(), shape[3] = ompx_block_dim_y();
  CHECK(10 * shape[2] + shape[3], 45);
#endif
}

static void allocators(void) {
  int *host = llvm_omp_target_alloc_host(8, 0), *shared = llvm_omp_target_alloc_shared(4, 0);
  int *device = llvm_omp_target_alloc_device(4, 1);
  host[0] = 20;
#pragma omp target is_device_ptr(host, shared, device) device(1)
  *shared = host[0] + 1, *device = host[0] + 2;
  CHECK(omp_target_memcpy(host, device, 4, 4, 0, omp_get_initial_device(), 1), 0);
  CHECK(*shared + host[1], 43);
  llvm_omp_target_free_host(host, 0);
  llvm_omp_target_free_shared(shared, 0);
  llvm_omp_target_free_device(device, 1);

  int *page = aligned_alloc(4096, 4096), *locked = llvm_omp_target_lock_mem(page, 4096, 0);
#pragma omp target is_device_ptr(locked)
  locked[3] = 9;
  llvm_omp_target_unlock_mem(page, 0);
  CHECK(page[3], 9);
  free(page);
}

int main(void) {
  indirect();
  hold();
  bare();
  allocators();
}
