// Attention in tiles, so that the scores never exist as a whole.
//
// Everything is transposed: a block of queries is the columns of one panel of a GEMM. So keys and
// values are its left operand, and are read where they lie, and a tile of scores comes out packed
// for the next GEMM. The query heads that share a key head share a block too.
#include <algorithm>
#include <cmath>

#include "allocator.h"
#include "gemm.h"
#include "kernels.h"

namespace ferrule {
namespace {

// A multiple of each register tile's height. Such a tile fits the first-level cache.
constexpr Index kKeys = 96;

// One head of keys and values, and the queries that attend to it, by position and then by head.
class Head {
 public:
  Head(const Isa& isa, const Attention& attention, Index number)
      : isa_(isa),
        attention_(attention),
        example_(number / attention.key.shape[1]),
        head_(number % attention.key.shape[1]),
        group_(attention.query.shape[1] / attention.key.shape[1]),
        width_(isa.tile_vectors * isa.lanes) {}

  Index group() const { return group_; }
  Index blocks() const { return ceil_div(attention_.query.shape[2] * group_, width_); }

  Panel block(Index number) const {
    const Index first = number * width_;
    const int width = int(std::min(width_, attention_.query.shape[2] * group_ - first));
    return {first, 0, 0, width, int(round_up(width, isa_.lanes))};
  }

  // A row for each query, of an array that has the query's heads.
  Matrix by_query(const Strided<4>& x) const {
    return {x.data + example_ * x.strides[0] + head_ * group_ * x.strides[1],
            {{}, {attention_.query.shape[2], x.strides[2]}, {group_, x.strides[1]}},
            {x.shape[3], x.strides[3]}};
  }

  Strided<2> by_key(const Strided<4>& x) const {
    return {x.data + example_ * x.strides[0] + head_ * x.strides[1],
            {x.shape[2], x.shape[3]},
            {x.strides[2], x.strides[3]}};
  }

  // The place of a query's statistics.
  Index statistic(Index query) const {
    const auto& shape = attention_.query.shape;
    return (example_ * shape[1] + head_ * group_ + query % group_) * shape[2] + query / group_;
  }

  void pack(const Strided<4>& x, const Panel& block, float* packed) const {
    pack_panel(isa_, transposed(by_query(x)), {0, x.shape[3]}, block, packed);
  }

  // The reverse. `spare` has room for the block.
  void unpack(const float* packed, const Panel& block, float* spare, const Strided<4>& out) const {
    const Matrix to = by_query(out);
    const Index size = out.shape[3];
    Index rows[kMaxDepth];
    for (Index first = 0; first < size; first += kMaxDepth) {
      const Range part{first, std::min(size, first + kMaxDepth)};
      Axis(size, block.padded).offsets(part, rows);
      isa_.gemm.transpose(packed, rows, part.size(), block.width, spare + first, size);
    }
    to.rows.offsets({block.column, block.column + block.width}, rows);
    for (int j = 0; j < block.width; ++j) {
      std::copy_n(spare + j * size, size, const_cast<float*>(to.data) + rows[j]);
    }
  }

 private:
  const Isa& isa_;
  const Attention& attention_;
  Index example_, head_, group_, width_;
};

// c = a b, or c += a b, where b and c are packed panels.
void multiply(const Isa& isa, const Strided<2>& a, const float* b, int padded, float* c, bool add) {
  isa.gemm.multiply_panel(
      {a.data, a.strides[0], a.strides[1], {b, b}, c, a.shape[0], a.shape[1], padded, add});
}

// Rows that lie far apart crowd a few sets of the cache, so those that are read often are copied.
class Compact {
 public:
  Compact(const Isa& isa, const Strided<2>& x, Index readings)
      : view_(x), copied_(readings >= 4 && x.strides[0] > x.shape[1]), copy_(copied_ * size()) {
    if (!copied_) return;
    view_ = {copy_.data(), x.shape, {x.shape[1], 1}};
    const MapOperand<float> rows{x.data, x.strides[0], x.strides[1]};
    isa.pointwise.map(Map::copy, {rows, rows, copy_.data(), x.shape[1], x.shape[0], x.shape[1]});
  }

  Strided<2> rows(Range range) const { return rows_of(view_, range); }

 private:
  Index size() const { return view_.shape[0] * view_.shape[1]; }

