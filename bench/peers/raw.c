/* The floor: AQL packets written by hand for one known kernel. It checks nothing and tracks no
   buffer, writes only the arguments that are not zero, and asks for the read index only when the
   ring looks full. */
#include <fcntl.h>
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>
#include <string.h>

#include "harness.h"

enum { QUEUES = 4, QUEUE_SIZE = 4096, SIGNALS = 1024 };

/* The arguments of triad, followed by the hidden ones of code object version 5. */
struct kernargs {
  _Alignas(64) double *a, *b, *c, s;
  uint64_t n;
  uint32_t block_count[3];
  uint16_t group_size[3], remainder[3];
  uint8_t reserved[16];
  uint64_t global_offset[3];
  uint16_t grid_dims;
  uint8_t unused[190];
};

struct queue {
  _Alignas(128) hsa_queue_t *hsa;
  uint64_t read_index;
  struct kernargs *kernargs; /* One for each slot. */
  hsa_signal_t done;
};

struct stream {
  struct queue *queue;
  double *a, *b, *c;
};

static hsa_agent_t cpu, gpu;
static hsa_amd_memory_pool_t device_pool, pinned_pool, kernarg_pool;
static uint64_t kernel;
static struct queue queues[QUEUES];
static struct stream streams[MANY_STREAMS];
static hsa_signal_t signals[SIGNALS], last_copy;
static void *pinned, *large;

static hsa_status_t find_agents(hsa_agent_t agent, void *unused) {
  hsa_device_type_t type;
  CHECK(hsa_agent_get_info(agent, HSA_AGENT_INFO_DEVICE, &type));
  if (type == HSA_DEVICE_TYPE_GPU && !gpu.handle) gpu = agent;
  return HSA_STATUS_SUCCESS;
}

static hsa_status_t find_pools(hsa_amd_memory_pool_t pool, void *coarse) {
  hsa_amd_segment_t segment;
  uint32_t flags;
  CHECK(hsa_amd_memory_pool_get_info(pool, HSA_AMD_MEMORY_POOL_INFO_SEGMENT, &segment));
  if (segment != HSA_AMD_SEGMENT_GLOBAL) return HSA_STATUS_SUCCESS;
  CHECK(hsa_amd_memory_pool_get_info(pool, HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS, &flags));
  if (flags & HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT) kernarg_pool = pool;
  if (flags & HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED) *(hsa_amd_memory_pool_t *)coarse = pool;
  return HSA_STATUS_SUCCESS;
}

static void *allocate(hsa_amd_memory_pool_t pool, size_t bytes) {
  void *memory;
  CHECK(hsa_amd_memory_pool_allocate(pool, bytes, 0, &memory));
  if (pool.handle != device_pool.handle) CHECK(hsa_amd_agents_allow_access(1, &gpu, NULL, memory));
  return memory;
}

static void load(const char *path) {
  hsa_code_object_reader_t reader;
  hsa_executable_t executable;
  hsa_executable_symbol_t symbol;
  uint32_t size;
  CHECK(hsa_code_object_reader_create_from_file(open(path, O_RDONLY), &reader));
  CHECK(hsa_executable_create_alt(HSA_PROFILE_FULL, HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT, NULL, &executable));
  CHECK(hsa_executable_load_agent_code_object(executable, gpu, reader, NULL, NULL));
  CHECK(hsa_executable_freeze(executable, NULL));
  CHECK(hsa_executable_get_symbol_by_name(executable, "triad.kd", &gpu, &symbol));
  CHECK(hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT, &kernel));
  CHECK(hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_KERNARG_SEGMENT_SIZE, &size));
  CHECK(size > sizeof(struct kernargs));
}

static void make_streams(int count) {
  for (int i = 0; i < count; i++) {
    struct queue *queue = &queues[i % QUEUES];
    if (!queue->hsa) {
      CHECK(hsa_queue_create(gpu, QUEUE_SIZE, HSA_QUEUE_TYPE_SINGLE, NULL, NULL, UINT32_MAX, UINT32_MAX, &queue->hsa));
      CHECK(hsa_signal_create(0, 0, NULL, &queue->done));
      /* It comes zeroed from the operating system. */
      queue->kernargs = allocate(kernarg_pool, QUEUE_SIZE * sizeof(struct kernargs));
    }
    if (!streams[i].queue)
      streams[i] = (struct stream){queue, allocate(device_pool, BYTES), allocate(device_pool, BYTES),
                                   allocate(device_pool, BYTES)};
  }
}

/* The read index may have passed two packets that have not finished with their arguments. */
static inline uint64_t reserve(struct queue *queue) {
  uint64_t index = hsa_queue_add_write_index_relaxed(queue->hsa, 1);
  while (index - queue->read_index >= QUEUE_SIZE - 2)
    queue->read_index = hsa_queue_load_read_index_scacquire(queue->hsa);
  return index;
}

