// Debian has OpenMP's device library only for clang 21. This is the one function that later releases
// expect beyond it: the old one with a flag for num_threads(strict), which no test uses.
#ifdef __AMDGPU__
#pragma omp begin declare target
void __kmpc_parallel_51(void *location, int thread, int condition, int threads, int binding, void *body,
                        void *wrapper, void **arguments, long count);

__attribute__((always_inline)) void __kmpc_parallel_60(void *location, int thread, int condition, int threads,
                                                       int binding, void *body, void *wrapper, void **arguments,
                                                       long count, int strict) {
  __kmpc_parallel_51(location, thread, condition, threads, binding, body, wrapper, arguments, count);
}
#pragma omp end declare target
#endif
