// Allocations, and copies between every two kinds of memory.
#include "show.h"

enum { PITCH = 50, ROWS = 7, BYTES = PITCH * ROWS };

static void describe(const char *what, void *pointer) {
  hipPointerAttribute_t a;
  OK(hipPointerGetAttributes(&a, pointer));
  printf("%s: type %d, device %d, on device %d, on host %d, managed %d\n", what, a.type, a.device,
         a.devicePointer == pointer, a.hostPointer == pointer, a.isManaged);
}

// A plain copy and a rectangle with odd edges, compared with the same on the host.
static void copy_between(char *to, char *from) {
  char source[BYTES], expected[BYTES] = {}, found[BYTES];
  for (int i = 0; i < BYTES; i++) source[i] = i * 7 + 1;
  OK(hipMemcpy(to, expected, BYTES, hipMemcpyDefault));
  OK(hipMemcpy(from, source, BYTES, hipMemcpyDefault));
  OK(hipMemcpyAsync(to + 1, from + 2, 9, hipMemcpyDefault, NULL));
  memcpy(expected + 1, source + 2, 9);
  OK(hipMemcpy2DAsync(to + 21, 40, from + 3, PITCH, 13, ROWS - 1, hipMemcpyDefault, NULL));
  for (int row = 0; row < ROWS - 1; row++) memcpy(expected + 21 + row * 40, source + 3 + row * PITCH, 13);
  OK(hipDeviceSynchronize());
  OK(hipMemcpy(found, to, BYTES, hipMemcpyDefault));
  CHECK(!memcmp(found, expected, BYTES));
}

static void in_stream_order() {
  hipStream_t stream, other;
  int *flag, *first, *second, *elsewhere, result;
  OK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
  OK(hipStreamCreateWithFlags(&other, hipStreamNonBlocking));
  OK(hipHostMalloc(&flag, 4));
  *flag = 0;
  OK(hipMallocAsync(&first, 4, stream));
  OK(hipMemsetAsync(first, 0, 4, stream));
  wait_for<<<1, 1, 0, stream>>>(flag);
  append<<<1, 1, 0, stream>>>(first, 1);
  OK(hipFreeAsync(first, stream));
  OK(hipMallocAsync(&elsewhere, 4, other));
  CHECK(elsewhere != first);
  OK(hipMallocAsync(&second, 4, stream));
  OK(hipMemsetAsync(second, 0, 4, stream));
  append<<<1, 1, 0, stream>>>(second, 2);
  __atomic_store_n(flag, 1, __ATOMIC_RELEASE);
  OK(hipMemcpyWithStream(&result, second, 4, hipMemcpyDeviceToHost, stream));
  CHECK(result == 2);
  OK(hipFree(second));

  hipMemPool_t pool;
  OK(hipDeviceGetDefaultMemPool(&pool, 0));
  OK(hipMemPoolTrimTo(pool, 0));
}

int main() {
  char *device, *pinned, *managed, *none = (char *)1, pageable[2 * BYTES];
  OK(hipMalloc(&device, 2 * BYTES));
  OK(hipHostMalloc(&pinned, 2 * BYTES));
  OK(hipMallocManaged(&managed, 2 * BYTES));
  char *kinds[] = {device, pinned, managed, pageable};
  for (char *to : kinds)
    for (char *from : kinds) copy_between(to, from + BYTES);
  describe("device", device + 5), describe("pinned", pinned + 5), describe("pageable", pageable);
  void *found;
  OK(hipPointerGetAttribute(&found, HIP_POINTER_ATTRIBUTE_DEVICE_POINTER, device + 5));
  CHECK(found == device + 5);
  TRY(hipPointerGetAttribute(&found, HIP_POINTER_ATTRIBUTE_DEVICE_POINTER, pageable));
  // This also shows how many bytes each answer takes.
  void *shared;
  OK(hipMallocManaged(&shared, 64));
  for (void *pointer : (void *[]){device, pinned, shared})
    for (auto attribute : (hipPointer_attribute[]){HIP_POINTER_ATTRIBUTE_MEMORY_TYPE, HIP_POINTER_ATTRIBUTE_IS_MANAGED,
                                                   HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL, HIP_POINTER_ATTRIBUTE_RANGE_SIZE}) {
      long answer = -1;
      OK(hipPointerGetAttribute(&answer, attribute, pointer));
      printf("attribute %d = %lx\n", attribute, answer);
    }

  // A kernel on another device reaches pinned and managed memory.
  OK(hipMemset(pinned, 0, 4));
  *(int *)managed = 4;
  OK(hipSetDevice(1));
  append<<<1, 1>>>((int *)pinned, 3);
  append<<<1, 1>>>((int *)managed, 5);
  OK(hipDeviceSynchronize());
  CHECK(*(int *)pinned == 3 && *(int *)managed == 45);
  OK(hipSetDevice(0));

  // A pageable source may be changed as soon as the call returns.
  int value = 6;
  OK(hipMemcpyAsync(device, &value, 4, hipMemcpyHostToDevice, NULL));
  value = 0;
  CHECK(fetch((int *)device) == 6);

  in_stream_order();
  size_t available, total;
  OK(hipMemGetInfo(&available, &total));
  CHECK(0 < available && available <= total);

  TRY(hipMalloc(&none, 0)), SHOW(none);
  TRY(hipMalloc(&none, 2 * total));
  TRY(hipMalloc(&none, -1));
  TRY(hipMalloc(NULL, 4));
  TRY(hipMallocManaged(&none, 4, 7));
  TRY(hipMemcpy(NULL, NULL, 0, hipMemcpyDefault));
  TRY(hipMemcpy(NULL, device, 4, hipMemcpyDefault));
  TRY(hipMemcpy(pageable, device + 1, 2 * BYTES, hipMemcpyDeviceToHost));
  TRY(hipMemcpy(pageable, device, 4, (hipMemcpyKind)9));
  TRY(hipMemcpy(pageable, pageable + 8, 4, hipMemcpyDeviceToHost));
  TRY(hipMemcpy2D(device, 4, pinned, 8, 8, 2, hipMemcpyHostToDevice));
  TRY(hipMemset(pageable, 0, 4));
  TRY(hipMemset(device, 0, 2 * BYTES + 1));
  TRY(hipFree(NULL));
  TRY(hipFree(pageable));
  TRY(hipHostFree(pinned));
  TRY(hipHostFree(new_number()));
  TRY(hipFree(managed));
  TRY(hipFree(device));
  TRY(hipFree(device));
}
