#include "compiler/driver/lone_process.h"

#include "runtime/base/topology.h"

namespace tegula {
namespace {

using namespace runtime;

class EchoingExchanger final : public Exchanger {
public:
  void begin(std::string_view) override {}
  Status start(const Exchange &exchange) override {
    repeatInto(exchange.received, exchange.sent);
    return {};
  }
  Status advance() override { return {}; }
  Status finish(uint32_t) override { return {}; }
  Status settle(Status own) override { return own; }
};

class LoneProcess final : public Communicator {
public:
  LoneProcess(uint32_t count, uint32_t rank) : count_(count), rank_(rank) {}

  uint32_t rank() const override { return rank_; }
  uint32_t size() const override { return count_; }
  uint32_t localRank() const override { return 0; }
  size_t coreShare() const override { return usableCoreCount(allowedCpus()); }

  Status agree(Status own) override { return own; }
  Result<std::vector<std::vector<std::byte>>> gather(Bytes own) override {
    return std::vector(count_, std::vector(own.begin(), own.end()));
  }
  Status gatherInto(Bytes own, std::span<std::byte> all) override {
    repeatInto(all, own);
    return {};
  }
  Status send(uint32_t, Bytes) override { return nobodyThere(); }
  Status receive(uint32_t, std::span<std::byte>) override { return nobodyThere(); }

  Result<std::unique_ptr<Exchanger>> makeHostExchanger(const format::VariantT &,
                                                       Interruption &) override {
    return std::unique_ptr<Exchanger>(std::make_unique<EchoingExchanger>());
  }

private:
  static Status nobodyThere() { return internalError("there is no other process"); }

  uint32_t count_;
  uint32_t rank_;
};

} // namespace

std::shared_ptr<Communicator> makeLoneProcess(uint32_t processCount, uint32_t rank) {
  return std::make_shared<LoneProcess>(processCount, rank);
}

} // namespace tegula
