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
  mistakes();
}
