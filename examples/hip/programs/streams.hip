// The order between the null stream and the others, events, and host functions.
#include <pthread.h>

#include "show.h"

static int *flag;
static void hold(hipStream_t stream) { *flag = 0, wait_for<<<1, 1, 0, stream>>>(flag); }
static void release() { __atomic_store_n(flag, 1, __ATOMIC_RELEASE); }

static void null_stream(hipStream_t blocking, hipStream_t other, hipStream_t apart) {
  int *order = new_number(), *aside = new_number();
  hold(blocking);
  append<<<1, 1, 0, blocking>>>(order, 1);
  append<<<1, 1>>>(order, 2);
  append<<<1, 1, 0, other>>>(order, 3);
  append<<<1, 1, 0, hipStreamLegacy>>>(order, 4);
  append<<<1, 1, 0, apart>>>(aside, 9);
  OK(hipStreamSynchronize(apart));
  TRY(hipStreamQuery(blocking)), TRY(hipStreamQuery(NULL)), TRY(hipStreamQuery(other)), TRY(hipStreamQuery(apart));
  release();
  CHECK(fetch(order) == 1234 && fetch(aside) == 9);
  TRY(hipStreamQuery(NULL));
}

static void events(hipStream_t one, hipStream_t other) {
  hipEvent_t start, end, untimed;
  float ms = -1;
  int *order = new_number();
  OK(hipEventCreate(&start)), OK(hipEventCreate(&end));
  OK(hipEventCreateWithFlags(&untimed, hipEventDisableTiming));
  TRY(hipEventQuery(start)), TRY(hipEventSynchronize(start)), TRY(hipStreamWaitEvent(one, start, 0));
  TRY(hipEventElapsedTime(&ms, start, end));

  OK(hipEventRecord(start, one));
  hold(one);
  append<<<1, 1, 0, one>>>(order, 1);
  OK(hipEventRecord(end, one));
  OK(hipStreamWaitEvent(other, end, 0));
  append<<<1, 1, 0, other>>>(order, 2);
  OK(hipEventRecord(untimed, other));
  TRY(hipEventQuery(untimed)), TRY(hipEventElapsedTime(&ms, start, end));
  release();
  OK(hipEventSynchronize(untimed));
  OK(hipEventSynchronize(end));
  OK(hipEventElapsedTime(&ms, start, end));
  CHECK(fetch(order) == 12 && ms > 0);
  TRY(hipEventElapsedTime(&ms, start, untimed));
  TRY(hipEventCreateWithFlags(&start, 0x100)), TRY(hipEventRecord(NULL, one)), TRY(hipEventDestroy(end));
}

static void host_functions(hipStream_t stream) {
  int *shared;
  OK(hipHostMalloc(&shared, 4));
  *shared = 0;
  append<<<1, 1, 0, stream>>>(shared, 1);
  OK(hipLaunchHostFunc(stream, [](void *number) { *(int *)number = *(int *)number * 10 + 2; }, shared));
  append<<<1, 1, 0, stream>>>(shared, 3);
  OK(hipStreamSynchronize(stream));
  CHECK(*shared == 123);
}

static pthread_barrier_t all_fetched;

static void *count_up(void *number) {
  for (int digit = 1; digit <= 8; digit++) append<<<1, 1, 0, hipStreamPerThread>>>((int *)number, digit);
  OK(hipStreamSynchronize(hipStreamPerThread));
  CHECK(fetch((int *)number) == 12345678);
  // HIP 7 can crash in a copy while another thread's stream ends with its thread.
  pthread_barrier_wait(&all_fetched);
  return NULL;
}

int main() {
  hipStream_t blocking, other, apart;
  unsigned flags;
  OK(hipHostMalloc(&flag, 4));
  OK(hipStreamCreate(&blocking)), OK(hipStreamCreate(&other));
  OK(hipStreamCreateWithFlags(&apart, hipStreamNonBlocking));
  OK(hipStreamGetFlags(apart, &flags)), SHOW(flags);
  null_stream(blocking, other, apart);
  events(apart, other);
  host_functions(apart);

  pthread_t threads[4];
  pthread_barrier_init(&all_fetched, NULL, 4);
  for (pthread_t &thread : threads) pthread_create(&thread, NULL, count_up, new_number());
  for (pthread_t thread : threads) pthread_join(thread, NULL);

  TRY(hipStreamCreateWithFlags(&other, 8)), TRY(hipStreamDestroy(NULL)), TRY(hipStreamDestroy(blocking));
}
