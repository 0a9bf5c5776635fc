// Attention in tiles, which keeps its scores in registers. See _ops/attention_kernels.py.
//
// A block owns 128 rows of one result, and all the rows of the other side stream past them. So
// nothing is added from two blocks, and results repeat bit for bit. A head that is wider than D
// has a block for each D columns of the result, and each of those computes the scores.
#include "columns.cuh"
#include "random.cuh"
#include "team.cuh"
#include "tiles.cuh"

struct Strides {
  Index batch, head, row;
};

// `group` query heads share a key head. `depth` is the size of a query, and `width` of a value.
struct Attention {
  Index batch, heads, group, queries, keys, depth, width, causal;
  Strides query, key, value, mask;
  Index mask_column;
  Strides grad, out;
};

template <class Element>
__device__ Matrix<Element> head_of(Floats x, const Strides& strides, Index n, Index head,
                                   Index rows, Index columns) {
  Element* const start = &x.at<Element>(n * strides.batch + head * strides.head);
  return {start, strides.row, int(rows), int(columns)};
}

__device__ inline int pieces(Index length, int size) { return (int(length) + size - 1) / size; }
__device__ inline float fast_exp(float x) { return exp2f(x * 1.44269504f); }

// Which block of rows and columns of which head. Those with the most work come first.
struct Task {
  Index n, head;
  int top, left;

  __device__ Task(Index i, Index batch, Index heads, Index rows, Index columns, int depth,
                  bool last_first) {
    const int across = pieces(columns, depth), down = int(i / (batch * heads * across));
    left = int(i % across) * depth;
    head = i / across % heads;
    n = i / across / heads % batch;
    top = (last_first ? pieces(rows, kBlockRows) - 1 - down : down) * kBlockRows;
  }
};

// Turns products into scores, with -inf for what is hidden or past the end. The fragment's rows
// start at `top`, and are keys if `kOwnsKeys`. Its columns start at `first`.
template <bool kOwnsKeys, int N>
__device__ void finish_scores(Fragment<N>& scores, const Attention& a, Floats mask, float scale,
                              Index n, Index head, int top, int first) {
  const int queries = int(a.queries), keys = int(a.keys);
  const auto for_each = [&](auto visit) {
    scores.for_each([&](int j, int k, int half, int column) {
      const int own = top + scores.row(half), other = first + column;
      visit(scores.of[j][k], kOwnsKeys ? other : own, kOwnsKeys ? own : other);
    });
  };
  // The backward pass must round just as the forward pass did, so nothing is fused here.
  for_each([&](float& score, int, int) { score = __fmul_rn(score, scale); });
  if (mask) {
    // Stepping from one offset to the next keeps the compiler from holding each in registers.
    const Index down = kOwnsKeys ? a.mask_column : a.mask.row;
    const Index along = kOwnsKeys ? a.mask.row : a.mask_column;
    UNROLLED(half, 2) {
      const int own = smaller(top + scores.row(half), (kOwnsKeys ? keys : queries) - 1);
      const int column = first + scores.column(0), room = (kOwnsKeys ? queries : keys) - column;
      Index at = n * a.mask.batch + head * a.mask.head + own * down + column * along;
      UNROLLED(j, N / 8) {
        UNROLLED(side, 2) {
          if (8 * j + side < room) scores.of[j][2 * half + side] += mask[at];
          at += side ? 7 * along : along;
        }
      }
    }
  }
  const bool at_diagonal = kOwnsKeys ? first < top + kBlockRows : first + N > top;
  if (first + N > (kOwnsKeys ? queries : keys) || (a.causal && at_diagonal)) {
    for_each([&](float& score, int query, int key) {
      if (query >= queries || key >= keys || (a.causal && key > query)) score = -INFINITY;
    });
  }
}

// With no `key`, all weights are kept. Those that are kept grow by `scale`.
struct Dropout {
  const Index* key;
  Index threshold;
  float scale;
};

