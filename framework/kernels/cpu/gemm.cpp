#include "gemm.h"

#include <algorithm>
#include <cmath>

#include "allocator.h"

namespace ferrule {
namespace {

// Enough rows to repay packing B, few enough that their part of C is still cached next time.
constexpr Index kMaxRows = 32 * kBand;
constexpr int kMaxPanels = 64;

// The floats of B that can be expected to stay in each level of the cache.
constexpr Index kInSecondLevel = 56 * 1024, kInThirdLevel = 256 * 1024;

// The largest block of B that the rows of A pass over at once, and how they are read.
struct Blocking {
  Index depth, floats;
  bool gather;
  double read;  // the cycles that a float of A costs, for each block
};

Blocking choose_blocking(const Matrix& a, Index panels) {
  constexpr Index kPanelsToGather = 4;
  // Contiguous rows are cheap to read again, so the block can be narrow. Depth saves trips to C.
  if (a.columns.run() > 1) return {kMaxDepth, kInSecondLevel, false, 0.15};
  // Others share each cache line with their neighbours, and it must last until those have run.
  if (panels < kPanelsToGather) return {kMaxDepth / 4, kInSecondLevel, false, 0.15};
  // A copy of them pays once enough panels use it. It is made for each block, so that is wide.
  return {kMaxDepth / 2, kInThirdLevel, true, 1.0};
}

// How many parts each dimension of a GEMM is cut into.
struct Split {
  Index rows = 1, panels = 1, depth = 1;

