// A shared library whose constructor is the first to use a GPU, while `dlopen` holds the dynamic
// linker's lock. The file is that library's two objects, and the program, which has no HIP.
#include <dlfcn.h>

#include "show.h"

void start();

#if defined(LIBRARY)

KERNEL trap() { __builtin_trap(); }

void start() {
  int *number = new_number();
  append<<<1, 1>>>(number, 7);
  CHECK(fetch(number) == 7);

  // This many bytes take a copy engine.
  static char bytes[4 << 20], *large;
  OK(hipMalloc(&large, sizeof bytes));
  OK(hipMemset(large, 3, sizeof bytes));
  OK(hipMemcpy(bytes, large, sizeof bytes, hipMemcpyDeviceToHost));
  CHECK(bytes[sizeof bytes - 1] == 3);

  bool has_run = false;
  OK(hipLaunchHostFunc(NULL, [](void *has_run) { *(bool *)has_run = true; }, &has_run));
  CHECK(fetch(number) == 7 && has_run);

  if (getenv("FAULT")) {
    if (!strcmp(getenv("FAULT"), "trap")) trap<<<1, 1>>>();
    else append<<<1, 1>>>((int *)0x1234000, 1);
    CHECK(hipDeviceSynchronize() != hipSuccess);
  }
}

#elif defined(CONSTRUCTOR)

// An object registers its kernels after its own constructors have run, so this needs a later one.
__attribute__((constructor)) static void construct() { start(); }

#else

int main(int argc, char **argv) {
  char path[4096];
  snprintf(path, sizeof path, "%s.so", argv[0]);
  void *library = dlopen(path, RTLD_NOW);
  if (!library || dlclose(library)) return fputs(dlerror(), stderr), 1;
}

#endif