static inline void *slot(struct queue *queue, uint64_t index) {
  return (hsa_kernel_dispatch_packet_t *)queue->hsa->base_address + index % QUEUE_SIZE;
}

static inline void publish(struct queue *queue, uint64_t index, uint32_t type, uint32_t acquire,
                           uint32_t release, uint32_t setup) {
  uint32_t header = type | 1 << HSA_PACKET_HEADER_BARRIER | acquire << HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE |
                    release << HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE;
  __atomic_store_n((uint32_t *)slot(queue, index), header | setup << 16, __ATOMIC_RELEASE);
  hsa_signal_store_screlease(queue->hsa->doorbell_signal, index);
}

static const hsa_signal_t NO_SIGNAL;

static inline void dispatch(const struct stream *stream, hsa_signal_t done) {
  struct queue *queue = stream->queue;
  uint64_t index = reserve(queue);
  struct kernargs *args = &queue->kernargs[index % QUEUE_SIZE];
  args->a = stream->a, args->b = stream->b, args->c = stream->c, args->s = 3.0, args->n = ITEMS;
  args->block_count[0] = ITEMS / GROUP_SIZE, args->block_count[1] = args->block_count[2] = 1;
  args->group_size[0] = GROUP_SIZE, args->group_size[1] = args->group_size[2] = 1;
  args->grid_dims = 1;

  hsa_kernel_dispatch_packet_t *packet = slot(queue, index);
  packet->workgroup_size_x = GROUP_SIZE, packet->workgroup_size_y = packet->workgroup_size_z = 1;
  packet->grid_size_x = ITEMS, packet->grid_size_y = packet->grid_size_z = 1;
  packet->reserved0 = packet->private_segment_size = packet->group_segment_size = packet->reserved2 = 0;
  packet->kernel_object = kernel;
  packet->kernarg_address = args;
  packet->completion_signal = done;
  publish(queue, index, HSA_PACKET_TYPE_KERNEL_DISPATCH, HSA_FENCE_SCOPE_AGENT,
          done.handle ? HSA_FENCE_SCOPE_SYSTEM : HSA_FENCE_SCOPE_AGENT, 1);
}

static inline void barrier(struct queue *queue, hsa_signal_t after, hsa_signal_t done, uint32_t release) {
  uint64_t index = reserve(queue);
  hsa_barrier_and_packet_t *packet = slot(queue, index);
  memset((char *)packet + 4, 0, sizeof *packet - 4);
  packet->dep_signal[0] = after;
  packet->completion_signal = done;
  publish(queue, index, HSA_PACKET_TYPE_BARRIER_AND, HSA_FENCE_SCOPE_NONE, release, 0);
}

static hsa_signal_t armed(hsa_signal_t signal) {
  hsa_signal_silent_store_relaxed(signal, 1);
  return signal;
}

static void wait_for(hsa_signal_t signal) {
  while (hsa_signal_wait_scacquire(signal, HSA_SIGNAL_CONDITION_LT, 1, UINT64_MAX, HSA_WAIT_STATE_BLOCKED) > 0) {}
}

static void drain(int queue) {
  barrier(&queues[queue], NO_SIGNAL, armed(queues[queue].done), HSA_FENCE_SCOPE_SYSTEM);
  wait_for(queues[queue].done);
}

static void drain_all(int thread) {
  for (int i = 0; i < QUEUES && queues[i].hsa; i++) drain(i);
}

static void launch(int thread, long count) {
  while (count--) dispatch(&streams[thread], NO_SIGNAL);
}

static void graph(int thread, long count) { launch(thread, count * GRAPH_KERNELS); }

static void round_trip(int thread, long count) {
  while (count--) {
    dispatch(&streams[0], armed(queues[0].done));
    wait_for(queues[0].done);
  }
}

/* ROCr has no cache but that of its 2 MiB blocks. */
static void allocate_and_free(size_t bytes, long count) {
  while (count--) CHECK(hsa_amd_memory_pool_free(allocate(device_pool, bytes)));
}
static void alloc_4k(int thread, long count) { allocate_and_free(4 << 10, count); }
static void alloc_1m(int thread, long count) { allocate_and_free(1 << 20, count); }
static void alloc_256m(int thread, long count) { allocate_and_free(256 << 20, count); }

static void make_signals(void) {
  for (int i = 0; i < SIGNALS; i++)
    if (!signals[i].handle) CHECK(hsa_signal_create(0, 0, NULL, &signals[i]));
}

static void prepare_copies(void) {
  make_signals();
  if (!pinned) pinned = allocate(pinned_pool, LARGE_COPY), large = allocate(device_pool, LARGE_COPY);
}

