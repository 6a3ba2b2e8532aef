// A program with no offload code that starts the library by hand, as rustc's output does.
#include "check.h"

void __tgt_rtl_init(void), __tgt_rtl_deinit(void), __tgt_init_all_rtls(void);
void __tgt_register_lib(void *descriptor), __tgt_unregister_lib(void *descriptor);

int main(void) {
  void *empty[4] = {0};
  for (int round = 0; round < 2; round++) {
    __tgt_rtl_init();
    __tgt_register_lib(empty);
    __tgt_init_all_rtls();
    int *memory = omp_target_alloc(4, 0), there = round + 5, back = 0, host = omp_get_initial_device();
    omp_target_memcpy(memory, &there, 4, 0, 0, 0, host);
    omp_target_memcpy(&back, memory, 4, 0, 0, host, 0);
    CHECK(back, round + 5);
    omp_target_free(memory, 0);
    __tgt_unregister_lib(empty);
    __tgt_rtl_deinit();
  }
}
