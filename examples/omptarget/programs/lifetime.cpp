// The start and the end of a program: constructors and destructors on the device, and an exit handler.
#include "check.h"

extern "C" void *llvm_omp_target_alloc_shared(size_t bytes, int device);

#pragma omp begin declare target
struct Global {
  int *on_heap, device, *farewell = nullptr;
  Global() : on_heap((int *)malloc(4)), device(omp_get_device_num()) { *on_heap = 7; }
  ~Global() {
    if (farewell) *farewell = 9;
  }
} global;
#pragma omp end declare target

static int *farewell, kept[8];

// This runs after every exit handler, and so after the device code has been unregistered.
__attribute__((destructor)) static void last() {
  if (*farewell != 9) abort();
}

static void bring_back() {
#pragma omp target exit data map(from : kept)
}

static void (*volatile end)() = [] { exit(0); };

int main() {
  int found, *shared = farewell = (int *)llvm_omp_target_alloc_shared(4, 1);
  *farewell = 0;
#pragma omp target map(from : found) is_device_ptr(shared) device(1)
  found = 10 * *global.on_heap + global.device, global.farewell = shared;
  CHECK(found, 71);
#pragma omp target enter data map(to : kept)
  atexit(bring_back);
  // The program may also end while a variable is held.
#pragma omp target data map(ompx_hold, alloc : global.device) device(1)
  end();
}
