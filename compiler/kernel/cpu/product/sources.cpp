#include "compiler/kernel/cpu/product/sources.h"

#include "compiler/kernel/cpu/product/prefetcher.h"

using namespace mlir;

namespace tegula::cpu {
namespace {

StridedMatrix storedMatrix(const ProductBlock &block, const Contraction::Side &side, Index column,
                           Index run) {
  Position loops = block.loopsAt(block.zero(), column, {run, block.zero()});
  return {block.plan.accessesOf(side, loops).accesses().front(), block.plan.stridesOf(side)};
}

class LeftInPlace : public LeftSource {
public:
  LeftInPlace(ProductBlock &block, FactorReader &reader) : block_(block), reader_(reader) {}

  Value element(Index row, Depth depth) override {
    return reader_.read(block_.product.left, block_.loopsAt(row, block_.zero(), depth));
  }

  StridedMatrix inMemory(Index run) override {
    return storedMatrix(block_, block_.product.left, block_.zero(), run);
  }

private:
  ProductBlock &block_;
  FactorReader &reader_;
};

class GivenLeft : public LeftSource {
public:
  GivenLeft(ProductBlock &block, FactorReader &reader, ScratchMatrix given)
      : block_(block), reader_(reader), given_(given) {}

  Value element(Index row, Depth depth) override {
    return reader_.readGiven(block_.steps.begin + depth.step, [&](Index step) {
      return block_.builder.load(given_.buffer,
                                 row * given_.rowStride + exposeLanes(step) - block_.firstGiven);
    });
  }

  StridedMatrix inMemory(Index) override {
    return {{given_.buffer, block_.steps.begin - block_.firstGiven},
            {given_.rowStride, block_.space.constant(1)}};
  }

private:
  ProductBlock &block_;
  FactorReader &reader_;
  ScratchMatrix given_;
};

class PackedLeft : public LeftSource {
public:
  PackedLeft(ProductBlock &block, FactorReader &reader, std::unique_ptr<LeftSource> original)
      : block_(block), original_(std::move(original)) {
    const ProductSchedule &schedule = block.schedule;
    int64_t lanes = schedule.registers.lanes;
    bool isByStep = schedule.left == LeftSourceKind::PackedByStep;
    // A vector of rows may start at the last one.
    int64_t rows =
        isByStep ? llvm::divideCeilSigned(schedule.blockRows, lanes) * lanes : schedule.blockRows;
    packed_ = block.emitter.scratch(reader.elementType(),
                                    block.space.constant(rows * schedule.blockDepth() + lanes));
    rowStride_ = isByStep ? 1 : schedule.blockDepth();
    stepStride_ = isByStep ? rows : 1;
  }

  void prepare() override {
    VectorBuilder &builder = block_.builder;
    auto copy = [&](Index row, Depth depth) {
      Index place = placeOf(row, depth);
      builder.store(packed_, place, original_->element(row, depth));
    };

    // A matrix instruction has any matrix packed by step, and most lie along the depth.
    bool followsDepth = stepStride_ == 1 || block_.schedule.multiplier == MultiplierKind::MatrixDot;
    if (followsDepth)
      builder.setWidth(block_.schedule.packWidth);
    builder.loop(block_.runs.count, [&](Index run) {
      if (followsDepth) {
        builder.loop(block_.rows.count, [&](Index row) {
          builder.vectorLoop(block_.steps,
                             [&](Index step) { copy(row, {run, step - block_.steps.begin}); });
        });
        return;
      }
      builder.loop(block_.steps.count, [&](Index step) {
        builder.vectorLoop({block_.zero(), block_.rows.count, block_.rows.count},
                           [&](Index row) { copy(row, {run, step}); });
      });
    });
    builder.setWidth(block_.schedule.registers.lanes);
  }

  Value element(Index row, Depth depth) override {
    return block_.builder.load(packed_, placeOf(row, depth));
  }

  StridedMatrix inMemory(Index run) override {
    return {{packed_, placeOf(block_.zero(), {run, block_.zero()})},
            {block_.space.constant(rowStride_), block_.space.constant(stepStride_)}};
  }

private:
  Index placeOf(Index row, Depth depth) const {
    return row * rowStride_ + block_.placeOf(depth) * stepStride_;
  }

  ProductBlock &block_;
  std::unique_ptr<LeftSource> original_;
  Buffer packed_;
  int64_t rowStride_ = 1;
  int64_t stepStride_ = 1;
};

class RightInPlace : public RightSource {
public:
  RightInPlace(ProductBlock &block, FactorReader &reader) : block_(block), reader_(reader) {}

  Value vector(const Strip &strip, int64_t vector, Depth depth) override {
    VectorBuilder::Scope masked(block_.builder, strip.maskOf(vector));
    return reader_.arrange(reader_.read(block_.product.right, loopsAt(strip, vector, depth)));
  }

  StridedMatrix inMemory(const Strip &strip, Index run) override {
    return storedMatrix(block_, block_.product.right, strip.first, run);
  }

protected:
  Position loopsAt(const Strip &strip, int64_t vector, Depth depth) const {
    return block_.loopsAt(block_.zero(), strip.first + block_.lanesOf(vector), depth);
  }

  ProductBlock &block_;
  FactorReader &reader_;
};

/// With few rows, each weight is used for as many multiply-adds, so the time goes to fetching and
/// decoding it. Without its scale, a conversion is all the decoding that a byte needs.
class UnscaledRight : public RightInPlace {
public:
  UnscaledRight(ProductBlock &block, FactorReader &reader)
      : RightInPlace(block, reader), decoder_(block.plan.decoder.value_or(Decoder())),
        whole_(block, reader) {}

