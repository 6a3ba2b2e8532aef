// build: fruit.hsaco tests/kernels/formats/pears.cl -Xclang -mlink-builtin-bitcode-postopt
// Linked with pears.cl. Each object numbers its printf formats from 1.
kernel void apples(int n) { printf("apples %d\n", n); }
