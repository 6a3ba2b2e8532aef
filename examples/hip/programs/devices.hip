// Devices and their properties, the current device, and the last error.
#include <pthread.h>

#include "show.h"

static void *in_other_thread(void *) {
  int current;
  TRY(hipGetLastError());
  OK(hipGetDevice(&current));
  SHOW(current);
  return NULL;
}

static void properties() {
  hipDeviceProp_t p;
  OK(hipGetDeviceProperties(&p, 1));
  printf("%s, %.16s\n", p.gcnArchName, p.uuid.bytes);
  SHOW(p.totalGlobalMem), SHOW(p.sharedMemPerBlock), SHOW(p.regsPerBlock), SHOW(p.warpSize);
  SHOW(p.maxThreadsPerBlock), SHOW(p.maxThreadsDim[2]), SHOW(p.maxGridSize[0]), SHOW(p.clockRate);
  SHOW(p.major), SHOW(p.minor), SHOW(p.multiProcessorCount), SHOW(p.canMapHostMemory);
  SHOW(p.concurrentKernels), SHOW(p.pciBusID), SHOW(p.pciDeviceID), SHOW(p.memoryClockRate);
  SHOW(p.memoryBusWidth), SHOW(p.l2CacheSize), SHOW(p.maxThreadsPerMultiProcessor);
  SHOW(p.regsPerMultiprocessor), SHOW(p.memoryPoolsSupported), SHOW(p.maxSharedMemoryPerMultiProcessor);
  SHOW(p.clockInstructionRate), SHOW(p.arch.hasDoubles), SHOW(p.arch.hasFunnelShift), SHOW(p.arch.has3dGrid);

  int value;
#define ATTRIBUTE(name) OK(hipDeviceGetAttribute(&value, hipDeviceAttribute##name, 1)), printf(#name " = %d\n", value)
  ATTRIBUTE(ClockRate), ATTRIBUTE(ComputeCapabilityMajor), ATTRIBUTE(MaxBlockDimY), ATTRIBUTE(MaxGridDimX);
  ATTRIBUTE(MaxThreadsPerBlock), ATTRIBUTE(MaxThreadsPerMultiProcessor), ATTRIBUTE(MultiprocessorCount);
  ATTRIBUTE(PciBusId), ATTRIBUTE(MaxRegistersPerBlock), ATTRIBUTE(MaxSharedMemoryPerBlock), ATTRIBUTE(WarpSize);
  ATTRIBUTE(MemoryPoolsSupported), ATTRIBUTE(MaxSharedMemoryPerMultiprocessor), ATTRIBUTE(WallClockRate);
  ATTRIBUTE(PhysicalMultiProcessorCount), ATTRIBUTE(L2CacheSize), ATTRIBUTE(Integrated);
  TRY(hipDeviceGetAttribute(&value, (hipDeviceAttribute_t)5000, 0));
  TRY(hipDeviceGetAttribute(&value, hipDeviceAttributeWarpSize, 99));

  char bus[16];
  OK(hipDeviceGetPCIBusId(bus, sizeof bus, 1));
  puts(bus);
}

int main() {
  int count, current, version;
  OK(hipGetDeviceCount(&count));
  SHOW(count);
  OK(hipRuntimeGetVersion(&version));
  SHOW(version / 10000000);
  properties();

  // HIP 6 forgets an error at the next call, and HIP 7 keeps it.
  TRY(hipSetDevice(count));
  TRY(hipPeekAtLastError());
  TRY(hipGetLastError());
  TRY(hipGetLastError());
  TRY(hipSetDevice(-1));
  TRY(hipSetDevice(1));
  TRY(hipGetLastError());
  TRY(hipGetDevice(NULL));
  pthread_t thread;
  pthread_create(&thread, NULL, in_other_thread, NULL);
  pthread_join(thread, NULL);
  TRY(hipExtGetLastError());
  TRY(hipGetLastError());
  OK(hipGetDevice(&current));
  SHOW(current);

  // A stream keeps its device. Only HIP 6 launches on it while another is current.
  hipStream_t stream;
  OK(hipStreamCreate(&stream));
  int *number = new_number(), *copy;
  append<<<1, 1, 0, stream>>>(number, 7);
  int *unused = new_number();
  OK(hipSetDevice(0));
  SHOW(hipGetStreamDeviceId(stream)), SHOW(hipGetStreamDeviceId(NULL));
  append<<<1, 1, 0, stream>>>(unused, 1);
  TRY(hipGetLastError());
  OK(hipMalloc(&copy, 4));
  OK(hipMemcpyPeerAsync(copy, 0, number, 1, 4, stream));
  OK(hipStreamSynchronize(stream));
  CHECK(fetch(copy) == 7);

  OK(hipDeviceReset());
  CHECK(fetch(new_number()) == 0);

  for (int status : (int[]){0, 1, 2, 9, 12, 13, 21, 98, 100, 101, 200, 209, 301, 400, 401, 500, 600, 700, 709, 719, 720,
                            801, 900, 901, 902, 903, 904, 906, 907, 908, 999})
    printf("%s: %s\n", hipGetErrorName((hipError_t)status), hipGetErrorString((hipError_t)status));
}
