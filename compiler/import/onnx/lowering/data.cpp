#include "compiler/import/onnx/lowering/data.h"

#include "compiler/import/builder/loops.h"

using namespace mlir;

namespace tegula::onnx {
namespace {

class Form {
public:
  /// Makes the form stand for one more value. Says whether its tensors have changed by that.
  bool admit(GraphBuilder &builder, const Datum &datum) {
    Form old = *this;
    mayBeEmpty_ |= !datum.hasContent() || datum.isPresent.value;
    if (datum.hasContent())
      admitContent(builder, datum);
    bool needsShape = mayBeEmpty_ || kind_ == Kind::Pack;
    return kind_ != old.kind_ || mayBeEmpty_ != old.mayBeEmpty_ || element_ != old.element_ ||
           (needsShape && shape_ != old.shape_);
  }

  void takeApart(GraphBuilder &builder, const Datum &datum, Tensors &tensors) const {
    if (hasFlag())
      tensors.push_back(datum.isPresent.value
                            ? datum.isPresent
                            : filled(builder, {}, builder.getI1Type(), datum.hasContent() ? 1 : 0));
    if (kind_ == Kind::Pack) {
      Sequence::Pack pack =
          datum.sequence.value_or(Sequence(element_)).pack(builder, shape_, element_);
      tensors.append({pack.store, pack.end, pack.table});
    } else if (datum.sequence) {
      tensors.append(datum.sequence->list(builder));
    } else if (datum.tensor.value) {
      tensors.push_back(datum.tensor);
    } else if (length_ > 0 && shape_.requireOneRank(builder)) {
      tensors.append(length_,
                     undefined(builder, shape_.complete([](int64_t) { return 0; }), element_));
    }
  }

  /// Takes its tensors from the front.
  Datum putTogether(ArrayRef<Tensor> &tensors) const {
    Datum datum;
    if (hasFlag())
      datum.isPresent = tensors.consume_front();
    ArrayRef<Tensor> own = tensors.take_front(kind_ == Kind::Pack ? 3 : length_);
    tensors = tensors.drop_front(own.size());
    if (kind_ == Kind::Pack)
      datum.sequence = Sequence(Sequence::Pack{own[0], own[1], own[2], shape_});
    else if (kind_ == Kind::List)
      datum.sequence = Sequence(element_, Tensors(own));
    else if (kind_ == Kind::Tensor)
      datum.tensor = own[0];
    return datum;
  }

private:
  enum class Kind : uint8_t { Nothing, Tensor, List, Pack };

  bool hasFlag() const { return mayBeEmpty_ && kind_ != Kind::Nothing; }

  void admitContent(GraphBuilder &builder, const Datum &datum) {
    const std::optional<Sequence> &sequence = datum.sequence;
    Type element = sequence ? sequence->element() : datum.tensor.element;
    builder.require(kind_ == Kind::Nothing || (kind_ == Kind::Tensor) == !sequence,
                    "a value is a tensor on one path and a sequence on another");
    if (element && element_)
      builder.require(element == element_, "a value holds " + spell(element_) +
                                               " on one path and " + spell(element) +
                                               " on another");
    element_ = element_ ? element_ : element;
    if (!sequence) {
      kind_ = Kind::Tensor;
      length_ = 1;
      shape_.admit(datum.tensor.shape);
      return;
    }

    Size length = sequence->length();
    bool staysListed = kind_ == Kind::Nothing || (kind_ == Kind::List && length.is(length_));
    kind_ = staysListed && sequence->isListed() ? Kind::List : Kind::Pack;
    length_ = length.constant();
    shape_.admit(sequence->commonShape(builder));
  }

  Kind kind_ = Kind::Nothing;
  bool mayBeEmpty_ = false;
  Type element_;
  /// The number of tensors, unless they are packed.
  int64_t length_ = 0;
  CommonShape shape_;
};

using Forms = std::vector<Form>;

bool admit(GraphBuilder &builder, Forms &forms, const Data &data) {
  bool hasChanged = false;
  for (auto [form, datum] : llvm::zip(forms, data))
    hasChanged |= form.admit(builder, datum);
  return hasChanged;
}

Tensors takeApart(GraphBuilder &builder, const Forms &forms, const Data &data) {
  Tensors tensors;
  for (auto [form, datum] : llvm::zip(forms, data))
    if (!builder.hasFailed())
      form.takeApart(builder, datum, tensors);
  return tensors;
}

/// The tensors that are left over follow as they are.
Data putTogether(const Forms &forms, ArrayRef<Tensor> tensors) {
  Data data;
  for (const Form &form : forms)
    data.push_back(form.putTogether(tensors));
  llvm::append_range(data, asData(tensors));
  return data;
}

} // namespace

StringRef Datum::kind() const {
  if (isPresent.value || !hasContent())
    return "an optional";
  return sequence ? "a sequence" : "a tensor";
}

Data asData(ArrayRef<Tensor> tensors) {
  Data data;
  for (const Tensor &tensor : tensors)
    data.push_back({tensor});
  return data;
}

Tensors asTensors(GraphBuilder &builder, ArrayRef<Datum> data, const Twine &what) {
  Tensors tensors;
  for (const Datum &datum : data) {
    builder.require(datum.isTensor(), "expected a tensor as " + what + ", got " + datum.kind());
    tensors.push_back(datum.tensor);
  }
  return builder.hasFailed() ? Tensors() : tensors;
}

Data chooseData(GraphBuilder &builder, Scalar condition, function_ref<Data(bool)> branch) {
  if (std::optional<bool> truth = condition.truth())
    return branch(*truth);

  Data sides[2];
  std::optional<Forms> forms;
  auto build = [&](bool side) {
    Data &data = sides[side ? 1 : 0] = branch(side);
    if (!forms && !builder.hasFailed())
      forms = Forms(data.size());
    if (!builder.hasFailed() && builder.require(data.size() == forms->size(),
                                                "the branches have " + Twine(forms->size()) +
                                                    " and " + Twine(data.size()) + " outputs"))
      admit(builder, *forms, data);
  };
  Tensors tensors = buildBranches(builder, condition, build, [&](bool side) {
    return takeApart(builder, forms.value_or(Forms()), sides[side ? 1 : 0]);
  });
  return builder.hasFailed() || !forms ? Data() : putTogether(*forms, tensors);
}

// The loop is built aside, and again whenever its body shows that the forms were too narrow.
Data iterateData(GraphBuilder &builder, std::optional<Size> count, const Data &state,
                 function_ref<Data(Size, const Data &)> step, bool isConditional) {
  Forms forms(state.size());
  admit(builder, forms, state);
  while (!builder.hasFailed()) {
    Forms wider = forms;
    bool hasChanged = false;
    auto tryStep = [&](Size number, const Tensors &old) {
      Data next = step(number, putTogether(forms, old));
      if (builder.require(next.size() >= state.size(), "the body has too few outputs"))
        hasChanged |= admit(builder, wider, next);
      if (hasChanged || builder.hasFailed())
        return old;
      Tensors tensors = takeApart(builder, forms, next);
      tensors.append(asTensors(builder, ArrayRef(next).drop_front(state.size()), "a scan output"));
      return tensors;
    };

    Region aside;
    Tensors results;
    builder.inBlock(aside.emplaceBlock(), [&] {
      results = iterate(builder, count, takeApart(builder, forms, state), tryStep, isConditional);
    });
    if (!hasChanged && !builder.hasFailed()) {
      builder.adopt(aside.front());
      return putTogether(forms, results);
    }
    forms = wider;
  }
  return {};
}

} // namespace tegula::onnx
