//! The rest of what LLVM's library exports. A program that has these still starts, and is told by
//! name if it calls one.

macro_rules! refuse {
    ($reason:expr => $($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() {
            super::or_exit(stringify!($name), Err(anyhow::anyhow!($reason)))
        }
    )*};
}

refuse! {
    format!("only clang 18 and older call it: {}", crate::libraries::SUPPORTED) =>
    __kmpc_push_target_tripcount __kmpc_push_target_tripcount_mapper __tgt_register_requires
    __tgt_target __tgt_target_data_begin __tgt_target_data_begin_nowait __tgt_target_data_end
    __tgt_target_data_end_nowait __tgt_target_data_update __tgt_target_data_update_nowait
    __tgt_target_kernel_nowait __tgt_target_mapper __tgt_target_nowait __tgt_target_nowait_mapper
    __tgt_target_teams __tgt_target_teams_mapper __tgt_target_teams_nowait
    __tgt_target_teams_nowait_mapper
}

refuse! {
    "it is not supported" =>
    __llvmPopCallConfiguration __llvmPushCallConfiguration __tgt_activate_record_replay
    __tgt_interop_get __tgt_interop_release __tgt_interop_use60 __tgt_target_kernel_replay
    llvmLaunchKernel ompx_interop_add_completion_callback
}
