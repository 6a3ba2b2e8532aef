// The kernel of std_offload.rs, in the form that rustc gives its own: no kernel environment, and one
// more pointer before the arguments. rustc's pass for the device is not in the toolchains that are released.
__attribute__((amdgpu_kernel, visibility("protected"))) void add_twice(void *launch, const float *x, float *y) {
  int group = __builtin_amdgcn_workgroup_id_y() * 2 + __builtin_amdgcn_workgroup_id_x();
  int i = group * 64 + __builtin_amdgcn_workitem_id_x();
  y[i] += 2 * x[i];
}
