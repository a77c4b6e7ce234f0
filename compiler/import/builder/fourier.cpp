#include "compiler/import/builder/fourier.h"

#include "compiler/import/builder/conversion.h"
#include "compiler/import/builder/padding.h"

#include <mlir/Dialect/Math/IR/Math.h>

#include <numbers>

using namespace mlir;

namespace tegula::building {
namespace {

/// A step costs its radix in products for each element. At about this prime, Bluestein's two padded
/// transforms cost as much.
constexpr int64_t kLargestRadix = 61;

enum class Direction : uint8_t { Forward, Inverse };

/// exp(2 pi i numerator / denominator), conjugated going forward. Whole quarter turns are exact.
Scalar rootOfUnity(GraphBuilder &builder, Size numerator, int64_t denominator,
                   Direction direction) {
  Size quarters = (numerator % denominator) * 4;
  Size quadrant = (quarters + denominator / 2) / denominator;
  Scalar angle = convert(builder.scalar(quarters - quadrant * denominator), builder.getF64Type());
  angle = angle * angle.constant(std::numbers::pi / 2 / static_cast<double>(denominator));
  Scalar cosine = angle.with(math::CosOp::create(builder, angle.value));
  Scalar sine = angle.with(math::SinOp::create(builder, angle.value));

  Scalar isOdd = builder.equal(quadrant % 2, 1);
  Scalar real = select(isOdd, -sine, cosine);
  Scalar imaginary = select(isOdd, cosine, sine);
  Scalar isOpposite = builder.less(1, quadrant % 4);
  real = select(isOpposite, -real, real);
  imaginary = select(isOpposite, -imaginary, imaginary);
  return makeComplex(real, direction == Direction::Forward ? -imaginary : imaginary);
}

/// Factors whose product is the length. Nothing if one would be too large.
std::optional<SmallVector<int64_t>> radicesOf(int64_t length) {
  SmallVector<int64_t> radices;
  for (; length % 4 == 0; length /= 4)
    radices.push_back(4);
  for (int64_t radix = 2; radix <= kLargestRadix; ++radix)
    for (; length % radix == 0; length /= radix)
      radices.push_back(radix);
  return length == 1 ? std::optional(radices) : std::nullopt;
}

Scalars partsOf(Scalar number) {
  return {realPart(number), imaginaryPart(number)};
}

/// Joins transforms of length `done`, `radix` at a time. `planes` are the real and the imaginary
/// parts, with the position in a transform outermost, so that neighbours share their roots.
Tensors joinTransforms(GraphBuilder &builder, const Tensors &planes, int64_t done, int64_t radix,
                       Size width, Direction direction) {
  int64_t length = radix * done;
  Tensors roots = mapMany(builder, {length}, {}, [&](ArrayRef<Scalar>) {
    return partsOf(rootOfUnity(builder, loopIndex(builder, 0), length, direction));
  });

  SmallVector<Read> reads;
  for (const Tensor &plane : planes)
    reads.push_back(readAlong(reshape(builder, plane, {done, radix, width}), {1, 3, 2}));
  Tensor zeros = filled(builder, {radix, done, width}, planes[0].element, 0);
  return reduce(builder, {radix, done, width, radix}, reads, {zeros, zeros}, {0, 1, 2},
                [&](ArrayRef<Scalar> sum, ArrayRef<Scalar> term) -> Scalars {
                  Sizes at = loopIndices(builder, 4);
                  Size power = (at[0] * done + at[1]) * at[3] % length;
                  Scalar cosine = extract(builder, roots[0], power);
                  Scalar sine = extract(builder, roots[1], power);
                  return {sum[0] + term[0] * cosine - term[1] * sine,
                          sum[1] + term[0] * sine + term[1] * cosine};
                });
}

/// Like `bluestein`, transforms the middle dimension of a tensor of rank 3, without scaling.
Tensor stockham(GraphBuilder &builder, const Tensor &rows, ArrayRef<int64_t> radices,
                Direction direction) {
  Shape lengthFirst = pick(rows.shape, {1, 0, 2});
  Tensors planes = mapMany(builder, lengthFirst, {readAlong(rows, {1, 0, 2})},
                           [](ArrayRef<Scalar> read) { return partsOf(read[0]); });

  int64_t done = 1;
  for (int64_t radix : radices) {
    Size width = product({rows.shape[0], rows.shape[1] / (radix * done), rows.shape[2]});
    planes = joinTransforms(builder, planes, done, radix, width, direction);
    done *= radix;
  }

  SmallVector<Read> reads;
  for (const Tensor &plane : planes)
    reads.push_back(readAlong(reshape(builder, plane, lengthFirst), {1, 0, 2}));
  return map(builder, rows.shape, reads,
             [](ArrayRef<Scalar> parts) { return makeComplex(parts[0], parts[1]); });
}

Tensor multiplyRows(GraphBuilder &builder, const Tensor &rows, const Tensor &factors) {
  return map(builder, rows.shape, {readInOrder(rows), readAlong(factors, 1)},
             [](ArrayRef<Scalar> read) { return read[0] * read[1]; });
}

Tensor divide(GraphBuilder &builder, const Tensor &tensor, int64_t divisor) {
  return map(builder, tensor, [&](Scalar number) {
    Scalar real = realPart(number);
    Scalar by = real.constant(static_cast<double>(divisor));
    real = real / by;
    return number.is(kComplex) ? makeComplex(real, imaginaryPart(number) / by) : real;
  });
}

/// j k = (j^2 + k^2 - (k - j)^2) / 2, so the transform is a convolution between two chirps.
Tensor bluestein(GraphBuilder &builder, const Tensor &rows, Direction direction) {
  int64_t length = rows.shape[1].constant();
  auto padded = static_cast<int64_t>(llvm::PowerOf2Ceil((2 * length) - 1));
  SmallVector<int64_t> radices = radicesOf(padded).value_or(SmallVector<int64_t>());

  Tensor chirp = generate(builder, {length}, [&](const Sizes &at) {
    return rootOfUnity(builder, at[0] * at[0], 2 * length, direction);
  });
  Tensor filter = generate(builder, {1, padded, 1}, [&](const Sizes &at) {
    Size distance = minimum(at[1], padded - at[1]);
    Scalar root = rootOfUnity(builder, distance * distance, 2 * length, direction);
    return select(builder.less(distance, length), conjugate(root), root.constant(0));
  });
  filter = divide(builder, stockham(builder, filter, radices, Direction::Forward), padded);
  filter = reshape(builder, filter, {padded});

  Tensor signal = pad(builder, multiplyRows(builder, rows, chirp), {{}, {0, padded - length}, {}},
                      [&] { return builder.constant(rows.element, 0); });
  signal = multiplyRows(builder, stockham(builder, signal, radices, Direction::Forward), filter);
  signal = stockham(builder, signal, radices, Direction::Inverse);
  return multiplyRows(builder, truncate(builder, signal, 1, length), chirp);
}

Tensor transform(GraphBuilder &builder, Tensor tensor, ArrayRef<int64_t> dimensions,
                 Direction direction) {
  Shape shape = tensor.shape;
  for (int64_t dimension : dimensions) {
    Tensor rows = reshape(builder, tensor,
                          {product(ArrayRef(shape).take_front(dimension)), shape[dimension],
                           product(ArrayRef(shape).drop_front(dimension + 1))});
    std::optional<SmallVector<int64_t>> radices = radicesOf(shape[dimension].constant());
    rows = radices ? stockham(builder, rows, *radices, direction)
                   : bluestein(builder, rows, direction);
    tensor = reshape(builder, rows, shape);
  }
  return tensor;
}

Tensor completeSpectrum(GraphBuilder &builder, const Tensor &half, Size length) {
  Shape shape = half.shape;
  shape.back() = length;
  return generate(builder, shape, [&](Sizes position) {
    Scalar isStored = builder.less(position.back(), half.shape.back());
    position.back() = minimum(position.back(), length - position.back());
    Scalar number = extract(builder, half, position);
    return select(isStored, number, conjugate(number));
  });
}

} // namespace

Size storedHalf(Size length) {
  return length.is(0) ? 0 : length / 2 + 1;
}

Tensor fourierTransform(GraphBuilder &builder, StringRef kind, Tensor tensor,
                        const Sizes &lengths) {
  Dimensions all =
      dimensionsBelow(tensor.rank(), dimensionsBelow(tensor.rank() - std::ssize(lengths)));
  ArrayRef<int64_t> leading = ArrayRef(all).drop_back();
  int64_t count = product(lengths).constant();
  if (kind == "FFT")
    return transform(builder, tensor, all, Direction::Forward);
  if (kind == "IFFT")
    return divide(builder, transform(builder, tensor, all, Direction::Inverse), count);

  if (kind == "RFFT") {
    tensor = transform(builder, tensor, all.back(), Direction::Forward);
    tensor = truncate(builder, tensor, all.back(), storedHalf(lengths.back()));
    return transform(builder, tensor, leading, Direction::Forward);
  }
  tensor = transform(builder, tensor, leading, Direction::Inverse);
  tensor = completeSpectrum(builder, tensor, lengths.back());
  tensor = transform(builder, tensor, all.back(), Direction::Inverse);
  return divide(builder, map(builder, tensor, realPart), count);
}

} // namespace tegula::building