  Strided<2> view_;
  bool copied_;
  LocalScratch copy_;
};

// Calls body(keys, tile) with the scores of each run of keys that a query of the block may see.
// The runs end at fixed places, so a query's result does not depend on the others.
template <class Body>
void for_each_tile(const Isa& isa, const Attention& attention, const Head& head, const Panel& block,
                   const Compact& key, const float* queries, const Body& body) {
  alignas(64) float scores[kKeys * kMaxPanelWidth], packed_mask[kKeys * kMaxPanelWidth];
  alignas(64) float kept[kKeys * kMaxPanelWidth];
  const Index first = block.column / head.group();
  const Index last = (block.column + block.width - 1) / head.group();
  const Index end = std::min(attention.key.shape[2], attention.causal ? last + 1 : INT64_MAX);

  const Matrix mask = attention.mask.data ? head.by_query(attention.mask) : matrix({});
  const Index step = attention.mask.strides[3];
  Index rows[kMaxPanelWidth], distinct = 0;
  if (mask.data) {
    mask.rows.offsets({block.column, block.column + block.width}, rows);
    distinct = std::unique(rows, rows + block.width) - rows;
  }
  const auto is_hidden = [&](Index key) {
    const auto hides = [&](Index row) { return mask.data[row + key * step] == -INFINITY; };
    return mask.data && std::all_of(rows, rows + distinct, hides);
  };

  for (Index start = 0; start < end; start += kKeys) {
    Range keys{start, std::min(end, start + kKeys)};
    while (keys.size() && is_hidden(keys.end - 1)) --keys.end;
    if (!keys.size()) continue;
    multiply(isa, key.rows(keys), queries, block.padded, scores, false);
    ScoreTile tile{scores, keys.size(), block.padded, attention.scale};
    if (distinct == 1) {
      tile.mask = mask.data + rows[0] + start * step;
      tile.mask_stride = step;
      tile.mask_is_shared = true;
    } else if (distinct) {
      pack_panel(isa, transposed(mask), keys, block, packed_mask);
      tile.mask = packed_mask;
      tile.mask_stride = block.padded;
    }
    std::int32_t last_keys[kMaxPanelWidth];
    if (attention.causal && keys.end - 1 > first) {
      for (int j = 0; j < block.padded; ++j) {
        last_keys[j] = std::int32_t((block.column + j) / head.group() - start);
      }
      tile.last_keys = last_keys;
    }
    if (attention.dropout.size) {
      Index places[kMaxPanelWidth] = {};
      for (int j = 0; j < block.width; ++j) {
        places[j] = head.statistic(block.column + j) * attention.key.shape[2] + start;
      }
      isa.attention.draw_kept(attention.dropout, places, keys.size(), block.padded, kept);
      tile.kept = kept;
    }
    body(keys, tile);
  }
}

// How many tasks share each head's blocks. They take them in turn, since later ones may see more.
Index parts_of_a_head(const Isa& isa, const Attention& attention) {
  const Index heads = attention.key.shape[0] * attention.key.shape[1], threads = free_threads();
  if (heads % threads == 0 || heads >= 4 * threads) return 1;
  return std::min(threads, Head(isa, attention, 0).blocks());
}

// Calls body(head, part) for each part of each head.
template <class Body>
void for_each_part(const Isa& isa, const Attention& attention, Index parts, const Body& body) {
  const auto [examples, heads, keys, size] = attention.key.shape;
  const Index work = Head(isa, attention, 0).blocks() * keys * size * 8 / parts;
  parallel_for(examples * heads * parts, work, [&](Range tasks) {
    for (Index i = tasks.begin; i < tasks.end; ++i)
      body(Head(isa, attention, i / parts), i % parts);
  });
}

// The gradient of one head's keys or values, as it is added up, in packed panels.
class KeyGradient {
 public:
  KeyGradient(const Isa& isa, Index keys, Index size)
      : isa_(isa),
        keys_(keys),
        panels_(cut_into_panels(isa, {size, 1})),
        sums_(packed_size(isa, keys, size)),
        factor_(packed_size(isa, kMaxPanelWidth, size)) {
    std::fill_n(sums_.data(), packed_size(isa, keys, size), 0.0f);
  }

  // Takes the block's rows of what its tiles are to be multiplied by.
  void start(const Matrix& by_query, const Panel& block) const {
    for (const Panel& panel : panels_) {
      pack_panel(isa_, by_query, {block.column, block.column + block.width}, panel, factor(panel));
    }
  }

