// The other half of fruit.hsaco: see apples.cl.
kernel void pears(long n, float f) { printf("pears %ld at %.1f\n", n, f); }
