#include "lines.h"

#include <cmath>
#include <cstring>
#include <functional>
#include <numeric>
#include <string>
#include <utility>

namespace ferrule {
namespace {

// Calls body(line, first column, columns) on bands of the columns of each outer index.
template <class Body>
void for_each_band(Lines lines, Index most, const Body& body) {
  const Index wanted = std::min(ceil_div(free_threads(), std::max<Index>(lines.outer, 1)),
                                ceil_div(lines.inner, 64));
  const Index bands = std::max(wanted, ceil_div(lines.inner, most));
  if (bands == 0) return;
  parallel_for(lines.outer * bands, lines.length * lines.inner / bands, [&](Range part) {
    for (Index i = part.begin; i < part.end; ++i) {
      const Range band = Range{0, lines.inner}.part(i % bands, bands, 16);
      body(i / bands, band.begin, band.size());
    }
  });
}

double combined(Map function, double a, double b) {
  if (function == Map::add) return a + b;
  return std::isnan(a) || (function == Map::maximum ? a > b : a < b) ? a : b;
}

// Joins piece(start, count) over a row. A long one is cut by its length alone, so that its result
// is the same whatever lies beside it.
template <class Piece, class Join>
auto in_pieces(Index count, const Piece& piece, const Join& join) {
  constexpr Index kPiece = 16384;
  if (count <= kPiece) return piece(0, count);
  std::vector<decltype(piece(0, 0))> pieces(ceil_div(count, kPiece));
  parallel_for(pieces.size(), kPiece, [&](Range part) {
    for (Index i = part.begin; i < part.end; ++i) {
      pieces[i] = piece(i * kPiece, std::min(kPiece, count - i * kPiece));
    }
  });
  return std::accumulate(pieces.begin() + 1, pieces.end(), pieces[0], join);
}

double reduce_row(const Isa& isa, Map function, const float* x, Index count) {
  return in_pieces(
      count, [&](Index start, Index size) { return isa.lines.reduce(function, x + start, size); },
      [&](double a, double b) { return combined(function, a, b); });
}

// Goes along each line with total = op(total, element). The output gets every total if `Running`,
// and otherwise the last.
template <bool Running, class Total, class T, class Op>
void fold(Lines lines, const T* x, T* out, Total first, Op op) {
  const Index length = lines.length, inner = lines.inner;
  if (inner < 8) {  // Too few columns for a loop across them.
    return parallel_for(lines.outer, 2 * length * inner, [=](Range part) {
      // Each total waits for the one before it, so several lines go side by side.
      const auto run = [=]<int Count>(Index line, Index column) {
        Total totals[Count];
        std::fill_n(totals, Count, first);
        for (Index i = 0, at = line * length * inner + column; i < length; ++i, at += inner) {
          for (int j = 0; j < Count; ++j) {
            totals[j] = op(totals[j], Total(x[at + j * length * inner]));
            if (Running) out[at + j * length * inner] = totals[j];
          }
        }
        for (int j = 0; !Running && j < Count; ++j) out[(line + j) * inner + column] = totals[j];
      };
      for (Index line = part.begin; line < part.end;) {
        const bool is_pair = line + 2 <= part.end;
        for (Index column = 0; column < inner; ++column) {
          is_pair ? run.template operator()<2>(line, column)
                  : run.template operator()<1>(line, column);
        }
        line += 1 + is_pair;
      }
    });
  }
  constexpr Index kBand = 1024;
  for_each_band(lines, kBand, [=](Index line, Index column, Index count) {
    Total totals[kBand];
    std::fill_n(totals, count, first);
    for (Index i = 0, at = line * length * inner + column; i < length; ++i, at += inner) {
      for (Index j = 0; j < count; ++j) {
        totals[j] = op(totals[j], Total(x[at + j]));
        if (Running) out[at + j] = totals[j];
      }
    }
    if (!Running) std::copy_n(totals, count, out + line * inner + column);
  });
}

// Of a long row, in several lanes.
template <class Total, class T, class Op>
Total fold_row(const T* x, Index count, Total first, Op op) {
  const auto piece = [=](Index start, Index size) {
    constexpr int kLanes = 16;
    Total lanes[kLanes];
    std::fill_n(lanes, kLanes, first);
    const T* from = x + start;
    for (; size >= kLanes; size -= kLanes, from += kLanes) {
      for (int j = 0; j < kLanes; ++j) lanes[j] = op(lanes[j], Total(from[j]));
    }
    const Total total = std::accumulate(lanes, lanes + kLanes, first, op);
    return std::accumulate(from, from + size, total, op);
  };
  return in_pieces(count, piece, op);
}

constexpr Index kShortLine = 8, kLongLine = 64;

constexpr std::integral_constant<Index, 1> kOne;

[[gnu::cold, gnu::noinline]] Index from_the_end(Index index, const Indexed& indexed) {
  if (indexed.from_end && index < 0 && index >= -indexed.size) return index + indexed.size;
  throw std::out_of_range(std::string(indexed.op) + ": " + std::to_string(index) +
                          " is out of range for a dimension of size " +
                          std::to_string(indexed.size));
}

// Calls visit(offset among the values, offset in the array, count) on a tile. What it uses is
// passed by value, since the compiler reads memory again after each load of an index.
template <class Visit>
void visit_tile(std::array<Index, 3> at, const Walk<3>& walk, Index rows, Index count,
                const Indexed& indexed, const std::int64_t* index, Visit visit) {
  const auto [value_step, index_step, array_step] = walk.along();
  const Index size = indexed.size, stride = indexed.stride;
  const auto place_of = [&indexed, size](const std::int64_t* from) {
    const Index place = __atomic_load_n(from, __ATOMIC_RELAXED);
    return __builtin_expect(std::uint64_t(place) < std::uint64_t(size), true)
               ? place
               : from_the_end(place, indexed);
  };
  for (; rows > 0; --rows) {
    Index value = at[0], array = at[2];
    const std::int64_t* from = index + at[1];
    if (value_step == 1 && index_step == 0 && array_step == 1) {
      visit(value, array + place_of(from) * stride, count);
    } else if (value_step == 1 && index_step == 1 && array_step == 0 && stride == 1) {
      Index i = 0;
      for (; i + 8 <= count; i += 8) {
        _Pragma("GCC unroll 8") for (int j = 0; j < 8; ++j) {
          visit(value + i + j, array + place_of(from + i + j), kOne);
        }
      }
      for (; i < count; ++i) visit(value + i, array + place_of(from + i), kOne);
    } else {
      for (Index left = count; left > 0; --left) {
        visit(value, array + place_of(from) * stride, kOne);
        value += value_step, from += index_step, array += array_step;
      }
    }
    for (int i = 0; i < 3; ++i) at[i] += walk.down()[i];
  }
}

template <class Visit>
void for_each_indexed(const Walk<3>& walk, const Indexed& indexed, const std::int64_t* index,
                      Index cost, Visit visit) {
  walk.for_each_tile(4096, cost, [&](std::array<Index, 3> at, Index rows, Index count) {
    visit_tile(at, walk, rows, count, indexed, index, visit);
  });
}

template <class T, class Count>
void move_run(const T* from, Count count, T* to) {
  if (count >= 16) return void(std::memmove(to, from, count * sizeof(T)));
  for (Index i = 0; i < count; ++i) to[i] = from[i];
}

// Positions that count up or down by one, or stay, as when a row is padded or flipped.
struct Run {
  Index start, place, size, step;
};

// None unless all rows take the same positions, along contiguous memory, in long runs.
std::vector<Run> runs_of(const std::vector<IndexAxis>& axes, const Indexed& indexed,
                         const std::int64_t* index) {
  const IndexAxis& along = axes[indexed.dim];
  const auto varies = [&](const IndexAxis& x) {
    return &x != &along && x.size > 1 && x.strides[1];
  };
  if (indexed.stride != 1 || along.strides[0] != 1 || std::ranges::any_of(axes, varies)) return {};
  std::vector<Run> runs;
  for (Index i = 0; i < along.size; ++i) {
    const Index place = __atomic_load_n(index + i * along.strides[1], __ATOMIC_RELAXED);
    if (place < 0 || place >= indexed.size || Index(runs.size()) * 8 > along.size) return {};
    Run* const last = runs.empty() ? nullptr : &runs.back();
    if (last && last->size == 1 && std::abs(place - last->place) <= 1)
      last->step = place - last->place;
    if (last && place == last->place + last->size * last->step) {
      ++last->size;
    } else {
      runs.push_back({i, place, 1, 1});
    }
  }
  return runs;
}

template <class T>
void copy_runs(const std::vector<Run>& runs, const T* __restrict x, T* __restrict out) {
  for (const auto [start, place, size, step] : runs) {
    if (step > 0) std::copy_n(x + place, size, out + start);
    if (step < 0) std::reverse_copy(x + place + 1 - size, x + place + 1, out + start);
    if (step == 0) std::fill_n(out + start, size, x[place]);
  }
}

}  // namespace

void reduce(const Isa& isa, Map function, Lines lines, const float* x, float* out) {
  const auto [outer, length, inner] = lines;
  if (function == Map::mul) {
    if (inner > 1 || length < kLongLine) return fold<false>(lines, x, out, 1.0, std::multiplies{});
    return parallel_each(outer, length, [&](Index row) {
      const float* const from = x + row * lines.length;
      double product = fold_row(from, lines.length, 1.0, std::multiplies<double>{});
      // One lane may have overflowed while another came to zero.
      if (std::isnan(product))
        product = std::accumulate(from, from + lines.length, 1.0, std::multiplies{});
      out[row] = product;
    });
  }
  if (inner == 1 && length < kShortLine) {
    if (function == Map::add) return fold<false>(lines, x, out, 0.0, std::plus{});
    const float sign = function == Map::maximum ? 1 : -1;
    return fold<false>(lines, x, out, -sign * INFINITY, [=](float a, float b) {
      const float ahead = sign * std::max(sign * b, sign * a);  // This keeps a NaN in b.
      return a != a ? a : ahead;
    });
  }
  if (inner == 1) {
    return parallel_each(outer, length, [&](Index row) {
      out[row] = reduce_row(isa, function, x + row * lines.length, lines.length);
    });
  }
  for_each_band(lines, 2048, [&](Index line, Index column, Index count) {
    const float* const from = x + line * lines.length * lines.inner + column;
    float* const to = out + line * lines.inner + column;
    std::copy_n(from, count, to);
    isa.pointwise.map(
        function,
        {{to, 0, 1}, {from + lines.inner, lines.inner, 1}, to, 0, lines.length - 1, count});
  });
}

void sum(Lines lines, const std::uint64_t* x, std::uint64_t* out) {
  constexpr std::uint64_t kZero = 0;
  if (lines.inner > 1 || lines.length < kLongLine) {
    return fold<false>(lines, x, out, kZero, std::plus{});
  }
  parallel_each(lines.outer, lines.length, [&](Index row) {
    out[row] = fold_row(x + row * lines.length, lines.length, kZero, std::plus{});
  });
}

void squared_gaps(const Isa& isa, Rows rows, const float* a, const MapOperand<float>& b,
                  float* out) {
  parallel_each(rows.count, rows.columns + 16, [&](Index row) {
    const auto piece = [&](Index start, Index size) {
      return isa.lines.squared_gaps(a + row * rows.columns + start,
                                    b.data + row * b.row_stride + start * b.stride, b.stride, size);
    };
    out[row] = in_pieces(rows.columns, piece, std::plus{});
  });
}

void softmax_columns(const Isa& isa, Lines lines, const float* x, bool log, float* out) {
  for_each_band(lines, kSoftmaxBand, [&](Index line, Index column, Index count) {
    const Index at = line * lines.length * lines.inner + column;
    isa.special.softmax_columns(x + at, {lines.length, count}, lines.inner, log, out + at);
  });
}

void argmax(const Isa& isa, Rows rows, const float* x, std::int64_t* out) {
  parallel_each(rows.count, rows.columns, [&](Index row) {
    const float* const values = x + row * rows.columns;
    const float most = reduce_row(isa, Map::maximum, values, rows.columns);
    out[row] = std::min(isa.lines.first_equal(values, rows.columns, most), rows.columns - 1);
  });
}

void scan(Map function, Lines lines, const float* x, float* out) {
  if (function == Map::add) return fold<true>(lines, x, out, 0.0, std::plus{});
  fold<true>(lines, x, out, 1.0, std::multiplies{});
}

void gather(std::vector<IndexAxis> axes, Indexed indexed, Typed source, const std::int64_t* index,
            Typed target) {
  if (std::ranges::any_of(axes, [](const IndexAxis& axis) { return axis.size == 0; })) return;
  const std::vector<Run> runs = runs_of(axes, indexed, index);
  const Index width = runs.empty() ? 0 : std::exchange(axes[indexed.dim].size, 1);
  const Walk walk(std::move(axes));
  with_bits(source.type, [&]<class T>(T) {
    const T* const x = source.as<T>();
    T* const out = target.as<T>();
    if (width) {
      return walk.for_each_tile(
          1, width, [&](auto& at, Index, Index) { copy_runs(runs, x + at[2], out + at[0]); });
    }
    for_each_indexed(walk, indexed, index, 2, [=](Index to, Index from, auto count) {
      move_run(x + from, count, out + to);
    });
  });
}

void fold_index(std::vector<Axis<2>> pairs, Index size, const std::int64_t* index,
                std::int64_t* flat) {
  std::vector<IndexAxis> axes;
  for (const auto& [count, strides] : pairs) axes.push_back({count, {strides[0], strides[1], 0}});
  for_each_indexed(
      Walk(std::move(axes)), {0, size, 1, true, "index"}, index, 2,
      [=](Index at, Index place, Index) { flat[at] = std::uint64_t(flat[at]) * size + place; });
}

// Threads share out some other dimension, along which no two elements have one target.
void scatter(const Isa& isa, const std::vector<IndexAxis>& axes, Indexed indexed, Typed source,
             const std::int64_t* index, bool add, Typed target) {
  Index elements = 1;
  int shared = -1;
  for (int d = 0; d < int(axes.size()); ++d) {
    elements *= axes[d].size;
    const bool is_outer = shared < 0 || axes[d].strides[2] > axes[shared].strides[2];
    if (d != indexed.dim && axes[d].size > 1 && is_outer) shared = d;
  }
  if (elements == 0) return;
  std::vector<Axis<1>> own_axes;
  for (const auto& [size, strides] : axes) own_axes.push_back({size, {strides[1]}});
  if (!are_within(std::move(own_axes), index, indexed.size - 1)) {  // A negative one may be right.
    for_each_indexed(Walk(axes), indexed, index, 1, [](Index, Index, Index) {});
  }
  const IndexAxis cut = shared < 0 ? IndexAxis{} : axes[shared];
  const Index tasks = std::min({cut.size, task_count(elements), Index(free_threads())});
  parallel_tasks(tasks, [&](Index task) {
    const Range part = Range{0, cut.size}.part(task, tasks);
    std::vector<IndexAxis> own = axes;
    if (shared >= 0) own[shared].size = part.size();
    const Walk walk(std::move(own));
    const auto run = [&]<class T>(T, auto store) {
      const T* const from = source.as<T>() + part.begin * cut.strides[0];
      T* const to = target.as<T>() + part.begin * cut.strides[2];
      // At no cost, the walk stays on this thread.
      for_each_indexed(walk, indexed, index + part.begin * cut.strides[1], 0,
                       [=](Index i, Index j, auto count) { store(from + i, count, to + j); });
    };
    const auto increase = [&isa]<class T>(const T* from, auto count, T* to) {
      if constexpr (std::is_same_v<T, float>) {
        if (count >= 16)
          return isa.pointwise.map(Map::add, {{to, 0, 1}, {from, 0, 1}, to, 0, 1, count});
      }
      for (Index i = 0; i < count; ++i) to[i] += from[i];
    };
    if (add) return source.type == Type::float32 ? run(0.0f, increase) : run(0ul, increase);
    with_bits(source.type, [&](auto bits) { run(bits, [](auto... all) { move_run(all...); }); });
  });
}

}  // namespace ferrule
