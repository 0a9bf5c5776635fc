// A tile at a time is widened, computed on and narrowed, within the first-level cache.
#include "halves.h"

#include <utility>

namespace ferrule {
namespace {

constexpr Index kTile = 2048;

template <class T>
void copy_run(const T* from, Index from_stride, T* to, Index to_stride, Index count) {
  if (from_stride == 1 && to_stride == 1) return void(std::copy_n(from, count, to));
  for (Index i = 0; i < count; ++i) to[i * to_stride] = from[i * from_stride];
}

// One array's part of a tile.
struct Part {
  AnyFloats array;
  Index offset, row_stride, stride;

  template <class T>
  T* row(Index i) const {
    return static_cast<T*>(const_cast<void*>(array.data)) + offset + i * row_stride;
  }

  bool has_float_rows() const { return !array.half && stride == 1; }

  // Floats stay where they lie. Others are widened into `room`, once if they are broadcast.
  MapOperand<float> read(const Isa& isa, Rows size, float* room, Index room_stride) const {
    if (!array.half) return {row<float>(0), row_stride, stride};
    const Index rows = row_stride ? size.count : 1, count = stride ? size.columns : 1;
    std::uint16_t gathered[kTile];
    for (Index i = 0; i < rows; ++i) {
      const std::uint16_t* from = row<std::uint16_t>(i);
      if (stride != 1) copy_run(std::exchange(from, gathered), stride, gathered, 1, count);
      isa.halves[int(*array.half)].widen(from, room + i * room_stride, count);
    }
    return {room, row_stride ? room_stride : 0, stride != 0};
  }

  void write(const Isa& isa, Rows size, const MapOperand<float>& values) const {
    float dense[kTile];
    std::uint16_t narrowed[kTile];
    for (Index i = 0; i < size.count; ++i) {
      const float* from = values.data + i * values.row_stride;
      if (!array.half) {
        copy_run(from, values.stride, row<float>(i), stride, size.columns);
        continue;
      }
      if (values.stride != 1) {
        copy_run(std::exchange(from, dense), values.stride, dense, 1, size.columns);
      }
      std::uint16_t* const to = row<std::uint16_t>(i);
      isa.halves[int(*array.half)].narrow(from, stride == 1 ? to : narrowed, size.columns);
      if (stride != 1) copy_run(narrowed, 1, to, stride, size.columns);
    }
  }
};

}  // namespace

void map(const Isa& isa, Map function, std::vector<Axis<3>> axes, AnyFloats a, AnyFloats b,
         AnyFloats out) {
  const Walk walk(std::move(axes));
  walk.for_each_tile(kTile, function == Map::copy ? 1 : 2, [&](auto& at, Index rows, Index count) {
    const auto part = [&](AnyFloats x, int i) {
      return Part{x, at[i], walk.down()[i], walk.along()[i]};
    };
    const Part to = part(out, 0), first = part(a, 1);
    const Rows size{rows, count};
    alignas(64) float room[3][kTile];
    if (function != Map::copy) {
      const auto left = first.read(isa, size, room[0], count);
      const auto right = function < Map::add ? left : part(b, 2).read(isa, size, room[1], count);
      isa.pointwise.map(function, {left, right, room[2], count, rows, count});
      to.write(isa, size, {room[2], count, 1});
    } else if (a.half && to.has_float_rows() && first.stride && (first.row_stride || rows == 1)) {
      first.read(isa, size, to.row<float>(0), to.row_stride);
    } else {
      to.write(isa, size, first.read(isa, size, room[0], count));
    }
  });
}

}  // namespace ferrule
