// LLVM's functions for debugging, which print on stderr and let the program go on.
#include "check.h"

void __tgt_set_info_flag(unsigned flags), ompx_dump_mapping_tables(void);
int __tgt_print_device_info(long device);

int main(void) {
  int a[25];
  __tgt_set_info_flag(1);
  CHECK(__tgt_print_device_info(1), 1);
#pragma omp target data map(alloc : a) device(1)
  ompx_dump_mapping_tables();
}
