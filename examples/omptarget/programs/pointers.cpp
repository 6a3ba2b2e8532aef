// Pointers that are mapped with their pointees or captured by lambdas, and updates that are easily misread.
#include "check.h"

extern const double weights[2] = {1, 2};
#pragma omp declare target to(weights)

static void pointer_and_pointee() {
  // LLVM's library never unmaps this pointer, so it must not lie on the stack.
  static int values[4], *p = values;
#pragma omp target data map(p, p[0 : 4])
  for (int round = 0; round < 2; round++) {
#pragma omp target map(to : p)
    p[0]++;
  }
  CHECK(values[0], 2);
}

static void capture_before_a_section() {
  int values[40] = {}, *p = values;
#pragma omp target data map(p[10 : 20])
  {
    auto mark = [=](int i) { p[i] = i; };
#pragma omp target
    mark(15);
  }
  CHECK(values[15], 15);
}

static void update_of_a_constant() {
  double sum = 0;
#pragma omp target update to(weights)
#pragma omp target map(sum) map(always, to : weights)
  sum = weights[0] + weights[omp_is_initial_device() ? 0 : 1];
  CHECK(sum, 3);
}

// The column has as many bytes as its description has entries.
static void short_column() {
  char grid[8][8] = {};
#pragma omp target enter data map(alloc : grid)
#pragma omp target
  for (int i = 0; i < 64; i++) grid[i / 8][i % 8] = 1;
#pragma omp target update from(grid[2 : 3][0 : 1])
#pragma omp target exit data map(delete : grid)
  CHECK(100 * grid[2][0] + 10 * grid[4][0] + grid[0][2], 110);
}

static void held_association() {
  int x = 0;
  CHECK(omp_target_associate_ptr(&x, omp_target_alloc(4, 0), 4, 0, 0), 0);
#pragma omp target data map(ompx_hold, alloc : x)
  CHECK(omp_target_disassociate_ptr(&x, 0) != 0, 1);
  CHECK(omp_target_disassociate_ptr(&x, 0), 0);
}

int main() {
  pointer_and_pointee();
  capture_before_a_section();
  update_of_a_constant();
  short_column();
  held_association();
}
