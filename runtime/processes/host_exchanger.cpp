#include "runtime/processes/host_exchanger.h"

#include "runtime/processes/role.h"

#include <algorithm>

namespace tegula::runtime {
namespace {

/// Less than this leaves with the call that starts it, or soon after, and is not worth waking a
/// thread for. A guess.
constexpr uint64_t kFewBytes = uint64_t{64} << 10;

class HostExchanger final : public Exchanger {
public:
  HostExchanger(MpiProcess &process, std::shared_ptr<Channel> channel,
                const format::VariantT &variant, Interruption &interruption)
      : process_(process), channel_(std::move(channel)), interruption_(interruption) {
    for (const auto &exchange : variant.exchanges)
      roles_.push_back(roleIn(*exchange, channel_->rank()));
  }

  void begin(std::string_view function) override {
    unusable_ = process_.checkCaller();
    if (unusable_.ok())
      channel_->begin(function, interruption_);
  }

  Status start(const Exchange &exchange) override {
    TEGULA_TRY(unusable_);
    const auto &[sources, targets, kept] = roles_[exchange.number];
    auto pieceOf = [&](auto bytes, uint32_t piece) {
      return bytes.subspan(piece * exchange.pieceBytes, exchange.pieceBytes);
    };
    for (const auto &[peer, piece] : sources)
      TEGULA_TRY(channel_->receive(exchange.number, peer, pieceOf(exchange.received, piece)));
    for (const auto &[peer, piece] : targets)
      TEGULA_TRY(channel_->send(exchange.number, peer, pieceOf(exchange.sent, piece)));

    if (kept)
      std::ranges::copy(pieceOf(exchange.sent, kept->first),
                        pieceOf(exchange.received, kept->second).begin());
    else if (sources.empty())
      std::ranges::fill(exchange.received, std::byte{0});
    return {};
  }

  Status advance() override {
    TEGULA_ASSIGN(uint64_t movingBytes, channel_->advance());
    if (movingBytes > kFewBytes)
      process_.hurry();
    return {};
  }

  Status finish(uint32_t number) override { return channel_->wait(number); }

  Status settle(Status own) override { return unusable_.ok() ? channel_->settle(own) : unusable_; }

private:
  MpiProcess &process_;
  std::shared_ptr<Channel> channel_;
  Interruption &interruption_;
  /// For each of the variant's exchanges.
  std::vector<Role> roles_;
  /// Why the present call may not use MPI.
  Status unusable_;
};

} // namespace

std::unique_ptr<Exchanger> makeExchangerOn(MpiProcess &process, std::shared_ptr<Channel> channel,
                                           const format::VariantT &variant,
                                           Interruption &interruption) {
  return std::make_unique<HostExchanger>(process, std::move(channel), variant, interruption);
}

} // namespace tegula::runtime
