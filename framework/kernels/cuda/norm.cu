// Batch, layer and RMS normalisation of dense matrices, whose columns are the channels.
#include "columns.cuh"
#include "team.cuh"

__device__ inline float reciprocal_spread(float variance, float eps) {
  return 1 / sqrt(variance + eps);
}

// W means, W sums of squared deviations, and a count. Welford's method adds, and Chan's merges.
template <int W>
struct Moments : Pack<2 * W + 1> {
  __device__ float& mean(int k) { return this->of[k]; }
  __device__ float& squares(int k) { return this->of[W + k]; }
  __device__ float& count() { return this->of[2 * W]; }

  __device__ void add(Pack<W> values) {
    const float share = __fdividef(1, ++count());
    UNROLLED(k, W) {
      const float deviation = values[k] - mean(k);
      mean(k) = count() == 1 ? values[k] : mean(k) + deviation * share;
      squares(k) += deviation * (values[k] - mean(k));
    }
  }

  __device__ void merge(Moments other) {
    if (other.count() == 0) return;
    const float before = count(), share = other.count() / (before + other.count());
    count() += other.count();
    UNROLLED(k, W) {
      const float gap = other.mean(k) - mean(k);
      mean(k) += gap * share;
      squares(k) += other.squares(k) + gap * (before * share) * gap;
    }
  }
};

// Running statistics, which may be absent.
struct Running {
  Floats mean, var;
  float keep, take, correction;

  __device__ void update(Index mean_at, Index var_at, float new_mean, float new_var) const {
    mean.set(mean_at, mean[mean_at] * keep + new_mean * take);
    var.set(var_at, var[var_at] * keep + new_var * correction * take);
  }
};

template <int W>
__device__ void moments(const Columns& c, float* partials, float* means, float* variances, Floats x,
                        Running running) {
  const auto start = [&](Place<W> column) {
    return [&, column](Moments<W>& state, Place<W> row) {
      state.add(load<W>(x, row * Place<W>(c.columns) + column));
    };
  };
  down_columns<W, Moments<W>>(c, partials, start, [&](Moments<W> state, Place<W> column) {
    UNROLLED(k, W) {
      const float mean = state.mean(k), variance = state.squares(k) / c.rows;
      means[column + k] = mean;
      variances[column + k] = variance;
      if (running.mean) running.update(column + k, column + k, mean, variance);
    }
  });
}

KERNEL update_moments(Walk<4> walk, Floats running_mean, Floats running_var, Floats mean,
                      Floats var, float keep, float take, float correction) {
  const Running running{running_mean, running_var, keep, take, correction};
  FOR_EACH_THREAD(i, walk.count) {
    const auto at = walk[i];
    running.update(at[0], at[1], mean[at[2]], var[at[3]]);
  }
}

// A thread keeps to one pack of channels, and takes every `parts`-th row.
struct Sweep {
  Index rows, parts;
  Divisor packs;

  // Calls start(channel) for a function to call with the place of each pack.
  template <int W, class Start>
  __device__ void run(Start start) const {
    FOR_EACH_THREAD_AS(Place<W>, task, parts * packs) {
      const auto visit = start((task - task / packs * Place<W>(packs.size)) * W);
      const Place<W> end = Place<W>(rows * packs * W), step = Place<W>(parts * packs * W);
      ROLLED for (Place<W> i = task * W; i < end; i += step) visit(i);
    }
  }
};

// `twin`, if it is there, gets a copy of `out`.
template <int W>
__device__ void batch_norm(const Sweep& sweep, Floats out, Floats twin, Floats x, Floats means,
                           Floats var, Floats weight, Floats bias, float eps, Floats residual,
                           bool relu) {
  sweep.run<W>([&](Place<W> channel) {
    const Pack<W> mean = load<W>(means, channel), shift = load_or<W>(bias, channel, 0);
    const Pack<W> variance = load<W>(var, channel);
    Pack<W> scale = load_or<W>(weight, channel, 1);
    UNROLLED(k, W) scale[k] *= reciprocal_spread(variance[k], eps);
    return [=](Place<W> i) {
      Pack<W> y = load<W>(x, i);
      UNROLLED(k, W) y[k] = (y[k] - mean[k]) * scale[k] + shift[k];
      if (residual) {  // It gives the bits that a separate addition would.
        const Pack<W> rest = load<W>(residual, i);
        if (out.type != Type::kFloat) UNROLLED(k, W) y[k] = widen(out.type, narrow(out.type, y[k]));
        UNROLLED(k, W) y[k] += rest[k];
      }
      if (relu) UNROLLED(k, W) y[k] = larger(y[k], 0.0f);
      store<W>(out, i, y);
      if (twin) store<W>(twin, i, y);
    };
  });
}