// Bit 4 j + k says whether dropout keeps of[j][k] of the fragment that `finish_scores` would take.
template <bool kOwnsKeys, int N>
__device__ unsigned kept_bits(const Attention& a, const Dropout& dropout, Index n, Index head,
                              int top, int first) {
  static_assert(N <= 64);
  if (!dropout.key) return ~0u;
  const Index base = (n * a.heads + head) * a.queries,
              count = a.batch * a.heads * a.queries * a.keys;
  unsigned bits = 0;
  ROLLED for (int i = 0; i < N / 2; ++i) {
    const int own = top + Fragment<N>::row(i / 2 % 2),
              other = first + Fragment<N>::column(i / 4) + i % 2;
    const Index place = (base + (kOwnsKeys ? other : own)) * a.keys + (kOwnsKeys ? own : other);
    bits |= unsigned(draw(*dropout.key, place, count) >= dropout.threshold) << i;
  }
  return bits;
}

// Whether any of this warp's rows exists, and sees or is seen by any of the N from `first` on.
template <bool kOwnsKeys, int N>
__device__ bool has_work(const Attention& a, int top, int first) {
  const int own = top + threadIdx.x / kWarp * kWarpRows;
  const bool meets = kOwnsKeys ? own < first + N : first < own + kWarpRows;
  return own < (kOwnsKeys ? a.keys : a.queries) && (meets || !a.causal);
}

// Where the keys end for a block of queries.
__device__ inline int keys_seen(const Attention& a, int top) {
  return int(a.causal ? smaller(a.keys, smaller(a.queries, Index(top) + kBlockRows)) : a.keys);
}

template <class Cores, int N>
__device__ void forward(const Attention& a, Floats out, float* peaks, float* shares, Floats query,
                        Floats key, Floats value, Floats mask, float scale,
                        const Dropout& dropout) {
  using Element = typename Cores::Element;
  constexpr int D = Cores::kDepth;
  __shared__ Tile<Element, N, D> keys[2];
  __shared__ Tile<Element, N, D> values[2];
  FOR_EACH_BLOCK(i, a.batch * a.heads * pieces(a.queries, kBlockRows) * pieces(a.width, D)) {
    const Task t(i, a.batch, a.heads, a.queries, a.width, D, true);
    const auto q = head_of<Element>(query, a.query, t.n, t.head, a.queries, a.depth);
    const auto k = head_of<Element>(key, a.key, t.n, t.head / a.group, a.keys, a.depth);
    const auto v = head_of<Element>(value, a.value, t.n, t.head / a.group, a.keys, a.width);
    Cores own = {};
    Fragment<D> total = {};
    // Each thread sums its own columns' weights, relative to the row's peak so far.
    float peak[2] = {-INFINITY, -INFINITY}, sum[2] = {};
    const int steps = pieces(a.depth, D);
    const auto fill = [&](int set, int first, int step) {
      keys[set].fill(k, first, step * D);
      if (step + 1 == steps) values[set].fill(v, first, t.left);
    };
    Pipeline<N, decltype(fill)> tiles{fill, keys_seen(a, t.top), steps, 0};
    tiles.start(0);
    ROLLED for (int first = 0; first < tiles.end; first += N) {
      const bool is_busy = has_work<false, N>(a, t.top, first);
      const unsigned kept =
          is_busy ? kept_bits<false, N>(a, dropout, t.n, t.head, t.top, first) : 0;
      Fragment<N> scores = {};
      ROLLED for (int step = 0; step < steps; ++step) {
        if (first == 0 || steps > 1) own.load(q, t.top, step * D);
        const int set = tiles.wait_for(first, step);
        if (is_busy) own.dot(scores, keys[set]);
      }
      if (!is_busy) continue;
      finish_scores<false>(scores, a, mask, scale, t.n, t.head, t.top, first);
      float highest[2] = {peak[0], peak[1]}, shift[2], fade[2];
      scores.for_each([&](int j, int e, int half, int) {
        highest[half] = fmaxf(highest[half], scores.of[j][e]);
      });
      UNROLLED(half, 2) {
        highest[half] = across_row(highest[half], [](float x, float y) { return fmaxf(x, y); });
        shift[half] = highest[half] == -INFINITY ? 0 : highest[half];
        fade[half] = fast_exp(peak[half] - shift[half]);
        peak[half] = highest[half];
        sum[half] *= fade[half];
      }
      scores.for_each([&](int j, int e, int half, int) {
        sum[half] += scores.of[j][e] = fast_exp(scores.of[j][e] - shift[half]);
      });
      if (dropout.key) {
        scores.for_each(
            [&](int j, int e, int, int) { scores.of[j][e] *= kept >> (4 * j + e) & 1; });
      }
      total.for_each([&](int j, int e, int half, int) { total.of[j][e] *= fade[half]; });
      Cores::blend(total, scores, values[tiles.set]);
    }
    float share[2];
    UNROLLED(half, 2) {
      const float whole = across_row(sum[half], [](float x, float y) { return x + y; });
      share[half] = whole == 0 ? 0 : 1 / whole;
      const int row = t.top + total.row(half);
      if (row >= q.rows || t.left != 0 || total.column(0) != 0) continue;
      const Index at = (t.n * a.heads + t.head) * a.queries + row;
      peaks[at] = whole == 0 ? 0 : peak[half];
      shares[at] = share[half];
    }
    const auto o = head_of<Element>(out, a.out, t.n, t.head, a.queries, a.width);
    store_rows<Cores>(o, t.top, t.left, total,
                      {share[0] * dropout.scale, share[1] * dropout.scale});
  }
}

