// A convolution in which each element of each window is moved by an offset of its own.
//
// The moved elements are interpolated into a matrix, which a plain product multiplies with the
// kernel. All channels of a group share their offsets, so the channels go innermost.
#pragma once

#include "compiler/import/builder/operations.h"
#include "compiler/import/builder/windows.h"

namespace tegula::layers {

using namespace building;

struct DeformedConvolution {
  /// (batch, channel, spatial axes...) and (filter, channel of its group, spatial axes...).
  Tensor input;
  Tensor kernel;
  /// (batch, group * element of the window * axis, places of the window...)
  Tensor offsets;
  /// Both may be absent. The mask weighs the elements, and is like the offsets without their axis.
  Tensor mask;
  Tensor bias;
  /// For the spatial axes.
  Windows windows;
  int64_t groups = 1;
  int64_t offsetGroups = 1;
};

Tensor convolveDeformed(GraphBuilder &builder, const DeformedConvolution &layer);

} // namespace tegula::layers
