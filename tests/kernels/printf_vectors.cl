// OpenCL's printf, with vectors of each width and element size.
// build: printf_vectors.hsaco -Xclang -mlink-builtin-bitcode-postopt
kernel void vectors(int n, float x, double y) {
  printf("%v2hld|%v3hld|%#v4hlx\n", (int2)(n, -n), (int3)(1, 2, n), (uint4)(10, 11, 12, n));
  printf("%v2hhd|%v3hhu|%v4hhd|%v8hhx\n", (char2)(-n, n), (uchar3)(200, n, 1), (char4)(-1, 2, -3, n), (uchar8)(0xf0 + n));
  printf("%v2hd|%v3hu|%v4hd\n", (short2)(-n, n), (ushort3)(65535, n, 1), (short4)(-1, 2, -3, n));
  printf("%v2ld|%v16hld\n", (long2)(-5000000000l * n, n), (int16)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, n));
  printf("%4.1v4hlf|%.2v3lf|%v2hlg\n", (float4)(x, -x, 0, 10), (double3)(y, 1, 2), (float2)(x, 1e20f));
  printf("%c|%hhd|%hu|%ld|%.3f|%.12f|%e|%s|%6s|%s|%%|a:b\n", 'z', (char)-n, (ushort)-n, -1l << 40, x, y, x, "three", "ab", "");
  printf("%d|%s\n", n, "four");
}

kernel void print_then_trap(int n) {
  printf("last words %d\n", n);
  __builtin_trap();
}

// clang 19 leaves out the NUL of a string whose length is a multiple of four.
kernel void strings(int letter) {
  printf("%s|%d\n", "four", letter);
  printf("%s|%d|%s|%d\n", "four", letter, "fives", 0);
  printf("%s|%d|%s|%d\n", "fives", letter, "eight ch", 0);
  printf("%s|%s|%s|%ld|%s\n", "four", "", "four", (long)letter, "twelve chars");
}
