// Linked with plain.hip.
__device__ float twice(float x) { return 2 * x; }
__device__ float first(const float* x) { return *x; }
__global__ void negate(float* x) { *x = -*x; }