// Four columns of a sum of values, the sum of their weights, and the score whose weight is 1.
struct Blend : Pack<6> {
  __device__ float& weight() { return of[4]; }
  __device__ float& peak() { return of[5]; }

  __device__ void merge(Blend other) {
    if (other.weight() == 0) return;
    const float highest = weight() == 0 ? other.peak() : fmaxf(peak(), other.peak());
    const float keep = weight() == 0 ? 0 : fast_exp(peak() - highest);
    const float take = fast_exp(other.peak() - highest);
    UNROLLED(k, 5) of[k] = of[k] * keep + other[k] * take;
    peak() = highest;
  }
};

// `load`, in two steps. Widening one pack before asking for the next would wait for each in turn.
__device__ inline Words<4> fetch(Floats x, Index i) {
  if (x.type == Type::kFloat) return reinterpret_cast<const Words<4>&>(x.at<float>(i));
  const auto halves = reinterpret_cast<const Words<2>&>(x.at<short>(i));
  return {{halves.of[0], halves.of[1]}};
}

__device__ inline float element(Type type, Words<4> words, int k) {
  return type == Type::kFloat ? __uint_as_float(words.of[k])
                              : widen(type, words.of[k / 2] >> k % 2 * 16);
}

// One query for each head, as in decoding. Reading the keys and values bounds its speed, so they
// are shared out among all the blocks. A strip is a head, and `c.lanes` threads take each key.
KERNEL attention_decode(Columns c, float* partials, Attention a, Floats out, float* peaks,
                        float* shares, Floats query, Floats key, Floats value, Floats mask,
                        float scale) {
  constexpr int kKeys = 4;  // at a time, so that several loads are under way
  const int lanes = int(c.lanes), lines = kBlock / lanes, keys = int(c.rows);
  const int line = threadIdx.x / lanes, column = threadIdx.x % lanes * 4;
  FOR_EACH_BLOCK(task, c.strips * c.parts) {
    const Index part = task / c.strips, strip = task - part * c.strips;
    const Index n = strip / a.heads, head = strip - n * a.heads, key_head = head / a.group;
    const auto start = [&](const Strides& x, Index h) { return n * x.batch + h * x.head; };
    const auto read = [&](Floats x, const Strides& strides, Index h, int row, Index columns) {
      return column < columns && row < keys
                 ? fetch(x, start(strides, h) + row * strides.row + column)
                 : Words<4>{};
    };
    const Words<4> words = read(query, a.query, head, 0, a.depth);
    Pack<4> q;
    UNROLLED(k, 4) q[k] = element(query.type, words, k);
    Blend state = {};
    ROLLED for (int first = int(part) * lines * kKeys; first < keys;
                first += int(c.parts) * lines * kKeys) {
      Words<4> ks[kKeys], vs[kKeys];
      UNROLLED(j, kKeys) {
        ks[j] = read(key, a.key, key_head, first + j * lines + line, a.depth);
        vs[j] = read(value, a.value, key_head, first + j * lines + line, a.width);
      }
      UNROLLED(j, kKeys) {
        const int row = first + j * lines + line;
        float score = 0;
        UNROLLED(k, 4) score += q[k] * element(key.type, ks[j], k);
        ROLLED for (int distance = lanes / 2; distance > 0; distance /= 2) {
          score += __shfl_xor_sync(0xffffffff, score, distance);
        }
        if (row >= keys) continue;
        score = score * scale + mask.value_or(start(a.mask, head) + row * a.mask_column, 0);
        if (score == -INFINITY) continue;
        Blend one = {{{0, 0, 0, 0, 1, score}}};
        UNROLLED(k, 4) one[k] = element(value.type, vs[j], k);
        state.merge(one);
      }
    }
    if (!merge_parts(state, c, partials, strip, part) || line != 0) continue;
    const float share = state.weight() == 0 ? 0 : 1 / state.weight();
    if (column < a.width) UNROLLED(k, 4) out.set(strip * a.width + column + k, state[k] * share);
    if (column != 0) continue;
    peaks[strip] = state.peak();
    shares[strip] = share;
  }
}

