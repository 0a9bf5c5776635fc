// Compiled once per instruction set, with FERRULE_ISA as its name.
#include "simd/matvec.h"
#include "simd/pointwise.h"
#include "simd/pool.h"
#include "simd/product.h"

#define FERRULE_QUOTE(name) #name
#define FERRULE_STRING(name) FERRULE_QUOTE(name)

namespace ferrule::isas {

extern constinit const Isa FERRULE_ISA{
    .name = FERRULE_STRING(FERRULE_ISA),
    .lanes = kLanes,
    .tile_vectors = kTileVectors,
    .pack_panel = pack_panel,
    .multiply_block = multiply_block,
    .dot_rows = dot_rows,
    .combine_rows = combine_rows,
    .max_pool_row = max_pool_row,
    .max_pool_backward_row = max_pool_backward_row,
    .relu = relu,
    .relu_backward = relu_backward,
    .sgd = sgd,
    .sum_rows = sum_rows,
    .log_softmax = log_softmax,
    .scaled_exp = scaled_exp,
};

}  // namespace ferrule::isas
