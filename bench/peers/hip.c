/* HIP at its cheapest: non-blocking streams, packed arguments, events without timing, pinned
   memory, and a pool that never gives memory back. */
#include "hip.h"

#include "harness.h"

struct stream {
  void *hip, *a, *b, *c;
};

static struct stream streams[MANY_STREAMS];
static void *kernel, *replayable, *first_node, *marker, *pinned, *large;

static void make_streams(int count) {
  for (struct stream *stream = streams; stream < streams + count; stream++) {
    if (stream->hip) continue;
    CHECK(hipStreamCreateWithFlags(&stream->hip, hipStreamNonBlocking));
    CHECK(hipMalloc(&stream->a, BYTES));
    CHECK(hipMalloc(&stream->b, BYTES));
    CHECK(hipMalloc(&stream->c, BYTES));
  }
}

static inline void dispatch(const struct stream *stream) {
  struct {
    void *a, *b, *c;
    double s;
    uint64_t n;
  } args = {stream->a, stream->b, stream->c, 3.0, ITEMS};
  size_t size = sizeof args;
  void *extra[] = {HIP_LAUNCH_PARAM_BUFFER_POINTER, &args, HIP_LAUNCH_PARAM_BUFFER_SIZE, &size, HIP_LAUNCH_PARAM_END};
  CHECK(hipModuleLaunchKernel(kernel, ITEMS / GROUP_SIZE, 1, 1, GROUP_SIZE, 1, 1, 0, stream->hip, NULL, extra));
}

static void drain(int thread) { CHECK(hipStreamSynchronize(streams[thread].hip)); }
static void drain_all(int thread) { CHECK(hipDeviceSynchronize()); }

static void launch(int thread, long count) {
  while (count--) dispatch(&streams[thread]);
}

static void round_trip(int thread, long count) {
  while (count--) dispatch(&streams[0]), drain(0);
}

static void prepare_graph(void) {
  if (replayable) return;
  void *captured;
  CHECK(hipStreamBeginCapture(streams[0].hip, hipStreamCaptureModeGlobal));
  launch(0, GRAPH_KERNELS);
  CHECK(hipStreamEndCapture(streams[0].hip, &captured));
  CHECK(hipGraphInstantiateWithFlags(&replayable, captured, 0));
  CHECK(hipGraphGetNodes(captured, &first_node, &(size_t){1}));
}

static void graph(int thread, long count) {
  while (count--) CHECK(hipGraphLaunch(replayable, streams[0].hip));
}

static void graph_update(int thread, long count) {
  while (count--) {
    void *arguments[] = {&streams[0].a, &streams[0].b, &streams[0].c, &(double){count}, &(uint64_t){ITEMS}};
    struct hipKernelNodeParams node = {
        .func = kernel, .gridDim = {ITEMS / GROUP_SIZE, 1, 1}, .blockDim = {GROUP_SIZE, 1, 1}, .kernelParams = arguments};
    CHECK(hipGraphExecKernelNodeSetParams(replayable, first_node, &node));
    graph(0, 1);
  }
}

static void prepare_pool(void) {
  void *pool;
  uint64_t keep = UINT64_MAX;
  CHECK(hipDeviceGetDefaultMemPool(&pool, 0));
  CHECK(hipMemPoolSetAttribute(pool, hipMemPoolAttrReleaseThreshold, &keep));
}

static void allocate_and_free(size_t bytes, long count) {
  for (void *memory; count--;) {
    CHECK(hipMallocAsync(&memory, bytes, streams[0].hip));
    CHECK(hipFreeAsync(memory, streams[0].hip));
  }
}
static void alloc_4k(int thread, long count) { allocate_and_free(4 << 10, count); }
static void alloc_1m(int thread, long count) { allocate_and_free(1 << 20, count); }
static void alloc_256m(int thread, long count) { allocate_and_free(256 << 20, count); }

static void prepare_copies(void) {
  if (pinned) return;
  CHECK(hipHostMalloc(&pinned, LARGE_COPY, 0));
  CHECK(hipMalloc(&large, LARGE_COPY));
}

static void copies(void *to, void *from, size_t bytes, int direction, long count) {
  while (count--) CHECK(hipMemcpyAsync(to, from, bytes, direction, streams[0].hip));
}
static void copy(int thread, long count) { copies(streams[0].a, pinned, BYTES, hipMemcpyHostToDevice, count); }
static void upload(int thread, long count) { copies(large, pinned, LARGE_COPY, hipMemcpyHostToDevice, count); }
static void download(int thread, long count) { copies(pinned, large, LARGE_COPY, hipMemcpyDeviceToHost, count); }

