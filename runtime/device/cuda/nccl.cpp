#include "runtime/device/cuda/nccl.h"

#include "runtime/device/gpu.h"

#include <dlfcn.h>
#include <map>

namespace tegula::runtime::cuda {
namespace {

// These are from nccl.h. Zero is success.
constexpr Code kInProgress = 7;
constexpr int kUnsignedByte = 1;

/// `ncclConfig_t` as it was in 2.14, which brought it. Later versions read it by its size.
struct Config {
  size_t sizeBytes = sizeof(Config);
  unsigned magic = 0xcafebeef;
  unsigned version = 21400;
  int isBlocking = 0;
};

// Each as the member's name, the symbol, the result and the parameters. An invitation is passed by
// value, as `ncclUniqueId` is.
#define TEGULA_NCCL_FUNCTIONS(X)                                                                   \
  X(invite, ncclGetUniqueId, Code, GpuLink::Invitation *)                                          \
  X(connect, ncclCommInitRankConfig, Code, Handle *, int count, GpuLink::Invitation, int rank,     \
    Config *)                                                                                      \
  X(abort, ncclCommAbort, Code, Handle)                                                            \
  X(state, ncclCommGetAsyncError, Code, Handle, Code *)                                            \
  X(describe, ncclGetErrorString, const char *, Code)                                              \
  X(lastError, ncclGetLastError, const char *, Handle)                                             \
  X(startGroup, ncclGroupStart, Code, void)                                                        \
  X(endGroup, ncclGroupEnd, Code, void)                                                            \
  X(send, ncclSend, Code, const void *, size_t count, int type, int peer, Handle, Handle stream)   \
  X(receive, ncclRecv, Code, void *, size_t count, int type, int peer, Handle, Handle stream)

struct Nccl {
  /// The library is never unloaded.
  static std::optional<Nccl> load() {
    void *library = dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
    if (!library)
      return std::nullopt;

    Nccl nccl;
    bool hasAll = true;
    auto find = [&]<typename Function>(Function &function, const char *symbol) {
      function = reinterpret_cast<Function>(dlsym(library, symbol));
      hasAll &= function != nullptr;
    };
#define TEGULA_FIND(member, symbol, ...) find(nccl.member, #symbol);
    TEGULA_NCCL_FUNCTIONS(TEGULA_FIND)
#undef TEGULA_FIND
    return hasAll ? std::optional(nccl) : std::nullopt;
  }

// NOLINTNEXTLINE(bugprone-macro-parentheses): the arguments are a name and a type.
#define TEGULA_DECLARE(member, symbol, Returned, ...) Returned (*member)(__VA_ARGS__) = nullptr;
  TEGULA_NCCL_FUNCTIONS(TEGULA_DECLARE)
#undef TEGULA_DECLARE
};

constexpr std::string_view kExchange = "exchange data with";

class NcclLink final : public GpuLink {
public:
  NcclLink(const Context &context, const Nccl &nccl)
      : context_(context), driver_(context.driver()), nccl_(nccl) {}
  NcclLink(const NcclLink &) = delete;
  NcclLink &operator=(const NcclLink &) = delete;

  /// Unlike `ncclCommDestroy`, an abort needs nothing of the peers, which may be gone.
  ~NcclLink() override {
    disconnect();
    Context::Scope scope(context_);
    for (auto [number, event] : ends_)
      driver_.destroyEvent(event);
    if (readiness_)
      driver_.destroyEvent(readiness_);
    if (stream_)
      driver_.destroyStream(stream_);
  }

  [[nodiscard]] Identity identity() const override {
    Identity identity = {};
    driver_.deviceUuid(identity.data(), context_.device());
    return identity;
  }

  Result<Invitation> invite() override {
    Context::Scope scope(context_);
    Invitation invitation = {};
    TEGULA_TRY(check(nccl_.invite(&invitation)));
    return invitation;
  }

