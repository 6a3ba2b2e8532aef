/* The part of HIP that the peer calls, since the runtime's package has no headers. */
#include <stddef.h>

enum {
  hipMemcpyHostToDevice = 1,
  hipMemcpyDeviceToHost = 2,
  hipMemcpyDeviceToDevice = 3,
  hipStreamNonBlocking = 1,
  hipEventDisableTiming = 2,
  hipStreamCaptureModeGlobal = 0,
  hipMemPoolAttrReleaseThreshold = 4,
};

#define HIP_LAUNCH_PARAM_BUFFER_POINTER ((void *)1)
#define HIP_LAUNCH_PARAM_BUFFER_SIZE ((void *)2)
#define HIP_LAUNCH_PARAM_END ((void *)3)

int hipModuleLoad(void **module, const char *path);
int hipModuleGetFunction(void **function, void *module, const char *name);
int hipModuleLaunchKernel(void *function, unsigned groups_x, unsigned groups_y, unsigned groups_z,
                          unsigned size_x, unsigned size_y, unsigned size_z, unsigned lds,
                          void *stream, void **arguments, void **extra);

int hipStreamCreateWithFlags(void **stream, unsigned flags);
int hipStreamSynchronize(void *stream);
int hipDeviceSynchronize(void);
int hipEventCreateWithFlags(void **event, unsigned flags);
int hipEventRecord(void *event, void *stream);
int hipStreamWaitEvent(void *stream, void *event, unsigned flags);

int hipMalloc(void **memory, size_t bytes);
int hipHostMalloc(void **memory, size_t bytes, unsigned flags);
int hipMemcpyAsync(void *to, const void *from, size_t bytes, int direction, void *stream);
int hipMemsetAsync(void *to, int value, size_t bytes, void *stream);
int hipDeviceGetDefaultMemPool(void **pool, int device);
int hipMemPoolSetAttribute(void *pool, int attribute, void *value);
int hipMallocAsync(void **memory, size_t bytes, void *stream);
int hipFreeAsync(void *memory, void *stream);

int hipStreamBeginCapture(void *stream, int mode);
int hipStreamEndCapture(void *stream, void **graph);
int hipGraphInstantiateWithFlags(void **executable, void *graph, unsigned long long flags);

struct hipKernelNodeParams {
  unsigned blockDim[3];
  void **extra, *func;
  unsigned gridDim[3];
  void **kernelParams;
  unsigned sharedMemBytes;
};

int hipGraphGetNodes(void *graph, void **nodes, size_t *count);
int hipGraphExecKernelNodeSetParams(void *executable, void *node, const struct hipKernelNodeParams *);
int hipGraphLaunch(void *executable, void *stream);
