// A program that is its own OMPT tool, and steers device tracing from main. LLVM 19 has no device
// tracing, so this runs on ours alone.
#include <omp-tools.h>

#include "check.h"

static ompt_device_t *devices[8];
static ompt_function_lookup_t lookup;
#define CALL(name, ...) ((name##_t)lookup(#name))(__VA_ARGS__)

static int withhold_buffers, buffers_out, kernels[8], copies;
static ompt_record_ompt_t last_copy;
static ompt_buffer_t *last_read;

static void request(int device, ompt_buffer_t **buffer, size_t *bytes) {
  *bytes = withhold_buffers ? 0 : 256;
  *buffer = withhold_buffers ? NULL : malloc(*bytes);
  buffers_out += !withhold_buffers;
}

static void complete(int device, ompt_buffer_t *buffer, size_t bytes, ompt_buffer_cursor_t at,
                     int owned) {
  // A buffer comes back with its records, and then empty to be freed.
  if (owned ? bytes || at || buffer != last_read : !bytes || at != (ompt_buffer_cursor_t)buffer) abort();
  last_read = buffer;
  do {
    if (CALL(ompt_get_record_type, buffer, at) != ompt_record_ompt) break;
    const ompt_record_ompt_t *record = CALL(ompt_get_record_ompt, buffer, at);
    if (record->type == ompt_callback_target_submit) kernels[device]++;
    else copies++, last_copy = *record;
  } while (CALL(ompt_advance_buffer_cursor, devices[device], buffer, bytes, at, &at));
  CALL(ompt_flush_trace, devices[device]); // Must not deadlock.
  if (owned) free(buffer), buffers_out--;
}

static void on_initialize(int number, const char *type, ompt_device_t *device,
                          ompt_function_lookup_t device_lookup, const char *documentation) {
  devices[number] = device, lookup = device_lookup;
}

static int initialize(ompt_function_lookup_t host_lookup, int host, ompt_data_t *data) {
  ompt_set_callback_t set = (ompt_set_callback_t)host_lookup("ompt_set_callback");
  return set(ompt_callback_device_initialize, (ompt_callback_t)on_initialize) == ompt_set_always;
}

static void finalize(ompt_data_t *data) {}

ompt_start_tool_result_t *ompt_start_tool(unsigned version, const char *runtime) {
  static ompt_start_tool_result_t result = {initialize, finalize, {0}};
  return &result;
}

static int kernels_after_one_more(int device) {
  int x = 0;
#pragma omp target map(x) device(device)
  x++;
  return CALL(ompt_flush_trace, devices[device]) && x ? kernels[device] : -1;
}

int main(void) {
  ompt_device_t *third = devices[3];
  // Records have the type of the plain event, also for the EMI form.
  CHECK(CALL(ompt_set_trace_ompt, third, 1, ompt_callback_target_submit_emi), ompt_set_always);
  CHECK(CALL(ompt_set_trace_ompt, third, 1, ompt_callback_task_create), ompt_set_never);
  CHECK(CALL(ompt_start_trace, third, request, complete), 1);
  CHECK(kernels_after_one_more(3), 1);
  CHECK(kernels_after_one_more(0), 0);

  CHECK(CALL(ompt_pause_trace, third, 1), 1);
  CHECK(kernels_after_one_more(3), 1);
  CHECK(CALL(ompt_pause_trace, third, 0), 1);
  withhold_buffers = 1;
  CHECK(kernels_after_one_more(3), 1);
  withhold_buffers = 0;
  CHECK(kernels_after_one_more(3), 2);
  CHECK(copies, 0);

  void *from = omp_target_alloc(4096, 0), *to = omp_target_alloc(4096, 3);
  omp_target_memset(from, 1, 4096, 0);
  CALL(ompt_set_trace_ompt, third, 1, ompt_callback_target_data_op);
  double before = omp_get_wtime();
  omp_target_memcpy(to, from, 4096, 0, 0, 3, 0);
  double after = omp_get_wtime();
  CHECK(CALL(ompt_stop_trace, third), 1);
  const ompt_record_target_data_op_t *copy = &last_copy.record.target_data_op;
  CHECK(copies, 1);
  CHECK(copy->src_addr == from && copy->dest_addr == to && copy->bytes == 4096, 1);
  CHECK(10 * copy->src_device_num + copy->dest_device_num, 3);
  CHECK(last_copy.time < copy->end_time, 1);
  // The clocks are read one after the other, and the thread may lose its core in between.
  double start = CALL(ompt_translate_time, third, last_copy.time);
  CHECK(before - 1 < start && start < after + 1, 1);

  CHECK(kernels_after_one_more(3), 2);
  CHECK(buffers_out, 0);
}