// The gradient before a ReLU, if there is an `output` of one. Then it also goes into `masked`.
template <int W>
__device__ Pack<W> unblocked(Floats masked, Floats grad, Floats output, Place<W> i) {
  Pack<W> g = load<W>(grad, i);
  if (!output) return g;
  const Pack<W> y = load<W>(output, i);
  UNROLLED(k, W) g[k] = y[k] <= 0 ? 0 : g[k];
  store<W>(masked, i, g);
  return g;
}

// The gradients of the weight and the bias. For layer normalisation, `means` and `rstd` belong to
// the rows. For batch normalisation, `means` and `var` belong to the channels.
template <int W>
__device__ void affine_grads(const Columns& c, float* partials, float* grad_weight,
                             float* grad_bias, Floats masked, Floats grad, Floats output, Floats x,
                             Floats means, Floats rstd, Floats var, float eps) {
  const auto start = [&](Place<W> column) {
    const Pack<W> own = var ? load<W>(means, column) : Pack<W>{};
    return [&, column, own](Sums<2 * W>& sums, Place<W> row) {
      const Place<W> i = row * Place<W>(c.columns) + column;
      const Pack<W> values = load<W>(x, i), g = unblocked<W>(masked, grad, output, i);
      const Pack<W> mean = var ? own : repeated<W>(means.value_or(row, 0));
      const float scale = var ? 1 : rstd[row];
      UNROLLED(k, W) {
        sums[k] += g[k] * (values[k] - mean[k]) * scale;
        sums[W + k] += g[k];
      }
    };
  };
  down_columns<W, Sums<2 * W>>(c, partials, start, [&](Sums<2 * W> sums, Place<W> column) {
    UNROLLED(k, W) {
      grad_weight[column + k] = var ? sums[k] * reciprocal_spread(var[column + k], eps) : sums[k];
      grad_bias[column + k] = sums[W + k];
    }
  });
}

// The gradients of the weight and the bias are absent unless the moments were the batch's own.
// `out` may be `grad`.
template <int W>
__device__ void batch_norm_backward(const Sweep& sweep, Floats out, Floats grad, Floats x,
                                    Floats means, Floats var, Floats weight, float eps,
                                    Floats grad_weight, Floats grad_bias) {
  sweep.run<W>([&](Place<W> channel) {
    const Pack<W> mean = load<W>(means, channel), variance = load<W>(var, channel);
    Pack<W> scale = load_or<W>(weight, channel, 1);
    Pack<W> slope = load_or<W>(grad_weight, channel, 0), offset = load_or<W>(grad_bias, channel, 0);
    const float share = 1.0f / sweep.rows;
    UNROLLED(k, W) {
      const float rstd = reciprocal_spread(variance[k], eps);
      scale[k] *= rstd;
      slope[k] *= rstd * share;
      offset[k] *= share;
    }
    return [=](Place<W> i) {
      Pack<W> g = load<W>(grad, i);
      if (grad_weight) {
        const Pack<W> values = load<W>(x, i);
        UNROLLED(k, W) g[k] -= (values[k] - mean[k]) * slope[k] + offset[k];
      }
      UNROLLED(k, W) g[k] *= scale[k];
      store<W>(out, i, g);
    };
  });
}

// Without `means`, this and its gradient are those of RMS normalisation.
template <int W>
__device__ void layer_norm(Index rows, Index channels, Team team, Floats out, float* means,
                           float* rstds, Floats x, Floats weight, Floats bias, float eps) {
  FOR_EACH_TEAM(row, rows, team) {
    const Place<W> start = Place<W>(row * channels);
    float sum = 0, squares = 0;
    FOR_EACH_PACK(W, j, means ? channels : 0, team) {
      const Pack<W> y = load<W>(x, start + j);
      UNROLLED(k, W) sum += y[k];
    }
    const float mean = means ? team.sum(sum) / channels : 0;
    FOR_EACH_PACK(W, j, channels, team) {
      const Pack<W> y = load<W>(x, start + j);
      UNROLLED(k, W) squares += (y[k] - mean) * (y[k] - mean);
    }
    const float rstd = reciprocal_spread(team.sum(squares) / channels, eps);
    FOR_EACH_PACK(W, j, channels, team) {
      Pack<W> y = load<W>(x, start + j);
      const Pack<W> scale = load_or<W>(weight, j, 1), shift = load_or<W>(bias, j, 0);
      UNROLLED(k, W) y[k] = (y[k] - mean) * rstd * scale[k] + shift[k];
      store<W>(out, start + j, y);
    }
    if (team.rank() != 0) continue;
    if (means) means[row] = mean;
    rstds[row] = rstd;
  }
}

