// Device addresses that omp_target_alloc did not give, and a library that comes and goes beside regions.
#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#include "check.h"

void *llvm_omp_target_alloc_host(size_t size, int device);

static _Atomic int is_over;

static void *run_regions(void *unused) {
  for (int count = 0; !is_over;) {
#pragma omp target map(count)
    count++;
  }
  return unused;
}

int main(int argc, char **argv) {
  int host = omp_get_initial_device(), found = 0, values[4] = {1, 2, 3, 4};
  CHECK(omp_target_memcpy(NULL, NULL, 0, 0, 0, 0, host), 0);

  int *pinned = llvm_omp_target_alloc_host(sizeof values, 0);
  CHECK(omp_target_associate_ptr(values, pinned, sizeof values, 0, 0), 0);
#pragma omp target update to(values)
  CHECK(pinned[3], 4);

  unsigned long address;
#pragma omp target map(from : address)
  {
    static int kept[4];
    kept[1] = 7;
    address = (unsigned long)kept;
  }
  CHECK(omp_target_memcpy(&found, (void *)address, 4, 0, 4, host, 0), 0);
  CHECK(found, 7);

  char path[4096];
  snprintf(path, sizeof path, "%.*s/plugin.so", (int)(strrchr(argv[0], '/') - argv[0]), argv[0]);
  // A pointer that stayed mapped would get in the way of whatever is next at its place on the stack.
  int value = 0, *p = &value;
#pragma omp target data map(p, p[0 : 1])
  CHECK(omp_target_is_present(&p, 0), 1);
  CHECK(omp_target_is_present(&p, 0), 0);
  p = malloc(4);
#pragma omp target map(p, p[0 : argc - 1]) map(value)
  value = p != NULL;
  CHECK(omp_target_is_present(&p, 0), 0);

  pthread_t thread;
  pthread_create(&thread, NULL, run_regions, NULL);
  for (int round = 0; round < 20; round++) {
    void *library = dlopen(path, RTLD_NOW);
    if (!library) return puts(dlerror()), 1;
    found += ((int (*)(void))dlsym(library, "count_call"))();
    dlclose(library);
  }
  is_over = 1;
  pthread_join(thread, NULL);
  CHECK(found, 7 + 20 * 102);
}