  Index tasks() const { return rows * panels * depth; }
};

// Picks the cut with the least estimated time, in cycles. Cutting rows repeats the packing of B,
// cutting panels repeats the reading of A, and cutting depth leaves partial results to add up.
Split choose_split(const Isa& isa, const Matrix& a, Index n, Index panels, bool is_packed,
                   bool may_cut_depth) {
  constexpr double kHandOver = 3000, kAdd = 0.7;
  constexpr double kWorthFinerTasks = 1.02;  // They even out a core that is slow or shared.
  const Index m = a.rows.size(), k = a.columns.size();
  const Index threads = free_threads(), groups = ceil_div(m, kShortTile);
  const Blocking most = choose_blocking(a, panels);
  // For each float of B. Packed weights come from memory, and a small B is still cached.
  const double pack = is_packed ? 1.2 : n * k <= 2 * kInSecondLevel ? 0.6 : 0.9;
  const double read = is_packed ? 2 * most.read : most.read;  // Another core has just written A.
  const auto task_cost = [&](double rows, double columns, Index depth) {
    const double packings = std::ceil(rows / kMaxRows);
    const double readings = std::ceil(columns * std::min(k, most.depth) / most.floats);
    return kHandOver + depth * (rows * columns / (2 * isa.lanes) + packings * columns * pack +
                                readings * rows * read);
  };
  const auto cost = [&](const Split& split) {
    const Index depth = ceil_div(k, split.depth), rounds = ceil_div(split.tasks(), threads);
    const double usual = task_cost(double(m) / split.rows, double(n) / split.panels, depth);
    const double largest = task_cost(ceil_div(m, split.rows),
                                     double(n) * ceil_div(panels, split.panels) / panels, depth);
    const double adding = split.depth > 1 ? kHandOver + kAdd * m * n * split.depth : 0;
    return (rounds - 1) * usual + largest + adding + split.tasks();
  };

  Split best;
  double least = cost(best) - kHandOver;
  const auto consider = [&](Index tasks, double allowance) {
    for (Index r = 1; r <= std::min(tasks, groups); ++r) {
      if (tasks % r) continue;
      for (Index p = 1; p <= std::min(tasks / r, panels); ++p) {
        const Split split{r, p, tasks / r / p};
        if (split.tasks() != tasks || split.depth > (may_cut_depth ? k : 1)) continue;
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
  // Nothing fetches a task's first packed weights ahead, so only long tasks are cut further.
  if (is_packed && m < threads * kMaxRows * 4) return best;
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
  if (range.size() == 0) return;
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

std::vector<Panel> cut_into_panels(const Isa& isa, const Axis& c_columns, Index few) {
  std::vector<Panel> panels;
  // Of nearly equal width: a narrow one left over would have too few sums in flight.
  // The wider ones are spread out, so that threads get like shares.
  const Index run = c_columns.run(), vectors = ceil_div(run, isa.lanes);
  const Index least = ceil_div(vectors, isa.tile_vectors);
  const Index per_run = least > few ? round_up(least, 2) : least;
  const auto cut = [&](Index i) {
    return std::min(run, ceil_div(i * vectors, per_run) * isa.lanes);
  };
  for (Index start = 0, before = 0; start < c_columns.size(); start += run) {
    Index offset;
    c_columns.offsets({start, start + 1}, &offset);
    for (Index i = 0; i < per_run; ++i) {
      const Range part{cut(i), cut(i + 1)};
      const int padded = int(round_up(part.size(), isa.lanes));
      panels.push_back({start + part.begin, offset + part.begin, before, int(part.size()), padded});
      before += padded;
    }
  }
  return panels;
}

void pack_panel(const Isa& isa, const Matrix& b, Range rows, const Panel& panel, float* packed) {
  Index row_offsets[kMaxDepth], column_offsets[kMaxPanelWidth];
  b.columns.offsets({panel.column, panel.column + panel.width}, column_offsets);
  for (Index first = rows.begin; first < rows.end; first += kMaxDepth) {
    const Index count = std::min(kMaxDepth, rows.end - first);
    b.rows.offsets({first, first + count}, row_offsets);
    isa.gemm.pack_panel(b.data, row_offsets, count, column_offsets, panel, packed);
    packed += count * panel.padded;
  }
}

void pack(const Isa& isa, const Matrix& b, float* packed) {
  const std::vector<Panel> panels = cut_into_panels(isa, {b.columns.size(), 1});
  const Index depth = b.rows.size();
  parallel_for(std::ssize(panels), depth * isa.tile_vectors * isa.lanes, [&](Range part) {
    for (Index i = part.begin; i < part.end; ++i) {
      pack_panel(isa, b, {0, depth}, panels[i], packed + panels[i].before * depth);
    }
  });
}

Gemm::Gemm(const Isa& isa, const Matrix& a, const Matrix& b, const float* packed, Axis c_rows,
           Axis c_columns)
    : isa_(isa),
      a_(a),
      b_(b),
      packed_(packed),
      c_rows_(c_rows),
      panels_(cut_into_panels(isa, c_columns)) {}

void Gemm::pack_block(Range panels, Range depth, float* packed, Index panel_floats) const {
  if (b_.columns.run() < b_.columns.size()) {
    for (Index i = 0; i < panels.size(); ++i) {
      pack_panel(isa_, b_, depth, panels_[panels.begin + i], packed + i * panel_floats);
    }
    return;
  }
  Index rows[kMaxDepth];
  b_.rows.offsets(depth, rows);
  const Panel* const first = &panels_[panels.begin];
  isa_.gemm.pack_rows(b_.data + first->column, rows, depth.size(), first, panels.size(), packed,
                      panel_floats);
}

void Gemm::set(float* c, Range rows, Range panels, Range depth, const Epilogue& epilogue) const {
  if (rows.size() == 0 || panels.size() == 0 || depth.size() == 0) return;
  const Blocking most = choose_blocking(a_, panels.size());
  const bool streamed = packed_ && !most.gather && rows.size() > 6 && rows.size() <= isa_.lanes + 2;
  const Index row_blocks = ceil_div(rows.size(), kMaxRows);
  const Index depth_blocks = ceil_div(depth.size(), most.depth);
  const Index block_depth = ceil_div(depth.size(), depth_blocks);
  const Index panel_floats = odd_lines(block_depth * isa_.tile_vectors * isa_.lanes);
  // Panels that are fetched ahead share the cache with those in use.
  const Index room = packed_ ? most.floats / 2 : most.floats;
  const Index panel_blocks =
      ceil_div(panels.size(), std::clamp<Index>(room / panel_floats, 1, kMaxPanels));

  const Scratch<float> scratch(packed_ ? 0 : ceil_div(panels.size(), panel_blocks) * panel_floats);
  const Scratch<float> gathered(most.gather ? kBand * block_depth : 0);
  Index a_rows[kMaxRows], c_rows[kMaxRows], a_depth[kMaxDepth];
  PackedPanel packed[kMaxPanels];
  const auto prepacked = [&](Index panel, Index row) {
    return packed_ + panels_[panel].before * b_.rows.size() + row * panels_[panel].padded;
  };

  for (Index r = 0; r < row_blocks; ++r) {
    const Range row_block = rows.part(r, row_blocks, kBand);
    a_.rows.offsets(row_block, a_rows);
    c_rows_.offsets(row_block, c_rows);
    for (Index p = 0; p < panel_blocks; ++p) {
      const Range panel_block = panels.part(p, panel_blocks);
      for (Index d = 0; d < depth_blocks; ++d) {
        const Range depth_block = depth.part(d, depth_blocks);
        const bool last = d == depth_blocks - 1;
        if (depth_blocks > 1 || r + p == 0) a_.columns.offsets(depth_block, a_depth);
        if (!packed_) pack_block(panel_block, depth_block, scratch.data(), panel_floats);
        for (Index i = 0, panel = panel_block.begin; panel < panel_block.end; ++i, ++panel) {
          if (packed_) {
            const Index later = std::min(panel + panel_block.size(), panels.end - 1);
            packed[i] = {prepacked(panel, depth_block.begin),
                         last ? prepacked(later, depth.begin) : prepacked(panel, depth_block.end)};
          } else {
            const float* const data = scratch.data() + i * panel_floats;
            packed[i] = {data, data};
          }
        }
        isa_.gemm.multiply_block({
            .a = a_.data,
            .a_rows = a_rows,
            .a_depth = a_depth,
            .b = packed,
            .c = c,
            .c_rows = c_rows,
            .panels = &panels_[panel_block.begin],
            .rows = row_block.size(),
            .depth = depth_block.size(),
            .panel_count = panel_block.size(),
            .epilogue = {d == 0 ? epilogue.bias : nullptr, d == 0 ? epilogue.residual : c,
                         last ? epilogue.activation : Activation{}},
            .gathered = most.gather ? gathered.data() : nullptr,
            .streamed = streamed,
        });
      }
    }
  }
}

void multiply(const Isa& isa, const Matrix& a, const Matrix& b, const float* packed,
              const Epilogue& epilogue, float* out, Index stride) {
  const Index m = a.rows.size(), n = b.columns.size(), k = a.columns.size();
  if (m == 0 || n == 0) return;
  if (k == 0) {
    static constexpr float kZero = 0;
    const Matrix zeros{&kZero, {m, 0}, {1, 0}}, more_zeros{&kZero, {1, 0}, {n, 0}};
    return multiply(isa, zeros, more_zeros, nullptr, epilogue, out, stride);
  }
  const Gemm gemm(isa, a, b, packed, {m, stride}, {n, 1});
  // Training packs nothing ahead, and must round alike whether or not an activation is fused.
  const bool plain_sum =
      stride == n && !epilogue.residual && (!packed || epilogue.activation.function == Map::copy);
  const Split split = choose_split(isa, a, n, gemm.panel_count(), packed, plain_sum);
  const Scratch<float> partial(split.depth > 1 ? split.depth * m * n : 0);
  parallel_tasks(split.tasks(), [&](Index task) {
    const Index p = task % split.panels, r = task / split.panels % split.rows;
    const Index d = task / split.panels / split.rows;
    gemm.set(split.depth > 1 ? partial.data() + d * m * n : out, Range{0, m}.part(r, split.rows),
             Range{0, gemm.panel_count()}.part(p, split.panels), Range{0, k}.part(d, split.depth),
             split.depth == 1 ? epilogue : Epilogue{d == 0 ? epilogue.bias : nullptr});
  });
  if (split.depth == 1) return;
  sum_rows(isa, partial.data(), split.depth, m * n, out);
  apply(isa, {.activation = epilogue.activation}, {m, n}, out);
}

}  // namespace ferrule
