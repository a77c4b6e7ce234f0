#include "runtime/device/cuda/queue.h"

namespace tegula::runtime::cuda {
namespace {

constexpr std::string_view kRun = "run kernels on";

class Recording final : public GpuRecording {
public:
  Recording(const Context &context, const Kernels &kernels)
      : context_(context), driver_(context.driver()), kernels_(kernels) {}
  Recording(const Recording &) = delete;
  Recording &operator=(const Recording &) = delete;

  ~Recording() override {
    Context::Scope scope(context_);
    dropGraph();
  }

  Status start(std::span<const GpuCommand> commands) override {
    Context::Scope scope(context_);
    if (!std::exchange(hasRun_, true) || commands.size() == 1)
      return launchEach(commands);

    if (Status status = instance_ ? updateGraph(commands) : buildGraph(commands); !status.ok()) {
      dropGraph();
      return status;
    }
    return context_.check(driver_.launchInstance(instance_, context_.stream()), kRun);
  }

private:
  Status launchEach(std::span<const GpuCommand> commands) {
    for (const GpuCommand &command : commands) {
      TEGULA_TRY(kernels_.describe(command, launch_));
      const KernelNode &node = launch_.node;
      if (Code code = driver_.launch(node.function, node.gridX, node.gridY, node.gridZ, node.blockX,
                                     node.blockY, node.blockZ, node.sharedBytes, context_.stream(),
                                     node.parameters, node.extra))
        return context_.check(code, concat("launch kernel ", launch_.name, " on"));
    }
    return {};
  }

  Status buildGraph(std::span<const GpuCommand> commands) {
    constexpr std::string_view kVerb = "make a graph for";
    TEGULA_TRY(context_.check(driver_.createGraph(&graph_, 0), kVerb));
    for (const GpuCommand &command : commands) {
      TEGULA_TRY(kernels_.describe(command, launch_));
      const Handle *before = nodes_.empty() ? nullptr : &nodes_.back();
      Handle node = nullptr;
      TEGULA_TRY(context_.check(
          driver_.addNode(&node, graph_, before, before ? 1 : 0, &launch_.node), kVerb));
      nodes_.push_back(node);
    }
    commands_.assign(commands.begin(), commands.end());
    return context_.check(driver_.instantiate(&instance_, graph_, 0), kVerb);
  }

  Status updateGraph(std::span<const GpuCommand> commands) {
    for (size_t number = 0; number < commands.size(); ++number) {
      if (commands[number] == commands_[number])
        continue;
      TEGULA_TRY(kernels_.describe(commands[number], launch_));
      TEGULA_TRY(context_.check(driver_.updateNode(instance_, nodes_[number], &launch_.node),
                                "change a graph for"));
      commands_[number] = commands[number];
    }
    return {};
  }

  void dropGraph() {
    if (instance_)
      driver_.destroyInstance(std::exchange(instance_, nullptr));
    if (graph_)
      driver_.destroyGraph(std::exchange(graph_, nullptr));
    nodes_.clear();
  }

  const Context &context_;
  const Driver &driver_;
  const Kernels &kernels_;
  KernelLaunch launch_;
  bool hasRun_ = false;

  /// An instance's nodes are named by those of its graph, which is therefore kept.
  Handle graph_ = nullptr;
  Handle instance_ = nullptr;
  std::vector<Handle> nodes_;
  /// As the instance has them.
  std::vector<GpuCommand> commands_;
};

class Queue final : public GpuQueue {
public:
  Queue(const Context &context, const Kernels &kernels)
      : context_(context), driver_(context.driver()), kernels_(kernels) {}
  Queue(const Queue &) = delete;
  Queue &operator=(const Queue &) = delete;

  ~Queue() override {
    Context::Scope scope(context_);
    for (Handle event : ends_)
      if (event)
        driver_.destroyEvent(event);
  }

  Status open() {
    Context::Scope scope(context_);
    for (Handle &event : ends_)
      TEGULA_TRY(context_.check(driver_.createEvent(&event, kEventWithoutTiming), kRun));
    return {};
  }

  std::unique_ptr<GpuRecording> makeRecording(unsigned /*slot*/) override {
    return std::make_unique<Recording>(context_, kernels_);
  }

  Status startUpload(std::span<std::byte> to, Bytes host) override {
    Context::Scope scope(context_);
    return context_.check(
        driver_.upload(addressOf(to.data()), host.data(), to.size(), context_.stream()), "copy to");
  }

  /// An event that was never recorded counts as done.
  Status awaitAllBut(unsigned slot) override {
    Context::Scope scope(context_);
    TEGULA_TRY(context_.check(driver_.recordEvent(ends_[slot], context_.stream()), kRun));
    return context_.check(driver_.awaitEvent(ends_[1 - slot]), kRun);
  }

  Status awaitAll() override {
    Context::Scope scope(context_);
    return context_.await(0, kRun);
  }

private:
  const Context &context_;
  const Driver &driver_;
  const Kernels &kernels_;
  /// For each slot, the end of its last recording.
  std::array<Handle, kSlots> ends_ = {};
};

} // namespace

Result<std::unique_ptr<GpuQueue>> makeQueue(const Context &context, const Kernels &kernels) {
  auto queue = std::make_unique<Queue>(context, kernels);
  TEGULA_TRY(queue->open());
  return std::unique_ptr<GpuQueue>(std::move(queue));
}

} // namespace tegula::runtime::cuda
