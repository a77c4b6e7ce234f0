// What resizing and sampling share.
#pragma once

#include "compiler/import/onnx/lowering/operations.h"

namespace tegula::onnx {

/// The slope of the cubic kernel at a distance of 1, unless a node gives another.
constexpr double kCubicWeight = -0.75;

/// Keys' kernel: the weight of an element at a distance that is not negative.
inline Scalar cubicKernel(Scalar distance, double slope) {
  Scalar inner = (distance * (slope + 2) - (slope + 3)) * distance * distance + 1;
  Scalar outer = (((distance - 5) * distance + 8) * distance - 4) * slope;
  return select(distance < 1, inner, select(distance < 2, outer, distance.constant(0)));
}

} // namespace tegula::onnx
