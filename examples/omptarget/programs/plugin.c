// Offload code that comes and goes with a shared library. The file is both that library and the
// program that opens it.
#include <dlfcn.h>

#include "check.h"

#ifdef LIBRARY

int calls = 100;
#pragma omp declare target to(calls)

int count_call(void) {
  int count;
#pragma omp target map(from : count)
  count = ++calls;
  return count;
}

// This is the first use of a GPU, and `dlopen` holds the dynamic linker's lock meanwhile.
__attribute__((constructor)) static void start(void) { CHECK(count_call(), 101); }

#else

int main(int argc, char **argv) {
  char path[4096];
  snprintf(path, sizeof path, "%s.so", argv[0]);
  for (int round = 0; round < 2; round++) {
    void *library = dlopen(path, RTLD_NOW);
    if (!library) return puts(dlerror()), 1;
    int (*count_call)(void) = dlsym(library, "count_call"), count = count_call();
#pragma omp target map(count)
    count *= 2;
    CHECK(count + count_call(), 204 + 103);
    dlclose(library);
  }
}

#endif
