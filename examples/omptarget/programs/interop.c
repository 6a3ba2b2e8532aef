// The interop directive and its properties. LLVM 19 has none for AMD GPUs.
#include <stdint.h>
#include <string.h>

#include "check.h"

int main(void) {
  omp_interop_t object = omp_interop_none;
  int status, order = 0;
  omp_get_interop_int(object, omp_ipr_fr_id, &status);
  CHECK(status, omp_irc_empty);

#pragma omp target nowait map(order) depend(out : order)
  order = 1;
#pragma omp interop init(targetsync : object) device(2) depend(in : order)
  CHECK(order, 1);
  CHECK(omp_get_interop_int(object, omp_ipr_device_num, &status), 2);
  CHECK(status, omp_irc_success);
  CHECK(strcmp(omp_get_interop_str(object, omp_ipr_fr_name, NULL), "hsa"), 0);
  CHECK(strcmp(omp_get_interop_name(object, omp_ipr_vendor), "vendor"), 0);
  CHECK(strcmp(omp_get_interop_type_desc(object, omp_ipr_device), "hsa_agent_t"), 0);
  omp_get_interop_ptr(object, omp_ipr_vendor, &status);
  CHECK(status, omp_irc_type_int);
  omp_get_interop_int(object, (omp_interop_property_t)5, &status);
  CHECK(status, omp_irc_out_of_range);

  // The start of hsa_queue_t.
  struct {
    uint32_t type, features;
    uint64_t ring, doorbell;
    uint32_t size;
  } *queue = omp_get_interop_ptr(object, omp_ipr_targetsync, &status);
  CHECK(queue->features & 1 && queue->ring && __builtin_popcount(queue->size) == 1, 1);
#pragma omp interop use(object)
#pragma omp interop destroy(object)
  CHECK(object == omp_interop_none, 1);

#pragma omp interop init(target : object)
  CHECK(omp_get_interop_ptr(object, omp_ipr_device, NULL) != NULL, 1);
  omp_get_interop_ptr(object, omp_ipr_targetsync, &status);
  CHECK(status, omp_irc_no_value);
#pragma omp interop destroy(object)
}
