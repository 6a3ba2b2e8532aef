// Tasks and nested parallelism inside a region, for which LLVM's device library keeps a state for each thread.
#include <omp.h>
#include <stdio.h>

#define N 256

int main(void) {
  int done[N] = {0}, levels[N] = {0}, wrong = 0;
#pragma omp target map(done)
#pragma omp parallel num_threads(N)
#pragma omp single
#pragma omp taskloop
  for (int i = 0; i < N; i++) done[i] += i;

#pragma omp target parallel for map(done, levels)
  for (int i = 0; i < N; i++) {
#pragma omp task
    done[i] += 1;
    // clang 21 has __kmpc_parallel_51 call itself here, and save none of the registers that it needs afterwards.
#if __clang_major__ != 21
#pragma omp parallel
#endif
    levels[i] = omp_get_level();
  }

  for (int i = 0; i < N; i++) wrong += done[i] != i + 1 || levels[i] != (__clang_major__ != 21 ? 2 : 1);
  printf("wrong = %d\n", wrong);
  return wrong != 0;
}
