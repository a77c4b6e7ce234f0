#include "compiler/verify/reference/scalar_code.h"

#include <llvm/ADT/TypeSwitch.h>
#include <mlir/Dialect/Linalg/IR/Linalg.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>

using namespace mlir;

namespace tegula::reference {
namespace {

using LaneList = SmallVector<uint16_t, kMostLanes>;

template <typename Predicate>
LaneList lanesWhere(Lanes lanes, Predicate holds) {
  LaneList chosen;
  llvm::copy_if(lanes, std::back_inserter(chosen), holds);
  return chosen;
}

void doubt(Lanes lanes, ArrayRef<Number *> registers) {
  for (Number *numbers : registers)
    for (uint16_t lane : lanes)
      numbers[lane].error = kUnknown;
}

} // namespace

int64_t Positions::countIn(ArrayRef<unsigned> loops) const {
  return elementCountOf(llvm::map_to_vector(loops, [&](unsigned loop) { return sizes_[loop]; }));
}

void Positions::spread(ArrayRef<unsigned> loops, int64_t first, int64_t laneCount) {
  // A coordinate stays the same for as many lanes as the loops inside of it have positions.
  int64_t period = 1;
  for (unsigned loop : llvm::reverse(loops)) {
    int64_t coordinate = first / period % sizes_[loop];
    int64_t step = first % period;
    for (int64_t lane = 0; lane < laneCount; ++lane) {
      coordinates_[loop][lane] = coordinate;
      if (++step == period) {
        step = 0;
        coordinate = coordinate + 1 == sizes_[loop] ? 0 : coordinate + 1;
      }
    }
    period *= sizes_[loop];
  }
}

void Positions::gather(ArrayRef<unsigned> loops, int64_t number, int64_t laneCount) {
  for (unsigned loop : llvm::reverse(loops)) {
    std::fill_n(coordinates_[loop].begin(), laneCount, number % sizes_[loop]);
    number /= sizes_[loop];
  }
}

ScalarCode::ScalarCode(Block &block, const Scope &scope, int64_t laneCount,
                       const Positions *positions, ArrayRef<std::pair<Value, Value>> twins)
    : scope_(scope), laneCount_(laneCount), positions_(positions) {
  block.walk([&](Operation *op) {
    for (Region &region : op->getRegions())
      for (Value argument : region.getArguments())
        registers_[argument] = newRegister();
    for (Value result : op->getResults())
      registers_[result] = newRegister(scalarConstantOf(op).value_or(Number()));
  });
  for (Value argument : block.getArguments())
    registers_[argument] = newRegister();
  for (auto [first, second] : twins)
    registers_[second] = registers_.at(first);

  arguments_ = registersOf(block.getArguments());
  yielded_ = registersOf(block.getTerminator()->getOperands());
  body_ = translate(block);
}

void ScalarCode::run(int64_t laneCount) const {
  static const LaneList kAll = llvm::to_vector<kMostLanes>(llvm::seq<uint16_t>(kMostLanes));
  body_(Lanes(kAll).take_front(laneCount));
}

Number *ScalarCode::newRegister(const Number &initial) {
  // Even for an empty result it needs an address, since null stands for no register.
  return storage_.emplace_back(std::max<int64_t>(laneCount_, 1), initial).data();
}

Number *ScalarCode::registerOf(Value value) {
  Number *&numbers = registers_[value];
  if (!numbers)
    numbers = newRegister(scope_.number(value));
  return numbers;
}

ScalarCode::Registers ScalarCode::registersOf(ValueRange values) {
  return llvm::map_to_vector(values, [&](Value value) { return registerOf(value); });
}

ScalarCode::Step ScalarCode::translate(Block &block) {
  std::vector<Step> steps;
  for (Operation &op : block.without_terminator()) {
    if (scalarConstantOf(&op))
      continue;
    llvm::TypeSwitch<Operation *>(&op)
        .Case<scf::IfOp, scf::ForOp, scf::WhileOp>(
            [&](auto control) { steps.push_back(translate(control)); })
        .Default([&](Operation *) {
          for (OpResult result : op.getResults())
            steps.push_back(translate(result));
        });
  }
  return [steps = std::move(steps)](Lanes lanes) {
    if (!lanes.empty())
      for (const Step &step : steps)
        step(lanes);
  };
}

ScalarCode::Step ScalarCode::translate(OpResult result) {
  Operation *op = result.getOwner();
  Number *target = registerOf(result);
  if (isa<tensor::ExtractOp>(op))
    return translateExtract(op);

  if (auto index = dyn_cast<linalg::IndexOp>(op))
    return [target, coordinates = positions_->along(index.getDim())](Lanes lanes) {
      for (uint16_t lane : lanes)
        target[lane].integer = coordinates[lane];
    };
  if (auto dim = dyn_cast<tensor::DimOp>(op))
    return [target, shape = scope_.tensor(dim.getSource()).shape(),
            dimension = registerOf(dim.getIndex())](Lanes lanes) {
      for (uint16_t lane : lanes)
        target[lane].integer = shape[dimension[lane].integer];
    };

  ScalarOperands operands{};
  llvm::copy(registersOf(op->getOperands()), operands.begin());
  return [function = scalarFunctionOf(result, scope_.model()), operands, target](Lanes lanes) {
    function(lanes, operands, target);
  };
}

ScalarCode::Step ScalarCode::translateExtract(Operation *op) {
  auto extract = cast<tensor::ExtractOp>(op);
  return [source = scope_.tensor(extract.getTensor()), indices = registersOf(extract.getIndices()),
          target = registerOf(extract)](Lanes lanes) {
    for (uint16_t lane : lanes) {
      uint64_t offset = 0;
      bool isSure = true;
      for (auto [index, size] : llvm::zip(indices, source.shape())) {
        offset = offset * size + index[lane].integer;
        isSure &= index[lane].error == 0;
      }
      target[lane] = source.load(static_cast<int64_t>(offset));
      if (!isSure)
        target[lane].error = kUnknown;
    }
  };
}

/// Reads all of `from` before it writes any of `to`.
ScalarCode::Step ScalarCode::move(ValueRange from, ValueRange to) {
  return [sources = registersOf(from), targets = registersOf(to)](Lanes lanes) {
    SmallVector<Number> numbers(sources.size());
    for (uint16_t lane : lanes) {
      for (auto [number, source] : llvm::zip(numbers, sources))
        number = source[lane];
      for (auto [number, target] : llvm::zip(numbers, targets))
        target[lane] = number;
    }
  };
}

ScalarCode::Step ScalarCode::translate(scf::IfOp branch) {
  if (branch.getNumResults() == 0)
    return [](Lanes) {};

  return [condition = registerOf(branch.getCondition()), thenArm = translate(*branch.thenBlock()),
          elseArm = translate(*branch.elseBlock()),
          ifTrue = registersOf(branch.thenYield().getOperands()),
          ifFalse = registersOf(branch.elseYield().getOperands()),
          results = registersOf(branch.getResults()),
          types = SmallVector<Element>(branch.getResultTypes())](Lanes lanes) {
    auto mayBe = [&](bool value) {
      return lanesWhere(lanes, [&](uint16_t lane) {
        return (condition[lane].integer != 0) == value || condition[lane].error != 0;
      });
    };
    thenArm(mayBe(true));
    elseArm(mayBe(false));

    for (auto [result, type, first, second] : llvm::zip(results, types, ifTrue, ifFalse)) {
      for (uint16_t lane : lanes) {
        bool holds = condition[lane].integer != 0;
        result[lane] = (holds ? first : second)[lane];
        if (condition[lane].error != 0)
          result[lane] = type.either(result[lane], (holds ? second : first)[lane]);
      }
    }
  };
}

ScalarCode::Step ScalarCode::translate(scf::ForOp loop) {
  ValueRange carried = loop.getRegionIterArgs();
  return [lower = registerOf(loop.getLowerBound()), upper = registerOf(loop.getUpperBound()),
          step = registerOf(loop.getStep()), counter = registerOf(loop.getInductionVar()),
          enter = move(loop.getInitArgs(), carried), body = translate(*loop.getBody()),
          repeat = move(loop.getYieldedValues(), carried), leave = move(carried, loop.getResults()),
          results = registersOf(loop.getResults())](Lanes lanes) {
    enter(lanes);
    for (uint16_t lane : lanes)
      counter[lane] = lower[lane];

    auto goesOn = [&](uint16_t lane) { return counter[lane].integer < upper[lane].integer; };
    for (LaneList active = lanesWhere(lanes, goesOn); !active.empty();
         active = lanesWhere(active, goesOn)) {
      body(active);
      repeat(active);
      for (uint16_t lane : active)
        counter[lane].integer += std::max<int64_t>(step[lane].integer, 1);
    }

    leave(lanes);
    auto isOpen = [&](uint16_t at) {
      return lower[at].error + upper[at].error + step[at].error != 0;
    };
    doubt(lanesWhere(lanes, isOpen), results);
  };
}

ScalarCode::Step ScalarCode::translate(scf::WhileOp loop) {
  ValueRange passed = loop.getConditionOp().getArgs();
  return [enter = move(loop.getInits(), loop.getBeforeArguments()),
          before = translate(*loop.getBeforeBody()),
          condition = registerOf(loop.getConditionOp().getCondition()),
          leave = move(passed, loop.getResults()), goOn = move(passed, loop.getAfterArguments()),
          after = translate(*loop.getAfterBody()),
          repeat = move(loop.getYieldOp().getOperands(), loop.getBeforeArguments()),
          results = registersOf(loop.getResults())](Lanes lanes) {
    enter(lanes);
    for (LaneList active(lanes); !active.empty();) {
      before(active);
      leave(active);
      doubt(lanesWhere(active, [&](uint16_t lane) { return condition[lane].error != 0; }), results);

      active = lanesWhere(active, [&](uint16_t lane) {
        return condition[lane].integer != 0 && condition[lane].error == 0;
      });
      goOn(active);
      after(active);
      repeat(active);
    }
  };
}

} // namespace tegula::reference