  /// NCCL takes the device of the thread's context.
  Status connect(const Invitation &invitation, uint32_t rank, uint32_t processCount,
                 const Watch &watch) override {
    Context::Scope scope(context_);
    if (!stream_)
      TEGULA_TRY(context_.check(driver_.createStream(&stream_, kStreamNonBlocking), kExchange));
    if (!readiness_)
      TEGULA_TRY(context_.check(driver_.createEvent(&readiness_, kEventWithoutTiming), kExchange));

    Config config;
    TEGULA_TRY(check(nccl_.connect(&communicator_, static_cast<int>(processCount), invitation,
                                   static_cast<int>(rank), &config)));
    return awaitCall(watch);
  }

  void disconnect() override {
    if (!communicator_)
      return;
    Context::Scope scope(context_);
    nccl_.abort(std::exchange(communicator_, nullptr));
    driver_.synchronize(stream_);
  }

  Status start(uint32_t number, std::span<const Piece> sent, std::span<const Piece> received,
               const Watch &watch) override {
    Context::Scope scope(context_);
    if (!ends_.contains(number)) {
      Handle event = nullptr;
      TEGULA_TRY(context_.check(driver_.createEvent(&event, kEventWithoutTiming), kExchange));
      ends_[number] = event;
    }
    TEGULA_TRY(context_.check(driver_.recordEvent(readiness_, context_.stream()), kExchange));
    TEGULA_TRY(context_.check(driver_.followEvent(stream_, readiness_, 0), kExchange));

    // A group must be ended whatever happens in it.
    TEGULA_TRY(check(nccl_.startGroup()));
    Status added = addPieces(sent, received);
    Code ended = nccl_.endGroup();
    TEGULA_TRY(added);
    TEGULA_TRY(check(ended));

    TEGULA_TRY(awaitCall(watch));
    return context_.check(driver_.recordEvent(ends_[number], stream_), kExchange);
  }

  Status join(uint32_t number) override {
    Context::Scope scope(context_);
    return context_.check(driver_.followEvent(context_.stream(), ends_[number], 0), kExchange);
  }

  Status await(uint32_t number, const Watch &watch) override {
    Context::Scope scope(context_);
    while (true) {
      Code code = driver_.queryEvent(ends_[number]);
      if (code == kNotReady)
        TEGULA_TRY(watch());
      // A kernel of NCCL's that has ended may also have given up.
      TEGULA_TRY(check(state()));
      if (code != kNotReady)
        return context_.check(code, kExchange);
    }
  }

private:
  Status addPieces(std::span<const Piece> sent, std::span<const Piece> received) {
    for (const auto &[peer, bytes] : sent)
      TEGULA_TRY(check(nccl_.send(bytes.data(), bytes.size(), kUnsignedByte, static_cast<int>(peer),
                                  communicator_, stream_)));
    for (const auto &[peer, bytes] : received)
      TEGULA_TRY(
          check(nccl_.receive(const_cast<std::byte *>(bytes.data()), bytes.size(), kUnsignedByte,
                              static_cast<int>(peer), communicator_, stream_)));
    return {};
  }

  [[nodiscard]] Code state() const {
    Code state = 0;
    Code asked = nccl_.state(communicator_, &state);
    return asked != 0 ? asked : state;
  }

  /// Until then, the last call's kernels may not be in the stream, and no other call is allowed.
  Status awaitCall(const Watch &watch) const {
    Code code = state();
    for (; code == kInProgress; code = state())
      TEGULA_TRY(watch());
    return check(code);
  }

  Status check(Code code) const {
    if (code == 0 || code == kInProgress)
      return {};
    std::string_view detail = nccl_.lastError(nullptr);
    return resourceFailure("NCCL fails on ", context_.name(), ": ", nccl_.describe(code),
                           detail.empty() ? "" : ": ", detail);
  }

  const Context &context_;
  const Driver &driver_;
  Nccl nccl_;
  Handle communicator_ = nullptr;
  Handle stream_ = nullptr;
  /// A wait for an event is for its last record before that, so each is used again and again.
  Handle readiness_ = nullptr;
  std::map<uint32_t, Handle> ends_;
};

} // namespace

std::unique_ptr<GpuLink> makeNcclLink(const Context &context) {
  std::optional<Nccl> nccl = Nccl::load();
  return nccl ? std::make_unique<NcclLink>(context, *nccl) : nullptr;
}

} // namespace tegula::runtime::cuda
