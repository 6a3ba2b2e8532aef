// Stands for libamd_smi, which rocrtst links in order to print clocks and temperatures.

#define NOT_SUPPORTED(name) int amdsmi_##name(void) { return 2; }

NOT_SUPPORTED(init)
NOT_SUPPORTED(shut_down)
NOT_SUPPORTED(get_socket_handles)
NOT_SUPPORTED(get_processor_handles)
NOT_SUPPORTED(get_processor_type)
NOT_SUPPORTED(get_clk_freq)
NOT_SUPPORTED(get_temp_metric)
NOT_SUPPORTED(get_gpu_board_info)
NOT_SUPPORTED(get_gpu_fan_speed)
NOT_SUPPORTED(get_gpu_fan_speed_max)
NOT_SUPPORTED(get_gpu_id)
NOT_SUPPORTED(get_gpu_overdrive_level)
NOT_SUPPORTED(get_gpu_perf_level)
