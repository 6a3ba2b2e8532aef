// What only this library does: AMD's ends the process at a fault, and refuses none of its functions.
#include <unistd.h>

#include "show.h"

KERNEL trap() { __builtin_trap(); }

int main(int argc, char **argv) {
  if (argc > 1 && !strcmp(argv[1], "at-exit")) return append<<<1, 1>>>((int *)0x1234000, 1), 0;
  if (argc > 1) {
    int *number = new_number(), *kept = new_number();
    trap<<<1, 1>>>();
    CHECK(hipFree(number) == hipErrorLaunchFailure);
    for (int i = 0; i < 2; i++) CHECK(hipDeviceSynchronize() == hipErrorLaunchFailure);
    CHECK(hipMemset(kept, 0, 4) == hipErrorLaunchFailure);
    OK(hipGetDevice(&argc));
    return 0;
  }

  hipArray_t array;
  CHECK(hipMallocArray(&array, NULL, 1, 1, 0) == hipErrorNotSupported);
  CHECK(hipGetLastError() == hipErrorNotSupported);

  int *number = new_number();
  append<<<1, 1>>>((int *)0x1234000, 1);
  CHECK(hipDeviceSynchronize() == hipErrorIllegalAddress);
  for (int i = 0; i < 2; i++) CHECK(hipGetLastError() == hipErrorIllegalAddress);
  // Beside AMD's library a fault is left to ROCr, which aborts, after two seconds.
  sleep(3);
  CHECK(hipMemset(number, 0, 4) == hipErrorIllegalAddress);
}
