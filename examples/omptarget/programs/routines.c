// The omp_target_* memory routines.
#include "check.h"

enum { N = 64, BYTES = N * sizeof(int) };

int main(void) {
  int host = omp_get_initial_device(), in[N], out[N] = {0};
  for (int i = 0; i < N; i++) in[i] = i;
  int *first = omp_target_alloc(BYTES, 0), *second = omp_target_alloc(BYTES, 1);
  int *on_host = omp_target_alloc(BYTES, host);
  CHECK(omp_target_alloc(0, 0) == NULL, 1);

  CHECK(omp_target_memcpy(first, in, BYTES, 0, 0, 0, host), 0);
#pragma omp target teams distribute parallel for is_device_ptr(first) device(0)
  for (int i = 0; i < N; i++) first[i] *= 2;
  CHECK(omp_target_memcpy(first, first, 4, 0, 40, 0, 0), 0);
  CHECK(omp_target_memcpy(first, first, BYTES, 0, 0, 0, 0), 0);
  CHECK(omp_target_memcpy(second, first, BYTES, 0, 0, 1, 0), 0);
  CHECK(omp_target_memcpy(on_host, second, BYTES, 0, 0, host, 1), 0);
  CHECK(omp_target_memcpy(out, on_host, BYTES, 0, 0, host, host), 0);
  CHECK(out[0] + out[N - 1], 20 + 2 * (N - 1));

  // Two rows of three, from an 8 by 8 matrix into a 4 by 16 one.
  size_t volume[] = {2, 3}, to[] = {1, 2}, from[] = {3, 4}, wide[] = {4, 16}, square[] = {8, 8};
  CHECK(omp_target_memset(second, 1, BYTES, 1) == second, 1);
  CHECK(omp_target_memcpy_rect(second, in, 4, 2, volume, to, from, wide, square, 1, host), 0);
  CHECK(omp_target_memcpy_async(out, second, BYTES, 0, 0, host, 1, 0, NULL), 0);
#pragma omp taskwait
  CHECK(out[17], 0x01010101);
  CHECK(out[18], 28);
  CHECK(out[36], 38);
  CHECK(omp_target_memcpy_rect(NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, 0, host) >= 3, 1);

  CHECK(omp_target_associate_ptr(in, first, BYTES - 8, 8, 0), 0);
  CHECK(omp_get_mapped_ptr(in + 1, 0) == first + 3, 1);
  int seen = 0;
#pragma omp target map(tofrom : in[0 : 4]) map(from : seen) device(0)
  seen = in[1];
  CHECK(seen, 6);
  CHECK(omp_target_disassociate_ptr(in, 0), 0);
  CHECK(omp_get_mapped_ptr(in, 0) == NULL, 1);

  omp_target_free(first, 0);
  omp_target_free(second, 1);
  omp_target_free(on_host, host);
}
