#include "elementwise.h"

namespace ferrule {

// Each link runs the loop that it would alone, on a tile that stays in the first-level cache. So
// the result is that of the separate ops, bit for bit.
void chain(const Isa& isa, std::vector<ChainAxis> axes, const std::vector<const float*>& inputs,
           const std::vector<Link>& links, float* out) {
  constexpr Index kTile = 2048, kLoneTile = 8192, kShortRow = 4;
  const Walk walk(std::move(axes));
  const auto &along = walk.along(), &down = walk.down();
  const int given = inputs.size(), last = links.size() - 1;
  // A result takes the tile of one that no later link reads.
  int last_reader[kMaxChainInputs + kMaxChainLinks] = {}, tile_of[kMaxChainLinks];
  int busy_until[kMaxChainLinks] = {};
  for (int i = 0; i <= last; ++i) last_reader[links[i].a] = last_reader[links[i].b] = i;
  for (int i = 0; i < last; ++i) {
    tile_of[i] = std::ranges::find_if(busy_until, [&](int end) { return end <= i; }) - busy_until;
    busy_until[tile_of[i]] = last_reader[given + i];
  }
  walk.for_each_tile(last ? kTile : kLoneTile, last + 1, [&](auto& at, Index rows, Index count) {
    alignas(64) float results[kMaxChainLinks][kTile];
    // Very short rows would leave most lanes empty in each link, so they are first laid end to end.
    alignas(64) float joined[kMaxChainInputs][kTile];
    const bool joins = last > 0 && count <= kShortRow && rows > 1;
    const auto for_each_element = [&](int array, const auto& visit) {
      const Index step = down[array];
      for (Index j = 0; j < count; ++j) {
        const Index first = at[array] + j * along[array];
        for (Index row = 0; row < rows; ++row) visit(j * rows + row, first + row * step);
      }
    };
    for (int i = 0; joins && i < given; ++i) {
      for_each_element(i + 1, [&](Index to, Index from) { joined[i][to] = inputs[i][from]; });
    }
    const auto operand = [&](int i) -> MapOperand<float> {
      if (i >= given) return {results[tile_of[i - given]], count, 1};
      if (joins) return {joined[i], 0, 1};
      return {inputs[i] + at[i + 1], down[i + 1], along[i + 1]};
    };
    for (int i = 0; i <= last; ++i) {
      const Link& link = links[i];
      MapBlock block{operand(link.a), operand(link.b), out + at[0], down[0], rows,
                     count,           link.settings};
      if (i < last)
        block.out = results[tile_of[i]], block.out_row_stride = count;
      else if (joins)
        block.out = joined[0];
      if (joins) block.rows = 1, block.count = rows * count;
      isa.pointwise.map(link.function, block);
    }
    if (joins) for_each_element(0, [&](Index from, Index to) { out[to] = joined[0][from]; });
  });
}

}  // namespace ferrule
