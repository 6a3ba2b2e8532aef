// Stream capture, what spoils it, and launching and updating the graph.
#include "show.h"

static hipStream_t stream, side;
static hipEvent_t event;
static hipGraph_t graph;

static int status(hipStream_t of) {
  hipStreamCaptureStatus status;
  OK(hipStreamIsCapturing(of, &status));
  return status;
}

static void follow(hipStream_t later, hipStream_t earlier) {
  OK(hipEventRecord(event, earlier));
  OK(hipStreamWaitEvent(later, event, 0));
}

static void every_kind_of_node() {
  int *number = new_number(), *result, calls = 0;
  OK(hipHostMalloc(&result, 4));
  OK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  OK(hipMemsetAsync(number, 0, 4, stream));
  append<<<1, 1, 0, stream>>>(number, 1);
  follow(side, stream);
  append<<<1, 1, 0, side>>>(number, 2);
  SHOW(status(stream)), SHOW(status(side));
  follow(stream, side);
  OK(hipMemcpyAsync(result, number, 4, hipMemcpyDeviceToHost, stream));
  OK(hipLaunchHostFunc(stream, [](void *calls) { ++*(int *)calls; }, &calls));
  OK(hipStreamEndCapture(stream, &graph));
  SHOW(status(stream)), SHOW(status(side));
  CHECK(fetch(number) == 0);

  hipGraphNode_t nodes[8];
  hipGraphNodeType type;
  size_t count = 8;
  OK(hipGraphGetNodes(graph, nodes, &count));
  for (size_t i = 0; i < count; i++) OK(hipGraphNodeGetType(nodes[i], &type)), SHOW(type);

  hipGraphExec_t executable;
  OK(hipGraphInstantiate(&executable, graph, NULL, NULL, 0));
  OK(hipGraphUpload(executable, stream));
  for (int digit = 2; digit < 5; digit++) {
    void *arguments[] = {&number, &digit};
    hipKernelNodeParams node = {dim3(1), NULL, (void *)append<int>, dim3(1), arguments, 0};
    OK(hipGraphExecKernelNodeSetParams(executable, nodes[2], &node));
    OK(hipGraphLaunch(executable, stream));
    OK(hipStreamSynchronize(stream));
    CHECK(*result == 10 + digit && calls == digit - 1);
  }
  OK(hipGraphDestroy(graph));
  OK(hipGraphLaunch(executable, NULL));
  OK(hipDeviceSynchronize());
  CHECK(calls == 4);
  OK(hipGraphExecDestroy(executable));
}

static hipGraphExec_t instantiate() {
  hipGraphExec_t executable;
  OK(hipGraphInstantiate(&executable, graph, NULL, NULL, 0));
  return executable;
}

static void node_by_node() {
  int *number = new_number(), value = 4, digit = 2;
  hipGraphNode_t up, kernel, down;
  void *arguments[] = {&number, &digit};
  hipKernelNodeParams launch = {dim3(1), NULL, (void *)append<int>, dim3(1), arguments, 0};
  OK(hipGraphCreate(&graph, 0));
  OK(hipGraphAddMemcpyNode1D(&up, graph, NULL, 0, number, &value, 4, hipMemcpyHostToDevice));
  OK(hipGraphAddKernelNode(&kernel, graph, &up, 1, &launch));
  OK(hipGraphAddMemcpyNode1D(&down, graph, &kernel, 1, &value, number, 4, hipMemcpyDeviceToHost));
  TRY(hipGraphAddKernelNode(&kernel, graph, NULL, 1, &launch));
  TRY(hipGraphAddKernelNode(&kernel, graph, NULL, 0, NULL));
  hipKernelNodeParams greedy = launch;
  greedy.sharedMemBytes = 1 << 20;
  CHECK(hipGraphAddKernelNode(&kernel, graph, NULL, 0, &greedy) != hipSuccess);
  digit = 9;
  hipGraphExec_t executable = instantiate();
  for (int round = 0; round < 2; round++) OK(hipGraphLaunch(executable, stream)), OK(hipStreamSynchronize(stream));
  CHECK(value == 422);
}

