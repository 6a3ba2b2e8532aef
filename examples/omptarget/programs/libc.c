// A region that calls the host as LLVM's GPU libc does. Debian builds no such libc, so this has
// just enough of its client to write one short line to stdout.
#include "check.h"

#pragma omp begin declare target
#ifdef __AMDGPU__
struct Client {
  unsigned port_count, *inbox, *outbox;
  struct {
    unsigned long lanes;
    unsigned opcode;
  } *headers;
  unsigned long *packets;
  unsigned locks[128];
};
__attribute__((used, visibility("protected"))) struct Client __llvm_rpc_client;

static void hand_over(volatile struct Client *client) {
  unsigned turn = !*client->outbox;
  __atomic_store_n(client->outbox, turn, __ATOMIC_RELEASE);
  while (__atomic_load_n(client->inbox, __ATOMIC_ACQUIRE) != turn) continue;
}

static long write_line(void) {
  volatile struct Client *client = &__llvm_rpc_client;
  client->headers->lanes = 1, client->headers->opcode = 'c' << 24 | 2;
  client->packets[0] = 7;
  __builtin_memcpy(client->packets + 1, "served\n", 7);
  hand_over(client);
  return client->packets[0];
}
#else
static long write_line(void) { return -1; }
#endif
#pragma omp end declare target

int main(void) {
  long written = 0;
#pragma omp target map(written)
  written = write_line();
  CHECK(written, 7);
}
