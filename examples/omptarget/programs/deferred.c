// Deferred constructs on one device: they overlap, and share what is mapped.
#include "check.h"

void *llvm_omp_target_alloc_shared(size_t bytes, int device);

enum { N = 2000, TASKS = 16 };

int main(void) {
  // A kernel runs until the host has seen whole other constructs come and go beside it.
  int *flags = llvm_omp_target_alloc_shared(8, 0), x = 1;
  flags[0] = flags[1] = 0;
#pragma omp target nowait is_device_ptr(flags)
  {
    __atomic_store_n(&flags[0], 1, __ATOMIC_RELEASE);
    while (!__atomic_load_n(&flags[1], __ATOMIC_ACQUIRE)) continue;
  }
  while (!__atomic_load_n(&flags[0], __ATOMIC_ACQUIRE)) continue;
  // Together these take more memory than a device caches, so it must be reused meanwhile.
  char *large = malloc(1L << 30);
  for (int round = 0; round < 12; round++) {
#pragma omp target map(x) map(alloc : large[0 : 1L << 30])
    large[0] = x++;
  }
  __atomic_store_n(&flags[1], 1, __ATOMIC_RELEASE);
#pragma omp taskwait
  CHECK(x, 13);

  // Whichever maps the input first copies it, and the others must not run ahead of that copy.
  int input[N], sums[TASKS], wrong = 0;
  for (int i = 0; i < N; i++) input[i] = i;
  for (int task = 0; task < TASKS; task++) {
#pragma omp target nowait map(to : input) map(from : sums[task : 1])
    sums[task] = input[task] + input[N - 1];
  }
#pragma omp taskwait
  for (int task = 0; task < TASKS; task++) wrong += sums[task] != task + N - 1;
  CHECK(wrong, 0);
  CHECK(omp_target_is_present(input, 0), 0);
}