// For each query, the sum over keys of weight times slope, which is grad . out. The walk is over
// the queries of `grad` and `out`.
KERNEL attention_deltas(Walk<2> walk, Index width, int team_size, float* deltas, Floats grad,
                        Floats out) {
  const Team team{team_size};
  FOR_EACH_TEAM(i, walk.count, team) {
    const auto at = walk[i];
    float sum = 0;
    FOR_EACH_MEMBER(j, width, team) sum += grad[at[0] + j] * out[at[1] + j];
    sum = team.sum(sum);
    if (team.rank() == 0) deltas[i] = sum;
  }
}

struct Statistics {
  const float *peaks, *shares, *deltas;
};

// One of the three gradients. With weights w, and slopes s = w (grad . value - delta) scale, that
// of a query is the sum of s key, that of a key of s query, and that of a value of w grad.
// The first two mirror each other: (x, y) is (query, grad) on one side, and (key, value) on the
// other.
template <class Cores, bool kOwnsKeys>
__device__ void backward(const Attention& a, bool of_values, Floats out, Floats grad, Floats query,
                         Floats key, Floats value, Floats mask, Statistics known, float scale,
                         const Dropout& dropout) {
  using Element = typename Cores::Element;
  constexpr int D = Cores::kDepth, N = 2048 / D;  // More would not fit in registers.
  __shared__ Tile<Element, N, D> xs[2];
  __shared__ Tile<Element, N, D> ys[2];
  const Index heads = kOwnsKeys ? a.heads / a.group : a.heads,
              rows = kOwnsKeys ? a.keys : a.queries;
  const Index columns = of_values ? a.width : a.depth;
  const int steps = pieces(larger(a.depth, a.width), D);
  FOR_EACH_BLOCK(i, a.batch * heads * pieces(rows, kBlockRows) * pieces(columns, D)) {
    const Task t(i, a.batch, heads, rows, columns, D, !kOwnsKeys);
    const Index key_head = kOwnsKeys ? t.head : t.head / a.group;
    const auto k = head_of<Element>(key, a.key, t.n, key_head, a.keys, a.depth);
    const auto v = head_of<Element>(value, a.value, t.n, key_head, a.keys, a.width);
    const int start = kOwnsKeys && a.causal ? t.top : 0;
    const int end = kOwnsKeys ? int(a.queries) : keys_seen(a, t.top);
    Cores own_x = {}, own_y = {};
    Fragment<D> total = {};
    ROLLED for (int member = 0; member < (kOwnsKeys ? a.group : 1); ++member) {
      const Index head = kOwnsKeys ? t.head * a.group + member : t.head;
      const Index base = (t.n * a.heads + head) * a.queries;
      const auto q = head_of<Element>(query, a.query, t.n, head, a.queries, a.depth);
      const auto g = head_of<Element>(grad, a.grad, t.n, head, a.queries, a.width);
      // After several steps, one more brings back the columns that this block writes.
      const auto fill = [&](int set, int first, int step) {
        const int left = step < steps ? step * D : t.left;
        xs[set].fill(kOwnsKeys ? q : k, first, left);
        ys[set].fill(kOwnsKeys ? g : v, first, left);
      };
      Pipeline<N, decltype(fill)> tiles{fill, end, steps + (steps > 1), 0};
      tiles.start(start);
      ROLLED for (int first = start; first < end; first += N) {
        const bool is_busy = has_work<kOwnsKeys, N>(a, t.top, first);
        const unsigned kept =
            is_busy ? kept_bits<kOwnsKeys, N>(a, dropout, t.n, head, t.top, first) : 0;
        Fragment<N> weights = {}, slopes = {};
        ROLLED for (int step = 0; step < tiles.steps; ++step) {
          const int set = tiles.wait_for(first, step);
          if (step == steps) break;
          if (first == start || steps > 1) {
            own_x.load(kOwnsKeys ? k : q, t.top, step * D);
            own_y.load(kOwnsKeys ? v : g, t.top, step * D);
          }
          if (is_busy) own_x.dot(weights, xs[set]);
          if (is_busy && !of_values) own_y.dot(slopes, ys[set]);
        }
        if (!is_busy) continue;
        finish_scores<kOwnsKeys>(weights, a, mask, scale, t.n, head, t.top, first);
        weights.for_each([&](int j, int e, int half, int column) {
          const int own = t.top + weights.row(half);
          const Index at = base + smaller(kOwnsKeys ? first + column : own, q.rows - 1);
          const float weight = fast_exp(weights.of[j][e] - known.peaks[at]) * known.shares[at];
          const float keep = kept >> (4 * j + e) & 1 ? dropout.scale : 0;
          weights.of[j][e] =
              weight * (of_values ? keep : slopes.of[j][e] * keep - known.deltas[at]);
        });
        Cores::blend(total, weights, (of_values ? ys : xs)[tiles.set]);
      }
    }
    const float factor = of_values ? 1 : scale;
    const auto o = head_of<Element>(out, a.out, t.n, t.head, rows, columns);
    store_rows<Cores>(o, t.top, t.left, total, {factor, factor});
  }
}