  Value vector(const Strip &strip, int64_t vector, Depth depth) override {
    return decode(decoder_.unscaled, strip, vector, depth);
  }
  Value scale(const Strip &strip, int64_t vector, Index run) override {
    return decode(decoder_.scale, strip, vector, {run, block_.zero()});
  }
  RightSource *whole() override { return &whole_; }

private:
  Value decode(Value part, const Strip &strip, int64_t vector, Depth depth) {
    VectorBuilder::Scope masked(block_.builder, strip.maskOf(vector));
    Position position = block_.plan.positionInDecoder(loopsAt(strip, vector, depth));
    return block_.emitter.generator().bodyValue(decoder_.generic, position, part);
  }

  Decoder decoder_;
  RightInPlace whole_;
};

class PackedRight : public RightInPlace {
public:
  PackedRight(ProductBlock &block, FactorReader &reader)
      : RightInPlace(block, reader), width_(block.schedule.registers.columns()),
        packed_(block.emitter.scratch(reader.elementType(),
                                      block.space.constant(block.schedule.blockDepth() * width_))) {
  }

  void prepare(const Strip &strip) override {
    VectorBuilder &builder = block_.builder;
    auto copy = [&](Depth depth) {
      Index first = block_.placeOf(depth) * width_;
      for (int64_t vector = 0; vector < strip.vectors; ++vector)
        builder.store(packed_, first + block_.lanesOf(vector),
                      RightInPlace::vector(strip, vector, depth));
    };

    int64_t unroll = block_.schedule.packUnroll;
    builder.loop(block_.runs.count, [&](Index run) {
      builder.loop(floorDiv(block_.steps.count, unroll), [&](Index round) {
        for (int64_t step = 0; step < unroll; ++step)
          copy({run, round * unroll + step});
      });
    });
  }

  Value vector(const Strip &, int64_t vector, Depth depth) override {
    return block_.builder.load(packed_, block_.placeOf(depth) * width_ + block_.lanesOf(vector));
  }

  StridedMatrix inMemory(const Strip &, Index run) override {
    return {{packed_, block_.placeOf({run, block_.zero()}) * width_},
            {block_.space.constant(1), block_.space.constant(width_)}};
  }

protected:
  int64_t width_;
  Buffer packed_;
};

/// For a matrix that lies along the depth: loads squares of it that way, and turns them in
/// registers.
class TurnedRight : public PackedRight {
public:
  using PackedRight::PackedRight;

  void prepare(const Strip &strip) override {
    VectorBuilder &builder = block_.builder;
    builder.loop(block_.space.constant(strip.vectors), [&](Index vector) {
      builder.loop(block_.runs.count, [&](Index run) {
        builder.vectorLoop(block_.steps, [&](Index step) {
          turn(strip, vector * builder.width(), {run, step - block_.steps.begin});
        });
      });
    });
  }

private:
  void turn(const Strip &strip, Index firstColumn, Depth depth) {
    VectorBuilder &builder = block_.builder;
    Prefetcher prefetcher(block_, strip, block_.zero());
    Depth start{depth.run, exposeLanes(depth.step) - builder.lane()};
    for (int64_t column = 0; column < builder.width(); ++column)
      prefetcher.requestAhead(firstColumn + column, start, 1);
    Values square = readSquare(block_, reader_, strip, firstColumn, depth);

    // Steps past the end of the block land in room that the schedule leaves.
    VectorBuilder::Unmasked wholeVectors(builder);
    Index firstPlace = block_.placeOf(depth) - builder.lane();
    for (auto [step, columns] : llvm::enumerate(builder.transpose(square))) {
      Index place = (firstPlace + static_cast<int64_t>(step)) * width_;
      builder.store(packed_, place + firstColumn + builder.lane(), reader_.arrange(columns));
    }
  }
};

} // namespace

Value FactorReader::read(const Contraction::Side &side, const Position &loops) {
  return block_.emitter.generator().bodyValue(block_.product.generic, loops, side.factor);
}

std::unique_ptr<LeftSource> makeLeftSource(ProductBlock &block, FactorReader &reader,
                                           ScratchMatrix given) {
  std::unique_ptr<LeftSource> original;
  if (block.plan.facts.isLeftGiven)
    original = std::make_unique<GivenLeft>(block, reader, given);
  else
    original = std::make_unique<LeftInPlace>(block, reader);
  if (block.schedule.left <= LeftSourceKind::Given)
    return original;
  return std::make_unique<PackedLeft>(block, reader, std::move(original));
}

std::unique_ptr<RightSource> makeRightSource(ProductBlock &block, FactorReader &reader) {
  switch (block.schedule.right) {
  case RightSourceKind::InPlace:
    return std::make_unique<RightInPlace>(block, reader);
  case RightSourceKind::Unscaled:
    return std::make_unique<UnscaledRight>(block, reader);
  case RightSourceKind::Packed:
    return std::make_unique<PackedRight>(block, reader);
  case RightSourceKind::Turned:
    return std::make_unique<TurnedRight>(block, reader);
  }
  llvm_unreachable("every kind of source is handled above");
}

Values readSquare(ProductBlock &block, FactorReader &reader, const Strip &strip, Index firstColumn,
                  Depth depth) {
  Values square;
  for (int64_t lane = 0; lane < block.builder.width(); ++lane) {
    Index column = strip.first + firstColumn + lane;
    if (strip.mask)
      column = min(column, block.columns.count - 1);
    square.push_back(reader.read(block.product.right, block.loopsAt(block.zero(), column, depth)));
  }
  return square;
}

} // namespace tegula::cpu