template <int W>
__device__ void layer_norm_backward(Index rows, Index channels, Team team, Floats out, Floats grad,
                                    Floats x, Floats means, Floats rstds, Floats weight) {
  FOR_EACH_TEAM(row, rows, team) {
    const Place<W> start = Place<W>(row * channels);
    const float mean = means.value_or(row, 0), rstd = rstds[row];
    Pack<W> normal, scaled;
    const auto read = [&](Place<W> j) {
      normal = load<W>(x, start + j);
      scaled = load<W>(grad, start + j);
      const Pack<W> scale = load_or<W>(weight, j, 1);
      UNROLLED(k, W) {
        normal[k] = (normal[k] - mean) * rstd;
        // Fused into the subtraction below, this product would leave its rounding error there.
        scaled[k] = __fmul_rn(scaled[k], scale[k]);
      }
    };
    float slope = 0, offset = 0;
    FOR_EACH_PACK(W, j, channels, team) {
      read(j);
      UNROLLED(k, W) {
        slope += scaled[k] * normal[k];
        offset += scaled[k];
      }
    }
    slope = team.sum(slope) / channels;
    offset = means ? team.sum(offset) / channels : 0;
    FOR_EACH_PACK(W, j, channels, team) {
      read(j);
      UNROLLED(k, W) scaled[k] = (scaled[k] - (normal[k] * slope + offset)) * rstd;
      store<W>(out, start + j, scaled);
    }
  }
}

#define NORMS(W)                                                                                   \
  KERNEL moments_##W(Columns c, float* partials, float* means, float* variances, Floats x,         \
                     Floats running_mean, Floats running_var, float keep, float take,              \
                     float correction) {                                                           \
    moments<W>(c, partials, means, variances, x,                                                   \
               {running_mean, running_var, keep, take, correction});                               \
  }                                                                                                \
  KERNEL batch_norm_##W(Sweep sweep, Floats out, Floats twin, Floats x, Floats mean, Floats var,   \
                        Floats weight, Floats bias, float eps, Floats residual, int relu) {        \
    batch_norm<W>(sweep, out, twin, x, mean, var, weight, bias, eps, residual, relu);              \
  }                                                                                                \
  KERNEL affine_grads_##W(Columns c, float* partials, float* grad_weight, float* grad_bias,        \
                          Floats masked, Floats grad, Floats output, Floats x, Floats mean,        \
                          Floats rstd, Floats var, float eps) {                                    \
    affine_grads<W>(c, partials, grad_weight, grad_bias, masked, grad, output, x, mean, rstd, var, \
                    eps);                                                                          \
  }                                                                                                \
  KERNEL batch_norm_backward_##W(Sweep sweep, Floats out, Floats grad, Floats x, Floats mean,      \
                                 Floats var, Floats weight, float eps, Floats grad_weight,         \
                                 Floats grad_bias) {                                               \
    batch_norm_backward<W>(sweep, out, grad, x, mean, var, weight, eps, grad_weight, grad_bias);   \
  }                                                                                                \
  KERNEL layer_norm_##W(Index rows, Index channels, int team, Floats out, float* means,            \
                        float* rstds, Floats x, Floats weight, Floats bias, float eps) {           \
    layer_norm<W>(rows, channels, {team}, out, means, rstds, x, weight, bias, eps);                \
  }                                                                                                \
  KERNEL layer_norm_backward_##W(Index rows, Index channels, int team, Floats out, Floats grad,    \
                                 Floats x, Floats means, Floats rstds, Floats weight) {            \
    layer_norm_backward<W>(rows, channels, {team}, out, grad, x, means, rstds, weight);            \
  }
FOR_WIDTHS(NORMS)