static void copy_round_trip(int thread, long count) {
  while (count--) copy(0, 1), drain(0);
}

static void two_streams(void) { make_streams(2); }

static double *arena_memory, *weights[SLICES];

static void prepare_arena(void) {
  if (arena_memory) return;
  CHECK(hipMalloc((void **)&arena_memory, 2 * SLICES * BYTES));
  for (int i = 0; i < SLICES; i++) CHECK(hipMalloc((void **)&weights[i], BYTES));
}

static void arena(int thread, long count) {
  for (long turn = 0; turn < count; turn++) {
    double *a = arena_memory + turn % SLICES * ITEMS, *b = arena_memory + (SLICES + 7 * turn % SLICES) * ITEMS;
    dispatch(&(struct stream){streams[0].hip, a, b, weights[turn % SLICES]});
  }
}

static void shared(int thread, long count) {
  struct stream other = {streams[1].hip, streams[1].a, streams[0].b, streams[0].c};
  while (count--) dispatch(&streams[0]), dispatch(&other);
}

static void eager(int thread, long count) {
  static void *previous;
  if (!previous) CHECK(hipMallocAsync(&previous, BYTES, streams[0].hip));
  for (void *result; count--; previous = result) {
    CHECK(hipMallocAsync(&result, BYTES, streams[0].hip));
    dispatch(&(struct stream){streams[0].hip, result, previous, streams[0].c});
    CHECK(hipFreeAsync(previous, streams[0].hip));
  }
}

static void fill(int thread, long count) {
  while (count--) CHECK(hipMemsetAsync(streams[0].a, 1, sizeof(double), streams[0].hip));
}

static void device_copy(int thread, long count) {
  copies(streams[0].a, streams[0].b, sizeof(double), hipMemcpyDeviceToDevice, count);
}

static void small_upload(int thread, long count) {
  static double values[4];
  copies(streams[0].a, values, sizeof values, hipMemcpyHostToDevice, count);
}

static void prepare_events(void) {
  two_streams();
  if (!marker) CHECK(hipEventCreateWithFlags(&marker, hipEventDisableTiming));
}

static inline void record_and_wait(void) {
  CHECK(hipEventRecord(marker, streams[0].hip));
  CHECK(hipStreamWaitEvent(streams[1].hip, marker, 0));
}

static void event(int thread, long count) {
  while (count--) dispatch(&streams[0]), record_and_wait(), dispatch(&streams[1]);
}

static void no_event(int thread, long count) {
  while (count--) dispatch(&streams[0]), dispatch(&streams[1]);
}

static void take_turns(int thread, long count) {
  static long turn;
  while (count--) dispatch(&streams[turn++ % MANY_STREAMS]);
}

static void prepare_scale(void) {
  static void *kept;
  if (kept) return;
  make_streams(MANY_STREAMS);
  take_turns(0, MANY_STREAMS);
  for (int i = 3 * MANY_STREAMS; i < MANY_BUFFERS; i++) CHECK(hipMalloc(&kept, BYTES));
}

void start(const char *code_object) {
  void *module;
  CHECK(hipModuleLoad(&module, code_object));
  CHECK(hipModuleGetFunction(&kernel, module, "triad"));
  make_streams(1);
  round_trip(0, 1);
}

const struct bench_case cases[] = {
    {"launch", NULL, launch, drain},
    {"arena", prepare_arena, arena, drain},
    {"shared", two_streams, shared, drain_all},
    {"eager", prepare_pool, eager, drain},
    {"fill", NULL, fill, drain},
    {"device_copy", NULL, device_copy, drain},
    {"small_upload", NULL, small_upload, drain},
    {"graph", prepare_graph, graph, drain},
    {"graph_update", prepare_graph, graph_update, drain},
    {"alloc_4k", prepare_pool, alloc_4k, drain},
    {"alloc", prepare_pool, alloc_1m, drain},
    {"alloc_256m", prepare_pool, alloc_256m, drain},
    {"copy", prepare_copies, copy, drain},
    {"event", prepare_events, event, drain_all},
    {"no_event", prepare_events, no_event, drain_all},
    {"threads", two_streams, launch, drain},
    {"scale", prepare_scale, launch, drain},
    {"scale_turns", prepare_scale, take_turns, drain_all},
    {"round_trip", NULL, round_trip, NULL},
    {"copy_round_trip", prepare_copies, copy_round_trip, NULL},
    {"upload", prepare_copies, upload, drain},
    {"download", prepare_copies, download, drain},
    {NULL},
};
