#include "python/native/function.h"

#include <algorithm>

namespace tegula::python {
namespace {

std::string textOf(nb::handle value) {
  return nb::str(value).c_str();
}

/// As NumPy prints it, with None for a dynamic size.
std::string textOf(Shape shape) {
  nb::list sizes;
  for (int64_t size : shape)
    sizes.append(size == TEGULA_DYNAMIC_SIZE ? nb::none() : nb::object(nb::int_(size)));
  return textOf(nb::tuple(sizes));
}

void checkShape(nb::handle path, Shape expected, Shape given) {
  auto admits = [](int64_t size, int64_t other) {
    return size == TEGULA_DYNAMIC_SIZE || size == other;
  };
  if (!std::ranges::equal(expected, given, admits))
    raise(TEGULA_BAD_INPUT,
          textOf(path) + ": expected the shape " + textOf(expected) + ", got " + textOf(given));
}

} // namespace

/// Everything that lasts for one call. Converting an argument runs Python code, during which
/// another call may start, so none of this can be the function's.
struct Function::Call {
  struct Destination {
    HeldArray held;
    nb::object given;
    nb::handle path;
  };

  std::vector<HeldArray> arguments;
  std::vector<tegula_buffer> buffers;
  /// Empty without `out`.
  std::vector<Destination> destinations = {};
};

Function::Function(Session &session, size_t number, std::vector<Parameter> parameters, Node result,
                   nb::object drawSeed, nb::object makeResult)
    : session_(session), number_(number), signature_(session.module().signature(number)),
      parameters_(std::move(parameters)), result_(std::move(result)),
      drawSeed_(std::move(drawSeed)), makeResult_(std::move(makeResult)), outName_(nb::str("out")),
      device_(nb::none()) {
  if (std::string_view device = session.module().device(); device != "cpu")
    device_ = nb::str(device.data(), device.size());
  for (const Parameter &parameter : parameters_) {
    positionalCount_ += parameter.isPositional ? 1 : 0;
    if (parameter.name.equal(outName_))
      outName_ = nb::none();
  }
  for (size_t index = 0; index < signature_.argument_count; ++index)
    argumentDtypes_.push_back(dtypeOf(signature_.arguments[index].element_type));
  for (size_t index = 0; index < signature_.result_count; ++index) {
    resultDtypes_.push_back(dtypeOf(signature_.results[index].element_type));
    donors_.push_back(tegula_module_result_donor(session.module().handle(), number, index));
  }
}

void Function::refuse(const std::string &reason) const {
  nb::list names;
  for (const Parameter &parameter : parameters_) {
    if (names.size() == positionalCount_)
      names.append("*");
    names.append(parameter.name.is_none() ? nb::str("_") : parameter.name);
  }
  raise(TEGULA_BAD_INPUT, std::string("function ") + signature_.name + "(" +
                              textOf(nb::str(", ").attr("join")(names)) + "): " + reason);
}

/// Gives the value of `out`, or a null handle.
nb::handle Function::takeArguments(const nb::args &args, const nb::kwargs &kwargs,
                                   Call &call) const {
  if (args.size() > positionalCount_)
    refuse("expected at most " + std::to_string(positionalCount_) + " arguments by position, got " +
           std::to_string(args.size()));

  size_t keywordsLeft = kwargs.size();
  auto takeKeyword = [&](nb::handle name) -> nb::handle {
    PyObject *value = keywordsLeft == 0 ? nullptr : PyDict_GetItem(kwargs.ptr(), name.ptr());
    keywordsLeft -= value ? 1 : 0;
    return value;
  };
  auto hold = [&](const Node &leaf, nb::handle value) {
    HeldArray &held = call.arguments[leaf.index];
    if (!held.holdOnDevice(value, argumentDtypes_[leaf.index], leaf.path, device_, false))
      held.holdArgument(value, signature_.arguments[leaf.index], argumentDtypes_[leaf.index],
                        leaf.path);
  };

  for (size_t position = 0; position < parameters_.size(); ++position) {
    const Parameter &parameter = parameters_[position];
    nb::handle value = takeKeyword(parameter.name);
    if (position < args.size() && value.is_valid())
      refuse("got two values for " + textOf(parameter.name));
    if (position < args.size())
      value = args[position];

    if (value.is_valid())
      parameter.tree.forEachArray(value, hold);
    else if (parameter.isRequired)
      refuse("got no value for " + (parameter.name.is_none()
                                        ? "argument " + std::to_string(position)
                                        : textOf(parameter.name)));
  }

  nb::handle out = takeKeyword(outName_);
  if (keywordsLeft != 0)
    refuse("does not take all of the keywords " + textOf(kwargs.keys()));
  return out;
}

void Function::takeDestinations(nb::handle out, Call &call) const {
  call.destinations = std::vector<Call::Destination>(signature_.result_count);
  result_.forEachArray(out, [&](const Node &leaf, nb::handle value) {
    if (value.is_none())
      return;
    const tegula_parameter &result = signature_.results[leaf.index];
    Call::Destination &destination = call.destinations[leaf.index];
    if (destination.held.isHeld())
      refuse(textOf(leaf.path) + " and " + textOf(destination.path) +
             " are one result, so give None for one of them");

    if (!destination.held.holdOnDevice(value, resultDtypes_[leaf.index], leaf.path, device_, true))
      destination.held.holdDestination(value, result, resultDtypes_[leaf.index], leaf.path);
    checkShape(leaf.path, Shape(result.shape, result.rank), destination.held.shape());
    destination.given = nb::borrow(value);
    destination.path = leaf.path;
    call.buffers[leaf.index] = destination.held.buffer();
  });
}

/// A donated argument that may not be written, or that is needed as another one too, is only read.
/// So is one on the host that only the model donates: JAX gives up its own arrays, never NumPy's.
void Function::donate(Call &call) const {
  for (size_t result = 0; result < donors_.size(); ++result) {
    if (donors_[result] < 0 || call.buffers[result].data)
      continue;
    const HeldArray &donor = call.arguments[donors_[result]];
    if (!donor.isOnDevice() &&
        tegula_module_is_donated_by_model(session_.module().handle(), number_, result))
      continue;
    auto sharesIt = [&](const HeldArray &other) { return other.overlaps(donor); };
    if (donor.isWritable() && std::ranges::count_if(call.arguments, sharesIt) == 1)
      call.buffers[result] = donor.buffer();
  }
}

nb::object Function::giveResults(Results results, Call &call) const {
  std::vector<nb::object> arrays(signature_.result_count);
  const int64_t *sizes = results.sizes.data();
  for (size_t index = 0; index < arrays.size(); ++index) {
    Shape shape(sizes, signature_.results[index].rank);
    sizes += shape.size();
    auto show = [&](nb::handle memory, bool isOnDevice) {
      return isOnDevice ? makeDeviceArray(memory, resultDtypes_[index], shape, device_)
                        : makeArray(makeResult_, memory, resultDtypes_[index], shape);
    };

    if (!call.destinations.empty() && call.destinations[index].held.isHeld()) {
      const Call::Destination &destination = call.destinations[index];
      checkShape(destination.path, shape, destination.held.shape());
      arrays[index] = destination.given;
    } else if (results.blocks[index].data) {
      bool isOnDevice = results.blocks[index].onDevice() != nullptr;
      ResultMemory memory(std::move(results.blocks[index]), session_.pool(isOnDevice));
      arrays[index] = show(nb::cast(std::move(memory)), isOnDevice);
    } else {
      const HeldArray &donor = call.arguments[donors_[index]];
      bool needsNoView = donor.isAsGiven() || donor.isOnDevice() || makeResult_.is_none();
      arrays[index] = needsNoView && std::ranges::equal(shape, donor.shape())
                          ? nb::borrow(donor.array())
                          : show(donor.array(), donor.isOnDevice());
    }
  }
  return result_.build(arrays);
}

nb::object Function::call(const nb::args &args, const nb::kwargs &kwargs) const {
  Call call{std::vector<HeldArray>(signature_.argument_count),
            std::vector<tegula_buffer>(signature_.result_count)};
  if (nb::handle out = takeArguments(args, kwargs, call); out.is_valid() && !out.is_none())
    takeDestinations(out, call);
  donate(call);

  std::vector<tegula_tensor> tensors(call.arguments.size());
  std::ranges::transform(call.arguments, tensors.begin(), &HeldArray::tensor);
  bool staysOnDevice = std::ranges::any_of(call.arguments, &HeldArray::isOnDevice);
  std::optional<uint64_t> seed;
  if (!drawSeed_.is_none() && !session_.isSeeded())
    seed = nb::cast<uint64_t>(callPython(drawSeed_));
  return giveResults(session_.call(number_, tensors, call.buffers, staysOnDevice, seed), call);
}

} // namespace tegula::python
