// build: shapes.hsaco
// Arguments that take several values, or an address as a value.
typedef struct { uchar a; double b; int c; } Padded;
typedef struct { global const float* values; int index; } Span;
typedef struct { int a; short b; } Tail;
typedef struct { short a; int b; } Head;

kernel void padded(global double* out, Padded p, int last) { *out = p.a + p.b + p.c + last; }
kernel void pairs(global double* out, Tail t, Head h) { *out = t.a + t.b + h.a + h.b; }

kernel void vectors(global double* out, float3 v, int2 w) {
  *out = v.x + 10 * v.y + 100 * v.z + 1000 * w.x + 10000 * w.y;
}

kernel void addresses(global double* out, Span s, ulong address, global const float* optional) {
  *out = s.values[s.index] + 10 * ((global const float*)address)[5] + (optional ? 100 * *optional : 0);
}

kernel void first_bytes(global void* in, global void* out) {
  *(global ulong*)out = *(global ulong*)in;
}
