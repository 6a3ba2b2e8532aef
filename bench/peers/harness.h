/* What a peer gives the harness. bench/src/main.rs describes the protocol. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum {
  ITEMS = 512, /* 4 KiB of doubles */
  BYTES = ITEMS * sizeof(double),
  GROUP_SIZE = 256,
  GRAPH_KERNELS = 100,
  MANY_STREAMS = 1000,
  MANY_BUFFERS = 100000,
  LARGE_COPY = 64 << 20,
  SLICES = 64,
};

struct bench_case {
  const char *name;
  /* Makes what the case needs besides the first stream, unless it exists. May be null. */
  void (*prepare)(void);
  /* Enqueues so many operations. Only this counts as CPU time. */
  void (*run)(int thread, long operations);
  /* Waits for them. May be null. */
  void (*drain)(int thread);
};

/* Ends with a null name. */
extern const struct bench_case cases[];

/* Starts the runtime, and runs the kernel once to its end. */
void start(const char *code_object);

#define CHECK(call)                                       \
  do {                                                    \
    int status = (call);                                  \
    if (status) {                                         \
      fprintf(stderr, "%s returned %d\n", #call, status); \
      exit(1);                                            \
    }                                                     \
  } while (0)
