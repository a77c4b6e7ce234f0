// Resizing, one axis at a time.
//
// Each position of the result has a place in the input. The front end says which, since each
// framework rounds places in its own way. The places and weights of an axis are small tables, which
// are constants unless the sizes are dynamic.
#pragma once

#include "compiler/import/builder/operations.h"

namespace tegula::layers {

using namespace building;

/// The slope of the cubic kernel at a distance of 1, unless a model gives another.
constexpr double kCubicSlope = -0.75;

/// Keys' kernel: the weight of an element at a distance that is not negative.
Scalar cubicKernel(Scalar distance, double slope = kCubicSlope);

/// How the elements around a place are weighed.
struct Filter {
  bool isCubic = false;
  double cubicSlope = kCubicSlope;
  /// Otherwise what lies past an edge is the element at the edge.
  bool excludesOutside = false;
  /// To antialias: the result's scale, of rank 0. The kernel widens as it falls below 1.
  Tensor scale = {};
};

/// `places` is a vector. Its integers pick elements, and its floats weigh those of a float input.
Tensor resizeAxis(GraphBuilder &builder, const Tensor &input, int64_t axis, const Tensor &places,
                  const Filter &filter = {});
/// The common case of nearest neighbours, which needs no table.
Tensor repeatEach(GraphBuilder &builder, const Tensor &input, int64_t axis, int64_t times);

} // namespace tegula::layers
