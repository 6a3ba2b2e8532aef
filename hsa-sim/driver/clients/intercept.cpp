// A tool for HSA_TOOLS_LIB that takes over every queue as rocprofiler does, and forwards its packets.
// It creates the file that INTERCEPT_MARKER names, so that a run can prove that it was there.

#include <cstdio>
#include <cstdlib>

#include <hsa/hsa_api_trace.h>

namespace {

// ROCr 7.2 copies a batch that wraps round the ring into room for this many packets.
constexpr uint64_t STAGING_PACKETS = 256;

decltype(AmdExtTable::hsa_amd_queue_intercept_create_fn) create_proxy;
decltype(AmdExtTable::hsa_amd_queue_intercept_register_fn) add_interceptor;

void forward(const void* packets, uint64_t count, uint64_t, void*, hsa_amd_queue_intercept_packet_writer submit) {
  if (count > STAGING_PACKETS) {
    std::fprintf(stderr, "intercept: one doorbell brought %lu packets\n", count);
    std::abort();
  }
  submit(packets, count);
}

hsa_status_t create_queue(hsa_agent_t agent, uint32_t size, hsa_queue_type32_t type,
                          void (*callback)(hsa_status_t, hsa_queue_t*, void*), void* data,
                          uint32_t private_size, uint32_t group_size, hsa_queue_t** queue) {
  hsa_status_t status = create_proxy(agent, size, type, callback, data, private_size, group_size, queue);
  if (status != HSA_STATUS_SUCCESS) return status;
  if (const char* path = std::getenv("INTERCEPT_MARKER")) {
    if (std::FILE* marker = std::fopen(path, "w")) std::fclose(marker);
  }
  return add_interceptor(*queue, forward, nullptr);
}

}  // namespace

extern "C" bool OnLoad(HsaApiTable* table, uint64_t, uint64_t, const char* const*) {
  create_proxy = table->amd_ext_->hsa_amd_queue_intercept_create_fn;
  add_interceptor = table->amd_ext_->hsa_amd_queue_intercept_register_fn;
  table->core_->hsa_queue_create_fn = create_queue;
  return true;
}
