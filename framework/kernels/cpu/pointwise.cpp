// Walks arrays of any strides in blocks of two dimensions, in the order of the output's memory.
#include <algorithm>

#include "kernels.h"
#include "walk.h"

namespace ferrule {
namespace {

// The fewest dimensions that walk the same elements, innermost first, and at least two.
void simplify(std::vector<MapDim>& dims) {
  std::erase_if(dims, [](const MapDim& dim) { return dim.size == 1; });
  std::ranges::sort(dims, {}, &MapDim::out);
  std::size_t kept = 0;
  for (const MapDim dim : dims) {
    MapDim* const last = kept ? &dims[kept - 1] : nullptr;
    if (last && dim.out == last->out * last->size && dim.a == last->a * last->size &&
        dim.b == last->b * last->size && dim.mask == last->mask * last->size) {
      last->size *= dim.size;
    } else {
      dims[kept++] = dim;
    }
  }
  dims.resize(kept);
  dims.resize(std::max<std::size_t>(kept, 2));
}

// Calls body(offsets, rows, count) on blocks of at most height x width, of the first two
// dimensions.
template <class Body>
void for_each_block(const std::vector<MapDim>& dims, Index height, Index width, const Body& body) {
  const Index across = ceil_div(dims[0].size, width), down = ceil_div(dims[1].size, height);
  Index blocks = across * down;
  for (std::size_t d = 2; d < dims.size(); ++d) blocks *= dims[d].size;
  const Index floats = std::min(height, dims[1].size) * std::min(width, dims[0].size);
  parallel_sweep(blocks, floats, [&](Range part) {
    for (Index block = part.begin; block < part.end; ++block) {
      MapDim at;
      const auto advance = [&](const MapDim& dim, Index steps) {
        at.out += steps * dim.out, at.a += steps * dim.a, at.b += steps * dim.b;
        at.mask += steps * dim.mask;
      };
      const Index column = block % across * width, row = block / across % down * height;
      advance(dims[0], column);
      advance(dims[1], row);
      for (Index d = 2, rest = block / across / down; rest > 0; rest /= dims[d++].size) {
        advance(dims[d], rest % dims[d].size);
      }
      body(at, std::min(height, dims[1].size - row), std::min(width, dims[0].size - column));
    }
  });
}

// A copy whose source is contiguous along the second dimension, and its target along the first.
void transpose(const Isa& isa, const std::vector<MapDim>& dims, const float* from, float* to) {
  constexpr Index kSide = 64;
  Index offsets[kSide];
  const Index width = std::min(kSide, dims[0].size);
  for (Index i = 0; i < width; ++i) offsets[i] = i * dims[0].a;
  for_each_block(dims, kSide * kSide / width, width, [&](MapDim at, Index rows, Index count) {
    isa.gemm.transpose(from + at.a, offsets, count, rows, to + at.out, dims[1].out);
  });
}

bool is_empty(const std::vector<MapDim>& dims) {
  return std::ranges::any_of(dims, [](const MapDim& dim) { return dim.size == 0; });
}

// Calls body(offsets, block) on blocks that cover the arrays.
template <class Body>
void map_blocks(const std::vector<MapDim>& dims, const float* a, const float* b, float* out,
                const Body& body) {
  constexpr Index kBlock = 8192;
  const MapDim along = dims[0], down = dims[1];
  const auto run = [&](MapDim at, Index rows, Index count) {
    const MapOperand<float> left{a + at.a, down.a, along.a}, right{b + at.b, down.b, along.b};
    body(at, MapBlock{left, right, out + at.out, down.out, rows, count});
  };
  if (dims.size() == 2 && along.size * down.size <= kBlock) return run({}, down.size, along.size);
  for_each_block(dims, ceil_div(kBlock, along.size), kBlock, run);
}

}  // namespace

void map(const Isa& isa, Map function, std::vector<MapDim> dims, const float* a, const float* b,
         float* out, const MapSettings& settings) {
  if (is_empty(dims)) return;
  simplify(dims);
  if (function == Map::copy && dims[0].a > 1) {
    if (const auto inner = std::ranges::find(dims, 1, &MapDim::a); inner != dims.end()) {
      std::rotate(dims.begin() + 1, inner, inner + 1);
      return transpose(isa, dims, a, out);
    }
  }
  map_blocks(dims, a, b, out, [&](MapDim, MapBlock block) {
    block.settings = settings;
    isa.pointwise.map(function, block);
  });
}

void choose(const Isa& isa, std::vector<MapDim> dims, const std::uint8_t* mask, const float* a,
            const float* b, float* out) {
  if (is_empty(dims)) return;
  simplify(dims);
  map_blocks(dims, a, b, out, [&](MapDim at, const MapBlock& block) {
    isa.pointwise.choose({mask + at.mask, dims[1].mask, dims[0].mask}, block);
  });
}

void apply(const Isa& isa, const Epilogue& epilogue, Rows rows, float* out) {
  const auto change = [&](Map function, const float* other, Index row_stride) {
    map(isa, function,
        {{rows.columns, 1, 1, 1}, {rows.count, rows.columns, rows.columns, row_stride}}, out, other,
        out);
  };
  if (epilogue.bias) change(Map::add, epilogue.bias, 0);
  if (epilogue.residual) change(Map::add, epilogue.residual, rows.columns);
  if (const auto& [function, settings] = epilogue.activation; function != Map::copy) {
    map(isa, function, {{rows.count * rows.columns, 1, 1, 1}}, out, out, out, settings);
  }
}

void dropout(const Isa& isa, const Dropout& dropout, const float* x, float* out) {
  parallel_for(ceil_div(dropout.size, 2), 4, [&](Range counters) {
    isa.pointwise.dropout(dropout, x, out, counters.begin, counters.size());
  });
}

}  // namespace ferrule
