// Pooling regions of images to a fixed number of bins.
//
// A bin combines the pixels at the crossings of some rows and some columns, its *taps*. Those are
// small tables that all channels share, so the channels go innermost and are read as vectors. Where
// the number of taps depends on a region's size, the regions take turns, and a small one does not
// pay for the largest.
#pragma once

#include "compiler/import/builder/operations.h"

namespace tegula::layers {

using namespace building;

struct Regions {
  /// (region, 4): left, top, right and bottom.
  Tensor boxes;
  /// (region): integers that say which image of the batch each lies in.
  Tensor images;
  /// From the boxes' coordinates to pixels.
  double scale = 1;
  /// The bins down and across.
  Shape bins;
};

/// From a table of (region, 5), whose first column is the image.
Regions regionsIn(GraphBuilder &builder, const Tensor &table, double scale, const Shape &bins);

struct Alignment {
  /// Whether a pixel's center lies half a unit past its index.
  bool isCentered = false;
  /// In a bin, along each axis. With 0 there are as many as the bin has pixels.
  int64_t samples = 0;
  /// The mean of the samples, or ONNX's maximum, which is that of their weighted corners.
  Reduction reduction = Reduction::Sum;
};

/// Both take (batch, channel, row, column) and give (region, channel, bin, bin). The first
/// interpolates samples in each bin, and the second takes the maximum of whole pixels.
Tensor alignRegions(GraphBuilder &builder, const Tensor &input, const Regions &regions,
                    const Alignment &alignment);
Tensor poolRegions(GraphBuilder &builder, const Tensor &input, const Regions &regions);

} // namespace tegula::layers
