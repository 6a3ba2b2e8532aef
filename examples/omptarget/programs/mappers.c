// `declare mapper`: nested, named, over arrays, and in updates.
#include "check.h"

typedef struct {
  int length, *values;
} Row;
#pragma omp declare mapper(Row r) map(r, r.values[0 : r.length])
#pragma omp declare mapper(first : Row r) map(r.values[0 : 1])

typedef struct {
  double weight;
  Row rows[2];
} Table;
#pragma omp declare mapper(Table t) map(t.weight, t.rows[0 : 2])

int main(void) {
  int a[4] = {1, 2, 3, 4}, b[3] = {10, 20, 30};
  Row row = {4, a};
#pragma omp target map(tofrom : row)
  for (int i = 0; i < row.length; i++) row.values[i] *= 2;
  CHECK(a[3], 8);
  CHECK(row.values == a, 1);

  Row rows[2] = {{4, a}, {3, b}};
#pragma omp target map(tofrom : rows[0 : 2])
  rows[1].values[2] += rows[0].values[0];
  CHECK(b[2], 32);

  Table table = {0.5, {{4, a}, {3, b}}};
#pragma omp target map(tofrom : table)
  table.rows[1].values[0] = table.weight * table.rows[0].values[3];
  CHECK(b[0], 4);

  Row kept = {4, a};
#pragma omp target enter data map(to : kept)
  a[0] = 100, a[1] = 200;
#pragma omp target update to(mapper(first) : kept)
#pragma omp target
  kept.values[2] = kept.values[0] + kept.values[1];
#pragma omp target update from(kept)
  CHECK(a[2], 104);
  CHECK(kept.values == a, 1);

  a[0] = 7;
#pragma omp target map(always, tofrom : kept)
  kept.values[1] = kept.values[0];
  CHECK(a[1], 7);
#pragma omp target enter data map(to : kept)
#pragma omp target exit data map(delete : kept)
  void *mapped[] = {&row, &kept, rows, &table, a, b};
  for (int i = 0; i < 6; i++) CHECK(omp_target_is_present(mapped[i], 0), 0);
}
