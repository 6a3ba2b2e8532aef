// Each program prints what its calls return, so that two libraries can be compared, and fails if a
// result is wrong. They need only HIP's host header.
#include <hip/hip_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KERNEL __attribute__((global)) void
#define DEVICE __attribute__((device))

// A call that may fail, a value to compare, and a call or a condition that must hold.
#define TRY(...) printf("%s: %s\n", #__VA_ARGS__, hipGetErrorName(__VA_ARGS__))
#define SHOW(...) printf("%s = %ld\n", #__VA_ARGS__, (long)(__VA_ARGS__))
#define CHECK(...) check(__VA_ARGS__, #__VA_ARGS__, __LINE__)
#define OK(...) check((__VA_ARGS__) == hipSuccess, #__VA_ARGS__, __LINE__)

static inline void check(bool holds, const char *what, int line) {
  if (holds) return;
  fprintf(stderr, "line %d: %s failed (last error %s)\n", line, what, hipGetErrorName(hipGetLastError()));
  exit(1);
}

static inline DEVICE unsigned item() {
  return __builtin_amdgcn_workgroup_id_x() * __builtin_amdgcn_workgroup_size_x() + __builtin_amdgcn_workitem_id_x();
}

// Appends a digit, so that the result tells the order in which kernels ran.
template <class T> KERNEL append(T *number, int digit) { *number = *number * 10 + digit; }

// Stands for a long kernel: it runs until the host sets a flag in pinned memory.
template <class T> KERNEL wait_for(T *flag) {
  while (!__atomic_load_n(flag, __ATOMIC_ACQUIRE)) __builtin_amdgcn_s_sleep(8);
}

static inline int *new_number() {
  int *number;
  OK(hipMalloc(&number, sizeof *number));
  OK(hipMemset(number, 0, sizeof *number));
  OK(hipDeviceSynchronize());
  return number;
}

static inline int fetch(const int *number) {
  int value;
  OK(hipMemcpy(&value, number, sizeof value, hipMemcpyDeviceToHost));
  return value;
}
