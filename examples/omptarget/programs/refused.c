// Does what its argument names, which must end the program with a message that names the cause.
#include <omp.h>
#include <string.h>

void __tgt_register_requires(long flags), __tgt_activate_record_replay(void);

static void fault(void) {
  int *wild = (int *)0x1234000;
#pragma omp target is_device_ptr(wild)
  *wild = 1;
}

int main(int argc, char **argv) {
  const char *what = argc > 1 ? argv[1] : "";
  int a[8] = {0}, *p = a;
  if (!strcmp(what, "old")) {
    __tgt_register_requires(1);
  } else if (!strcmp(what, "unsupported")) {
    __tgt_activate_record_replay();
  } else if (!strcmp(what, "absent")) {
#pragma omp target update from(present : a)
  } else if (!strcmp(what, "overlap")) {
#pragma omp target enter data map(to : a[0 : 4])
#pragma omp target enter data map(to : a[2 : 4])
  } else if (!strcmp(what, "huge")) {
#pragma omp target enter data map(alloc : p[0 : 1L << 40])
  } else if (!strcmp(what, "device")) {
#pragma omp target device(99)
    a[0]++;
  } else if (!strcmp(what, "fault")) {
    fault();
  } else if (!strcmp(what, "fault-in-threads")) {
#pragma omp parallel num_threads(4)
    fault();
  } else if (!strcmp(what, "deferred")) {
    for (int i = 0; i < 4; i++) {
#pragma omp target device(99) nowait
      a[0]++;
    }
#pragma omp taskwait
  }
}
