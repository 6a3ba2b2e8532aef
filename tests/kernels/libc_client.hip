// A client for the RPC protocol of LLVM's GPU libc, and kernels that use it.
// With -DLLVM_19 it has that release's symbol and opcodes, and with -DLLVM_23 that one's doorbell and locks.
// Otherwise it is the client of LLVM 20 to 22.
// build: libc_client.hsaco -Xclang -fcuda-allow-variadic-functions
// build: libc_client_19.hsaco -Xclang -fcuda-allow-variadic-functions -DLLVM_19
// build: libc_client_23.hsaco -Xclang -fcuda-allow-variadic-functions -DLLVM_23

typedef unsigned long Word;

enum { NO_OPERATION, EXIT, WRITE_STDOUT, WRITE_STDERR, PUTS = 5, MALLOC = 10, FREE, ABORT = 13, PRINTF_PACKED = 24 };

struct Client {
  unsigned port_count;
#ifdef LLVM_23
  struct { Word *value, *mailbox; unsigned event; }* doorbell;
#endif
  unsigned *inbox, *outbox;
  struct { Word lanes; unsigned opcode; }* headers;
  Word (*packets)[8];
#ifdef LLVM_23
  unsigned locks[512];
#else
  unsigned locks[128];
#endif
};

#ifdef LLVM_19
#define PREFIX 0
static __device__ Client client;
__device__ Client* __llvm_libc_rpc_client = &client;
#else
#define PREFIX ('c' << 24)
__device__ Client __llvm_rpc_client;
#define client __llvm_rpc_client
#endif

#define KERNEL extern "C" __global__ void
#define WAVE_SIZE 64

static __device__ unsigned item() { return blockIdx.x * blockDim.x + threadIdx.x; }

struct Port {
  unsigned index, out;
  bool holding;  // The last step was a receive.
};

static __device__ bool is_leader() { return __lane_id() == __builtin_ctzl(__ballot(true)); }

static __device__ void close_port(Port* port) {
  __atomic_fetch_and(&client.locks[port->index / 32], ~((unsigned)is_leader() << port->index % 32), __ATOMIC_RELEASE);
}

static __device__ Port open_port(unsigned opcode) {
  for (Port port = {0};; port.index = (port.index + 1) % client.port_count) {
    unsigned bit = (unsigned)is_leader() << port.index % 32;
    if (__ballot(__atomic_fetch_or(&client.locks[port.index / 32], bit, __ATOMIC_ACQUIRE) & bit)) continue;
    port.out = __atomic_load_n(&client.outbox[port.index], __ATOMIC_RELAXED);
    if (!__ballot(__atomic_load_n(&client.inbox[port.index], __ATOMIC_ACQUIRE) != port.out)) {
      client.headers[port.index].lanes = __ballot(true);
      client.headers[port.index].opcode = PREFIX | opcode;
#ifdef LLVM_23
      if (client.doorbell->value && is_leader()) __atomic_fetch_add(client.doorbell->value, 1, __ATOMIC_RELAXED);
#endif
      return port;
    }
    close_port(&port);
  }
}

static __device__ Word* our_turn(Port* port) {
  while (__ballot(__atomic_load_n(&client.inbox[port->index], __ATOMIC_ACQUIRE) != port->out)) __builtin_amdgcn_s_sleep(2);
  return client.packets[port->index * WAVE_SIZE + __lane_id()];
}

static __device__ void hand_over(Port* port) {
  port->holding = false;
  __atomic_store_n(&client.outbox[port->index], port->out ^= 1, __ATOMIC_RELEASE);
}

static __device__ void send(Port* port, Word value) {
  our_turn(port)[0] = value;
  hand_over(port);
}

static __device__ Word* receive(Port* port) {
  if (port->holding) hand_over(port);
  port->holding = true;
  return our_turn(port);
}

static __device__ void send_bytes(Port* port, const char* bytes, Word length) {
  Word sent = 0, start = 8;
  do {
    Word* packet = our_turn(port);
    packet[0] = length;
    for (Word at = start; at < 64 && sent < length; at++) ((char*)packet)[at] = bytes[sent++];
    hand_over(port);
    start = 0;
  } while (__ballot(sent < length));
}

static __device__ Word length_of(const char* text) {
  Word length = 0;
  while (text[length]) length++;
  return length;
}

static __device__ Word write_text(unsigned opcode, const char* text) {
  Port port = open_port(opcode);
  send_bytes(&port, text, length_of(text));
  Word written = receive(&port)[0];
  close_port(&port);
  return written;
}

// The compiler lays out the va_list, as it does for libc.
__attribute__((noinline)) static __device__ int print(const char* format, ...) {
  // HIP declares the host's va_list, but on the device it is one pointer.
  union { __builtin_va_list list; const char* bytes; } arguments;
  __builtin_va_start(arguments.list, format);
  Port port = open_port(PRINTF_PACKED);
  send_bytes(&port, format, length_of(format) + 1);
  send_bytes(&port, arguments.bytes, receive(&port)[0]);
  for (;;) {
    Word* reply = receive(&port);
    const char* text = (const char*)reply[1];
    int written = reply[0];
    if (!__ballot(text != 0)) {
      close_port(&port);
      return written;
    }
    send_bytes(&port, text, text ? length_of(text) + 1 : 0);
  }
}

static __device__ Word exchange(unsigned opcode, Word value) {
  Port port = open_port(opcode);
  send(&port, value);
  Word reply = opcode == FREE || opcode == NO_OPERATION ? 0 : receive(&port)[0];
  close_port(&port);
  return reply;
}

static __device__ void leave(unsigned opcode, int status) {
  Port port = open_port(opcode);
  send(&port, 0);
  receive(&port);
  send(&port, status);
  close_port(&port);
  __builtin_amdgcn_endpgm();
}

static __device__ const char ALPHABET[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
                               "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";

// Lanes send texts of different lengths, and different numbers of them.
KERNEL talk(int* written) {
  exchange(NO_OPERATION, 0);
  if (item() % 5 == 0) write_text(PUTS, ALPHABET + item() % 124);
  const char* format = item() % 2 ? "%d %.2f %s %ld [%s]\n" : "%d %.2f %s\n";
  written[item()] = print(format, item(), item() / 4.0, ALPHABET + item() % 124, -(1l << 40), "second");
}

KERNEL use_heap(Word size, unsigned* sums) {
  unsigned char* block = (unsigned char*)exchange(MALLOC, size);
  unsigned sum = 0;
  for (Word at = 0; block && at < size; at++) ((volatile unsigned char*)block)[at] = item() + at;
  for (Word at = 0; block && at < size; at++) sum += ((volatile unsigned char*)block)[at];
  sums[item()] = sum;
  exchange(FREE, (Word)block);
}

KERNEL call_exit(int status) {
  write_text(WRITE_STDOUT, "leaving\n");
  leave(EXIT, status);
}

KERNEL fail_assertion() {
  write_text(WRITE_STDERR, "client.c:7: Assertion failed: ");
  write_text(WRITE_STDERR, "'n > 0'\n");
  leave(ABORT, 0);
}

KERNEL request(unsigned opcode, Word value) { exchange(opcode, value); }
