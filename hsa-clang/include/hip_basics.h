// The core of the HIP language, for a clang that has no HIP installation beside it.
#pragma once

#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __host__ __attribute__((host))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __managed__ __attribute__((managed))
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(most, ...) __attribute__((amdgpu_flat_work_group_size(1, most)))

typedef __SIZE_TYPE__ size_t;

struct dim3 {
  unsigned x, y, z;
};

#define HSA_RS_XYZ(builtin) (dim3{builtin##_x(), builtin##_y(), builtin##_z()})
#define threadIdx HSA_RS_XYZ(__builtin_amdgcn_workitem_id)
#define blockIdx HSA_RS_XYZ(__builtin_amdgcn_workgroup_id)
#define blockDim HSA_RS_XYZ(__builtin_amdgcn_workgroup_size)
#define gridDim (hsa_rs_groups(HSA_RS_XYZ(__builtin_amdgcn_grid_size), blockDim))

__device__ __forceinline__ dim3 hsa_rs_groups(dim3 items, dim3 group) {
  return {items.x / group.x, items.y / group.y, items.z / group.z};
}

__device__ __forceinline__ void __syncthreads() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

template <class T, class U> __device__ __forceinline__ T atomicAdd(T *address, U value) {
  return __hip_atomic_fetch_add(address, T(value), __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}
