// What batch norm and group norm share.
#pragma once

#include <vector>

#include "kernels.h"
#include "threads.h"

namespace ferrule {

// Calls body(rows, their start) on parts of a matrix.
template <class Body>
void for_each_part(Rows rows, const Body& body) {
  if (rows.columns == 0) return;
  parallel_for(rows.count, rows.columns, [&](Range part) {
    body(Rows{part.size(), rows.columns}, part.begin * rows.columns);
  });
}

struct ColumnMoments {
  std::vector<double> mean, variance;
};

// Neither takes a matrix without columns.
ColumnMoments column_moments(const Isa& isa, Rows rows, const float* x);
// Each column's sum of grad, and of grad * (x - mean).
void sum_grads(const Isa& isa, Rows rows, MaskedGrad grad, const float* x, const float* mean,
               float* sums, float* products);

}  // namespace ferrule
