// With unified shared memory a kernel uses the host's own memory: heap, stack and variables.
#include "check.h"

#pragma omp requires unified_shared_memory

#pragma omp begin declare target
int counter = 3;
#pragma omp end declare target

struct Node {
  int value;
  struct Node *next;
};

int main(void) {
  struct Node last = {2, NULL}, *first = malloc(sizeof *first);
  *first = (struct Node){40, &last};
  int sum = 0, on_host = 1;
#pragma omp target map(sum, on_host)
  {
    on_host = omp_is_initial_device();
    for (struct Node *node = first; node; node = node->next) sum += node->value++;
    counter++;
  }
  CHECK(on_host, 0);
  CHECK(sum, 42);
  CHECK(first->value + last.value, 44);
  CHECK(counter, 4);

  // A map makes no copy, unless it says `close`.
  int shared = 1, copied = 1;
#pragma omp target map(to : shared) map(close, to : copied)
  shared = copied = 5;
  CHECK(shared, 5);
  CHECK(copied, 1);

  int *device = omp_target_alloc(sizeof(int), 0);
  CHECK(omp_target_memcpy(device, &shared, sizeof(int), 0, 0, 0, omp_get_initial_device()), 0);
#pragma omp target is_device_ptr(device)
  first->value = *device;
  CHECK(first->value, 5);
  omp_target_free(device, 0);
  free(first);
}
