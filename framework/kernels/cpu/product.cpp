#include "product.h"

#include <algorithm>

#include "allocator.h"
#include "kernels.h"

namespace ferrule {
namespace {

// A packed block of B stays in the second-level cache while the rows of A pass over it.
constexpr Index kPackedFloats = 48 * 1024;
// Enough rows to repay packing B, few enough that their part of C is still cached next time.
constexpr Index kMaxRows = 128 * kRowGroup;
constexpr int kMaxPanelWidth = 64;
// From this many panels on, it pays to gather an A whose rows are not contiguous.
constexpr Index kPanelsToPackA = 6;

// How many parts each dimension of a product is cut into.
struct Split {
  Index rows = 1, panels = 1, depth = 1;

  Index tasks() const { return rows * panels * depth; }
};

// Picks the cut with the least estimated time, in cycles. Cutting rows repeats the packing of B,
// cutting panels repeats the reading of A, and cutting depth leaves partial results to add up.
Split choose_split(const Isa& isa, Index m, Index n, Index k, Index panels) {
  constexpr double kHandOver = 3000, kPack = 0.6, kRead = 0.15, kAdd = 0.5;
  constexpr double kWorthFinerTasks = 1.02;  // They even out a core that is slow or shared.
  const Index threads = thread_count(), groups = ceil_div(m, kRowGroup);
  const auto cost = [&](const Split& split) {
    const double rows = ceil_div(groups, split.rows) * kRowGroup;
    const double columns = double(n) * ceil_div(panels, split.panels) / panels;
    const double task = ceil_div(k, split.depth) *
                        (rows * columns / (2 * isa.lanes) + columns * kPack + rows * kRead);
    const double adding = split.depth > 1 ? kHandOver + kAdd * m * n * split.depth : 0;
    return ceil_div(split.tasks(), threads) * (task + kHandOver) + adding + split.tasks();
  };

  Split best;
  double least = cost(best) - kHandOver;
  const auto consider = [&](Index tasks, double allowance) {
    for (Index r = 1; r <= std::min(tasks, groups); ++r) {
      if (tasks % r) continue;
      for (Index p = 1; p <= std::min(tasks / r, panels); ++p) {
        const Split split{r, p, tasks / r / p};
        if (split.tasks() != tasks || split.depth > k) continue;
        if (const double time = cost(split); time < least * allowance) {
          best = split;
          least = std::min(least, time);
          allowance = time / least;
        }
      }
    }
  };
  if (threads == 1) return best;
  for (Index tasks = 2; tasks < threads; tasks *= 2) consider(tasks, 1);
  consider(threads, 1);
  for (Index finer : {2, 4, 8}) consider(finer * threads, kWorthFinerTasks);
  return best;
}

}  // namespace

Axis::Axis(Dim outer, Dim middle, Dim inner) {
  // Merges dimensions that follow on in memory, so that runs are as long as they can be.
  int slot = 2;
  for (const Dim& dim : {inner, middle, outer}) {
    Dim& last = dims_[slot];
    if (dim.size == 1) continue;
    if (last.size == 1) {
      last = dim;
    } else if (dim.stride == last.size * last.stride) {
      last.size *= dim.size;
    } else {
      dims_[--slot] = dim;
    }
  }
}

void Axis::offsets(Range range, Index* out) const {
  const auto [outer, middle, inner] = dims_;
  Index k = range.begin % inner.size;
  Index j = range.begin / inner.size % middle.size;
  Index i = range.begin / inner.size / middle.size;
  for (Index left = range.size(); left > 0; k = 0) {
    const Index count = std::min(left, inner.size - k);
    const Index start = i * outer.stride + j * middle.stride + k * inner.stride;
    for (Index step = 0; step < count; ++step) *out++ = start + step * inner.stride;
    left -= count;
    if (++j == middle.size) j = 0, ++i;
  }
}

Product::Product(const Isa& isa, const Matrix& a, const Matrix& b, Axis c_rows, Axis c_columns)
    : isa_(isa), a_(a), b_(b), c_rows_(c_rows) {
  // Panels of nearly equal width: a narrow one left over would have too few sums in flight.
  const Index run = c_columns.run();
  const Index per_run = ceil_div(ceil_div(run, isa.lanes), isa.tile_vectors);
  for (Index start = 0; start < c_columns.size(); start += run) {
    Index offset;
    c_columns.offsets({start, start + 1}, &offset);
    for (Index i = 0; i < per_run; ++i) {
      const Range part = Range{0, run}.part(i, per_run, isa.lanes);
      panels_.push_back({start + part.begin, offset + part.begin, int(part.size()),
                         int(ceil_div(part.size(), isa.lanes))});
    }
  }
}

void Product::compute(float* c, Range rows, Range panels, Range depth, const float* bias,
                      bool accumulate) const {
  if (rows.size() == 0 || panels.size() == 0 || depth.size() == 0) return;
  const Index row_blocks = ceil_div(rows.size(), kMaxRows);
  const Index depth_blocks = ceil_div(depth.size(), kMaxDepth);
  const Index panel_floats = ceil_div(depth.size(), depth_blocks) * isa_.tile_vectors * isa_.lanes;
  const Index panel_blocks = ceil_div(panels.size(), kPackedFloats / panel_floats);

  const Scratch<float> packed(ceil_div(panels.size(), panel_blocks) * panel_floats);
  const Scratch<Index> tables(2 * kMaxRows + 2 * kMaxDepth + kMaxPanelWidth);
  Index* const a_rows = tables.data();
  Index* const c_rows = a_rows + kMaxRows;
  Index* const a_depth = c_rows + kMaxRows;
  Index* const b_rows = a_depth + kMaxDepth;
  Index* const b_columns = b_rows + kMaxDepth;

  for (Index r = 0; r < row_blocks; ++r) {
    const Range row_block = rows.part(r, row_blocks, kRowGroup);
    a_.rows.offsets(row_block, a_rows);
    c_rows_.offsets(row_block, c_rows);
    for (Index p = 0; p < panel_blocks; ++p) {
      const Range panel_block = panels.part(p, panel_blocks);
      for (Index d = 0; d < depth_blocks; ++d) {
        const Range depth_block = depth.part(d, depth_blocks);
        a_.columns.offsets(depth_block, a_depth);
        b_.rows.offsets(depth_block, b_rows);
        float* next = packed.data();
        for (Index i = panel_block.begin; i < panel_block.end; ++i) {
          const Panel& panel = panels_[i];
          b_.columns.offsets({panel.column, panel.column + panel.width}, b_columns);
          isa_.pack_panel(b_.data, b_rows, depth_block.size(), b_columns, panel, next);
          next += depth_block.size() * panel.vectors * isa_.lanes;
        }
        isa_.multiply_block({
            .a = a_.data,
            .a_rows = a_rows,
            .a_depth = a_depth,
            .packed_b = packed.data(),
            .c = c,
            .c_rows = c_rows,
            .panels = &panels_[panel_block.begin],
            .rows = row_block.size(),
            .depth = depth_block.size(),
            .panel_count = panel_block.size(),
            .bias = d == 0 ? bias : nullptr,
            .accumulate = accumulate || d > 0,
            .pack_a = a_.columns.run() == 1 && panel_block.size() >= kPanelsToPackA,
        });
      }
    }
  }
}

void multiply(const Isa& isa, const Matrix& a, const Matrix& b, const float* bias, float* out) {
  const Index m = a.rows.size(), n = b.columns.size(), k = a.columns.size();
  if (m == 0 || n == 0) return;
  if (k == 0) {
    for (Index i = 0; i < m * n; ++i) out[i] = bias ? bias[i % n] : 0;
    return;
  }
  const Product product(isa, a, b, {m, n}, {n, 1});
  const Split split = choose_split(isa, m, n, k, product.panel_count());
  const Scratch<float> partial(split.depth > 1 ? split.depth * m * n : 0);
  parallel_tasks(split.tasks(), [&](Index task) {
    const Index p = task % split.panels, r = task / split.panels % split.rows;
    const Index d = task / split.panels / split.rows;
    product.set(split.depth > 1 ? partial.data() + d * m * n : out,
                Range{0, m}.part(r, split.rows, kRowGroup),
                Range{0, product.panel_count()}.part(p, split.panels),
                Range{0, k}.part(d, split.depth), d == 0 ? bias : nullptr);
  });
  if (split.depth > 1) sum_rows(isa, partial.data(), split.depth, m * n, out);
}

}  // namespace ferrule
