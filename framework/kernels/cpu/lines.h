// Work along one dimension of an array: reductions, running sums, sorting, and indexing.
#pragma once

#include <string_view>

#include "typed.h"

namespace ferrule {

// A dense array as [outer][length][inner].
struct Lines {
  Index outer, length, inner;
};

// `function` is maximum, minimum or mul, or where `inner` is 1, add. The lines are not empty.
void reduce(const Isa& isa, Map function, Lines lines, const float* x, float* out);
void sum(Lines lines, const std::uint64_t* x, std::uint64_t* out);
// The sum of (a - b)^2 in each row, which is not empty. Along it, `b` has a stride of 1 or 0.
void squared_gaps(const Isa& isa, Rows rows, const float* a, const MapOperand<float>& b,
                  float* out);
void softmax_columns(const Isa& isa, Lines lines, const float* x, bool log, float* out);
// The first maximum of each row, where NaN is larger than any number.
void argmax(const Isa& isa, Rows rows, const float* x, std::int64_t* out);
// The running total, by add or mul.
void scan(Map function, Lines lines, const float* x, float* out);

// These two take float32, float64 or int64.

// The first `count` of each row in order, and where they were. Equal values keep their order, and
// NaN is largest. A row has under 2^32 elements. The data of `values` may be null.
void sort_rows(const Isa& isa, Rows rows, Typed x, bool descending, Index count, Typed values,
               std::int64_t* places);
// For `count` values to each row, the first place whose element is at least that, or if `right`,
// above it.
void search_rows(Rows rows, Typed sorted, Index count, Typed values, bool right,
                 std::int64_t* places);

// The strides of the values, of their index, and of the array that it points into, which is 0 along
// the dimension that is indexed.
using IndexAxis = Axis<3>;

// That dimension. A bad index throws std::out_of_range.
struct Indexed {
  int dim;
  Index size, stride;
  bool from_end;        // whether a negative index counts from its end
  std::string_view op;  // for that message
};

void gather(std::vector<IndexAxis> axes, Indexed indexed, Typed x, const std::int64_t* index,
            Typed out);
// flat = flat * size + index, which counts and is checked as for `gather`.
void fold_index(std::vector<Axis<2>> axes, Index size, const std::int64_t* index,
                std::int64_t* flat);
// Where an index repeats, all are added in their order, or else the last wins. A bad one is found
// before anything is written. Only float32 and int64 can be added.
void scatter(const Isa& isa, const std::vector<IndexAxis>& axes, Indexed indexed, Typed source,
             const std::int64_t* index, bool add, Typed target);

}  // namespace ferrule
