// Compiled once per instruction set, with FERRULE_ISA as its name.
#include "simd/attention.h"
#include "simd/columns.h"
#include "simd/direct.h"
#include "simd/halves.h"
#include "simd/lines.h"
#include "simd/pointwise.h"
#include "simd/products.h"
#include "simd/rows.h"
#include "simd/steps.h"
#include "simd/tiny.h"
#include "simd/windows.h"
#include "simd/winograd.h"

namespace ferrule::isas {

extern constinit const Isa FERRULE_ISA{
    .lanes = kLanes,
    .tile_vectors = kTileVectors,
    .gemm = kGemmRoutines,
    .winograd = {kWinograd<3>, kWinograd<5>},
    .window = {max_pool, max_pool_backward, sum_pool},
    .direct = kDirect,
    .pointwise = {map, choose, dropout, sgd, adam, rmsprop, lstm_cell, lstm_cell_backward, gru_cell,
                  gru_cell_backward},
    .lines = {reduce_line, squared_gaps, first_equal, first_beyond},
    .rows = {blend, sparse_row, sum_rows, sum_of_squares, softmax, softmax_backward, scaled_exp,
             moments, normalize, grad_sums, normalize_backward, layer_norm, layer_norm_backward},
    .special = {tiny_product, softmax_columns},
    .attention = {fold_scores, score_gradients, draw_kept},
    .halves = {kHalfRoutines<Half::float16>, kHalfRoutines<Half::bfloat16>},
};

}  // namespace ferrule::isas