/* Copies are in no order unless each names the one before it. */
static void copies(void *to, hsa_agent_t to_agent, void *from, hsa_agent_t from_agent, size_t bytes, long count) {
  CHECK(count > SIGNALS);
  for (long i = 0; i < count; i++)
    CHECK(hsa_amd_memory_async_copy(to, to_agent, from, from_agent, bytes, i > 0, i ? &signals[i - 1] : NULL,
                                    armed(signals[i])));
  last_copy = signals[count - 1];
}
static void copy(int thread, long count) { copies(streams[0].a, gpu, pinned, cpu, BYTES, count); }
static void upload(int thread, long count) { copies(large, gpu, pinned, cpu, LARGE_COPY, count); }
static void download(int thread, long count) { copies(pinned, cpu, large, gpu, LARGE_COPY, count); }
static void drain_copies(int thread) { wait_for(last_copy); }

static void copy_round_trip(int thread, long count) {
  while (count--) copy(0, 1), drain_copies(0);
}

static void two_streams(void) { make_streams(2); }

static double *arena_memory, *weights[SLICES];

static void prepare_arena(void) {
  if (arena_memory) return;
  arena_memory = allocate(device_pool, 2 * SLICES * BYTES);
  for (int i = 0; i < SLICES; i++) weights[i] = allocate(device_pool, BYTES);
}

static void arena(int thread, long count) {
  for (long turn = 0; turn < count; turn++) {
    double *a = arena_memory + turn % SLICES * ITEMS, *b = arena_memory + (SLICES + 7 * turn % SLICES) * ITEMS;
    dispatch(&(struct stream){streams[0].queue, a, b, weights[turn % SLICES]}, NO_SIGNAL);
  }
}

static void shared(int thread, long count) {
  struct stream other = {streams[1].queue, streams[1].a, streams[0].b, streams[0].c};
  while (count--) dispatch(&streams[0], NO_SIGNAL), dispatch(&other, NO_SIGNAL);
}

/* On one queue, the buffer of the result before last can take the next at once. */
static void eager(int thread, long count) {
  while (count--) {
    dispatch(&streams[0], NO_SIGNAL);
    double *result = streams[0].a;
    streams[0].a = streams[0].b, streams[0].b = result;
  }
}

static void prepare_events(void) {
  two_streams();
  make_signals();
}

static inline void record_and_wait(hsa_signal_t event) {
  barrier(&queues[0], NO_SIGNAL, armed(event), HSA_FENCE_SCOPE_AGENT);
  barrier(&queues[1], event, NO_SIGNAL, HSA_FENCE_SCOPE_NONE);
}

static void event(int thread, long count) {
  CHECK(count > SIGNALS);
  while (count--) {
    dispatch(&streams[0], NO_SIGNAL);
    record_and_wait(signals[count]);
    dispatch(&streams[1], NO_SIGNAL);
  }
}

static void no_event(int thread, long count) {
  while (count--) dispatch(&streams[0], NO_SIGNAL), dispatch(&streams[1], NO_SIGNAL);
}

static void take_turns(int thread, long count) {
  static long turn;
  while (count--) dispatch(&streams[turn++ % MANY_STREAMS], NO_SIGNAL);
}

static void prepare_scale(void) {
  if (streams[MANY_STREAMS - 1].queue) return;
  make_streams(MANY_STREAMS);
  take_turns(0, MANY_STREAMS);
  for (int i = 3 * MANY_STREAMS; i < MANY_BUFFERS; i++) allocate(device_pool, BYTES);
}

void start(const char *code_object) {
  CHECK(hsa_init());
  CHECK(hsa_iterate_agents(find_agents, NULL));
  CHECK(hsa_agent_get_info(gpu, (hsa_agent_info_t)HSA_AMD_AGENT_INFO_NEAREST_CPU, &cpu));
  CHECK(hsa_amd_agent_iterate_memory_pools(gpu, find_pools, &device_pool));
  CHECK(hsa_amd_agent_iterate_memory_pools(cpu, find_pools, &pinned_pool));
  load(code_object);
  make_streams(1);
  round_trip(0, 1);
}

const struct bench_case cases[] = {
    {"launch", NULL, launch, drain},
    {"arena", prepare_arena, arena, drain},
    {"shared", two_streams, shared, drain_all},
    {"eager", NULL, eager, drain},
    /* A kernel of one's own is one packet. */
    {"fill", NULL, launch, drain},
    {"device_copy", NULL, launch, drain},
    {"small_upload", NULL, launch, drain},
    {"graph", NULL, graph, drain},
    {"graph_update", NULL, graph, drain},
    {"alloc_4k", NULL, alloc_4k, NULL},
    {"alloc", NULL, alloc_1m, NULL},
    {"alloc_256m", NULL, alloc_256m, NULL},
    {"copy", prepare_copies, copy, drain_copies},
    {"event", prepare_events, event, drain_all},
    {"no_event", prepare_events, no_event, drain_all},
    {"threads", two_streams, launch, drain},
    {"scale", prepare_scale, launch, drain},
    {"scale_turns", prepare_scale, take_turns, drain_all},
    {"round_trip", NULL, round_trip, NULL},
    {"copy_round_trip", prepare_copies, copy_round_trip, NULL},
    {"upload", prepare_copies, upload, drain_copies},
    {"download", prepare_copies, download, drain_copies},
    {NULL},
};