static void memory_of_a_graph() {
  int *kept;
  OK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  OK(hipMallocAsync(&kept, 4, stream));
  OK(hipMemsetAsync(kept, 1, 4, stream));
  OK(hipStreamEndCapture(stream, &graph));
  // Without the flag HIP 7 refuses a second launch, though the memory has been freed.
  hipGraphExec_t executable;
  OK(hipGraphInstantiateWithFlags(&executable, graph, hipGraphInstantiateFlagAutoFreeOnLaunch));
  for (int round = 0; round < 2; round++) {
    OK(hipGraphLaunch(executable, stream)), OK(hipStreamSynchronize(stream));
    CHECK(fetch(kept) == 0x01010101);
    OK(hipFreeAsync(kept, stream)), OK(hipStreamSynchronize(stream));
  }

  // Together they are more than the device has.
  size_t available, total;
  OK(hipMemGetInfo(&available, &total));
  OK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  for (int round = 0; round < 10; round++) OK(hipMallocAsync(&kept, total / 8 - 4096 * round, stream)), OK(hipFreeAsync(kept, stream));
  OK(hipStreamEndCapture(stream, &graph));
  OK(hipGraphDestroy(graph));
}

static void freed_by_another_graph() {
  int *kept;
  OK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  OK(hipMallocAsync(&kept, 4, stream));
  OK(hipMemsetAsync(kept, 3, 4, stream));
  OK(hipStreamEndCapture(stream, &graph));
  OK(hipGraphLaunch(instantiate(), stream)), OK(hipStreamSynchronize(stream));
  OK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  OK(hipFreeAsync(kept, stream));
  OK(hipStreamEndCapture(stream, &graph));
  CHECK(fetch(kept) == 0x03030303);
  OK(hipGraphLaunch(instantiate(), stream)), OK(hipStreamSynchronize(stream));

  // Graphs that are never launched leave nothing allocated.
  size_t available, total;
  OK(hipMemGetInfo(&available, &total));
  for (int round = 0; round < 10; round++) {
    OK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    OK(hipMallocAsync(&kept, total / 8, stream));
    OK(hipStreamEndCapture(stream, &graph));
    OK(hipGraphDestroy(graph));
  }
}

static void on_another_device() {
  hipStream_t far;
  OK(hipSetDevice(1));
  int *number = new_number();
  OK(hipStreamCreate(&far));
  OK(hipStreamBeginCapture(far, hipStreamCaptureModeGlobal));
  OK(hipMemsetAsync(number, 2, 4, far));
  OK(hipStreamEndCapture(far, &graph));
  OK(hipSetDevice(0));
  OK(hipGraphLaunch(instantiate(), far)), OK(hipStreamSynchronize(far));
  CHECK(fetch(number) == 0x02020202);

  int *zero = new_number();
  OK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  OK(hipMemcpyAsync(number, zero, 4, hipMemcpyDeviceToDevice, stream));
  OK(hipStreamEndCapture(stream, &graph));
  OK(hipGraphLaunch(instantiate(), stream)), OK(hipStreamSynchronize(stream));
  CHECK(fetch(number) == 0);
}

// Each case has streams of its own, since HIP leaves some unusable.
static void begin(hipStreamCaptureMode mode) {
  OK(hipStreamCreate(&stream)), OK(hipStreamCreate(&side));
  OK(hipStreamBeginCapture(stream, mode));
}

static void mistakes() {
  int *number = new_number(), *more, value;
  TRY(hipStreamBeginCapture(NULL, hipStreamCaptureModeGlobal));
  TRY(hipStreamEndCapture(stream, &graph));

  begin(hipStreamCaptureModeRelaxed);
  TRY(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  TRY(hipMalloc(&more, 4));
  TRY(hipStreamEndCapture(stream, &graph));

  begin(hipStreamCaptureModeGlobal);
  TRY(hipMalloc(&more, 4));
  SHOW(status(stream));
  TRY(hipStreamEndCapture(stream, &graph)), SHOW(graph);

  begin(hipStreamCaptureModeGlobal);
  TRY(hipMemcpy(&value, number, 4, hipMemcpyDeviceToHost));
  TRY(hipStreamEndCapture(stream, &graph));

  begin(hipStreamCaptureModeGlobal);
  TRY(hipStreamSynchronize(stream));
  TRY(hipStreamEndCapture(stream, &graph));

  begin(hipStreamCaptureModeGlobal);
  append<<<1, 1, 0, stream>>>(number, 1);
  follow(side, stream);
  append<<<1, 1, 0, side>>>(number, 2);
  append<<<1, 1, 0, stream>>>(number, 3);
  TRY(hipStreamEndCapture(side, &graph));
  TRY(hipStreamEndCapture(stream, &graph));
}

int main() {
  OK(hipStreamCreate(&stream)), OK(hipStreamCreate(&side));
  OK(hipEventCreateWithFlags(&event, hipEventDisableTiming));
  every_kind_of_node();
  node_by_node();
  memory_of_a_graph();
  freed_by_another_graph();
  on_another_device();
  mistakes();
}
