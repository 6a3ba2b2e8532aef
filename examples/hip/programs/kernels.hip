// Registered kernels and variables, and this file's own device code again as a module.
// The arguments are that code as a code object, as a bundle and as a compressed bundle.
#include "show.h"

extern "C" {
DEVICE int table[4] = {1, 2, 3, 4};
extern __attribute__((shared)) int lds[];

struct Mixed {
  char tag;
  double scale;
};

// Reverses each group's part of the table through dynamic LDS.
KERNEL reverse(char offset, Mixed mixed, int *out) {
  unsigned at = __builtin_amdgcn_workitem_id_x();
  lds[at] = table[item()];
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
  out[item()] = lds[1 - at] * mixed.scale + mixed.tag + offset;
}

__attribute__((amdgpu_flat_work_group_size(1, 64))) KERNEL small() {}

// Its header is for C++ alone.
hipError_t hipExtModuleLaunchKernel(hipFunction_t, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, size_t,
                                    hipStream_t, void **, void **, hipEvent_t, hipEvent_t, unsigned);
}

static int *out;

static bool came_out(int a, int b, int c, int d) {
  int found[4], expected[] = {a, b, c, d};
  OK(hipMemcpy(found, out, 16, hipMemcpyDeviceToHost));
  OK(hipMemset(out, 0, 16));
  return !memcmp(found, expected, 16);
}

static void registered() {
  int value = 9;
  OK(hipMemcpyToSymbol(table, &value, 4, 12));
  reverse<<<2, 2, 8>>>(1, {2, 10}, out);
  CHECK(came_out(23, 13, 93, 33));
  int *address;
  OK(hipGetSymbolAddress((void **)&address, table));
  CHECK(fetch(address + 3) == 9);
  OK(hipSetDevice(1));
  OK(hipMemcpyFromSymbol(&value, table, 4, 12));
  CHECK(value == 4);
  OK(hipSetDevice(0));
  TRY(hipMemcpyFromSymbol(&value, table, 4, 13));
  TRY(hipMemcpyFromSymbol(&value, value, 4));

  TRY(hipLaunchKernel((void *)small, 1, 64, NULL, 0, NULL));
  TRY(hipLaunchKernel((void *)small, 0, 64, NULL, 0, NULL));
  TRY(hipLaunchKernel((void *)small, 1, 0, NULL, 0, NULL));
  TRY(hipLaunchKernel((void *)small, 1, 128, NULL, 0, NULL));
  TRY(hipLaunchKernel((void *)small, 1, 2048, NULL, 0, NULL));
  TRY(hipLaunchKernel((void *)small, 1, 1, NULL, 1 << 20, NULL));
  TRY(hipLaunchKernel(NULL, 1, 1, NULL, 0, NULL));
  TRY(hipFuncSetAttribute((void *)reverse, hipFuncAttributeMaxDynamicSharedMemorySize, 65536));
  TRY(hipFuncSetAttribute((void *)reverse, hipFuncAttributeMaxDynamicSharedMemorySize, 65537));
}

static void occupancy() {
  int groups, size;
  OK(hipOccupancyMaxActiveBlocksPerMultiprocessor(&groups, (void *)reverse, 192, 5000)), SHOW(groups);
  TRY(hipOccupancyMaxActiveBlocksPerMultiprocessor(&groups, (void *)reverse, 0, 0));
  for (int limit : (int[]){0, 100, 256, 5000}) {
    OK(hipOccupancyMaxPotentialBlockSize(&groups, &size, (const void *)reverse, limit * 10, limit));
    SHOW(groups), SHOW(size);
  }
}

static void launch_from(hipModule_t module) {
  hipFunction_t function, missing;
  OK(hipModuleGetFunction(&function, module, "reverse"));
  TRY(hipModuleGetFunction(&missing, module, "absent"));
  struct {
    char offset;
    Mixed mixed;
    int *out;
  } block = {1, {0, 2}, out};
  size_t size = sizeof block;
  void *pointers[] = {&block.offset, &block.mixed, &block.out};
  void *extra[] = {HIP_LAUNCH_PARAM_BUFFER_POINTER, &block, HIP_LAUNCH_PARAM_BUFFER_SIZE, &size, HIP_LAUNCH_PARAM_END};
  OK(hipModuleLaunchKernel(function, 2, 1, 1, 2, 1, 1, 8, NULL, pointers, NULL));
  CHECK(came_out(5, 3, 9, 7));
  TRY(hipModuleLaunchKernel(function, 2, 1, 1, 2, 1, 1, 8, NULL, pointers, extra));
  TRY(hipModuleLaunchKernel(function, 0, 1, 1, 2, 1, 1, 8, NULL, pointers, NULL));

  void *variable;
  OK(hipModuleGetGlobal(&variable, &size, module, "table"));
  SHOW(size);
  OK(hipMemset(variable, 0, 4));
  size = sizeof block;
  OK(hipExtModuleLaunchKernel(function, 4, 1, 1, 2, 1, 1, 8, NULL, NULL, extra, NULL, NULL, 0));
  CHECK(came_out(5, 1, 9, 7));

  int value;
  OK(hipFuncGetAttribute(&value, HIP_FUNC_ATTRIBUTE_NUM_REGS, function)), SHOW(value);
  OK(hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(&value, function, 256, 0)), SHOW(value);
  OK(hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(&value, function, 64, 20000)), SHOW(value);
  OK(hipModuleLaunchCooperativeKernel(function, 2, 1, 1, 2, 1, 1, 8, NULL, pointers));
  CHECK(came_out(5, 1, 9, 7));
  TRY(hipModuleLaunchCooperativeKernel(function, 100000, 1, 1, 2, 1, 1, 8, NULL, pointers));

  OK(hipModuleGetFunction(&function, module, "small"));
  OK(hipFuncGetAttribute(&value, HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function)), SHOW(value);
  OK(hipFuncGetAttribute(&value, HIP_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, function)), SHOW(value);
  TRY(hipFuncSetAttribute(function, hipFuncAttributeMaxDynamicSharedMemorySize, 1024));
  OK(hipModuleUnload(module));
  TRY(hipModuleUnload(module));
}

int main(int argc, char **argv) {
  OK(hipMalloc(&out, 16));
  registered();
  occupancy();
  hipModule_t module;
  CHECK(argc == 4);
  OK(hipModuleLoad(&module, argv[1]));
  launch_from(module);
  for (int i = 1; i < argc; i++) {
    static char image[1 << 20];
    FILE *file = fopen(argv[i], "rb");
    CHECK(file && fread(image, 1, sizeof image, file) && !fclose(file));
    OK(hipModuleLoadData(&module, image));
    launch_from(module);
  }
  TRY(hipModuleLoad(&module, "/no/such/file"));

  hipError_t (*get_count)(int *);
  int count;
  OK(hipGetProcAddress("hipGetDeviceCount", (void **)&get_count, 600, 0, NULL));
  OK(get_count(&count)), SHOW(count);
}
