// The ziggurat of Marsaglia and Tsang (2000), with 256 layers. A word of 32 bits has the layer, the
// sign and the size, from its low end. The sign takes no branch, which would miss half the time.
#include "normal.h"

#include <bit>
#include <cmath>
#include <numbers>

namespace ferrule {
namespace {

constexpr double kTail = 3.6541528853610088;  // where the lowest layer ends

double curve(double x) { return std::exp(-0.5 * x * x); }

struct Layers {
  float step[256], height[256];
  std::uint32_t inner[256];  // A size below this lies under the layer above.

  Layers() {
    constexpr double kSizes = 1 << 23;
    const double area = kTail * curve(kTail) +
                        std::sqrt(std::numbers::pi / 2) * std::erfc(kTail / std::numbers::sqrt2);
    double edge = kTail;
    for (int i = 255; i > 0; --i) {
      const double above = i > 1 ? std::sqrt(-2 * std::log(area / edge + curve(edge))) : 0;
      step[i] = edge / kSizes, height[i] = curve(edge);
      inner[i] = std::lround(above / edge * kSizes);
      edge = above;
    }
    const double base = area / curve(kTail);
    step[0] = base / kSizes, height[0] = 1, inner[0] = std::lround(kTail / base * kSizes);
  }
};

float uniform(const RandomBits& bits) { return (bits.next_uint32(bits.state) >> 8) * 0x1p-24f; }

float beyond_the_layers(const RandomBits& bits) {
  for (;;) {
    const float past = float(-1 / kTail) * std::log1p(-uniform(bits));
    const float depth = -std::log1p(-uniform(bits));
    if (depth + depth > past * past) return float(kTail) + past;
  }
}

}  // namespace

void fill_normal(const RandomBits& shared, float* out, Index count) {
  static const Layers layers;
  const RandomBits bits = shared;
  for (Index i = 0; i < count;) {
    const std::uint32_t word = bits.next_uint32(bits.state), layer = word & 255, size = word >> 9;
    const float x = std::int32_t(size) * layers.step[layer];
    out[i] = std::bit_cast<float>(std::bit_cast<std::uint32_t>(x) | (word & 256) << 23);
    if (size >= layers.inner[layer]) [[unlikely]] {
      if (layer == 0) {
        out[i] = (size & 256 ? -1 : 1) * beyond_the_layers(bits);
      } else {
        const float low = layers.height[layer], high = layers.height[layer - 1];
        if (!((high - low) * uniform(bits) + low < curve(x))) continue;
      }
    }
    ++i;
  }
}

}  // namespace ferrule
