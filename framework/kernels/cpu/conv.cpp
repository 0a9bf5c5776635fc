// Convolution as three products with the matrix P of patches, which is never built:
// out = P W, dW = transpose(P) grad, and dP = grad transpose(W).
#include <algorithm>
#include <new>

#include "allocator.h"
#include "kernels.h"
#include "product.h"

namespace ferrule {
namespace {

// A batch of images with the window's border around each. Without padding that is the batch itself.
class Canvas {
 public:
  explicit Canvas(const Window& window)
      : w_(window),
        height_(w_.y.input + 2 * w_.y.padding),
        row_(checked_product(w_.x.input + 2 * w_.x.padding, w_.channels)),
        image_(checked_product(height_, row_)),
        scratch_(has_border() ? checked_product(w_.batch, image_) : 0) {}

  // The rows and the columns of P.
  Axis corners() const {
    return {{w_.batch, image_},
            dim(w_.y.output, w_.y.stride, row_),
            dim(w_.x.output, w_.x.stride, w_.channels)};
  }
  Axis taps() const {
    return {dim(w_.y.kernel, w_.y.dilation, row_),
            dim(w_.x.kernel, w_.x.dilation, w_.channels),
            {w_.channels, 1}};
  }
  Index image_floats() const { return image_; }

  const float* read(const float* images) const {
    if (!has_border()) return images;
    parallel_for(w_.batch * height_, row_, [&](Range rows) {
      for (Index i = rows.begin; i < rows.end; ++i) {
        const Index n = i / height_, y = i % height_ - w_.y.padding;
        float* out = scratch_.data() + i * row_;
        float* const end = out + row_;
        if (y >= 0 && y < w_.y.input) {
          out = std::fill_n(out, margin(), 0.0f);
          out = std::copy_n(images + (n * w_.y.input + y) * inner_row(), inner_row(), out);
        }
        std::fill(out, end, 0.0f);
      }
    });
    return scratch_.data();
  }

  // Where to write what `finish` then leaves in `images`.
  float* target(float* images) const { return has_border() ? scratch_.data() : images; }

  void finish(float* images) const {
    if (!has_border()) return;
    parallel_for(w_.batch * w_.y.input, row_, [&](Range rows) {
      for (Index i = rows.begin; i < rows.end; ++i) {
        const Index n = i / w_.y.input, y = i % w_.y.input + w_.y.padding;
        std::copy_n(scratch_.data() + n * image_ + y * row_ + margin(), inner_row(),
                    images + i * inner_row());
      }
    });
  }

 private:
  static Index checked_product(Index a, Index b) {
    Index product;
    if (__builtin_mul_overflow(a, b, &product) || product > INT64_MAX / 8) throw std::bad_alloc();
    return product;
  }

  // A step that is never taken may be of any length, even one that would overflow.
  static Axis::Dim dim(Index size, Index step, Index stride) {
    return {size, size > 1 ? step * stride : 0};
  }

  bool has_border() const { return w_.y.padding > 0 || w_.x.padding > 0; }
  Index margin() const { return w_.x.padding * w_.channels; }
  Index inner_row() const { return w_.x.input * w_.channels; }

  const Window& w_;
  const Index height_, row_, image_;
  const Scratch<float> scratch_;
};

Axis filter_taps(const Strided<4>& f) {
  return {{f.shape[2], f.strides[2]}, {f.shape[3], f.strides[3]}, {f.shape[1], f.strides[1]}};
}

Axis filter_outputs(const Strided<4>& f) { return {f.shape[0], f.strides[0]}; }

Matrix pixels_by_channels(const Window& w, const float* data, Index channels) {
  return {data, {w.batch * w.y.output * w.x.output, channels}, {channels, 1}};
}

}  // namespace

void conv2d(const Isa& isa, const Window& window, const float* x, const Strided<4>& filters,
            const float* bias, float* out) {
  const Canvas canvas(window);
  multiply(isa, {canvas.read(x), canvas.corners(), canvas.taps()},
           {filters.data, filter_taps(filters), filter_outputs(filters)}, bias, out);
}

void conv2d_weight_grad(const Isa& isa, const Window& window, const float* grad, Index out_channels,
                        const float* x, float* out) {
  const Canvas canvas(window);
  multiply(isa, {canvas.read(x), canvas.taps(), canvas.corners()},
           pixels_by_channels(window, grad, out_channels), nullptr, out);
}

// Each patch's gradient is added into the image, so no stride or border wastes a multiplication.
// Patches overlap, so tasks that run together must own different images or distant rows.
void conv2d_input_grad(const Isa& isa, const Window& window, const float* grad,
                       const Strided<4>& filters, float* out) {
  if (window.batch == 0 || window.channels == 0) return;
  const Canvas canvas(window);
  float* const images = canvas.target(out);
  const Product product(isa, pixels_by_channels(window, grad, filters.shape[0]),
                        {filters.data, filter_outputs(filters), filter_taps(filters)},
                        canvas.corners(), canvas.taps());
  const Index threads = thread_count(), floats = canvas.image_floats();
  const Index height = window.y.output, width = window.x.output, pixels = height * width;
  const Index reach = (window.y.kernel - 1) * window.y.dilation / window.y.stride;
  const Index bands = std::min(2 * ceil_div(threads, window.batch), height / (reach + 1));

  if (window.batch >= threads || bands < 4) {
    // Each task packs all the filters, so it needs enough pixels to repay that.
    constexpr Index kPixelsPerTask = 512;
    const Index rounds = std::clamp<Index>(window.batch * pixels / kPixelsPerTask / threads, 1, 4);
    const Index tasks = std::min(window.batch, rounds * threads);
    parallel_tasks(tasks, [&](Index task) {
      const Range part = Range{0, window.batch}.part(task, tasks);
      std::fill(images + part.begin * floats, images + part.end * floats, 0.0f);
      product.add(images, {part.begin * pixels, part.end * pixels});
    });
  } else {
    parallel_for(window.batch * floats, 1,
                 [&](Range part) { std::fill(images + part.begin, images + part.end, 0.0f); });
    for (const Index parity : {0, 1}) {
      const Index per_image = (bands + 1 - parity) / 2;
      parallel_tasks(window.batch * per_image, [&](Index task) {
        const Index first = task / per_image * pixels;
        const Range rows = Range{0, height}.part(task % per_image * 2 + parity, bands);
        product.add(images, {first + rows.begin * width, first + rows.end * width});
      });
    }
  }
  canvas.finish(out);
}

}  // namespace ferrule