  void add(const float* tile, Range keys, const Panel& block) const {
    for (const Panel& panel : panels_) {
      multiply(isa_, {tile, {keys.size(), block.width}, {block.padded, 1}}, factor(panel),
               panel.padded, sums(panel, keys.begin), true);
    }
  }

  void write(float* out, Index stride) const {
    for (const Panel& panel : panels_) {
      for (Index key = 0; key < keys_; ++key) {
        std::copy_n(sums(panel, key), panel.width, out + key * stride + panel.column);
      }
    }
  }

 private:
  float* factor(const Panel& panel) const { return factor_.data() + panel.before * kMaxPanelWidth; }
  float* sums(const Panel& panel, Index key) const {
    return sums_.data() + panel.before * keys_ + key * panel.padded;
  }

  const Isa& isa_;
  Index keys_;
  std::vector<Panel> panels_;
  LocalScratch sums_, factor_;
};

// With one position, as in each step of generating text, a block would leave most lanes empty. So
// this fills them along the features. Returns false, having done nothing, for other shapes.
bool attend_one_position(const Isa& isa, const Attention& attention, const Strided<4>& out,
                         float* peaks, float* shares) {
  const auto& [query, key, value, mask, scale, causal, dropout] = attention;
  const Index heads = query.shape[1], group = heads / key.shape[1];
  if (query.shape[2] > 1 || 2 * group > isa.lanes || causal || dropout.size) return false;
  if (query.strides[3] != 1 || key.strides[3] != 1 || value.strides[3] != 1) return false;
  parallel_for(query.shape[0] * heads, key.shape[2] * key.shape[3], [&](Range part) {
    const LocalScratch room(key.shape[2]);
    float* const scores = room.data();
    for (Index i = part.begin; i < part.end; ++i) {
      const auto at = [&](const Strided<4>& x, Index sharing, Index row) {
        return x.data + i / heads * x.strides[0] + i % heads / sharing * x.strides[1] +
               row * x.strides[2];
      };
      const float* const offsets = mask.data ? at(mask, 1, 0) : nullptr;
      const auto offset = [&](Index j) { return offsets ? offsets[j * mask.strides[3]] : 0; };
      Range seen{0, key.shape[2]};
      while (seen.size() && offset(seen.end - 1) == -INFINITY) --seen.end;
      while (seen.size() && offset(seen.begin) == -INFINITY) ++seen.begin;
      isa.gemm.dot_rows({at(query, 1, 0), key.shape[3], at(key, group, seen.begin), key.strides[2],
                         scores, seen.size()});
      Index top = 0;
      float peak = -INFINITY;
      for (Index j = 0; j < seen.size(); ++j) {
        scores[j] = scores[j] * scale + offset(seen.begin + j);
        if (scores[j] > peak) peak = scores[top = j];
      }
      if (seen.size()) isa.rows.softmax(scores, false, scores, seen.size());
      peaks[i] = seen.size() ? peak : 0;
      shares[i] = seen.size() ? scores[top] : 0;
      isa.gemm.combine_rows({scores, seen.size(), at(value, group, seen.begin), value.strides[2],
                             const_cast<float*>(at(out, 1, 0)), out.shape[3]});
    }
  });
  return true;
}

Index elements(const Strided<4>& x) { return x.shape[0] * x.shape[1] * x.shape[2] * x.shape[3]; }

}  // namespace

void attention(const Isa& isa, const Attention& attention, const Strided<4>& out, float* peaks,
               float* shares) {
  if (attend_one_position(isa, attention, out, peaks, shares)) return;
  const Index size = attention.query.shape[3], value_size = out.shape[3];
  const Index parts = parts_of_a_head(isa, attention);
  for_each_part(isa, attention, parts, [&](const Head& head, Index part) {
    const Compact key(isa, head.by_key(attention.key), head.blocks() / parts);
    const Compact value(isa, head.by_key(attention.value), head.blocks() / parts);
    const LocalScratch room((std::max(size, value_size) + value_size) * kMaxPanelWidth);
    float *const sums = room.data(), *const queries = sums + value_size * kMaxPanelWidth;
    for (Index number = part; number < head.blocks(); number += parts) {
      const Panel block = head.block(number);
      float peak[kMaxPanelWidth], total[kMaxPanelWidth] = {};
      std::fill_n(peak, block.padded, -INFINITY);
      head.pack(attention.query, block, queries);
      bool started = false;
      for_each_tile(isa, attention, head, block, key, queries, [&](Range keys, ScoreTile& tile) {
        isa.attention.fold_scores(tile, peak, total, sums, started * value_size);
        multiply(isa, transposed(value.rows(keys)), tile.scores, block.padded, sums, started);
        started = true;
      });
      if (!started) std::fill_n(sums, value_size * block.padded, 0.0f);
      for (int j = 0; j < block.width; ++j) {
        const Index at = head.statistic(block.column + j);
        peaks[at] = total[j] == 0 ? 0 : peak[j];
        shares[at] = total[j] = total[j] == 0 ? 0 : 1 / total[j];
      }
      isa.pointwise.map(
          Map::mul,
          {{sums, block.padded, 1}, {total, 0, 1}, sums, block.padded, value_size, block.padded});
      head.unpack(sums, block, queries, out);
    }
  });
}

void attention_backward(const Isa& isa, const Attention& attention, const Strided<4>& grad,
                        const Strided<4>& out, const float* peaks, const float* shares,
                        const Strided<4>& grad_query, const Strided<4>& grad_key,
                        const Strided<4>& grad_value) {
  const Index keys = attention.key.shape[2], size = grad_key.shape[3], value_size = out.shape[3];
  const Index parts = parts_of_a_head(isa, attention), wide = std::max(size, value_size);
  // Where several tasks share a head, each has a whole gradient of its own, to be added up.
  const Scratch<float> key_parts((parts > 1) * parts * elements(grad_key));
  const Scratch<float> value_parts((parts > 1) * parts * elements(grad_value));
  for_each_part(isa, attention, parts, [&](const Head& head, Index part) {
    const Compact key(isa, head.by_key(attention.key), head.blocks() / parts);
    const Compact value(isa, head.by_key(attention.value), head.blocks() / parts);
    const KeyGradient of_key(isa, keys, size), of_value(isa, keys, value_size);
    const LocalScratch room((3 * wide + kKeys) * kMaxPanelWidth);
    float *const queries = room.data(), *const grads = queries + wide * kMaxPanelWidth;
    float *const sums = grads + wide * kMaxPanelWidth, *const slopes = sums + wide * kMaxPanelWidth;
    for (Index number = part; number < head.blocks(); number += parts) {
      const Panel block = head.block(number);
      head.pack(attention.query, block, queries);
      head.pack(grad, block, grads);
      head.pack(out, block, sums);
      of_key.start(head.by_query(attention.query), block);
      of_value.start(head.by_query(grad), block);
      float peak[kMaxPanelWidth] = {}, share[kMaxPanelWidth] = {}, mean[kMaxPanelWidth] = {};
      for (int j = 0; j < block.width; ++j) {
        const Index at = head.statistic(block.column + j);
        peak[j] = peaks[at];
        share[j] = shares[at];
      }
      for (Index at = 0; at < value_size * block.padded; at += block.padded) {
        for (int j = 0; j < block.padded; ++j) mean[j] += grads[at + j] * sums[at + j];
      }
      std::fill_n(sums, size * block.padded, 0.0f);
      for_each_tile(isa, attention, head, block, key, queries, [&](Range seen, ScoreTile& tile) {
        multiply(isa, value.rows(seen), grads, block.padded, slopes, false);
        isa.attention.score_gradients(tile, peak, share, mean, slopes);
        of_value.add(tile.scores, seen, block);
        of_key.add(slopes, seen, block);
        multiply(isa, transposed(key.rows(seen)), slopes, block.padded, sums, true);
      });
      head.unpack(sums, block, queries, grad_query);
    }
    const auto write = [&](const KeyGradient& sum, Strided<4> to, const Scratch<float>& own) {
      if (parts > 1) to.data = own.data() + part * elements(to);
      sum.write(const_cast<float*>(head.by_key(to).data), to.strides[2]);
    };
    write(of_key, grad_key, key_parts);
    write(of_value, grad_value, value_parts);
  });
  if (parts == 1) return;
  sum_rows(isa, key_parts.data(), parts, elements(grad_key), const_cast<float*>(grad_key.data));
  sum_rows(isa, value_parts.data(), parts, elements(grad_value),
           const_cast<float*>(grad_value.data));
}

}  // namespace ferrule
