// What lasts as long as the program or a thread: managed variables, and work that is left at the end.
#include <pthread.h>
#include <unistd.h>

#include "show.h"

__attribute__((managed)) int narrow = 1;
__attribute__((managed)) long wide = 2;

KERNEL add_to_both(int step) { narrow += step, wide += step; }

static int *flag;

static void hold_briefly(hipStream_t stream) {
  pthread_t thread;
  *flag = 0;
  wait_for<<<1, 1, 0, stream>>>(flag);
  pthread_create(&thread, NULL, [](void *) -> void * {
    usleep(200000);
    __atomic_store_n(flag, 1, __ATOMIC_RELEASE);
    return NULL;
  }, NULL);
}

static void managed_variables() {
  for (int device = 1; device >= 0; device--) {
    OK(hipSetDevice(device));
    narrow *= 2;
    add_to_both<<<1, 1>>>(10);
    OK(hipDeviceSynchronize());
  }
  CHECK(narrow == 34 && wide == 22);
}

static void copies_of_another_device() {
  int value = 5;
  OK(hipSetDevice(1));
  int *number = new_number();
  hold_briefly(NULL);
  append<<<1, 1>>>(number, 7);
  OK(hipSetDevice(0));
  CHECK(fetch(number) == 7);

  OK(hipSetDevice(1));
  hold_briefly(NULL);
  append<<<1, 1>>>(number, 7);
  OK(hipSetDevice(0));
  OK(hipMemcpy(number, &value, 4, hipMemcpyHostToDevice));
  CHECK(fetch(number) == 5);
}

// Memory that is freed behind a kernel must not go to a program that could use it at once.
static void freed_while_in_use() {
  size_t available, total;
  int *first, *second;
  hipStream_t stream;
  OK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
  OK(hipMemGetInfo(&available, &total));
  OK(hipMalloc(&first, total / 6));
  hold_briefly(stream);
  OK(hipMemsetAsync(first, 9, 4, stream));
  OK(hipFreeAsync(first, stream));
  OK(hipMalloc(&second, total / 6));
  CHECK(second != first || __atomic_load_n(flag, __ATOMIC_ACQUIRE));
  OK(hipFree(second));
}

// Memory that a stream frees must not wait for another stream, which never had it.
static void freed_beside_a_long_kernel() {
  size_t available, total;
  hipStream_t held, stream;
  OK(hipStreamCreateWithFlags(&held, hipStreamNonBlocking));
  OK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
  OK(hipMemGetInfo(&available, &total));
  *flag = 0;
  wait_for<<<1, 1, 0, held>>>(flag);
  for (int round = 0, *number; round < 20; round++) {
    OK(hipMallocAsync(&number, total / 64, stream));
    OK(hipMemsetAsync(number, 0, 4, stream));
    OK(hipFreeAsync(number, stream));
    OK(hipStreamSynchronize(stream));
  }
  __atomic_store_n(flag, 1, __ATOMIC_RELEASE);
  OK(hipDeviceSynchronize());
}

static void stream_of_an_ended_thread() {
  pthread_t thread;
  hipStream_t next;
  pthread_create(&thread, NULL, [](void *) -> void * { return hold_briefly(hipStreamPerThread), nullptr; }, NULL);
  pthread_join(thread, NULL);
  OK(hipStreamCreateWithFlags(&next, hipStreamNonBlocking));
  TRY(hipStreamQuery(next));
  OK(hipDeviceSynchronize());
}

// A new stream has nothing of the blocking one that was destroyed before it.
static void stream_after_a_destroyed_one() {
  int *number = new_number();
  hipStream_t stream;
  OK(hipStreamCreate(&stream));
  append<<<1, 1, 0, stream>>>(number, 1);
  OK(hipStreamDestroy(stream));
  OK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
  *flag = 0;
  wait_for<<<1, 1, 0, stream>>>(flag);
  CHECK(fetch(number) == 1);
  __atomic_store_n(flag, 1, __ATOMIC_RELEASE);
  OK(hipStreamDestroy(stream));
}

static void calls_that_wait() {
  int *numbers, *pinned;
  OK(hipMalloc(&numbers, 8)), OK(hipHostMalloc(&pinned, 8));
  hold_briefly(NULL);
  OK(hipMemset(numbers + 1, 0, 4));
  CHECK(__atomic_load_n(flag, __ATOMIC_ACQUIRE));
  hold_briefly(NULL);
  OK(hipMemcpyAsync(pinned, pinned + 1, 4, hipMemcpyHostToHost, NULL));
  CHECK(__atomic_load_n(flag, __ATOMIC_ACQUIRE));
  OK(hipDeviceSynchronize());
}

static void destroyed_twice() {
  hipEvent_t event;
  OK(hipEventCreate(&event)), OK(hipEventDestroy(event));
  TRY(hipEventDestroy(event));
  hipGraph_t graph;
  hipGraphExec_t executable;
  OK(hipGraphCreate(&graph, 0)), OK(hipGraphInstantiate(&executable, graph, NULL, NULL, 0));
  OK(hipGraphDestroy(graph)), OK(hipGraphExecDestroy(executable));
  TRY(hipGraphDestroy(graph));
  TRY(hipGraphLaunch(executable, NULL));
}

int main() {
  OK(hipHostMalloc(&flag, 4));
  // These come first, while HIP still has a hardware queue for each stream.
  stream_after_a_destroyed_one();
  freed_beside_a_long_kernel();
  calls_that_wait();
  destroyed_twice();
  managed_variables();
  copies_of_another_device();
  stream_of_an_ended_thread();
  freed_while_in_use();
  hold_briefly(NULL);
  OK(hipLaunchHostFunc(NULL, [](void *) { puts("the last work has run"); }, NULL));
}
