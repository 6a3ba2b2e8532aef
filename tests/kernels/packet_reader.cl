// build: packet_reader.hsaco -mcode-object-version=4
// A kernel that reads its own dispatch packet.

kernel void group_size(global uint* out) { out[get_local_id(0)] = get_local_size(0); }
