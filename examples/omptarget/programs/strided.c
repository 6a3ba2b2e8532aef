// Updates of array sections with gaps. The device's elements count from one, and the host's are zero.
#include <string.h>

#include "check.h"

enum { N = 6 };
static int cube[N][N][N], *const flat = &cube[0][0][0];

// Whether exactly the elements of a section have come back. Each axis is {first, count, step}.
static int came_back(int axes[3][3]) {
  int right = 1;
  for (int at = 0; at < N * N * N; at++) {
    int inside = 1, index[] = {at / N / N, at / N % N, at % N};
    for (int axis = 0; axis < 3; axis++) {
      int from_first = index[axis] - axes[axis][0], step = axes[axis][2];
      inside &= from_first >= 0 && from_first % step == 0 && from_first / step < axes[axis][1];
    }
    right &= flat[at] == (inside ? at + 1 : 0);
  }
  memset(cube, 0, sizeof cube);
  return right;
}
#define CAME_BACK(...) came_back((int[3][3]){__VA_ARGS__})

int main(int argc, char **argv) {
  for (int at = 0; at < N * N * N; at++) flat[at] = at + 1;
#pragma omp target enter data map(to : cube)
  memset(cube, 0, sizeof cube);

#pragma omp target update from(cube[1 : 2][2 : 3][1 : 4])
  CHECK(CAME_BACK({1, 2, 1}, {2, 3, 1}, {1, 4, 1}), 1);
#pragma omp target update from(cube[0 : 3 : 2][1 : 2][0 : N])
  CHECK(CAME_BACK({0, 3, 2}, {1, 2, 1}, {0, N, 1}), 1);

#pragma omp target update from(cube[0 : 1][0 : 2 : 3][1 : 3 : 2])
  CHECK(CAME_BACK({0, 1, 1}, {0, 2, 3}, {1, 3, 2}), 1);
  int two = argc + 1;
#pragma omp target update from(cube[3 : two][0 : 1][2 : two])
  CHECK(CAME_BACK({3, 2, 1}, {0, 1, 1}, {2, 2, 1}), 1);

#pragma omp target update to(cube[0 : N][0 : N][2 : 1])
  int zeros = 0;
#pragma omp target map(zeros)
  for (int i = 0; i < N; i++)
    for (int j = 0; j < N; j++)
      for (int k = 0; k < N; k++) zeros += cube[i][j][k] == 0 ? (k == 2 ? 1 : 1000) : 0;
  CHECK(zeros, N * N);

  // OpenMP leaves copies that overlap undefined. Ours are like memmove.
  int row[] = {1, 2, 3, 4}, *there = omp_target_alloc(sizeof row, 0);
  omp_target_memcpy(there, row, 16, 0, 0, 0, -1);
  omp_target_memcpy(there, there, 12, 4, 0, 0, 0);
  omp_target_memcpy(row, there, 16, 0, 0, -1, 0);
  CHECK(1000 * row[0] + 100 * row[1] + 10 * row[2] + row[3], 1123);
}
