// build: twins_1.hipfb -DWHICH=1
// build: twins_2.hipfb -DWHICH=2
// Two source files of one library, which define some names alike and some differently.
namespace settings {
__device__ int level = WHICH;
extern __device__ const int shared_limit = 7;
extern __device__ const int own_limit = 10 * WHICH;
extern __device__ int* const where = &level;
}

static __global__ __attribute__((used)) void fill(int* out) { *out = 111 * WHICH; }
static __global__ __attribute__((used)) void clear(int* out) { *out = 0; }

// The same instructions in both, over different tables.
static __device__ const int table[4] = {WHICH, 5, 3, 8};
static __global__ __attribute__((used)) void look_up(int* out) { *out = table[*out]; }

// The second file has more in it, so the template's table lies at another distance.
#if WHICH == 2
extern __device__ const int filler[100] = {1};
#endif
__device__ const int primes[4] = {2, 3, 5, 7};
template <class T> __global__ void prime(T* out) { *out = primes[*out]; }
template __global__ void prime(int*);