// With one block for each multiprocessor, a thread may have 255 registers.
#define ROOMY_KERNEL extern "C" __global__ void __launch_bounds__(kBlock, 1)

#define ATTENTION(name, N, ...)                                                                   \
  ROOMY_KERNEL attention_##name(Attention a, Floats out, float* peaks, float* shares,             \
                                Floats query, Floats key, Floats value, Floats mask, float scale, \
                                const Index* seed, Index threshold, float growth) {               \
    forward<__VA_ARGS__, N>(a, out, peaks, shares, query, key, value, mask, scale,                \
                            {seed, threshold, growth});                                           \
  }                                                                                               \
  ROOMY_KERNEL attention_query_grad_##name(                                                       \
      Attention a, Floats out, Floats grad, Floats query, Floats key, Floats value, Floats mask,  \
      const float* peaks, const float* shares, const float* deltas, float scale,                  \
      const Index* seed, Index threshold, float growth, int) {                                    \
    backward<__VA_ARGS__, false>(a, false, out, grad, query, key, value, mask,                    \
                                 {peaks, shares, deltas}, scale, {seed, threshold, growth});      \
  }                                                                                               \
  ROOMY_KERNEL attention_key_grad_##name(                                                         \
      Attention a, Floats out, Floats grad, Floats query, Floats key, Floats value, Floats mask,  \
      const float* peaks, const float* shares, const float* deltas, float scale,                  \
      const Index* seed, Index threshold, float growth, int of_values) {                          \
    backward<__VA_ARGS__, true>(a, of_values, out, grad, query, key, value, mask,                 \
                                {peaks, shares, deltas}, scale, {seed, threshold, growth});       \
  }
ATTENTION(float32x64, 32, PlainCores<64>)
ATTENTION(float16x64, 64, TensorCores<false, 64>)
ATTENTION(float16x128, 32, TensorCores<false, 128>)
ATTENTION(bfloat16x64, 64, TensorCores<true, 64>)
ATTENTION(bfloat16x128, 32, TensorCores<true, 128>)
